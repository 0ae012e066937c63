"""A formula of the lesson as one NumPy expression."""

import functools
from collections.abc import Sequence

import sympy
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra import functions as special
from emdsl.algebra import nodes
from emdsl.algebra.bessel import LogBessel
from emdsl.algebra.indices import arrays, free, opened, unnest
from emdsl.algebra.normal import LogNormalDensity, LogPhi
from emdsl.algebra.numbers import common_number, factors_of
from emdsl.algebra.symbols import ROW, Index, Ref
from emdsl.algebra.tails import LogMass
from emdsl.codegen.numpy.text import PRODUCT, Code, call, listed, number
from emdsl.teach.short.arrays import Axes, Value, common_axes, contracted, entrywise, operated, rows_first
from emdsl.teach.short.scope import NotShort, Scope
from emdsl.typeset.forms import as_power, under_one_mask
from emdsl.typeset.formulas.arrangement import divides, is_negative, place_in_product, reading_order
from emdsl.typeset.formulas.shapes import Nth

FUNCTIONS: dict[type, str] = {
    **{function: f"np.{function.__name__}({{}})" for function in (sympy.exp, sympy.log, sympy.sin, sympy.cos)},
    sympy.atan2: "np.arctan2({}, {})",
    sympy.Abs: "np.abs({})",
    special.Log: "np.log({})",
    special.Log1p: "np.log1p({})",
    special.Softplus: "np.logaddexp(0, {})",
    special.Logistic: "expit({})",
    special.LogGamma: "gammaln({})",
    special.Polygamma: "polygamma({}, {})",
    LogBessel: "np.log(iv({}, {}))",
    LogPhi: "log_ndtr({})",
    special.Larger: "np.maximum({}, {})",
    special.Smaller: "np.minimum({}, {})",
    special.Signum: "np.sign({})",
    special.Finite: "np.nan_to_num({}, posinf=0, neginf=0)",
}
COMPARISONS: dict[type, str] = {nodes.Delta: "==", nodes.Differs: "!=", nodes.Exceeds: ">"}
ONE = Value(Code("1"))
SHORT_CODE = 12  # letters of an operand that is repeated and not named


class Translator:
    """Turns formulas into NumPy, with axes in `order`. `on_rows` reads a group or a level as that of the row."""

    def __init__(self, scope: Scope, on_rows: bool, order: Axes = ()) -> None:
        self.scope, self.on_rows, self.order = scope, on_rows, order

    def __call__(self, expr: Expr) -> Value:
        match expr:
            case Ref():
                return self._indexed(*self.scope.entry(expr))
            case Index() if self._is_chosen(expr):
                return operated(self._position(expr), "+", ONE)
            case Index():
                return self._values(expr)
            case _ if expr.is_Atom and not (expr.is_Rational and not expr.is_Integer):
                return Value(number(float(expr)))
            case Add():  # a mask that guards against infinities has to stay
                joined = expr if expr.has(nodes.Require) else under_one_mask(expr)
                return self._sum(joined) if isinstance(joined, Add) else self(joined)
            case Mul() | sympy.Rational():
                return self._product(expr)
            case Pow():
                return self._power(expr)
            case nodes.Binder() | nodes.Rows():
                return self._bound(expr)
            case nodes.Pick():
                return self._pick(expr)
            case nodes.Masked():
                return entrywise("np.where({}, {}, 0)", self._test(expr.args[0]), self(expr.args[1]))
            case nodes.Require():
                return entrywise("np.where({}, 0, -np.inf)", self._test(expr.args[0]))
            case nodes.Condition():
                test = self._test(expr)
                return test if test.code.text.startswith("np.eye") else operated(Value(Code("1.0")), "*", test)
        return self._function(expr)

    def _is_chosen(self, place: Expr) -> bool:
        """Whether the data say which entry is meant."""
        if isinstance(place, Index):
            return self.on_rows and place.follows_row
        return not (place.is_Integer or isinstance(place, Nth))

    def _values(self, index: Index, first: int = 1) -> Value:
        size = self(index.size + first).code
        return Value(call("np.arange", first, size) if first else call("np.arange", size), (index,))

    def _position(self, place: Expr) -> Value:
        """Returns the code for a place, counted from 0."""
        if not isinstance(place, Index):
            is_gapped = any(array.name in self.scope.missing for array in arrays(place))
            position = self(place - 1)
            return entrywise("np.nan_to_num({}).astype(int)" if is_gapped else "np.int_({})", position)
        if not self._is_chosen(place):
            return self._values(place, 0)
        lookups = self.scope.lookups
        return self._position(lookups[place]) if place in lookups else Value(self.scope.read("group"), (ROW,))

    def _indexed(self, code: Code, places: Sequence[Expr]) -> Value:
        positions = {at: self._position(places[at]) for at in self._listed(places)}
        shared = common_axes(list(positions.values())) if positions else ()
        slots = [
            positions[at].along(shared).text if at in positions else _slot(place) for at, place in enumerate(places)
        ]
        fixed = [at for at, slot in enumerate(slots) if slot != ":"]
        if not fixed:
            return Value(code, tuple(places))
        # NumPy leaves the listed axes where they were if they are neighbours, and else puts them first.
        before = fixed[0] if fixed[-1] - fixed[0] == len(fixed) - 1 else 0
        sliced = [place for place, slot in zip(places, slots) if slot == ":"]
        return Value(code.then(f"[{listed(slots[: fixed[-1] + 1])}]"), (*sliced[:before], *shared, *sliced[before:]))

    def _listed(self, places: Sequence[Expr]) -> list[int]:
        """Returns the axes that need an array of positions: those that the data choose, or that must keep in step."""
        tied = [place for place in places if self._is_chosen(place) or places.count(place) > 1]
        in_step = {index for place in tied for index in free(place)}
        return [at for at, place in enumerate(places) if self._is_chosen(place) or place in in_step]

    def _sum(self, expr: Add) -> Value:
        shared, rest = common_number(expr)
        if shared.is_Rational and shared.p == 1 and shared.q > 1:
            return operated(self(rest), "/", self(1 / shared))
        first, *others = sorted(expr.args, key=lambda t: (is_negative(t), bool(t.is_number), reading_order(t)))
        terms = [("+", self(first))] + [("-", self(-t)) if is_negative(t) else ("+", self(t)) for t in others]
        axes = common_axes([value for _, value in terms])
        (_, leading), *rest = ((sign, Value(value.along(axes), axes)) for sign, value in terms)
        return functools.reduce(lambda left, term: operated(left, *term), rest, leading)

    def _factors(self, factors: Sequence[Expr]) -> list[Value]:
        """Translates factors, with xlogy for a count times the log of a probability, which is 0 where both are."""
        factors = sorted(factors, key=place_in_product)
        logs = [factor for factor in factors if isinstance(factor, special.Log) and not self._is_kept_as_log(factor)]
        of_data = [factor for factor in factors if arrays(factor, "data") and not arrays(factor, "param")]
        counts = [factor for factor in of_data if factor not in logs][:1]
        if len(logs) != 1 or not counts:
            return list(map(self, factors))
        others = [self(factor) for factor in factors if factor not in (*logs, *counts)]
        return [*others, entrywise("xlogy({}, {})", self(counts[0]), self(logs[0].args[0]))]

    def _product(self, expr: Expr) -> Value:
        scale, factors = factors_of(expr)
        top, bottom = abs(scale).as_numer_denom()
        above = self._factors([factor for factor in (top, *factors) if factor != 1 and not divides(factor)]) or [ONE]
        divisors = [bottom, *(1 / factor for factor in factors if divides(factor))]
        below = [self(divisor) for divisor in divisors if divisor != 1]
        axes = common_axes([*above, *below])
        above, below = ([Value(factor.along(axes), axes) for factor in side] for side in (above, below))
        product = _times(above) if not below else operated(_times(above), "/", _times(below))
        return Value(Code(f"-{product.code.within(PRODUCT)}", PRODUCT), axes) if scale < 0 else product

    def _power(self, expr: Pow) -> Value:
        if divides(expr):
            return operated(ONE, "/", self(1 / expr))
        if expr.exp == S.Half:
            return entrywise("np.sqrt({})", self(expr.base))
        return operated(self(expr.base), "**", self(expr.exp))

    def _is_kept_as_log(self, log: Expr) -> bool:
        return isinstance(log.args[0], Ref) and log.args[0].array in self.scope.logs

    def _function(self, expr: Expr) -> Value:
        first = expr.args[0]
        if isinstance(expr, special.Log) and self._is_kept_as_log(expr):
            return self._indexed(*self.scope.entry(first, as_log=True))
        if isinstance(expr, special.Log) and isinstance(first, sympy.exp):
            return self(first.args[0])
        if isinstance(expr, sympy.exp) and isinstance(first, special.Log):
            return self(first.args[0])
        if (power := as_power(expr)) is not None and not self.scope.logs.intersection(arrays(power)):
            return self(power)
        if isinstance(expr, special.Polygamma) and first == 0:
            return entrywise("digamma({})", self(expr.args[1]))
        if isinstance(expr, LogNormalDensity):
            return self(-(first**2) / 2 - sympy.log(2 * sympy.pi) / 2)
        if type(expr) in FUNCTIONS:
            return entrywise(FUNCTIONS[type(expr)], *map(self, expr.args))
        if isinstance(expr, LogMass) and expr.spelling:
            raise NotShort(f"the probability of an interval under {expr.law.name} takes care in its tails")
        if isinstance(expr, special.Special) and not expr.spelling:
            return self(expr.written_out())
        raise NotShort("its posterior needs Bessel functions that SciPy does not compute safely")

    def _test(self, expr: Expr) -> Value:
        """Translates a condition, to truth values where NumPy can give those."""
        if isinstance(expr, nodes.Seen):
            return self(self.scope.seen(expr.args[0]))
        if not isinstance(expr, nodes.Condition):
            return _times([self._test(factor) for factor in expr.args]) if isinstance(expr, Mul) else self(expr)
        if isinstance(expr, nodes.Inside):
            x, low, high, whole = expr.args
            ends = (("({0} >= {1})", low), ("({0} <= {2})", high))
            tests = [test for test, end in ends if end.is_finite is not False] + (["({0} % 1 == 0)"] if whole else [])
            return entrywise(f"({' & '.join(tests)})", *map(self, (x, low, high)))
        left, right = expr.args
        are_axes = all(isinstance(side, Index) and not self._is_chosen(side) for side in expr.args)
        if isinstance(expr, nodes.Delta) and are_axes:
            return Value(call("np.eye", *dict.fromkeys(self(side.size).code for side in expr.args)), (left, right))
        return operated(self(left), COMPARISONS[type(expr)], self(right))

    def _pick(self, expr: Expr) -> Value:
        place, items = expr.args[0], list(map(self, expr.args[1:]))
        axes = common_axes(items)
        if isinstance(place, Index) and not self._is_chosen(place) and place not in axes:
            codes = listed(item.along(axes) for item in items)
            is_even = all(item.axes == axes for item in items)
            stacked = f"np.stack([{codes}], -1)" if is_even else f"np.stack(np.broadcast_arrays({codes}), -1)"
            return Value(Code(stacked if axes else f"np.array([{codes}])"), (*axes, place))
        return entrywise(f"np.choose({{}}, [{listed(['{}'] * len(items))}])", self._position(place), *items)

    def _bound(self, expr: Expr) -> Value:
        match expr:
            case nodes.Form():
                return self(opened(expr))
            case nodes.Rows():
                return self._over_rows(expr)
            case nodes.Over():
                return self._over(expr)
            case nodes.MatrixFunction():
                raise NotShort(f"{expr.word} of a matrix takes care to keep its digits")
            case nodes.LogSumExp():
                body = self(expr.body)
                at = body.axes.index(expr.bound[0])
                return Value(call("logsumexp", body.code, f"axis={at}"), body.axes[:at] + body.axes[at + 1 :])
        body = self(expr.body)
        batch = tuple(index for index in body.axes if index not in expr.bound)
        matrix = self.filled(body, (*batch, *expr.bound))
        if isinstance(expr, nodes.LogDet):
            return Value(call("np.linalg.slogdet", matrix).then("[1]"), batch)
        return Translator(self.scope, False)._indexed(call("np.linalg.inv", matrix), (*batch, *expr.args[3:]))

    def _over(self, expr: Expr) -> Value:
        """Translates a sum. Inside one over groups or levels, their index no longer means that of the row."""
        over, body = unnest(expr) if not any(index.follows_row for index in expr.bound) else (expr.bound, expr.body)
        inner = Translator(self.scope, self.on_rows and not any(index.follows_row for index in over), self.order)
        return inner._summed(body, over)

    def _over_rows(self, expr: Expr) -> Value:
        inner, (body, *levels) = Translator(self.scope, True, self.order), expr.args
        groups = [level for level in levels if level.kind == "group"]
        twins = {level: Index(level.name, level.size) for level in levels if level not in groups}
        at_levels = Mul(*(nodes.Delta(self.scope.lookups[level], twin) for level, twin in twins.items()))
        over, body = unnest(body * at_levels)
        if not groups:
            sums = inner._summed(body, (ROW, *over))
        elif body == 1:
            sums = Value(call("np.bincount", self.scope.read("group")), tuple(groups))
        else:
            terms = inner._summed(body, over)
            axes = rows_first((ROW, *terms.axes))
            by_group = call("np.add.reduceat", inner.filled(terms, axes), self.scope.read("starts"))
            sums = Value(by_group, (*groups, *axes[1:]))
        back = {twin: level for level, twin in twins.items()}
        return Value(sums.code, tuple(back.get(axis, axis) for axis in sums.axes))

    def _summed(self, body: Expr, over: Sequence[Index]) -> Value:
        scale, factors = factors_of(body)
        values = self._named_if_twice(self._factors(factors)) or [ONE]
        present = [index for index in over if any(index in value.axes for value in values)]
        numbers, values = [value for value in values if not value.axes], [value for value in values if value.axes]
        product = _times([*numbers, *([contracted(values, present, self.order)] if present else values)])
        rest = scale * Mul(*(index.size for index in over if index not in present))
        return product if rest == 1 else operated(self(rest), "*", product) if factors else self(rest)

    def _named_if_twice(self, values: list[Value]) -> list[Value]:
        codes = [value.code for value in values]
        repeated = [code for code in dict.fromkeys(codes) if codes.count(code) > 1 and len(code.text) > SHORT_CODE]
        names = {code: self.scope.named("residual", code) for code in repeated}
        return [Value(names.get(value.code, value.code), value.axes) for value in values]

    def filled(self, value: Value, axes: Sequence[Index]) -> Code:
        """Returns the value's code, broadcast to all of these axes."""
        if set(value.axes) == set(axes):
            return value.along(axes)
        shape = listed(self(index.size).code for index in axes)
        ones = Value(call("np.ones", f"({shape})" if axes[1:] else shape), tuple(axes))
        return operated(ones, "*", value).along(axes)


def _times(values: Sequence[Value]) -> Value:
    return functools.reduce(lambda left, right: operated(left, "*", right), values)


def _slot(place: Expr) -> str:
    return ":" if isinstance(place, Index) else str(int(place.args[0] if isinstance(place, Nth) else place) - 1)
