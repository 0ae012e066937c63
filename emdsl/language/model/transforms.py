"""Functions of a table's columns, such as log(age), age^2 and spline(age, 3)."""

from dataclasses import dataclass
from functools import lru_cache

from sympy import Expr

from emdsl.algebra.symbols import Array
from emdsl.errors import ModelError, Source
from emdsl.language.laws import Tensor
from emdsl.language.model import expressions, limits
from emdsl.language.model.scope import CONSTANTS, Scope
from emdsl.language.syntax import tree
from emdsl.language.syntax.parser import parse_expression


@dataclass(frozen=True)
class Transform:
    columns: tuple[str, ...]  # as they are typed
    value: Expr  # of those, as `column_array` stands for them; of a spline, its argument
    splines: int  # the number of columns that a spline makes, or else 0


def column_array(place: int) -> Array:
    return Array(f"column {place}", "data")


class _Columns(Scope):
    """A scope in which every name but a built-in constant's is a column."""

    def __init__(self) -> None:
        super().__init__((), {})
        self.columns: dict[str, int] = {}

    def lookup(self, name: tree.Name) -> Tensor:
        if name.span.text in CONSTANTS:
            return CONSTANTS[name.text]
        return Tensor(column_array(self.columns.setdefault(name.text, len(self.columns)))[()])


@lru_cache(256)
def transform_in(text: str) -> Transform:
    return transform_of(parse_expression(Source("the covariate", text)))


def transform_of(node: tree.Node) -> Transform:
    scope, splines = _Columns(), 0
    if isinstance(node, tree.Call) and node.name.text == "spline":
        match node.arguments:
            case tree.Argument(None, argument), tree.Argument(None | tree.Name(text="df"), tree.Number(text=count)):
                if float(count) not in range(1, limits.MAX_SPLINES + 1):
                    cause = f"a spline has a whole number of columns, from 1 to {limits.MAX_SPLINES}"
                    raise ModelError(node.span, cause)
                node, splines = argument, int(float(count))
            case _:
                raise ModelError(node.span, "spline takes a column and a number", "Write spline(age, 3).")
    value = expressions.scalar(node, scope)
    if not scope.columns:
        raise ModelError(node.span, f"{node.span.text} reads no column", "A column named like a number is quoted.")
    return Transform(tuple(scope.columns), value, splines)


def check_functions(statement: tree.Variable) -> None:
    """Refuses what is wrong with the functions in a variable's `from`, whatever the table."""
    for node in (node for term, _ in statement.columns if isinstance(term, tree.Term) for node in term.functions):
        if statement.kind != "data":
            fix = "For an outcome whose log is normal, write LogNormal."
            raise ModelError(node.span, "only data can be a function of columns", fix)
        transform_of(node)
