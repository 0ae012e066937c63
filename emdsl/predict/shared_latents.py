"""How far a fitted mean varies with the latents that its row shares with some outcomes, such as its group's effect.

The row's other latents are integrated out of that mean: its own class, or the effect of a new group. So the variance is
that of E[m | shared]. It is found by regressing m on a guide, which is m with those others at their means. That is
exact where the mean is a sum or a product of effects.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from sympy import Add, Expr, S

from emdsl.algebra.evaluate import Positions, Values
from emdsl.algebra.indices import holds, rename, substitute
from emdsl.algebra.symbols import ROW, Array, Index, Ref
from emdsl.derive.implied import NoFormula, conditional_mean
from emdsl.language.laws import Categorical, Law, Tensor
from emdsl.language.model.variables import Variable
from emdsl.predict.fitted import mean_formula, totals_of
from emdsl.predict.posterior import CELL, Posterior, branches
from emdsl.predict.slots import SLOT, bears_on_latents

Expect = Callable[..., np.ndarray]
APART, SHARED, SEEN = range(3)  # what an unknown can be to a row
Roles = dict[Variable, int]
Shape = tuple[int, ...]
CENTRES = Array("#centre of mean", "posterior"), Array("#centre of guide", "posterior")


@np.errstate(all="ignore")
def shared_deviation(posterior: Posterior, variable: Variable) -> np.ndarray:
    """Returns the deviation of each of an outcome's fitted means, in their shape."""
    levels = [] if variable.levels is None else [posterior.size(Index("#level", variable.levels))]
    deviations = np.zeros((*levels, *np.atleast_2d(posterior.rows[variable.name]).shape))
    arrays = posterior.model.with_causes(variable.parents)
    causes = [v for v in posterior.derivation.joint.hidden if v.array in arrays]
    causes.sort(key=posterior.model.variables.index)
    roles = np.array([_roles(posterior, cause) for cause in causes]).reshape(-1, len(posterior.rows))
    for pattern in np.unique(roles, axis=1).T if (roles == SHARED).any() else ():
        if SHARED in pattern:
            wanted = (pattern == roles.T).all(1)
            deviations += _deviations(posterior, variable, dict(zip(causes, pattern)), wanted, deviations.shape)
    return deviations * totals_of(posterior, variable)


def _roles(posterior: Posterior, cause: Variable) -> np.ndarray:
    """Returns what an unknown is to each row. One that is shared with some outcomes may have been so in the fit."""
    model, rows = posterior.model, posterior.rows
    roles = np.full(len(rows), APART)
    if cause.unit != ROW or cause in model.evolving:
        group = rows.per(cause.group).group if cause.group else np.zeros(len(rows), int)
        is_recalled = rows.cells.get(SLOT + cause.unit.of, -1) >= 0
        roles[(np.bincount(group, bears_on_latents(model, rows)) > 0)[group] | is_recalled] = SHARED
    if cause.kind == "observed":
        roles[~np.isnan(np.atleast_2d(rows[cause.name])).any(0)] = SEEN
    return roles


def _deviations(posterior: Posterior, variable: Variable, roles: Roles, wanted: np.ndarray, shape: Shape) -> np.ndarray:
    """Joins those within each branch of the outcome's law, and between the branches if shared latents choose one."""
    assert variable.law
    options = list(branches(variable.law))
    shares, means, deviations = np.zeros((3, len(options), *shape))
    for at, (law, condition) in enumerate(options):
        expect = partial(posterior.expect, column=variable.axis, where=condition, wanted=wanted)
        shares[at] = share = expect(Tensor(S.One))
        if variable.levels is None or isinstance(law, Categorical):
            mean, deviation = _in_branch(posterior, law, variable, roles, partial(_given, expect, share))
            means[at, : len(mean)], deviations[at, : len(mean)] = np.where(share > 0, [mean, deviation], 0)
    variance, choice = (shares * deviations).sum(0) ** 2, Add(*(condition for _, condition in options))
    if holds(choice, *_with(roles, SHARED)) and not holds(choice, *_with(roles, APART)):
        variance += np.nan_to_num((shares * (means - (shares * means).sum(0)) ** 2).sum(0))
    return np.sqrt(variance)


def _with(roles: Roles, role: int) -> list[Array]:
    return [cause.array for cause in roles if roles[cause] == role]


def _given(expect: Expect, share: np.ndarray, *subject: Tensor | Law, **options: object) -> np.ndarray:
    return expect(*subject, **options) / share


def _in_branch(
    posterior: Posterior, law: Law, variable: Variable, roles: Roles, expect: Expect
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and its deviation. With no formula there is no guide, and the other latents count too."""
    formula = None if isinstance(law, Categorical) else mean_formula(law, variable)
    if formula is None and not isinstance(law, Categorical):
        return _without_formula(law, variable, expect)
    mean = law["p"] if formula is None else Tensor(formula)
    body, weights = _guide(posterior, mean.body, [cause for cause in roles if roles[cause] == APART])
    guide = Tensor(body, mean.axes)
    centres = [expect(mean)] * 2 if guide == mean else [expect(mean), expect(guide, extra=weights)]
    extra = weights | {array: centre.reshape(*centre.shape[:-2], -1) for array, centre in zip(CENTRES, centres)}
    of_mean, of_guide = (part.body - array[(*mean.axes, CELL)] for part, array in zip((mean, guide), CENTRES))
    if not holds(guide.body, *_with(roles, SHARED)):
        return centres[0], np.zeros_like(centres[0])
    spread = np.sqrt(expect(Tensor(of_guide**2, mean.axes), extra=extra).clip(0))
    if guide == mean:
        return centres[0], spread
    covariance = expect(Tensor(of_mean * of_guide, mean.axes), extra=extra)
    return centres[0], np.where(spread > 0, np.abs(covariance) / spread, 0)


def _without_formula(law: Law, variable: Variable, expect: Expect) -> tuple[np.ndarray, np.ndarray]:
    def mean(law: Law, values: Values, at: Positions) -> np.ndarray:
        return law.mean(values, at, *variable.axes)

    centre = expect(law, function=mean)
    squares = expect(law, function=lambda law, values, at: (mean(law, values, at) - centre.ravel()[at[CELL] - 1]) ** 2)
    return centre, np.sqrt(squares)


def _guide(posterior: Posterior, formula: Expr, latents: list[Variable]) -> tuple[Expr, dict[Array, np.ndarray]]:
    """Returns the formula averaged over these classes, and with the other latents at their means; and the weights."""
    weights = {}
    for latent in reversed(latents):
        if not holds(formula, latent.array):
            continue
        if latent.states and not latent.axis:
            weights[chances := Array(f"#chances of {latent.name}", "posterior")] = posterior.marginals[latent.name]
            values = map(S, latent.state_range(posterior.values))
            cases = (substitute(formula, latent.array, partial(_entry, value, ())) for value in values)
            formula = Add(*(chances[at, ROW] * case for at, case in enumerate(cases, 1)))
        elif not (latent.is_chain or latent.states):
            with suppress(NoFormula):
                formula = substitute(formula, latent.array, partial(_entry, conditional_mean(latent), latent.axes))
    return formula, weights


def _entry(value: Expr, axes: tuple[Index, ...], ref: Ref) -> Expr:
    return rename(value, dict(zip(axes, ref.indices)))
