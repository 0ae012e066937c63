"""Q, the expected log joint, as a function of the parameters and of named sums over the rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import sympy
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import all_indices, arrays, free, holds, over_rows, rename, total, unnest
from emdsl.algebra.nodes import Delta, Masked, Rows, Seen
from emdsl.algebra.plates import FIRST, columns_of, over_units
from emdsl.algebra.separate import Piece, combine, separate
from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref, ordered
from emdsl.derive.definitions import Definition, Names
from emdsl.derive.e_step import EStep
from emdsl.derive.elimination.protocol import Spread
from emdsl.derive.joint import Joint, Term
from emdsl.derive.squares import Feature, Square, as_square


@dataclass(frozen=True)
class Summand:
    """A term of Q: the sum of `body` over `over`."""

    over: tuple[Index, ...]
    body: Expr

    @cached_property
    def value(self) -> Expr:
        return total(self.body, *self.over)

    @staticmethod
    def of(expr: Expr) -> "Summand":
        return Summand(*unnest(expr))


@dataclass(frozen=True)
class Moments:
    """The weighted means of some features and their scatter, separately for each value of `batch`."""

    name: str
    unit: Index
    batch: tuple[Index, ...]
    weight: Expr
    features: tuple[Feature, ...]
    means: tuple[Ref, ...]
    scatters: tuple[tuple[int, int, Ref], ...]

    @property
    def levels(self) -> list[Index]:
        """The indices of the batch that the data choose for each row."""
        return [index for index in self.batch if index.follows_row]

    @property
    def rest(self) -> list[Index]:
        return [index for index in self.batch if not index.follows_row]

    @property
    def has_covariates(self) -> bool:
        """Whether any feature is a column of the data with a coefficient to estimate."""
        return any(arrays(f.coefficient, "param") and not arrays(f.value, "posterior") for f in self.features)


@dataclass(frozen=True)
class Residuals:
    """A sum of squared residuals. Q holds it as `term`, which the moments turn into the `expansion`."""

    definition: Definition
    term: Summand
    expansion: tuple[Summand, ...]


@dataclass(frozen=True)
class Expectation:
    sums: tuple[Definition, ...]
    moments: tuple[Moments, ...]
    q: tuple[Summand, ...]  # in terms of those statistics
    inseparable: tuple[Array, ...]  # parameters that do not separate from the data
    on_rows: tuple[Summand, ...]  # their terms of Q, still as sums over rows
    residuals: tuple[Residuals, ...]

    @cached_property
    def q_unexpanded(self) -> list[Summand]:
        expansions = {summand for square in self.residuals for summand in square.expansion}
        return [summand for summand in self.q if summand not in expansions] + [square.term for square in self.residuals]


@dataclass(frozen=True)
class _Expected:
    """A term with a conjugate latent's statistic as `moment`, and the posterior of its classes as `weight`."""

    term: Term
    weight: Expr
    moment: Expr
    body: Expr
    over: tuple[Index, ...]
    spread: Spread

    @property
    def guards(self) -> dict[Index, int]:
        return dict(self.term.when)

    def summand(self, value: Expr) -> Summand:
        return Summand.of(rename(value, self.guards))

    def mean_of(self, expr: Expr) -> Expr:
        return self.weight * (self.moment * self.spread.at_mean(expr) + self.spread.excess(expr))


def is_data(expr: Expr) -> bool:
    return bool(arrays(expr, "data", "latent", "posterior"))


def expectation(joint: Joint, e_step: EStep, names: Names) -> Expectation:
    expected = [part for term in joint.terms if arrays(term.body, "param") for part in _expected(term, e_step)]
    inseparable = joint.in_equations

    def is_param(expr: Expr) -> bool:
        return any(array not in inseparable for array in arrays(expr, "param"))

    def pieces(part: _Expected) -> list[Piece]:
        separated = separate(part.body, is_data, is_param, taken={*part.over, *part.term.plates})
        return [piece for piece in combine(separated) if is_param(piece.outer) or is_param(piece.mixed)]

    def obstacles() -> Iterator[Expr]:
        for part in expected:
            for piece in pieces(part):
                if piece.mixed == 1:
                    continue
                if not isinstance(rest := as_square(piece.mixed, is_data, is_param, set()), Square):
                    yield rest

    while (obstacle := next(obstacles(), None)) is not None:
        inner = [piece.mixed for piece in separate(obstacle, is_data, is_param) if piece.mixed != 1] or [obstacle]
        inseparable += [array for array in arrays(inner[0], "param") if array not in inseparable]

    table = _Table(names)
    q: list[Summand] = []
    residuals: list[Residuals] = []
    for part in expected:
        for piece in pieces(part):
            if piece.mixed == 1:
                q.append(part.summand(table.linear(part, piece)))
                continue
            square = as_square(piece.mixed, is_data, is_param, {*part.over, *piece.over, *part.term.plates})
            assert isinstance(square, Square)
            expansion = tuple(map(part.summand, table.quadratic(part, piece, square)))
            residuals.append(Residuals(*_residuals(part, piece, square, names), expansion))
            q += expansion
    on_rows = tuple(_on_rows(part) for part in expected if holds(part.body, *inseparable))
    sums, moments = tuple(table.sums.values()), tuple(table.moments.values())
    return Expectation(sums, moments, tuple(q), tuple(inseparable), on_rows, tuple(residuals))


def _residuals(part: _Expected, piece: Piece, square: Square, names: Names) -> tuple[Definition, Summand]:
    left = piece.mixed.args[0]
    right = rename(left, dict(zip(square.axes, square.axes[1:])))
    spread = part.spread.covariance(left, right)
    product = part.moment * part.spread.at_mean(left) * part.spread.at_mean(right) + spread
    keep = {*free(piece.outer), *free(square.metric)} - {*square.axes, *part.guards}
    summand = total(part.weight * Masked(piece.mask, piece.inner * product), *ordered({*part.over, *piece.over} - keep))
    levels = ordered(index for index in keep if index.follows_row)
    value = rename(over_units(summand, part.term.unit, *levels), part.guards)
    array = names.array("R", "statistic", Look("R"), not square.axes, len(keep) if square.axes else None)
    entry = array[(*ordered(keep), *square.axes)]
    term = total(piece.outer * square.metric * entry, *ordered(keep), *square.axes)
    return Definition(entry, value), part.summand(term)


def _expected(term: Term, e_step: EStep) -> Iterator[_Expected]:
    guards = set(dict(term.when))
    for part in (part for part in e_step.expectands(term) if arrays(part.body, "param")):
        involved = {*free(part.body), *free(part.moment), *guards, *part.classes}
        weight = e_step.weight({index for index in involved if index.kind == "class"})
        summed = [i for i in free(weight) if i.kind == "class"] + list(columns_of(part.term.plates))
        yield _Expected(part.term, weight, part.moment, part.body, ordered({*summed, *part.over} - guards), part.spread)


def _on_rows(part: _Expected) -> Summand:
    value = rename(part.mean_of(part.body), part.guards)
    return Summand(part.over, over_units(value, part.term.unit))


class _Table:
    """The statistics named so far. A sum that two terms need is named once."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.sums: dict[Expr, Definition] = {}
        self.moments: dict[tuple, Moments] = {}

    def _sum(
        self,
        part: _Expected,
        summand: Expr,
        over: set[Index],
        keep: set[Index],
        name: str,
        look: Look,
        pair: tuple[Index, ...] = (),
    ) -> Expr:
        """Names the sum over rows and over the indices that the parameters do not see. It is symmetric in `pair`."""
        if summand == 0:
            return summand
        summand = total(summand, *ordered(over - keep))
        levels = ordered(index for index in keep if index.kind == "lookup")
        unit = part.term.unit
        value = over_rows(summand, *levels) if unit == ROW else total(summand, unit)
        number, value = value.as_coeff_Mul()
        sizes = Mul(*(factor for factor in Mul.make_args(value) if factor != unit.size and _is_size(factor)))
        value /= sizes
        if value not in self.sums:
            indices = (*ordered(free(value) - set(pair)), *pair)
            name = _count_name(value, unit, indices) if look.letter == "N" else name
            array = self.names.array(name, "statistic", look, look.letter in "NW", len(indices) - 2 if pair else None)
            self.sums[value] = Definition(array[indices], value)
        return number * sizes * self.sums[value].ref

    def _named(self, part: _Expected, data: Expr, mask: Expr, over: set[Index], keep: set[Index]) -> Expr:
        counted = all(isinstance(factor, Delta) for factor in Mul.make_args(data))
        if counted or data == 1:
            count = Look("N", "first" if holds(mask, FIRST.array) else "seen" if mask.has(Seen) else "")
            name, look = ("N", count) if part.moment == 1 else (f"sum_{slug(part.moment)}", Look("W"))
            if not part.moment.is_positive:
                look = Look("T")
        else:
            name, look = f"sum_{slug(part.moment * data)}", Look("T")
        return self._sum(part, part.mean_of(Masked(mask, data)), over, keep, name, look)

    def linear(self, part: _Expected, piece: Piece) -> Expr:
        over, keep = {*part.over, *piece.over}, set(free(piece.outer))
        statistic = self._named(part, piece.inner, piece.mask, over, keep)
        return total(piece.outer * statistic, *ordered(keep - set(part.guards)))

    def quadratic(self, part: _Expected, piece: Piece, square: Square) -> list[Expr]:
        features, over = square.features, {*part.over, *piece.over}
        values = [part.spread.at_mean(Masked(piece.mask, feature.value)) for feature in features]
        along = {*square.axes, *(feature.axis for feature in features)}
        keep = {index for expr in (piece.outer, piece.mixed) for index in free(expr) if index.kind == "lookup"}
        keep |= (set(free(piece.outer)).union(free(piece.mixed), *map(free, values)) & over) - along
        weight = total(part.weight * part.moment * Masked(piece.mask, piece.inner), *ordered(over - keep))
        batch = ordered(keep | (set(free(weight)).union(*map(free, values)) & set(part.guards)))
        moments = self._moments(part, batch, weight, tuple(replace(f, value=v) for f, v in zip(features, values)))

        def linear(feature: Feature, value: Expr) -> Expr:
            return total(feature.coefficient * value, *feature.sums)

        count = self._named(part, piece.inner, piece.mask, over, keep)
        terms = [count * square.of(square.offset + Add(*map(linear, features, moments.means)))]
        for a, b, scatter in moments.scatters:
            left, right = features[a], features[b]
            names = dict(zip(square.axes, square.axes[1:]))
            if right.summed:
                last = scatter.indices[-1]  # with a square matrix of coefficients, the metric may have its letter
                taken = {*square.axes, *all_indices(scatter, right.coefficient)}
                column = last.fresh(taken) if last in square.axes else last
                names, scatter = names | dict.fromkeys(right.sums, column), rename(scatter, {last: column})
            elif right.axis:
                scatter = rename(scatter, {scatter.indices[-1]: square.axes[1]})
            if (spread := part.spread.covariance(left.value, rename(right.value, names))) != 0:
                summand = part.weight * Masked(piece.mask, piece.inner * spread)
                wide = keep | set(free(scatter))
                is_symmetric = scatter.array.mirrored is not None and free(spread) >= set(scatter.indices[-2:])
                pair = scatter.indices[-2:] if is_symmetric else ()
                scatter += self._sum(part, summand, over, wide, f"uncertainty_{scatter.array.name}", Look("U"), pair)
            summed = [*left.sums, *(names[axis] for axis in right.sums)]
            product = left.coefficient * rename(right.coefficient, names) * square.metric * scatter
            terms.append((1 if a == b else 2) * total(product, *summed, *square.axes))
        return [total(piece.outer * term, *ordered(keep - set(part.guards))) for term in terms]

    def _moments(
        self, part: _Expected, batch: tuple[Index, ...], weight: Expr, features: tuple[Feature, ...]
    ) -> Moments:
        key = (batch, weight, tuple((feature.value, feature.axis) for feature in features))
        if key in self.moments:
            return self.moments[key]
        slugs = [slug(feature.value) for feature in features]
        letters = [_letter(feature.value) for feature in features]
        means = tuple(
            self.names.array(f"{name}_bar", "statistic", Look(letter, accent="bar"))[(*batch, *filter(None, [f.axis]))]
            for f, name, letter in zip(features, slugs, letters)
        )
        scatters = []
        taken = all_indices(weight, *batch, *(expr for f in features for expr in (f.value, f.coefficient)))
        for a, left in enumerate(features):
            for b, right in list(enumerate(features))[a:]:
                alone = len(features) == 1
                name, tag = ("S", "") if alone else (f"S_{slugs[a]}_{slugs[b]}", f"{letters[a]} {letters[b]}")
                nonnegative = a == b and not left.axis
                mirrored = len(batch) if a == b and left.axis else None
                array = self.names.array(name, "statistic", Look("S", tag), nonnegative, mirrored)
                axes = filter(None, [left.axis, right.axis and right.axis.fresh(taken)])
                scatters.append((a, b, array[(*batch, *axes)]))
        name = self.names.array(f"moments_{slugs[0]}", "statistic", Look()).name
        self.moments[key] = Moments(name, part.term.unit, batch, weight, features, means, tuple(scatters))
        return self.moments[key]


def _count_name(value: Expr, unit: Index, indices: tuple[Index, ...]) -> str:
    """Returns a count's name, with the subscripts that tell it from the other counts in the lesson."""
    if value == over_units(S.One, unit):
        return f"n_{unit.kind}s"
    return "_".join(filter(None, ["N", "".join(index.name[0] for index in indices if index.name[0].isalpha())]))


def _is_size(expr: Expr) -> bool:
    return not free(expr) and arrays(expr) == arrays(expr, "const", "size") and not expr.has(Rows)


def _letter(feature: Expr) -> str:
    """Returns the name of the column that a feature is, or e for one that is worked out."""
    feature = feature.args[1] if isinstance(feature, Masked) else feature
    if not isinstance(feature, Ref):
        return "e"
    look = feature.array.look
    if look and look.expects is not None:
        return _letter(look.expects)
    return look.letter if look else feature.array.name


def slug(expr: Expr) -> str:
    """Returns a few words that say what an expression is, for its name in code."""
    if isinstance(expr, Ref):
        return expr.array.name.removeprefix("E_")
    if isinstance(expr, Masked):
        return slug(expr.args[1])
    if isinstance(expr, Log | sympy.exp | sympy.cos | sympy.sin):
        return f"{type(expr).__name__.lower()}_{slug(expr.args[0])}"
    if isinstance(expr, Pow) and expr.exp in (2, -1):
        return f"{slug(expr.base)}_squared" if expr.exp == 2 else f"inverse_{slug(expr.base)}"
    names = [slug(factor) for factor in expr.args if is_data(factor)] if isinstance(expr, Mul) else []
    columns = [array.name.removeprefix("E_") for array in arrays(expr, "data", "latent", "posterior")]
    if isinstance(expr, Add) and len(columns) > 1:
        return "residual"
    return "_".join((names or columns)[:3]) or "one"
