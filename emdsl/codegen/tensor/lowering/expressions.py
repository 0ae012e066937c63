"""Expressions of the algebra as tensors."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import sympy
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra import nodes
from emdsl.algebra.functions import Bracket
from emdsl.algebra.indices import arrays, free, opened, rename, scalar_and_matrix, total, unnest, walk
from emdsl.algebra.length import in_order
from emdsl.algebra.numbers import factors_of
from emdsl.algebra.plates import unit_of
from emdsl.algebra.symbols import LONG, ROW, TABLE, Index, Ref, lag_of, ordered
from emdsl.algebra.vectors import LONG_SUM, as_lists
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.builder import Value
from emdsl.codegen.tensor.lowering.labels import Scattered, has_indicator, indicators, scattered
from emdsl.codegen.tensor.lowering.scope import Scope, shape_of
from emdsl.codegen.tensor.operations import Arithmetic
from emdsl.codegen.tensor.products import Factor, contracted, cost
from emdsl.codegen.tensor.program import Tensor
from emdsl.derive.statistics import slug
from emdsl.derive.updates import DIRECTIONS

RELATIONS: dict[type, Arithmetic] = {
    nodes.Delta: Arithmetic.EQUAL,
    nodes.Differs: Arithmetic.DIFFER,
    nodes.Exceeds: Arithmetic.EXCEED,
}


class Lowering:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.build = scope, scope.build
        self.known: dict[Expr, Value] = {}  # cleared whenever a parameter changes

    def __call__(self, expr: Expr) -> Value:
        if expr not in self.known:
            self.known[expr] = self.build.hinted(self._lower(expr), _hint(expr))
        return self.known[expr]

    def at(self, expr: Expr, axes: Sequence[Index]) -> Value:
        return self.build.at(self(expr), axes)

    def map(self, function: Arithmetic | type, *arguments: Expr) -> Value:
        return self.build.map(function, *map(self, arguments))

    def _lower(self, expr: Expr) -> Value:
        match expr:
            case Index():
                return self.build.apply(op.Numbers(), self.scope.size(expr.size), axes=[expr])
            case Ref():
                return self._entry(expr)
            case _ if expr.is_Atom and (expr.is_Integer or not expr.is_Rational):
                return self.build.number(float(expr) if expr.is_extended_real else float("nan"))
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
        return self.map(type(expr), *expr.args)

    def _entry(self, ref: Ref) -> Value:
        tensor = self.scope.array(ref.array)
        if back := lag_of(ref):
            return self.indexed(self.scope.at_rows(tensor, self.scope.before(back)).tensor, (*ref.indices[:-1], ROW))
        if ref.array.role == "data" and (unit := unit_of(ref.indices)) != ROW:  # any of the group's rows will do
            tensor = self.scope.at_rows(tensor, self.scope.starts(unit)).tensor
        return self.indexed(tensor, ref.indices)

    def indexed(self, tensor: Tensor, positions: Sequence[Expr]) -> Value:
        """Returns the array at these positions, which count from 1."""
        build = self.build
        if not all(isinstance(position, Index) or position.is_Integer for position in positions):
            tensor = build.sliced(tensor, [0 if position == TABLE else None for position in positions])
            places, axes = build.lined_up([self._position(position) for position in positions if position != TABLE])
            return build.apply(op.Take(), tensor, *places, axes=axes)
        tensor = build.sliced(tensor, [None if isinstance(at, Index) else int(at) - 1 for at in positions])
        value = Value(tensor, tuple(position for position in positions if isinstance(position, Index)))
        return build.at(value, tuple(dict.fromkeys(value.axes))) if len(set(value.axes)) < len(value.axes) else value

    def _power(self, expr: Pow) -> Value:
        if expr.exp.is_number and expr.exp.is_negative:
            return self.product(expr)
        return self.map(Arithmetic.SQRT, expr.base) if expr.exp == S.Half else self.map(Arithmetic.POWER, *expr.args)

    def _reduction(self, expr: nodes.Node) -> Value | None:
        """Lowers a node that sums over some indices, if it is one."""
        build = self.build
        match expr:
            case nodes.Over(body=nodes.Rows(args=(body,))) if any(map(_is_bend_of_expm, walk(body))):
                return self._rows(total(body, *expr.bound), [])
            case nodes.Over():
                is_long_matrix = sum(index.of == LONG for index in free(expr)) == 2 and ROW not in free(expr)
                quicker = self._at_places(expr) if is_long_matrix else self._distance(expr)
                return quicker or self.product(expr.body, expr.bound)
            case nodes.Rows():
                keep = [index for index in expr.args[1:] if index != TABLE]
                return self._at_places(expr.args[0], ROW, keep) or self._rows(expr.args[0], keep)
            case nodes.Groups(args=(body, inner, outer)):
                return self._at_places(body, inner, [outer]) or self._by_level(
                    build.by_unit(self(body), inner), inner, [outer]
                )
            case nodes.Form():
                return self._distance(expr) or self(opened(expr))
            case nodes.LogSumExp():
                rest = [axis for axis in self(expr.body).axes if axis not in expr.bound]
                return build.apply(op.LogSumExp(), self.at(expr.body, (*expr.bound, *rest)), axes=rest)
        return None

    def _operation(self, expr: nodes.Node) -> Value:
        """Lowers one of the algebra's nodes that sympy lacks."""
        build = self.build
        if reduced := self._reduction(expr):
            return reduced
        match expr:
            case nodes.LogDet():
                return self.of_matrix("log_det", expr.body, expr.bound, ())
            case nodes.Inverse():
                return self.of_matrix("inverse", expr.body, expr.bound, expr.args[3:])
            case nodes.MatrixFunction():
                return self._of_matrices(expr)
            case nodes.Pick():
                return self._pick(expr.args[0], expr.args[1:])
            case nodes.Masked():
                return build.map(Arithmetic.MASK, self._condition(expr.args[0]), self(expr.args[1]))
            case nodes.Require():
                return build.map(Arithmetic.REQUIRE, self._condition(expr.args[0]))
            case nodes.Delta(args=(Index() as i, Index() as j)) if i.size == j.size:
                return build.apply(op.Identity(), self.scope.size(i.size), axes=(i, j))
        return build.map(Arithmetic.INDICATOR, self._condition(expr))

    def _condition(self, expr: Expr) -> Value:
        if isinstance(expr, Mul | Pow):
            tests = (self._condition(factor.as_base_exp()[0]) for factor in Mul.make_args(expr))
            return reduce(partial(self.build.map, Arithmetic.BOTH), tests)
        if type(expr) in RELATIONS:
            return self.map(RELATIONS[type(expr)], *expr.args)
        if isinstance(expr, nodes.Seen):
            return self.build.hinted(self.map(Arithmetic.SEEN, *expr.args), f"seen_{slug(expr.args[0])}")
        if isinstance(expr, nodes.Inside):
            return self.build.hinted(self.map(Arithmetic.WITHIN, *expr.args), f"possible_{slug(expr.args[0])}")
        return self(expr)

    def _sum(self, expr: Add) -> Value:
        """Adds the small terms first, so that they are added once and not to every row."""
        terms = [(term.could_extract_minus_sign(), term) for term in _with_dot_product(in_order(expr, Add))]
        signed = [(minus, self(-term if minus else term)) for minus, term in terms]
        signed.sort(key=lambda pair: cost(pair[1]))
        minus, result = signed[0]
        for negative, value in signed[1:]:
            if minus and not negative:
                minus, result = False, self.build.map(Arithmetic.SUBTRACT, value, result)
            else:
                result = self.build.map(Arithmetic.ADD if minus == negative else Arithmetic.SUBTRACT, result, value)
        return self.build.map(Arithmetic.NEGATE, result) if minus else result

    def product(self, expr: Expr, summed: Sequence[Index] = (), more: Sequence[Value] = ()) -> Value:
        if looked_up := self._looked_up(expr, summed):
            expr, summed, entries = looked_up
            more = [*more, entries]
        number, rest = factors_of(expr)
        top, bottom = (sympy.Integer(part) for part in (number.p, number.q)) if number.is_Rational else (number, S.One)
        factors = [Factor(self(abs(top)))] if abs(top) != 1 else []
        for factor in rest:
            base, power = factor.as_base_exp()
            divides = isinstance(factor, Pow) and power.is_number and power.is_negative
            factors.append(Factor(self(base**-power), divides=True) if divides else Factor(self(factor)))
        if bottom != 1:
            factors.append(Factor(self(bottom), divides=True))
        value = contracted(self.build, [*factors, *map(Factor, more)] or [Factor(self(S.One))], summed)
        return self.build.map(Arithmetic.NEGATE, value) if top < 0 else value

    def _rows(self, body: Expr, keep: Sequence[Index]) -> Value:
        scope = self.scope
        if counts := self._counted(body, keep):
            return counts
        if not keep and scope.pair is not None and isinstance(body, Ref) and body.array == scope.pair.array:
            return self.indexed(scope.of_chain("moves", shape_of(scope.pair)[:-1]), body.indices[:-1])
        if not keep:
            # A sum that would give each row a curvature matrix is taken together with the sum over rows.
            summed, body = _with_sum_outside(body, _is_curvature)
            return self._weighed_expm(body, summed) or self.product(body, [*summed, ROW], [scope.weight])
        return self._by_level(self.product(body, (), [scope.weight]), ROW, keep)

    def _at_places(self, body: Expr, unit: Index | None = None, keep: Sequence[Index] = ()) -> Value | None:
        """Lowers terms times unit vectors, as in a score or a precision, to sums by level. It sums over any unit."""
        parts = list(scattered(body, unit))
        if not any(part.places for part in parts):
            return None
        return reduce(partial(self.build.map, Arithmetic.ADD), (self._added_up(part, unit, keep) for part in parts))

    def _added_up(self, part: Scattered, unit: Index | None, keep: Sequence[Index]) -> Value:
        build, scope, along = self.build, self.scope, (*part.summed, *filter(None, [unit]))
        terms = build.by_unit(self.product(part.term, (), [scope.weight] if unit == ROW else []), unit)
        if not part.places:
            return self._rows(part.term, keep) if unit == ROW else self._by_level(terms, unit, keep) if unit else terms
        rest = [axis for axis in terms.axes if axis not in along]
        places = {axis: self._position(place, unit) for axis, place in (*part.places.items(), *zip(keep, keep))}
        pairs = (side.tensor for axis, at in places.items() for side in (build.at(at, along), scope.size(axis.size)))
        return build.apply(op.SumByLevel(), build.at(terms, (*rest, *along)), *pairs, axes=(*rest, *places))

    def _position(self, place: Expr, unit: Index | None = None) -> Value:
        """Returns a place that counts from 1 as a position. With a unit, a level is that of each such unit."""
        if unit is not None and isinstance(place, Index) and place.follows(unit):
            return self.scope.level(place, unit)
        hint = f"at_{slug(place)}" if arrays(place, "data") else ""
        return self.build.hinted(self.build.position(self(place - 1), first=0), hint)

    def _by_level(self, terms: Value, unit: Index, keep: Sequence[Index]) -> Value:
        """Returns the sums over the units at each level."""
        build, scope, rest = self.build, self.scope, [axis for axis in terms.axes if axis != unit]
        terms = build.at(terms, (*rest, unit))
        if list(keep) == [TABLE]:
            return build.summed(terms, [unit])
        if (
            [index.kind for index in keep] == ["group"]
            and len(scope.model.shared_plates) == 1
            and not scope.model.is_joint
        ):
            return build.apply(op.SumByGroup(), terms, scope.starts(*keep), axes=(*rest, *keep))
        return build.apply(op.SumByLevel(), terms, *scope.level_pairs(keep, unit), axes=(*rest, *keep))

    def _looked_up(self, product: Expr, summed: Sequence[Index]) -> tuple[Expr, list[Index], Value] | None:
        """Splits a sum over c of 1[x = c] table[c] into the other factors, the indices left to sum, and table[x]."""
        for indicator, cell, c in indicators(self.scope.model, product):
            others = Mul.make_args(product / indicator)
            table = Mul(*(factor for factor in others if c in free(factor)))
            if c not in summed or ROW in free(table):
                continue
            rest, columns = product / indicator / table, cell.indices[:-1]
            levels = ordered(index for index in free(table) if index.follows_row)
            batch = ordered(free(table) - {*levels, *columns, c})
            adds_columns = bool(columns) and columns[0] in summed and columns[0] not in free(rest)
            entries = self.at(table, (*batch, *levels, *columns, c))
            kept, gone = ((), (c, *columns)) if adds_columns else (columns, (c,))
            labels = self._labels(cell, c, levels)
            selected = self.build.apply(op.LookUp(adds_columns), labels, entries, axes=(*batch, *kept, ROW))
            return rest, [index for index in summed if index not in gone], selected
        return None

    def _counted(self, body: Expr, levels: Sequence[Index]) -> Value | None:
        """Lowers the sum over the rows at each of `levels` of 1[x = c] times a weight, if the body is one."""
        build, (summed, body) = self.build, _with_sum_outside(body, has_indicator)
        for indicator, cell, c in indicators(self.scope.model, body):
            rest, columns = body / indicator, cell.indices[:-1]
            if c in summed or c in free(rest):
                continue
            weight = self.product(rest, [index for index in summed if index not in columns], [self.scope.weight])
            batch = [axis for axis in weight.axes if axis not in (*columns, ROW)]
            weighted_columns = [column for column in columns if column in weight.axes]
            operands = self._labels(cell, c, levels), build.at(weight, (*batch, *weighted_columns, ROW))
            counts = build.apply(op.Count(bool(weighted_columns)), *operands, axes=(*batch, *levels, *columns, c))
            return build.summed(counts, summed)
        return None

    def _labels(self, cell: Ref, c: Index, levels: Sequence[Index]) -> Value:
        scope = self.scope
        return self.build.apply(op.Labels(), self(cell).tensor, scope.size(c.size), *scope.level_pairs(levels))

    def _pick(self, position: Expr, items: Sequence[Expr]) -> Value:
        build = self.build
        if not isinstance(position, Index) or position.follows_row:
            operands, axes = build.lined_up([build.position(self(position - 1), first=0), *map(self, items)])
            return build.apply(op.Choose(), *operands, axes=axes)
        operands, axes = build.lined_up([self(rename(item, {position: i})) for i, item in enumerate(items, 1)])
        return build.apply(op.Stack(), *operands, axes=(position, *axes))

    def of_matrix(self, function: str, body: Expr, bound: Sequence[Index], positions: Sequence[Expr]) -> Value:
        batch = [axis for axis in self(body).axes if axis not in bound]
        axes = (*batch, *bound) if positions else batch
        result = self.build.apply(op.Matrix(function), self.at(body, (*batch, *bound)), axes=axes)
        return self.indexed(result.tensor, (*batch, *positions))

    def _operands(self, node: nodes.MatrixFunction) -> tuple[list[Value], list[Index], list[Index]]:
        """Returns a kernel's operands, the axes of their batch, and those of the time in an exp(time M)."""
        build, (i, j), is_timed = self.build, node.bound, isinstance(node, nodes.Expm)
        time, matrix = scalar_and_matrix(node.body, node.bound) if is_timed else (S.One, node.body)
        (times, *values), axes = build.lined_up([self(part) for part in (time, matrix, *node.matrices[1:])])
        along = [axis for axis in ordered(axes) if axis in times.axes or is_timed and axis.is_unit]
        values = [build.at(value, (*(axis for axis in value.axes if axis not in (i, j)), i, j)) for value in values]
        return [build.at(times, along)] * is_timed + values, list(ordered({*axes} - {*along, i, j})), along

    def _of_matrices(self, node: nodes.MatrixFunction) -> Value:
        operands, batch, along = self._operands(node)
        kept, inner = node.bound[: node.outside], node.bound[node.outside :]
        result = self.build.apply(op.OfMatrices(node.word), *operands, axes=(*batch, *kept, *along), inner=inner)
        return self.indexed(result.tensor, (*batch, *node.position, *along))

    def _weighed_expm(self, product: Expr, summed: Sequence[Index]) -> Value | None:
        """Lowers a sum over the rows of a second derivative of expm, which would be large, times its weights."""
        for factor in Mul.make_args(product):
            mask, node = factor.args if isinstance(factor, nodes.Masked) else (S.One, factor)
            if not _is_bend_of_expm(node):
                continue
            (time, *matrices), batch, along = self._operands(node)
            if ROW in along and {*along} <= {*summed, ROW}:
                cell = [Index(f"#{index.name}", index.size) for index in node.bound]
                rest = nodes.Masked(mask, S.One) * product / factor * Mul(*map(nodes.Delta, node.position, cell))
                weights = self.product(total(rest, *ordered({*summed} - {*batch, *along})), (), [self.scope.weight])
                outer, inner = ordered({*weights.axes} - {*cell, *along}), (*node.bound, *along)
                weights = Value(self.build.at(weights, (*outer, *cell, *along)).tensor, (*outer, *inner))
                axes = ordered([*batch, *outer])
                sums = self.build.apply(op.OfMatrices("expm_sum"), time, weights, *matrices, axes=axes, inner=inner)
                return self.build.summed(sums, summed)
        return None

    def _distance(self, expr: nodes.Binder) -> Value | None:
        """Lowers a squared distance from columns to the classes' means as one matrix product, if it is one."""
        d, square, is_form = expr.bound[0], _as_square(expr), isinstance(expr, nodes.Form)
        if not square:
            return None
        residual, metric = square
        columns = Add(*(term for term in Add.make_args(residual) if ROW in free(term)))
        batch = sorted((free(residual - columns) | free(metric)) - set(expr.bound), key=str)
        is_by_class = all(axis.kind == "class" for axis in batch) and (batch or is_form)
        if free(columns) != {d, ROW} or not is_by_class:
            return None
        sign = -1 if all(term.could_extract_minus_sign() for term in Add.make_args(columns)) else 1
        mean = self._for_classes(self(sign * (columns - residual)), batch, [d])
        scale = self._for_classes(self._root(metric, expr.bound) if is_form else self(metric), batch, expr.bound)
        table = self.columns(self(sign * columns), crossed=is_form)
        distance = self.build.apply(op.Distance(), table, mean, scale, axes=(*batch, ROW), inner=expr.bound)
        return self.build.hinted(distance, "distance")

    def _root(self, metric: Expr, bound: Sequence[Index]) -> Value:
        """Returns a matrix W for which W' W is the metric."""
        if isinstance(metric, nodes.Inverse) and set(metric.args[3:]) == set(bound):
            return self.of_matrix("whitener", metric.body, metric.bound, bound)
        return self.of_matrix("cholesky", metric, bound, bound[::-1])

    def _for_classes(self, value: Value, batch: Sequence[Index], axes: Sequence[Index]) -> Value:
        return self.build.at(value, (*(axis for axis in batch if axis in value.axes), *axes))

    def columns(self, value: Value, *, crossed: bool) -> Value:
        value = self.build.by_unit(value)
        value = self.build.at(value, (*(axis for axis in value.axes if axis != ROW), ROW))
        return self.build.apply(op.Columns(crossed), value)


def _is_curvature(expr: Expr) -> bool:
    return sum(index.size == DIRECTIONS or index.of == LONG for index in free(expr)) == 2


def _is_bend_of_expm(expr: Expr) -> bool:
    return isinstance(expr, nodes.Expm) and _is_curvature(expr)


def _with_sum_outside(body: Expr, is_wanted: Callable[[Expr], bool]) -> tuple[tuple[Index, ...], Expr]:
    """Opens the first sum among the factors that is wanted. Returns its indices, and the product to sum over them."""
    for factor in Mul.make_args(body):
        if isinstance(factor, nodes.Over) and is_wanted(factor):
            summed, inside = unnest(factor, free(body))
            return summed, body / factor * inside
    return (), body


def _with_dot_product(terms: Sequence[Expr]) -> Sequence[Expr]:
    """Returns the terms of a sum. Many that are each a coefficient times a column become one dot product."""
    columns = {term: Mul(*(f for f in Mul.make_args(term) if ROW in free(f))) for term in terms}
    products = [term for term, column in columns.items() if free(column) == {ROW} and free(term / column)]
    products = [term for term in products if not any(index.follows_row for index in free(term))]
    if len(products) < LONG_SUM:
        return terms
    left, right, index = as_lists([term / columns[term] for term in products], [columns[term] for term in products])
    return [*(term for term in terms if term not in products), total(left * right, index)]


def _as_square(expr: nodes.Binder) -> tuple[Expr, Expr] | None:
    """Returns the residual and the metric of a quadratic form, or of a weighted sum of squares."""
    if isinstance(expr, nodes.Form):
        return expr.args[0], expr.args[1]
    squares = [f for f in Mul.make_args(expr.body) if isinstance(f, Pow) and f.exp == 2 and ROW in free(f)]
    return (squares[0].base, expr.body / squares[0]) if len(squares) == len(expr.bound) == 1 else None


def _hint(expr: Expr) -> str:
    """Returns what a statistician would call the value, where that says more than how it is computed."""
    match expr:
        case Index():
            return expr.name.rstrip("'")
        case nodes.Form():
            return "distance"
        case nodes.Delta(args=(sympy.Integer() as at, Index()) | (Index(), sympy.Integer() as at)):
            return f"e{at}"
        case nodes.Rows(args=(S.One, *_)):
            return "count"
        case Add() if ROW in free(expr) and arrays(expr, "direction") and not arrays(expr, "param", "posterior"):
            return "change"
        case Add() if arrays(expr, "param", "posterior") and ROW in free(expr) and not arrays(expr, "direction"):
            cells = [cell for term in expr.args if isinstance(cell := term.as_coeff_Mul()[1], Ref)]
            outcomes = [cell.array.name for cell in cells if cell.array.role == "data"]
            if outcomes:
                return f"residual_{outcomes[0]}"
            return "predictor" if not expr.atoms(sympy.Function, Pow) else ""
    return ""
