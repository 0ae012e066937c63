"""The names declared so far, and the sizes that they imply."""

import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import sympy
from sympy import Expr

from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.indices import free, refs
from emdsl.algebra.symbols import Array, Index, size_symbol
from emdsl.errors import ModelError, Span, did_you_mean, listing
from emdsl.language.laws import Distribution, Tensor
from emdsl.language.model.ir import Label, Parameter
from emdsl.language.model.variables import Variable
from emdsl.language.syntax import tree

CONSTANTS = {"PI": Tensor(sympy.pi), "inf": Tensor(sympy.oo)}


class Scope:
    """The names and sizes declared so far. `foreseen` has the variables as an earlier reading found them."""

    def __init__(
        self,
        statements: tuple[tree.Statement, ...],
        built_in: Mapping[str, list[Distribution]],
        foreseen: Iterable[Variable] = (),
    ) -> None:
        self.foreseen = {variable.array: variable for variable in foreseen}
        self.to_come = {line.name.text: line for line in statements if isinstance(line, tree.Variable)}
        self.has_looked_ahead = False
        self.names = dict(CONSTANTS)
        self.declared: dict[str, Span] = {}
        self.upcoming = {statement.name.text: statement.name.span for statement in reversed(statements)}
        self.distributions = ChainMap[str, list[Distribution]]({}, built_in)  # type: ignore[arg-type]
        self.consts: dict[Array, np.ndarray] = {}
        self.free_sizes: dict[Array, Span] = {}
        self.equal_sizes: list[tuple[Expr, Expr, Span]] = []
        self.variables: dict[Array, Variable] = {}
        self.params: dict[Array, Parameter] = {}
        self.labels: list[Label] = []
        self.given: dict[Expr, Expr] = {}  # the values of classes, inside a branch of Cases
        self.is_in_cdf = False
        self.comparisons: list[Expr] | None = None  # in an outcome's Point, where they may hold unknowns
        self._placeholders = itertools.count()

    def declare(self, name: tree.Name, value: Tensor) -> None:
        if name.text in CONSTANTS:
            raise ModelError(name.span, f"{name.text} is a built-in constant", "Choose another name.")
        if name.text in self.declared:
            raise ModelError(name.span, f"{name.text} is already declared, on line {self.declared[name.text].line}")
        self.names[name.text], self.declared[name.text] = value, name.span

    def lookup(self, name: tree.Name) -> Tensor:
        if name.span.text.endswith('"'):
            raise ModelError(name.span, "a quoted name cannot stand here", "Read a column with: data x from COLUMN.")
        if name.text in self.names:
            return self.names[name.text]
        if name.text in self.upcoming and self.upcoming[name.text].start > name.span.start:
            fix = f"Move line {self.upcoming[name.text].line} above this one."
            raise ModelError(name.span, f"{name.text} is used before it is declared", fix)
        if name.text in self.upcoming:
            fix = f"For its value in the row before, write previous({name.text})." if name.text in self.to_come else ""
            raise ModelError(name.span, f"{name.text} cannot be used here", fix)
        is_in_model = any(span.source is name.span.source for span in self.upcoming.values())
        after_fit = f"The parameters are {listing(array.name for array in self.params)}."
        fix = "Declare it above, with const, param, data or let." if is_in_model else after_fit
        fix = did_you_mean(name.text, self.names) or fix
        raise ModelError(name.span, f"{name.text} is not declared", fix)

    @contextmanager
    def local(self, names: dict[str, Tensor], alone: bool = False) -> Iterator[None]:
        """Adds names that hold for one statement. `alone` hides everything else but the constants."""
        outer = self.names
        visible = {name: value for name, value in outer.items() if not alone or self.is_constant(value.body)}
        self.names = visible | names
        try:
            yield
        finally:
            self.names = outer

    @contextmanager
    def assuming(self, values: dict[Expr, Expr]) -> Iterator[None]:
        outer, self.given = self.given, self.given | values
        try:
            yield
        finally:
            self.given = outer

    def free_size(self, name: tree.Name) -> None:
        """Declares a name that is first met as a size, which the data will then set."""
        if name.text not in self.names and name.text not in self.upcoming:
            self.declare(name, Tensor(size_symbol(name.text)))
            self.free_sizes[size_symbol(name.text).array] = name.span

    def placeholder(self, size: Expr) -> Index:
        return Index(f"#{next(self._placeholders)}", size)

    def variable(self, array: Array) -> Variable | None:
        """Returns the array's variable, whether it has been declared or is still to be."""
        return self.variables.get(array) or self.foreseen.get(array)

    def whole(self, array: Array, shape: tuple[Expr, ...], *trailing: Index) -> Tensor:
        axes = tuple(map(self.placeholder, shape))
        return Tensor(array[(*axes, *trailing)], axes)

    def is_constant(self, expr: Expr) -> bool:
        return all(ref.array.role == "const" for ref in refs(expr))

    def number(self, expr: Expr) -> float | None:
        """Returns the value, if it is known without data."""
        return float(evaluate(expr, self.consts)) if self.is_constant(expr) and not free(expr) else None

    def agree(self, a: Expr, b: Expr, span: Span, cause: str, fix: str = "") -> None:
        """Requires two sizes to be equal: now if both are known, or else once the data have set them."""
        values = self.number(a), self.number(b)
        if None not in values and values[0] != values[1]:
            raise ModelError(span, cause, fix)
        if None in values and a != b:
            self.equal_sizes.append((a, b, span))

    def describe(self, size: Expr) -> str:
        value = self.number(size)
        return str(size) if value is None or size.is_number else f"{size} = {value:g}"
