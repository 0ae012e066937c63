"""Outcomes that are functions of latents, as `Point(u > 0)` and `Point(s + b)` are.

Such latents are integrated out of the outcome's law here, so that all that follows a fit sees an ordinary outcome.
The outcome keeps them as its `Origin`, from which the derivation takes them back wherever they give closed forms.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Add, Expr, Mul, S, exp, oo

from emdsl.algebra.calculus import degree
from emdsl.algebra.functions import LogGamma
from emdsl.algebra.identities import bounds, sign, tidy
from emdsl.algebra.indices import all_indices, arrays, holds, rename, replaced, total
from emdsl.algebra.nodes import Condition, Delta, Differs, Exceeds, Masked, Over, Pick, Require
from emdsl.algebra.normal import LogPhi
from emdsl.algebra.symbols import ROW, Index, Ref
from emdsl.algebra.tails import NormalMean, NormalVariance
from emdsl.errors import ModelError
from emdsl.language.laws import Cases, Density, Law, OrderedProbit, Support, Tensor, Window, index_over
from emdsl.language.laws.law import Rng
from emdsl.language.model import calls
from emdsl.language.model.functions import check_not_estimated
from emdsl.language.model.scope import Scope
from emdsl.language.model.variables import Origin, Variable
from emdsl.language.syntax import tree


@dataclass(frozen=True)
class Threshold(Origin):
    """The outcome is `first` where one normal latent is below all the `cuts`, and moves by `step` at each."""

    centre: Expr
    scale: Expr
    cuts: Tensor
    first: int
    step: int

    def windows(self, y: Expr, count: int) -> dict[Expr, Window]:
        """Returns the window between each pair of so many cuts, under the condition for a row to have it."""
        ends = [-oo, *(self.cuts.at(at + 1) for at in range(count)), oo]
        return {Delta(y, self.first + self.step * at): Window(*ends[at : at + 2]) for at in range(count + 1)}

    def scores(self, y: Expr) -> list[Expr]:
        """Returns the two ends of the outcome's window, in standard units."""
        passed, (j,) = self.step * (y - self.first), self.cuts.axes
        low, high = (total(Delta(passed + ahead, j) * self.cuts.body, j) for ahead in (0, 1))
        ends = low + Require(Differs(passed, 0)), high - Require(Differs(passed, j.size))
        return [(end - self.centre) / self.scale for end in ends]

    def moments(self, y: Expr | None) -> list[tuple[Expr, Expr]]:
        mean, variance = (0, 1) if y is None else (moment(*self.scores(y)) for moment in (NormalMean, NormalVariance))
        return [(self.centre + self.scale * mean, self.scale**2 * variance)]

    def draws(self, y: Expr, table: Callable[..., np.ndarray], rng: Rng) -> list[np.ndarray]:
        from scipy.stats import truncnorm  # a fit should not wait for this import

        axes = self.latents[0].axes
        low, high, centre, scale = (table(part, axes) for part in (*self.scores(y), self.centre, self.scale))
        return [centre + scale * truncnorm.ppf(rng.random(low.shape), low, high)]


@dataclass(frozen=True)
class Sum(Origin):
    """The outcome adds up Poisson counts with these rates. If it has an `axis`, each column adds up its own."""

    rates: tuple[Expr, ...]
    axis: Index | None

    @property
    def total_rate(self) -> Expr:
        axes = (count.axes[bool(self.axis) :] for count in self.latents)
        dummies = ({axis: axis.fresh(all_indices(axis, *self.rates)) for axis in along} for along in axes)
        return Add(*(total(rename(rate, names), *names.values()) for rate, names in zip(self.rates, dummies)))

    def moments(self, y: Expr | None) -> list[tuple[Expr, Expr]]:
        if y is None:
            return [(rate, rate) for rate in self.rates]
        has_rate = S.One if any(all(map(_is_never_zero, Mul.make_args(r))) for r in self.rates) else Exceeds(y, 0)
        shares = (rate / self.total_rate for rate in self.rates)
        return [(Masked(has_rate, y * share), Masked(has_rate, y * share * (1 - share))) for share in shares]

    def draws(self, y: Expr, table: Callable[..., np.ndarray], rng: Rng) -> list[np.ndarray]:
        totals = table(y, [self.axis] if self.axis else [])
        rates = [table(rate, count.axes) for rate, count in zip(self.rates, self.latents)]
        sources = np.concatenate([rate.reshape(-1, totals.size) for rate in rates])
        counts = rng.multinomial(np.nan_to_num(totals).astype(int).ravel(), np.nan_to_num(sources / sources.sum(0)).T)
        parts = np.split(counts.T.ravel(), np.cumsum([rate.size for rate in rates[:-1]], dtype=int))
        return [part.reshape(rate.shape) + 0 * totals for part, rate in zip(parts, rates)]


def _is_never_zero(factor: Expr) -> bool:
    return isinstance(factor, exp) or isinstance(factor, Ref) and factor.array.role == "param" or bounds(factor)[0] > 0


def law_and_origin(
    statement: tree.Variable, event: tuple[Expr, ...], axis: Index | None, scope: Scope
) -> tuple[Law, Origin | None]:
    if statement.kind != "observed" or not statement.law or statement.law.name.text != "Point":
        return calls.law_of(statement, scope, event), None
    scope.comparisons = []
    law, origin = _marginal(calls.law_of(statement, scope, event), axis, scope)
    scope.comparisons = None
    return law, origin


def _marginal(point: Law, axis: Index | None, scope: Scope) -> tuple[Law, Origin | None]:
    """Returns the law of an outcome that is a `Point`, and the latents that have been integrated out of it."""
    value, variables = point.arguments[0][1].body, scope.variables.values()
    latents = [v for v in variables if v.kind == "latent" and holds(value, v.array)]
    private = [latent for latent in latents if _is_private(latent, variables)]
    tests = sympy.Tuple(*value.atoms(Condition))
    if holds(tests, *(latent.array for latent in latents if not latent.states)):
        return _thresholded(point, [latent for latent in private if latent.axis == axis], scope)
    check_not_estimated(tests, "a comparison", point.span, scope)
    rates = {latent: _read(latent.law, latent.entry, _rate) for latent in private}
    if not rates or None in rates.values() or not _is_their_sum(value, private, axis):
        return point, None
    origin = Sum(point, tuple(rates), tuple(rates.values()), axis)
    return _built_in("Poisson", origin.total_rate, point, scope), origin


def _is_private(latent: Variable, variables: Iterable[Variable]) -> bool:
    """Tells whether each row draws a latent anew, and none of these variables uses it."""
    return latent.unit == ROW and not any(latent.array in v.parents or latent in v.behind for v in variables)


def without_origins(variables: Collection[Variable]) -> tuple[Variable, ...]:
    """Leaves out the latents of which outcomes are functions, and refuses any other use of them."""
    outcomes = {latent.array: outcome for outcome in variables for latent in outcome.behind}
    for variable in variables:
        if variable.behind and variable.unit != ROW:
            cause = f"{variable.name} is shared between rows, so it cannot depend on {variable.behind[0].name}"
            raise ModelError(variable.span, f"{cause}, which each row draws")
        for array in (ref.array for ref in variable.inputs if ref.array in outcomes):
            cause = f"{outcomes[array].name} is a function of {array.name}, so no other line can use that"
            bound = "Bound each count, as in Truncated(Poisson(rate), upper=30)."
            fix = bound if array.low == 0 else "Give each line a latent of its own. Those may share a third one."
            raise ModelError(variable.span, cause, fix)
    return tuple(variable for variable in variables if variable.array not in outcomes)


def _read(law: Law | None, x: Ref, formula: Callable[[Density, Ref], Expr | None]) -> Expr | None:
    """Returns what the formula reads from a density, or from each of several cases."""
    if not isinstance(law, Cases):
        return formula(law, x) if isinstance(law, Density) else None
    options = [_read(option, x, formula) for option in law.options]
    return None if None in options else Pick(law.selector, *options)


def _rate(law: Density, count: Ref) -> Expr | None:
    """A density like r^x / x! has the constant exp(-r), and a sum of such counts has that form with the sum of r."""
    linear = tidy(law.log_density(Tensor(count))) + LogGamma(count + 1)
    is_poisson = law.support == Support(S.Zero, whole=True) and degree(linear, [count.array]) <= 1
    return -replaced(linear, {count: S.Zero}) if is_poisson else None


def _is_their_sum(value: Expr, counts: list[Variable], axis: Index | None) -> bool:
    """Tells whether the value adds up these counts, and no cell shares one with another."""
    if any(count.axis != axis if axis else count.axis and not count.independent for count in counts):
        return False
    axes = {count.array: count.axis for count in counts if count.axis and not axis}
    sums = {s: axes[a] for s in value.atoms(Over) for a in arrays(s, "latent") if a in axes}
    value = value.xreplace({s: total(rename(s.body, {s.bound[0]: along}), along) for s, along in sums.items()})
    return value == Add(*(total(count.entry, *count.axes[bool(axis) :]) for count in counts))


def _built_in(name: str, argument: Expr, point: Law, scope: Scope) -> Law:
    (distribution,) = scope.distributions.maps[-1][name]
    return Density(name, ((distribution.formals[0], Tensor(argument)),), point.span, distribution)


def _thresholded(point: Law, candidates: list[Variable], scope: Scope) -> tuple[Law, Origin]:
    for latent in reversed(candidates):
        centre, scale = (_read(latent.law, latent.entry, formula) for formula in (Density.centre, Density.scale))
        if centre is not None and scale is not None:
            break
    else:
        cause = "a threshold needs a Normal latent that is drawn for each cell, and that no other line uses"
        fix = "Add one, as in: latent u ~ Normal(..., sd=1). Or write its probability, as in Bernoulli(logistic(...))."
        raise ModelError(point.span, cause, fix)
    cuts, first, step = _steps(point, latent.entry, scope)
    j = cuts.axes[0].fresh(all_indices(centre, scale, cuts.body))
    origin = Threshold(point, (latent,), centre, scale, Tensor(cut := cuts.at(j), (j,)), first, step)
    if first == 0 or step < 0:
        return _built_in("Bernoulli", exp(LogPhi(step * (centre - cut) / scale)), point, scope), origin
    arguments = zip(OrderedProbit.signatures[0], (Tensor(centre / scale), Tensor(cut / scale, (j,))))
    levels = 1 + (S(int(count)) if (count := scope.number(j.size)) else j.size)
    return OrderedProbit("OrderedProbit", tuple(arguments), point.span, levels), origin


def _steps(point: Law, u: Ref, scope: Scope) -> tuple[Tensor, int, int]:
    """Returns the cuts at which an outcome changes as `u` rises, its value below them all, and its change at each."""
    value = point.arguments[0][1].body
    steps = replaced(value, {test: _as_above(test, u) for test in value.atoms(Exceeds)})
    tests = {test for test in steps.atoms(Exceeds) if test.args[0] == u and not holds(test.args[1], u.array)}
    if isinstance(summed := steps - 1, Over) and summed.body in tests and not summed.bound[1:]:
        return Tensor(summed.body.args[1], summed.bound), 1, 1
    written = (_as_above(test, u) for test in scope.comparisons or () if isinstance(test, Exceeds))
    cuts = list(dict.fromkeys(test.args[1] for step in written for test in tests if step.has(test)))
    passed, j = Add(*(Exceeds(u, cut) for cut in cuts)), index_over(S(len(cuts)), *cuts)
    for first, step in [(1, 1), (0, 1), (1, -1)] if len(cuts) == 1 else [(1, 1)]:
        if cuts and steps == first + step * passed:
            return Tensor(Pick(j, *cuts), (j,)), first, step
    name = u.array.name
    fix = f"Write Point({name} > 0) for 0 or 1, and Point(1 + ({name} > c[1]) + ({name} > c[2])) for levels from 1."
    raise ModelError(point.span, f"this is no threshold of {name} that emdsl can integrate over", fix)


def _as_above(test: Expr, value: Ref) -> Expr:
    """Writes a comparison by whether the value exceeds a cut. A tie has no probability."""
    rest, part = (test.args[0] - test.args[1]).as_independent(value, as_Add=True)
    if part == 0 or holds(slope := part / value, value.array) or not sign(slope):
        return test
    return Exceeds(value, -rest / slope) if sign(slope) > 0 else 1 - Exceeds(value, -rest / slope)
