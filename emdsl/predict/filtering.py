"""What the past alone says in a series: filtered states, and each outcome's place in its law given the rows before."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
from scipy.special import ndtri
from sympy import Expr, S

from emdsl.algebra.evaluate import Positions, Values, tabulate
from emdsl.algebra.indices import total
from emdsl.algebra.nodes import Masked
from emdsl.algebra.plates import FIRST, LATER
from emdsl.algebra.symbols import ROW, Array
from emdsl.derive.elimination.chain import Chain
from emdsl.derive.elimination.normal.stacks import Normal
from emdsl.derive.elimination.operations import CHAIN
from emdsl.derive.implied import NoFormula, conditional_mean, conditional_variance
from emdsl.fit.record import Record
from emdsl.language.laws import Law
from emdsl.language.model.variables import Variable
from emdsl.numerics.chains import filtered_states
from emdsl.predict.columns import Named, stems
from emdsl.predict.fitted import has_its_past, windows_in
from emdsl.predict.posterior import CELL, Posterior, branches

FILTERED = Array("#filtered", "posterior", 0, 1)


def from_the_past(posterior: Posterior, record: Record, notices: list[str]) -> Iterator[Named]:
    """Yields filtered states and pseudo-residuals, unless the state depends on a latent of the whole series."""
    step = posterior.e_step.in_time
    if step is not None and posterior.model.is_joint:
        notices.append("there are no filtered states or pseudo-residuals, since no filter runs in this model.")
    elif step is not None and step is posterior.e_step.steps[-1]:
        yield from (
            _of_chain(posterior, record, step, notices) if isinstance(step, Chain) else _of_states(posterior, record)
        )
    elif isinstance(step, Chain):
        notices.append("there are no filtered probabilities, since the chain depends on a latent of its group.")


def predicted_moments(posterior: Posterior, outcome: Variable) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns an outcome's means and deviations [column, row] given the rows before, if the filter tells them."""
    states, latents = posterior.e_step.states, [v for v in posterior.model.latents if v.array in outcome.parents]
    if not states or states is not posterior.e_step.steps[-1]:
        return None
    if outcome.censoring or outcome.lagged or not latents or not all(latent.is_chain for latent in latents):
        return None
    with suppress(NoFormula):
        value, noise = conditional_mean(outcome), conditional_variance(outcome)
        return _moments(posterior, states.given_rows("predicted"), outcome, value, noise)
    return None


def _moments(
    posterior: Posterior, law: Normal, variable: Variable, value: Expr, noise: Expr = S.Zero
) -> tuple[np.ndarray, np.ndarray]:
    (shape, at), formulas = posterior.cells(variable.axis), (value, law.covariance(value, value) + noise)
    mean, variance = (tabulate(law.at_mean(part), (), posterior.values, at).reshape(shape) for part in formulas)
    is_open = ~np.isfinite(variance)  # the rows so far leave a flat value undetermined
    return np.where(is_open, np.nan, mean), np.where(is_open, np.nan, np.sqrt(variance.clip(0)))


def _of_states(posterior: Posterior, record: Record) -> Iterator[Named]:
    model, states = posterior.model, posterior.e_step.states
    assert states
    for state in model.evolving:
        for number, lines in enumerate(zip(*_moments(posterior, states.given_rows("filtered"), state, state.entry)), 1):
            stem = f"{state.name}_{number}" if state.axis else state.name
            yield from zip((f"{stem}_filtered", f"{stem}_filtered_sd"), lines)
    for variable in model.observed:
        if not (moments := predicted_moments(posterior, variable)):
            continue
        mean, deviation = moments
        scores = (np.atleast_2d(posterior.rows[variable.name]) - mean) / deviation
        for parent in (parent for parent in model.observed if parent.array in variable.parents):
            scores[:, np.isnan(np.atleast_2d(posterior.rows[parent.name])).any(0)] = np.nan
        yield from zip((f"{stem}_pseudo_residual" for stem in stems(record, variable)), scores)


def _of_chain(posterior: Posterior, record: Record, step: Chain, notices: list[str]) -> Iterator[Named]:
    model, chain = posterior.model, step.classes[0].variable
    k, j, law = step.classes[0].index, step.previous, chain.law
    assert law
    filtered = filtered_states(posterior.records[CHAIN])
    yield from ((f"{chain.name}_filtered_{state}", line) for state, line in enumerate(filtered, 1))
    predicted = Masked(FIRST, law["start"].at(k)) + Masked(LATER, total(FILTERED[j, ROW - 1] * law["A"].at(j, k), j))
    for variable in (variable for variable in model.observed if variable.levels is None):
        hidden = [other for other in posterior.derivation.joint.hidden if other.array in variable.parents]
        if hidden != [chain] or chain.name in model.looked_back_at:
            notices.append(f"{variable.name} has no pseudo-residuals, as it depends on more than this row's state.")
            continue
        scores = _normal_scores(posterior, variable, predicted, {FILTERED: filtered})
        yield from zip((f"{stem}_pseudo_residual" for stem in stems(record, variable)), scores)


def _normal_scores(posterior: Posterior, variable: Variable, probability: Expr, extra: Values) -> np.ndarray:
    """Returns the normal quantile of each value's place in its law, taken from the nearer tail.

    The classes have this `probability`, which is a formula of the `extra` arrays too.
    """
    assert variable.law
    windows = windows_in(posterior, variable)
    wanted = has_its_past(posterior, variable) & ~np.isnan(windows.low)

    def tails(law: Law, values: Values, at: Positions) -> np.ndarray:
        return law.tails(
            windows.low.ravel()[at[CELL] - 1], windows.high.ravel()[at[CELL] - 1], values, at, variable.axis
        )

    expect = partial(posterior.expect, wanted=wanted, probability=probability, extra=extra)
    sides = np.zeros((2, *wanted.shape))
    for law, condition in branches(variable.law):
        sides += expect(law, variable.axis, tails, where=condition)
    below, above = sides
    return np.where(wanted, np.where(below < above, ndtri(below), -ndtri(above)), np.nan)
