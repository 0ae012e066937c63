"""Expressions of the algebra as NumPy code."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import sympy
from scipy import special
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra import nodes
from emdsl.algebra.functions import (
    Bracket,
    Guard,
    Log,
    Log1m,
    Logistic,
    Polygamma,
    Special,
    numerics_of,
)
from emdsl.algebra.indices import arrays, free, opened, rename, total, unnest
from emdsl.algebra.length import in_order
from emdsl.algebra.numbers import factors_of
from emdsl.algebra.symbols import GROUP, ROW, Index, Ref
from emdsl.algebra.vectors import LONG_SUM, as_lists
from emdsl.derive.statistics import slug
from emdsl.derive.updates import DIRECTIONS
from emdsl.emit.graph import Node
from emdsl.emit.labels import LabelLowering
from emdsl.emit.scope import Scope
from emdsl.emit.tensors import Value, bulk, subscripts
from emdsl.runtime import functions as kernels

RELATIONS: dict[type, str] = {nodes.Delta: "==", nodes.Differs: "!=", nodes.Exceeds: ">"}
NUMBERS = {sympy.pi: "np.pi", sympy.E: "np.e", sympy.oo: "np.inf", -sympy.oo: "-np.inf"}


class Lowering:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.graph, self.tensors = scope, scope.graph, scope.tensors
        self.labels = LabelLowering(self)
        self.known: dict[Expr, Value] = {}  # cleared whenever a parameter changes

    def __call__(self, expr: Expr) -> Value:
        if expr not in self.known:
            self.known[expr] = value = self._lower(expr)
            value.node.hint = _hint(expr) or value.node.hint
        return self.known[expr]

    def at(self, expr: Expr, axes: Sequence[Index]) -> Node:
        return self.tensors.filled(self(expr), axes)

    def call(self, function: str, *arguments: Expr) -> Value:
        return self.tensors.each(partial(self.graph.call, function), *map(self, arguments))

    def _lower(self, expr: Expr) -> Value:
        match expr:
            case Index():
                return self._numbers(expr)
            case Ref():
                return self.scope.entry(expr, self.indexed)
            case _ if expr.is_Atom and (expr.is_Integer or not expr.is_Rational):
                return Value(self.graph.literal(_literal(expr)))
            case Add():
                return self._sum(expr)
            case Mul() | sympy.Rational():
                return self.product(expr)
            case Pow():
                return self._power(expr)
            case nodes.Node():
                return self._operation(expr)
            case Bracket():
                return self(expr.args[0])
            case Polygamma() if expr.args[0] == 0:
                return self.call("special.digamma", expr.args[1])
        return self.call(_kernel_name(type(expr)), *expr.args)

    def _power(self, expr: Pow) -> Value:
        if expr.exp.is_number and expr.exp.is_negative:
            return self.product(expr)
        if expr.exp == S.Half:
            return self.call("np.sqrt", expr.base)
        return self.tensors.binary(self(expr.base), "**", self(expr.exp))

    def _operation(self, expr: nodes.Node) -> Value:
        """One of those that sympy lacks."""
        graph, tensors = self.graph, self.tensors
        match expr:
            case nodes.Over():
                return self._distance(expr) or self.product(expr.body, expr.bound)
            case nodes.Rows():
                return self._rows(expr.args[0], expr.args[1:])
            case nodes.Form():
                return self._distance(expr) or self(opened(expr))
            case nodes.LogSumExp():
                rest = [axis for axis in self(expr.body).axes if axis not in expr.bound]
                return tensors.value(graph.call("log_sum_exp", self.at(expr.body, (*expr.bound, *rest))), rest)
            case nodes.LogDet():
                return self.of_matrix("log_det", expr.body, expr.bound, ())
            case nodes.Inverse():
                return self.of_matrix("inverse", expr.body, expr.bound, expr.args[3:])
            case nodes.Pick():
                return self._pick(expr.args[0], expr.args[1:])
            case nodes.Masked():
                return self._where(expr.args[0], self(expr.args[1]), "0.0")
            case nodes.Require():
                return self._where(expr.args[0], Value(graph.literal("0.0")), "-np.inf")
            case nodes.Delta(args=(Index() as i, Index() as j)) if i.size == j.size:
                return Value(graph.call("np.eye", self.scope.size(i.size)), (i, j))
        return tensors.each(lambda test: graph.binary(graph.literal("1.0"), "*", test), self.condition(expr))

    def _numbers(self, index: Index) -> Value:
        node = self.graph.binary(
            self.graph.literal("1.0"), "+", self.graph.call("np.arange", self.scope.size(index.size))
        )
        node.hint = index.name.rstrip("'")
        return Value(node, (index,))

    def condition(self, expr: Expr) -> Value:
        graph, tensors = self.graph, self.tensors
        if isinstance(expr, Mul | Pow):
            tests = (self.condition(factor.as_base_exp()[0]) for factor in Mul.make_args(expr))
            return reduce(lambda a, b: tensors.binary(a, "&", b), tests)
        if type(expr) in RELATIONS:
            return tensors.binary(self(expr.args[0]), RELATIONS[type(expr)], self(expr.args[1]))
        if isinstance(expr, nodes.Seen):
            test = tensors.each(lambda cell: graph.negated(graph.call("np.isnan", cell), "~"), self(expr.args[0]))
        elif isinstance(expr, nodes.Inside):
            whole = str(bool(expr.args[3]))
            test = tensors.each(lambda *parts: graph.call("within", *parts, whole), *map(self, expr.args[:3]))
        else:
            return self(expr)
        test.node.hint = f"{'seen' if isinstance(expr, nodes.Seen) else 'possible'}_{slug(expr.args[0])}"
        return test

    def _where(self, condition: Expr, value: Value, otherwise: str) -> Value:
        return self.tensors.each(
            lambda *both: self.graph.call("np.where", *both, otherwise), self.condition(condition), value
        )

    def _sum(self, expr: Add) -> Value:
        """Small terms first, so that they are added once and not to every row."""
        terms = [(term.could_extract_minus_sign(), term) for term in _with_dot_product(in_order(expr, Add))]
        signed = [(minus, self(-term if minus else term)) for minus, term in terms]
        signed.sort(key=lambda pair: (pair[1].node.on_rows, bulk(pair[1].axes)))
        minus, result = signed[0]
        for negative, value in signed[1:]:
            if minus and not negative:
                minus, result = False, self.tensors.binary(value, "-", result)
            else:
                result = self.tensors.binary(result, "+" if minus == negative else "-", value)
        return self.tensors.each(self.graph.negated, result) if minus else result

    def product(self, expr: Expr, summed: Sequence[Index] = (), more: Sequence[Value] = ()) -> Value:
        if looked_up := self.labels.looked_up(expr, summed):
            expr, summed, entries = looked_up
            more = [*more, entries]
        number, rest = factors_of(expr)
        top, bottom = (sympy.Integer(part) for part in (number.p, number.q)) if number.is_Rational else (number, S.One)
        factors = [self(abs(top))] if abs(top) != 1 else []
        for factor in rest:
            base, power = factor.as_base_exp()
            divides = isinstance(factor, Pow) and power.is_number and power.is_negative
            factors.append(replace(self(base**-power), is_divisor=True) if divides else self(factor))
        factors += [replace(self(bottom), is_divisor=True)] if bottom != 1 else []
        value = self.tensors.contracted([*factors, *more] or [self(S.One)], summed)
        return self.tensors.each(self.graph.negated, value) if top < 0 else value

    def _rows(self, body: Expr, keep: Sequence[Index]) -> Value:
        graph, weight = self.graph, [self.scope.weight]
        if counts := self.labels.counted(body, keep):
            return counts
        if not keep:
            summed, body = _with_matrix_sums(body)
            return self.scope.total_of(body, self.indexed) or self.product(body, [*summed, ROW], weight)
        terms = self.product(body, (), weight)
        rest = [axis for axis in terms.axes if axis != ROW]
        node = self.tensors.arranged(terms, (*rest, ROW))
        if tuple(keep) == (GROUP,):
            return Value(graph.call("np.add.reduceat", node, self.scope.group_starts, -1), (*rest, GROUP))
        return Value(graph.call("sum_by", node, *self.levels(keep)), (*rest, *keep))

    def levels(self, indices: Sequence[Index]) -> list[Node]:
        return [self.graph.tuple_of([self.scope.level(index), self.scope.size(index.size)]) for index in indices]

    def _pick(self, position: Expr, items: Sequence[Expr]) -> Value:
        if not isinstance(position, Index) or position.follows_row:

            def choose(at: Node, *options: Node) -> Node:
                return self.graph.call("np.choose", self.graph.call("np.int_", at), self.graph.tuple_of(options))

            return self.tensors.each(choose, self(position - 1), *map(self, items))
        values = [self(rename(item, {position: i})) for i, item in enumerate(items, 1)]
        stacked = self.tensors.each(partial(self.graph.call, "stack"), *values)
        return self.tensors.value(stacked.node, (position, *stacked.axes))

    def of_matrix(self, function: str, body: Expr, bound: Sequence[Index], positions: Sequence[Expr]) -> Value:
        batch = [axis for axis in self(body).axes if axis not in bound]
        node = self.graph.call(function, self.at(body, (*batch, *bound)))
        node.hint = node.hint or f"{function.split('.')[-1]}_{_hint(body)}".rstrip("_")
        return self.indexed(node, (*batch, *positions))

    def indexed(self, node: Node, positions: Sequence[Expr]) -> Value:
        """The array at these positions, which count from 1."""
        graph = self.graph
        if not all(isinstance(position, Index) or position.is_Integer for position in positions):

            def lookup(*places: Node) -> Node:
                whole = [graph.call("np.int_", place) for place in places]
                return graph.suffix(node, f"[{', '.join(['{}'] * len(places))}]", *whole)

            return self.tensors.each(lookup, *(self(position - 1) for position in positions))
        slots = [":" if isinstance(position, Index) else str(position - 1) for position in positions]
        while slots and slots[-1] == ":":
            slots.pop()
        node = graph.suffix(node, f"[{', '.join(slots)}]", is_view=True) if slots else node
        axes = [position for position in positions if isinstance(position, Index)]
        distinct = tuple(dict.fromkeys(axes))
        if len(distinct) < len(axes):
            node = graph.call("np.einsum", subscripts([axes], distinct), node)
        return Value(node, distinct)

    def _distance(self, expr: nodes.Binder) -> Value | None:
        """A squared distance from columns to means that differ by class is one matrix product for all classes."""
        graph, d, square = self.graph, expr.bound[0], _as_square(expr)
        if not square:
            return None
        residual, metric = square
        columns = Add(*(term for term in Add.make_args(residual) if ROW in free(term)))
        batch = sorted((free(residual - columns) | free(metric)) - set(expr.bound), key=str)
        is_by_class = all(axis.kind == "class" for axis in batch) and (batch or len(expr.bound) > 1)
        if free(columns) != {d, ROW} or not is_by_class:
            return None
        sign = -1 if all(term.could_extract_minus_sign() for term in Add.make_args(columns)) else 1
        mean = self._for_classes(self(sign * (columns - residual)), batch, [d])
        if not isinstance(expr, nodes.Form):
            scale = self._for_classes(self(metric), batch, [d])
        elif isinstance(metric, nodes.Inverse) and set(metric.args[3:]) == set(expr.bound):
            scale = self._for_classes(
                self.of_matrix("whitener", metric.body, metric.bound, expr.bound), batch, expr.bound
            )
        else:
            lower = self.of_matrix("np.linalg.cholesky", metric, expr.bound, expr.bound[::-1])
            scale = self._for_classes(lower, batch, expr.bound)
        table = self.table("Products" if isinstance(expr, nodes.Form) else "Squares", self(sign * columns), d)
        self.tensors.row_shapes.add((*batch, d) if isinstance(expr, nodes.Form) else (d,))
        return self.tensors.value(graph.suffix(table, ".distance({}, {})", mean, scale), (*batch, ROW))

    def _for_classes(self, value: Value, batch: Sequence[Index], axes: Sequence[Index]) -> Node:
        own = (*(axis for axis in batch if axis in value.axes), *axes)
        return self.tensors.arranged(Value(self.tensors.filled(value, own), own), (*batch, *axes))

    def table(self, kind: str, columns: Value, axis: Index | None) -> Node:
        node = self.graph.call(kind, self.tensors.arranged(columns, (axis, ROW), exact=True))
        node.hint = kind.lower()
        return node


def _kernel_name(function: type) -> str:
    """As the module knows it: NumPy's or SciPy's, or its own copy of one of the runtime's."""
    numerics = numerics_of(function)
    kernel = numerics.kernel or numerics.value
    name = "abs" if kernel is np.abs else kernel.__name__
    libraries = {"np.": np, "special.": special, "": kernels}
    return next(prefix + name for prefix, library in libraries.items() if getattr(library, name, None) is kernel)


def _with_matrix_sums(body: Expr) -> tuple[tuple[Index, ...], Expr]:
    """A sum that would give each row a curvature matrix of its own is taken together with the sum over rows."""
    for factor in Mul.make_args(body):
        if isinstance(factor, nodes.Over) and sum(index.size == DIRECTIONS for index in free(factor)) == 2:
            summed, inside = unnest(factor, free(body))
            return summed, body / factor * inside
    return (), body


def _with_dot_product(terms: Sequence[Expr]) -> Sequence[Expr]:
    """The terms of a sum, with those that are a coefficient times a column as one, if they are many."""
    columns = {term: Mul(*(f for f in Mul.make_args(term) if ROW in free(f))) for term in terms}
    products = [term for term, column in columns.items() if free(column) == {ROW} and free(term / column)]
    products = [term for term in products if not any(index.follows_row for index in free(term))]
    if len(products) < LONG_SUM:
        return terms
    left, right, index = as_lists([term / columns[term] for term in products], [columns[term] for term in products])
    return [*(term for term in terms if term not in products), total(left * right, index)]


def _literal(number: Expr) -> str:
    if number in NUMBERS:
        return NUMBERS[number]
    if number.is_Integer and abs(number) < 2**53:
        return str(number)
    return repr(float(number)) if number.is_finite else "np.nan"


def _as_square(expr: nodes.Binder) -> tuple[Expr, Expr] | None:
    """The residual and the metric of a quadratic form, or of a weighted sum of squares."""
    if isinstance(expr, nodes.Form):
        return expr.args[0], expr.args[1]
    squares = [f for f in Mul.make_args(expr.body) if isinstance(f, Pow) and f.exp == 2 and ROW in free(f)]
    return (squares[0].base, expr.body / squares[0]) if len(squares) == len(expr.bound) == 1 else None


def _hint(expr: Expr) -> str:
    """What to call the value if it needs a variable."""
    match expr:
        case Ref():
            return expr.array.name
        case Log() | sympy.exp() | sympy.cos() | sympy.sin() | Logistic():
            return f"{type(expr).__name__.lower()}_{_hint(expr.args[0])}".rstrip("_")
        case Log1m():
            return f"log_not_{_hint(expr.args[0])}".rstrip("_")
        case Guard():
            return _hint(expr.args[0])
        case nodes.Masked():
            return f"masked_{_hint(expr.args[1])}".rstrip("_")
        case nodes.Form():
            return "distance"
        case nodes.Delta():
            return f"is_{_first_array(expr, 'at')}"
        case nodes.Rows():
            return "count" if expr.args[0] == 1 else "total"
        case _ if arrays(expr, "direction"):
            return "change"
        case Add():
            return _hint_of_sum(expr)
        case Special() if not isinstance(expr, Bracket):
            function = _kernel_name(type(expr)).split(".")[-1].replace("poly", "di" if expr.args[0] == 0 else "tri")
            return f"{function}_{_first_array(expr, 'term')}"
    return ""


def _hint_of_sum(expr: Add) -> str:
    if expr.args[0] == 1 and isinstance(1 - expr, Ref):
        return f"not_{_hint(1 - expr)}"
    if not arrays(expr, "param") or ROW not in free(expr):
        return ""
    return "residual" if any(isinstance(t.as_coeff_Mul()[1], Ref) and ROW in free(t) for t in expr.args) else "linear"


def _first_array(expr: Expr, otherwise: str) -> str:
    return next((array.name for array in arrays(expr)), otherwise)
