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
from emdsl.algebra.indices import arrays, holds, rename, substitute
from emdsl.algebra.symbols import ROW, Array, Index, Ref
from emdsl.data.groups.grouping import is_observed
from emdsl.derive.implied import NoFormula, conditional_mean
from emdsl.language.laws import Categorical, Law, Tensor
from emdsl.language.model.variables import Variable
from emdsl.predict.fitted import mean_formula, totals_of
from emdsl.predict.posterior import CELL, Posterior, branches
from emdsl.predict.slots import SLOT

Expect = Callable[..., np.ndarray]
CENTRES = Array("#centre of mean", "posterior"), Array("#centre of guide", "posterior")


@np.errstate(all="ignore")
def shared_deviation(posterior: Posterior, variable: Variable) -> np.ndarray:
    """Returns the deviation of each of an outcome's fitted means, in their shape."""
    levels = [] if variable.levels is None else [posterior.size(Index("#level", variable.levels))]
    deviations = np.zeros((*levels, *np.atleast_2d(posterior.rows[variable.name]).shape))
    latents = [latent for latent in posterior.model.latents if latent.array in posterior.model.causes(variable)]
    marks = np.array([_is_informed(posterior, latent) for latent in latents]).reshape(-1, len(posterior.rows))
    for pattern in np.unique(marks, axis=1).T if marks.any() else ():
        others = [latent for latent, is_informed in zip(latents, pattern) if not is_informed]
        if pattern.any():
            _add_deviations(deviations, posterior, variable, others, (pattern == marks.T).all(1))
    return deviations * totals_of(posterior, variable)


def _is_informed(posterior: Posterior, latent: Variable) -> np.ndarray:
    """Marks the rows that share this latent with some outcomes, here or in the fit."""
    rows = posterior.rows
    if latent.unit == ROW and latent not in posterior.model.evolving:
        return np.zeros(len(rows), bool)
    group = rows.per(latent.group).group if latent.group else np.zeros(len(rows), int)
    is_recalled = rows.cells.get(SLOT + latent.unit.of, -1) >= 0
    return (np.bincount(group, is_observed(posterior.model, rows)) > 0)[group] | is_recalled


def _add_deviations(
    deviations: np.ndarray, posterior: Posterior, variable: Variable, others: list[Variable], wanted: np.ndarray
) -> None:
    """Adds those within each branch of the outcome's law, and between the branches if shared latents choose one."""
    assert variable.law
    within, moments = np.zeros_like(deviations), np.zeros((3, *deviations.shape))
    for law, condition in branches(variable.law):
        expect = partial(posterior.expect, column=variable.axis, where=condition, wanted=wanted)
        share = expect(Tensor(S.One))
        if variable.levels is None or isinstance(law, Categorical):
            mean, deviation = _in_branch(posterior, law, variable, others, partial(_given, expect, share))
            within[: len(mean)] += np.where(share > 0, share * deviation, 0)
            if arrays(condition, "latent") and not holds(condition, *(latent.array for latent in others)):
                moments[:, : len(mean)] += [np.where(share > 0, share * mean**power, 0) for power in range(3)]
    between = np.nan_to_num(moments[2] / moments[0] - (moments[1] / moments[0]) ** 2).clip(0)
    deviations += np.sqrt(within**2 + between)


def _given(expect: Expect, share: np.ndarray, *subject: Tensor | Law, **options: object) -> np.ndarray:
    return expect(*subject, **options) / share


def _in_branch(
    posterior: Posterior, law: Law, variable: Variable, others: list[Variable], expect: Expect
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and its deviation. With no formula there is no guide, and the other latents count too."""
    formula = None if isinstance(law, Categorical) else mean_formula(law, variable)
    if formula is None and not isinstance(law, Categorical):
        return _without_formula(law, variable, expect)
    mean = law["p"] if formula is None else Tensor(formula)
    guide = Tensor(_guide(posterior, mean.body, others), mean.axes)
    centres = [expect(mean)] * 2 if guide == mean else [expect(mean), expect(guide)]
    extra = {array: centre.reshape(*centre.shape[:-2], -1) for array, centre in zip(CENTRES, centres)}
    of_mean, of_guide = (part.body - array[(*mean.axes, CELL)] for part, array in zip((mean, guide), CENTRES))
    if not arrays(guide.body, "latent"):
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


def _guide(posterior: Posterior, formula: Expr, latents: list[Variable]) -> Expr:
    """Returns the formula summed over these classes, and with each of the other latents at its mean."""
    for latent in (latent for latent in reversed(latents) if holds(formula, latent.array)):
        if latent.states and not latent.axis:
            values = map(S, latent.state_range(posterior.values))
            formula = Add(*(substitute(formula, latent.array, partial(_entry, value, ())) for value in values))
        elif not (latent.is_chain or latent.states):
            with suppress(NoFormula):
                formula = substitute(formula, latent.array, partial(_entry, conditional_mean(latent), latent.axes))
    return formula


def _entry(value: Expr, axes: tuple[Index, ...], ref: Ref) -> Expr:
    return rename(value, dict(zip(axes, ref.indices)))
