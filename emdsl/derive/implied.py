"""The mean and covariance that a model implies for an observed variable, with its latents averaged out.

For x ~ Normal(m + w h, var=s) with h ~ Normal(0, var=1), the mean given h is m + w h and the variance is s. Averaging
over h gives the mean m, and by the law of total variance s + w^2. A class is then averaged out by a weighted sum.
"""

from contextlib import suppress
from dataclasses import dataclass

import sympy
from sympy import Add, Expr, S

from emdsl.algebra.calculus import degree, derivative, partial
from emdsl.algebra.functions import Log
from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import all_indices, arrays, holds, rename, replaced, substitute, total
from emdsl.algebra.nodes import Delta, Inverse, Pick
from emdsl.algebra.symbols import Index, Ref
from emdsl.derive.joint import Class, Joint
from emdsl.language.laws import (
    Cases,
    Categorical,
    Density,
    Law,
    MvNormal,
    Noiseless,
    Point,
    Tensor,
)
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable

MAX_LISTED = 8  # classes whose probabilities are written one by one


class NoFormula(Exception):
    """The moments that were asked for have no formula here."""


@dataclass(frozen=True)
class Implied:
    variable: Variable
    axes: tuple[Index, ...]  # none, or one for the mean and a second for the covariance
    mean: Expr
    second: Expr  # the covariance, or with `is_raw` the expectation of x x'
    is_raw: bool
    tails: tuple[Expr, ...] = ()  # powers a: a latent in the variance's denominator has a density like h^a near zero

    @property
    def mean_needs(self) -> list[Expr]:
        """What must be positive for the mean to exist. The deviation goes as h^(-1/2), so a - 1/2 must exceed -1."""
        return [power + S.Half for power in self.tails if not power.is_number]

    @property
    def variance_needs(self) -> list[Expr]:
        return [power for power in self.tails if not power.is_number]


def implied(model: Model, joint: Joint) -> list[Implied]:
    moments = []
    for variable in model.observed:
        with suppress(NoFormula):
            moments.append(_implied(model, joint, variable))
    return moments


def _implied(model: Model, joint: Joint, variable: Variable) -> Implied:
    if variable.censoring or not _rests_on_plain_latents(model, variable):
        raise NoFormula
    axes = _axes(variable)
    (mean, covariance), tails = _given_parents(variable, axes), list[Expr]()
    for latent in reversed(model.latents):
        if not latent.states and holds(mean + covariance, latent.array):
            if degree(mean, [latent.array]) > 1 or latent.second_axis or latent.axis and latent.axis == variable.axis:
                raise NoFormula
            mean, covariance, *tail = _averaged(latent, mean, _transposed(mean, axes), covariance)
            tails += tail
    classes = [c for c in joint.classes if holds(mean + covariance, c.variable.array)]
    if not classes:
        return Implied(variable, axes, mean, covariance, False, tuple(tails))
    if len(classes) > 1:
        raise NoFormula
    c, weight = classes[0], _probability(model, classes[0])
    mean, covariance, *tails = (replaced(part, {c.entry: c.value}) for part in (mean, covariance, *tails))
    raw = covariance + mean * _transposed(mean, axes)
    return Implied(variable, axes, total(weight * mean, c.index), total(weight * raw, c.index), True, tuple(tails))


def _rests_on_plain_latents(model: Model, variable: Variable) -> bool:
    """Tells whether the variable depends on latents, but on no outcome and on nothing that moves in time."""
    parents = [v for v in model.variables if v.kind != "data" and v.array in variable.parents]
    is_tied = variable.lagged or model.evolving or any(v.kind == "observed" or v.is_chain for v in parents)
    return bool(parents) and not is_tied


def _transposed(vector: Expr, axes: tuple[Index, ...]) -> Expr:
    return rename(vector, dict(zip(axes, axes[1:])))


def _probability(model: Model, c: Class) -> Expr:
    """Returns the probability of each value of a single class that depends on no other latent."""
    law = c.variable.law
    if not law or c.variable.axis or c.previous or any(ref.array.role == "latent" for ref in c.variable.inputs):
        raise NoFormula
    if isinstance(law, Categorical):
        return law["p"].at(c.index)
    count = model.known_size(c.index.size)
    if not count or count > MAX_LISTED:
        raise NoFormula
    logs = (law.log_density(Tensor(rename(c.value, {c.index: k + 1}))) for k in range(count))
    return Pick(c.index, *(sympy.exp(log.replace(Log, sympy.log)) for log in logs))


def conditional_mean(variable: Variable) -> Expr:
    """Returns the variable's mean given its parents, along its own axis."""
    axes = _axes(variable)
    return rename(_given_parents(variable, axes)[0], dict(zip(axes, [variable.axis or S.One])))


def conditional_variance(variable: Variable) -> Expr:
    """Returns the variance of each of the variable's entries, given its parents."""
    axes = _axes(variable)
    return rename(_given_parents(variable, axes)[1], dict.fromkeys(axes, variable.axis or S.One))


def conditional_moments(variable: Variable) -> tuple[Tensor, Tensor]:
    """Returns the mean vector and the covariance matrix of the variable, given its parents."""
    axes = _axes(variable)
    mean, covariance = _given_parents(variable, axes)
    return Tensor(mean, axes[:1]), Tensor(covariance, axes)


def mean_of(law: Law, variable: Variable) -> Expr:
    """Returns the conditional mean under one branch of a law. For counts with a given total it is their shares."""
    formula = law.mean_formula(*variable.axes)
    return _moments(law, variable.axes * 2)[0] if formula is None else formula


def _axes(variable: Variable, beside: Expr = S.Zero) -> tuple[Index, ...]:
    if not variable.axis:
        return ()
    taken = all_indices(beside, *variable.inputs) - {variable.axis}
    first = variable.axis.fresh(taken) if variable.axis in all_indices(beside) else variable.axis
    return first, variable.axis.fresh({*taken, first, variable.axis})


def _given_parents(variable: Variable, axes: tuple[Index, ...]) -> tuple[Expr, Expr]:
    assert variable.law
    mean, covariance = _moments(variable.law, axes)
    to_first = {variable.axis: axes[0]} if variable.axis else {}
    return rename(mean, to_first), rename(covariance, to_first)


def _moments(law: Law, axes: tuple[Index, ...]) -> tuple[Expr, Expr]:
    if isinstance(law, Cases):
        means, covariances = zip(*(_moments(option, axes) for option in law.options))
        return Pick(law.selector, *means), Pick(law.selector, *covariances)
    if isinstance(law, MvNormal):
        formal, matrix = law.arguments[1][0], law.arguments[1][1].at(*axes)
        return law["mean"].at(axes[0]), tidy(Inverse(matrix, *axes, *axes)) if formal.name == "precision" else matrix
    if isinstance(law, Noiseless):
        return law.centre.at(*axes[:1]), law.variance.at(*axes) * (1 if law.variance.axes or not axes else Delta(*axes))
    if isinstance(law, Point) and not arrays(law["v"].body, "latent"):
        return law["v"].body, S.Zero
    if not isinstance(law, Density):
        raise NoFormula
    # A score has mean zero. So if one is A (x - m), the mean is m, and differentiating that gives the variance m' / A.
    distribution, actual = law.distribution, {formal.symbol: value.body for formal, value in law.arguments}
    x, density = distribution.x.symbol, tidy(distribution.log_density)
    for formal in distribution.formals:
        theta = formal.symbol
        score = derivative(density, [theta.array], lambda ref: S.One)
        if degree(score, [x.array]) == 1 and not (distribution.support.low + distribution.support.high * x).has(theta):
            slope = sympy.cancel(sympy.diff(score, x))
            mean = sympy.cancel(-score.xreplace({x: 0}) / slope)
            variance = sympy.factor(derivative(mean, [theta.array], lambda ref: S.One) / slope)
            complement = sympy.Dummy()  # p (1 - p) reads better than -p (p - 1)
            variance = variance.xreplace({theta - 1: -complement}).xreplace({complement: 1 - theta})
            return mean.xreplace(actual), variance.xreplace(actual) * (Delta(*axes) if axes else 1)
    raise NoFormula


def _averaged(latent: Variable, mean: Expr, other: Expr, covariance: Expr) -> tuple[Expr, ...]:
    """Averages the latent out of a mean that is linear in it, and a covariance. Any tail's power is returned last."""
    axes = _axes(latent, mean + other + covariance)
    centre, spread = _given_parents(latent, axes)
    first, second = (latent.array[(*axes[i : i + 1], latent.unit)] for i in (0, 1))

    def at_centre(expr: Expr) -> Expr:
        return substitute(expr, latent.array, lambda ref: rename(centre, dict(zip(axes, ref.indices[:-1]))))

    between = total(partial(mean, first) * spread * partial(other, second), *axes)
    if degree(covariance, [latent.array]) <= 2:
        within = at_centre(covariance) + total(partial(partial(covariance, first), second) * spread / 2, *axes)
        return at_centre(mean), within + between
    if not axes and not holds(scaled := Add(*(term * first for term in Add.make_args(covariance))), latent.array):
        inverse, power = _mean_of_inverse(latent, first)
        return at_centre(mean), scaled * inverse + between, power
    raise NoFormula


def _mean_of_inverse(latent: Variable, h: Ref) -> tuple[Expr, Expr]:
    """Returns the mean of 1 / h, and the power a of its density near zero.

    A density's slope integrates to zero. So where the log's slope is a / h - b, the mean of 1 / h is b / a.
    """
    if not isinstance(latent.law, Density):
        raise NoFormula
    slope = sympy.expand(derivative(tidy(latent.law.log_density(latent.draw)), [h.array], lambda ref: S.One))
    a, b = slope.coeff(h, -1), -slope.coeff(h, 0)
    if a == 0 or sympy.expand(slope - a / h + b) != 0 or (a + b).has(h, Log(h)) or a.is_number and a <= 0:
        raise NoFormula
    return sympy.cancel(Add(b) / a), a
