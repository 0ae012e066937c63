"""Expressions as a textbook would write them, in matrix notation wherever the indices allow."""

from collections.abc import Sequence
from dataclasses import replace

import sympy
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra import nodes
from emdsl.algebra.functions import Log
from emdsl.algebra.indices import arrays, free, opened, refs, rename, unnest
from emdsl.algebra.numbers import common_number, factors_of
from emdsl.algebra.symbols import GROUP, ROW, Index, Ref, ordered
from emdsl.derive.joint import FIRST
from emdsl.explain.abridging import Omitted, abridged
from emdsl.explain.arrangement import divides, is_linear, is_sum, place_in_product, reading_order, side_by_side, tight
from emdsl.explain.functions import condition, function, logarithm, normaliser_of, under_the_log
from emdsl.explain.letters import Letters
from emdsl.explain.symbols import (
    COMMA,
    GAP,
    MINUS,
    Big,
    Fraction,
    Mark,
    Math,
    Name,
    Number,
    Operator,
    Radical,
    Script,
    applied,
    fenced,
    join,
    raised,
    related,
    word,
)
from emdsl.model.ir import Model

Axis = Index | None
TRANSPOSED: Math = (Mark("ᵀ"),)
LONG = 34  # symbols, past which a numerator leaves its fraction so that the line can break


class Expect(nodes.Node):
    """Expect(body, *classes): the posterior mean, given those classes."""


class _NoMatrix(Exception):
    pass


class Notation:
    """`row` and `column` are the free indices that matrix notation leaves out."""

    def __init__(self, model: Model) -> None:
        self.model, self.letters = model, Letters(model)
        self.plates = {variable.axis for variable in model.observed if variable.independent}
        self.known: dict[tuple[Expr, Axis, Axis], Math] = {}

    def __call__(self, expr: Expr, row: Axis = None, column: Axis = None) -> Math:
        if (expr, row, column) not in self.known:
            self.known[expr, row, column] = self._written(abridged(expr), row, column)
        return self.known[expr, row, column]

    def _written(self, expr: Expr, row: Axis, column: Axis) -> Math:
        if isinstance(expr, Omitted):
            return (Mark("…"),)
        own = free(expr)
        row, column = (axis if axis in own else None for axis in (row, column))
        if isinstance(expr, Add):
            return self._sum(expr, row, column)
        if isinstance(expr, Mul | nodes.Over) or expr.is_Rational and not expr.is_Integer or divides(expr):
            return self._product(expr, row, column)
        if isinstance(expr, Ref):
            return self._entry(expr, row, column)
        return self._matrix_node(expr, row, column) if row or column else self._scalar(expr)

    def equation(self, left: Expr, relation: str, *rights: Expr, axes: Sequence[Index] = ()) -> Math:
        try:
            return related(self(left, *axes), relation, *(self(right, *axes) for right in rights))
        except _NoMatrix:
            return related(self(left), relation, *map(self, rights))

    def tensor(self, body: Expr, axes: Sequence[Index]) -> Math:
        if len(axes) == 1 and body.is_Rational and body and (self.model.known_size(axes[0].size) or 9) < 9:
            return fenced(join([self(body)] * (self.model.known_size(axes[0].size) or 0), COMMA), "[]")
        try:
            return self(body, *axes)
        except _NoMatrix:
            return (*fenced(self(body))[:-1], Script(fenced(self(body))[-1], self.subscript(axes)))

    def subscript(self, positions: Sequence[Expr]) -> Math:
        """The row comes first, as in r_nk."""
        units = [position for position in positions if position in (ROW, GROUP)]
        parts = [self(position) for position in (*units, *(p for p in positions if p not in units))]
        is_plain = all(
            isinstance(p, Index) and len(p.name.rstrip("'")) == 1 or p.is_Integer and p < 10 for p in positions
        )
        return join(parts) if is_plain else join(parts, Mark(","))

    def indicator(self, test: Math) -> Math:
        return (Name("1", "bold"), *fenced(test, "[]"))

    def _entry(self, ref: Ref, row: Axis, column: Axis) -> Math:
        look = ref.array.look
        if ref.array == FIRST.array:
            return self.indicator((*self(ROW), GAP, *word("is first")))
        if look and look.expects is not None:
            own = refs(look.expects)[0]
            places = [index for index in ref.indices if index not in (ROW, GROUP)]
            given = len(places) - len(own.indices[:-1])
            return self(
                Expect(rename(look.expects, dict(zip(own.indices, places[given:]))), *places[:given]), row, column
            )
        hidden = [index for index in ref.indices if index in (row, column)]
        if len(hidden) != len({row, column} - {None}) or any(
            not free(p).isdisjoint((row, column)) for p in ref.indices if p not in hidden
        ):
            raise _NoMatrix
        script = self.letters.array(ref)
        assert isinstance(script.base, Name)
        base = replace(script.base, style="bold") if hidden else script.base
        shown = self.subscript([index for index in ref.indices if index not in hidden])
        math: Math = (Script(base, join([script.below, shown], Mark(",")), script.above),)
        if look and look.is_log:
            return (*word("log"), GAP, *math)
        is_symmetric = (
            ref.array.mirrored is not None
            or ref.array.role == "param"
            and self.model.param(ref.array.name).domain.kind == "covariance"
        )
        is_turned = hidden[:1] == [column] and not (row and is_symmetric)
        return raised(math, TRANSPOSED) if is_turned else math

    def _sum(self, expr: Add, row: Axis, column: Axis) -> Math:
        shared, rest = common_number(expr)
        if shared.is_Rational and shared.q > 1:
            return self._scaled(shared, [self._sum(rest, row, column)], [])
        logs = [term for term in expr.args if isinstance(-term, sympy.log) and term.is_number]
        if len(expr.args) == 2 and logs and isinstance(expr - logs[0], Log):
            return self._scalar(Log((expr - logs[0]).args[0] / (-logs[0]).args[0]))
        if column and not row:
            return raised(fenced(self._sum(expr, column, None)), TRANSPOSED)

        def order(term: Expr) -> tuple:
            return isinstance(term, Omitted), bool(factors_of(term)[0] < 0), bool(term.is_number), reading_order(term)

        math: Math = ()
        for term in sorted(expr.args, key=order):
            written = self(term, row, column)
            if not free(term) >= {row, column} - {None}:
                ones = (Name("1", "bold"),) if not free(term) & {row, column} and not column else ()
                if not ones:
                    raise _NoMatrix
                written = (*written[:-1], *ones) if abs(term) == 1 else (*written, GAP, *ones)
            minus = written[0] == MINUS
            math += (Operator("−" if minus else "+"), *written[minus:]) if math else written
        return math

    def _product(self, expr: Expr, row: Axis, column: Axis) -> Math:
        number, factors = factors_of(expr)
        if (
            factors
            and all(isinstance(f, Pow) and f.exp in (S.Half, -S.Half) for f in factors)
            and (len(factors) > 1 and not row)
        ):
            root = (Radical(self(number**2 * Mul(*(f.base ** (2 * f.exp) for f in factors)))),)
            return (MINUS, *root) if number < 0 else root
        hidden = {row, column} - {None}
        scalars = [factor for factor in factors if free(factor).isdisjoint(hidden)]
        above = sorted((factor for factor in scalars if not divides(factor)), key=place_in_product)
        below = sorted((1 / factor for factor in scalars if divides(factor)), key=place_in_product)
        tops = [self._over(f, None, None) if isinstance(f, nodes.Over) else self(f) for f in above]
        if hidden:
            rest = [factor for factor in factors if factor not in scalars]
            if rest == [expr] and divides(expr):  # a vector has no reciprocal
                raise _NoMatrix
            tops.append(
                self._over(rest[0], row, column)
                if len(rest) == 1 and isinstance(rest[0], nodes.Over)
                else self._chain(rest, row, column)
            )
        return self._scaled(number, tops, [self(factor) for factor in below])

    def _scaled(self, number: Expr, tops: list[Math], bottoms: list[Math]) -> Math:
        p, q = (abs(number.p), number.q) if number.is_Rational else (abs(number), 1)
        if q > 100 and 10**12 % q == 0:
            p, q = sympy.Float(abs(number)), 1
        sign: Math = (MINUS,) * bool(number < 0)
        count = [self._scalar(S.One * p)] * (p != 1)
        bottom = side_by_side([(Number(str(q)),)] * (q != 1) + bottoms)
        if not bottom:
            top = side_by_side(count + tops)
            return (*sign, *(fenced(top) if sign and is_sum(top) else top))
        top = side_by_side(count + tops)
        has_function = any(isinstance(s, Big | Fraction) or isinstance(s, Name) and s.style == "upright" for s in top)
        if (
            len(top) > LONG
            or (has_function or len(tops) > 2 or len(top) > 12)
            and not bottoms
            or any(isinstance(s, Fraction) for s in top)
        ):
            lead = [
                part for part in tops[:1] if len(part) == 1 and not isinstance(part[0], Fraction) and len(tops) == 2
            ]
            rest = side_by_side([part for part in tops if part not in lead] or [()])
            return (
                *sign,
                Fraction(side_by_side(count + lead) or (Number("1"),), bottom),
                GAP,
                *(fenced(rest) if is_sum(rest) else rest),
            )
        return (*sign, Fraction(top or (Number("1"),), bottom))

    def _over(self, expr: Expr, row: Axis, column: Axis) -> Math:
        """An index that joins two vectors or matrices is a matrix product. The others keep their sum signs."""
        bound, body = unnest(expr, filter(None, (row, column))) if is_linear(expr) else (expr.bound, expr.body)
        factors = [
            part
            for f in Mul.make_args(body)
            for part in ([f.base] * 2 if isinstance(f, Pow) and f.exp == 2 and isinstance(f.base, Ref) else [f])
        ]
        inner = {
            i
            for i in bound
            if i.kind == "plain"
            and i not in self.plates
            and [is_linear(f) for f in factors if i in free(f)] == [True] * 2
        }
        try:
            if not inner:
                raise _NoMatrix
            linked = [f for f in factors if not free(f).isdisjoint({*inner, row, column})]
            chain = self._chain(linked, row, column, inner)
            number, others = factors_of(Mul(*(f for f in factors if f not in linked)))
            tops = [self(f) for f in sorted(others, key=place_in_product) if not divides(f)]
            math = self._scaled(number, [*tops, chain], [self(1 / f) for f in others if divides(f)])
        except _NoMatrix:
            inner, math = set(), self(body, row, column)
        signs = [
            (Big("∑", self(index)),)
            for index in sorted(ordered(set(bound) - inner), key=lambda i: i not in (ROW, GROUP))
        ]
        return side_by_side([join(signs, GAP), math], is_open=True)

    def _chain(self, factors: list[Expr], row: Axis, column: Axis, inner: set[Index] | None = None) -> Math:
        """Factors in the order in which their hidden indices link up, from `row` to `column`."""
        hidden = {*(inner or ()), row, column} - {None}
        waiting, parts, at = sorted(factors, key=reading_order), list[Math](), row
        is_trace = False
        while waiting:
            ends = [free(factor) & hidden for factor in waiting]
            if any(len(own) > 2 for own in ends) or any(divides(f) and len(own) > 1 for f, own in zip(waiting, ends)):
                raise _NoMatrix
            vectors = [i for i, own in enumerate(ends) if len(own) == 1 and (at is None or at in own)]
            matrices = [i for i, own in enumerate(ends) if len(own) == 2 and at in own]
            if at is None and not vectors and not parts and not column:
                at, is_trace = ordered(ends[0])[0], True
                continue
            if at and vectors and (matrices or at == column or len(vectors) > 1):  # it scales entry by entry
                scales = [waiting.pop(i) for i in reversed(vectors if matrices or at == column else vectors[1:])][::-1]
                entries = [self(scale, at) for scale in scales]
                parts.append(
                    applied(
                        word("diag"),
                        join([fenced(e) if is_sum(e) and len(scales) > 1 else e for e in entries], Operator("∘")),
                    )
                )
            elif matrices:
                onward = next(iter(ends[matrices[0]] - {at}))
                factor = waiting.pop(matrices[0])
                if not (isinstance(factor, nodes.Delta) and len(factors) > 1):
                    parts.append(self(factor, at, onward))
                at = onward
            elif vectors:
                chosen = min(
                    vectors, key=lambda i: not arrays(waiting[i], "param") or column in ends[i] and len(waiting) > 1
                )
                own, factor = next(iter(ends[chosen])), waiting.pop(chosen)
                parts.append(self(factor, own) if at else self(factor, None, own))
                at = None if at else own
            else:
                raise _NoMatrix
        if at != column and not is_trace:
            raise _NoMatrix
        return applied(word("tr"), side_by_side(parts)) if is_trace else side_by_side(parts) or (Name("I", "bold"),)

    def _matrix_node(self, expr: Expr, row: Axis, column: Axis) -> Math:
        match expr:
            case nodes.Delta() if set(expr.args) == {row, column}:
                return (Name("I", "bold"),)
            case nodes.Delta() if not (row and column) and (row or column) in expr.args:
                other = next(arg for arg in expr.args if arg != (row or column))
                return (Script(Name("e", "bold"), self(other), TRANSPOSED if column else ()),)
            case nodes.Inverse() if set(expr.args[3:]) == {row, column}:
                return raised(tight(self(expr.body, *expr.bound)), (MINUS, Number("1")))
            case nodes.Rows():
                return self._rows(expr, self(expr.args[0], row, column))
            case nodes.Masked() if free(expr.args[0]).isdisjoint((row, column)):
                return side_by_side([self(expr.args[0]), self(expr.args[1], row, column)])
            case nodes.Masked() if expr.args[0] == nodes.Seen(expr.args[1]):
                return raised(self(expr.args[1], row or column), (*word("seen"), *TRANSPOSED * bool(column)))
            case nodes.Pick() if expr.args[0] == (row or column) and not (row and column):
                listed = fenced(join(list(map(self, expr.args[1:])), COMMA), "[]")
                return raised(listed, TRANSPOSED) if column else listed
            case Expect():
                return self._expectation(expr, self(expr.args[0], row, column))
            case sympy.exp() if row and not column and isinstance(normaliser := normaliser_of(expr), nodes.LogSumExp):
                return applied(word("softmax"), self(normaliser.body, normaliser.bound[0]))
            case Pow() if row and not column and expr.exp.is_number:
                return raised(tight(self(expr.base, row)), self(expr.exp))
        raise _NoMatrix

    def _expectation(self, expr: Expr, body: Math) -> Math:
        return (Script(Name("E", "upright"), self.subscript(expr.args[1:])), *fenced(body, "[]"))

    def _rows(self, expr: Expr, body: Math) -> Math:
        where = [(Operator("∈"), *self(index)) for index in expr.args[1:]]
        if expr.args[0] == 1:
            return (Script(self.letters.own("N"), self.subscript(expr.args[1:])),)
        return side_by_side([(Big("∑", (*self(ROW), *join(where))),), body], is_open=True)

    def _scalar(self, expr: Expr) -> Math:
        match expr:
            case Index():
                return self.letters.index(expr)
            case _ if expr.is_Atom:
                text = {sympy.pi: "π", sympy.E: "e", sympy.oo: "∞"}.get(abs(expr))
                atom = (
                    Name(text, "upright")
                    if text
                    else Number(str(abs(expr)) if expr.is_Integer else f"{float(abs(expr)):.10g}")
                )
                return (MINUS, atom) if expr.is_extended_negative else (atom,)
            case Pow():
                return (
                    (Radical(self(expr.base)),)
                    if expr.exp == S.Half
                    else raised(tight(self(expr.base)), self(expr.exp))
                )
            case nodes.Rows():
                return self._rows(expr, self(expr.args[0]))
            case nodes.Form():
                return (
                    self._over(opened(expr), None, None) if isinstance(opened(expr), nodes.Over) else self(opened(expr))
                )
            case nodes.LogDet():
                return (*word("log"), GAP, *fenced(self.tensor(expr.body, expr.bound), "||"))
            case nodes.Inverse():
                inverse = fenced(raised(tight(self.tensor(expr.body, expr.bound)), (MINUS, Number("1"))))
                return (*inverse[:-1], Script(inverse[-1], self.subscript(expr.args[3:])))
            case nodes.LogSumExp():
                return logarithm(self, under_the_log(expr))
            case nodes.Pick():
                listed = fenced(join(list(map(self, expr.args[1:])), COMMA), "[]")
                return (*listed[:-1], Script(listed[-1], self(expr.args[0])))
            case nodes.Condition():
                return self.indicator(condition(self, expr))
            case nodes.Masked():
                return self(Mul(*expr.args))
            case Expect():
                return self._expectation(expr, self(expr.args[0]))
            case sympy.Abs():
                return fenced(self(expr.args[0]), "||")
        return function(self, expr)
