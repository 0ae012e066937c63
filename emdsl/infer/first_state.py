"""Flat values that the data do not determine, and a first law that holds its state far from where they put it.

The variances then swell to bridge the gap, and so hide it. So the gap is measured in a second fit, with a flat start.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sympy import S

from emdsl.algebra.evaluate import tabulate
from emdsl.algebra.indices import arrays
from emdsl.codegen.compiler import Compiled
from emdsl.data.encoding.encoder import Encoder
from emdsl.derive.implied import NoFormula, conditional_mean, conditional_variance
from emdsl.errors import FitError, ModelError
from emdsl.fit.engine.collapse import MAX_ROUNDING
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking import link
from emdsl.fit.search.driver import AllCollapsed, Settings, fit
from emdsl.language.laws import Evolving, Flat, Formal, Limit, Noiseless, Tensor
from emdsl.language.model.ir import Model
from emdsl.language.model.sampling import known_values
from emdsl.language.model.variables import Variable
from emdsl.numerics.kalman import Unreached
from emdsl.numerics.tolerances import NEGLIGIBLE
from emdsl.predict.marginals import by_rows, deviation, left_open, likeliest_values
from emdsl.rows.backend import Params
from emdsl.rows.blocks import LEFT_OPEN, Block
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import marked

STEPS, SERIES = 200, 100  # that are looked at
HARMLESS = 0.005  # of the log-likelihood: the estimates are then within a tenth of a standard error of that fit's
SUSPECT, FAR = 1.7, 5  # deviations: in the fit itself, which call for the second fit; and in that, which refuse it


class Gap(NamedTuple):
    """The distance between the smoothed first state and the mean of its law, as [entry, series]."""

    size: np.ndarray
    law_variance: np.ndarray
    variance: np.ndarray  # of the smoothed state


@np.errstate(all="ignore")
def check_states(model: Model, problem: Problem) -> None:
    """Refuses rows that have no likelihood under flat or noiseless laws. Any values of the parameters show that."""
    exact = [outcome for outcome in model.observed if isinstance(outcome.law, Noiseless)]
    if model.is_joint or not (exact or any(state.flat_rows for state in model.evolving)):
        return
    params, rows = _any_values(problem), problem.sample(problem.data.count).rows
    try:
        for steps in (STEPS, len(rows)):  # the first steps are nearly always enough
            if not problem.latents(params, marked(rows, rows.steps(model.series) <= steps)).leaves_flat_values_open:
                return
    except Unreached:
        cause = f"{exact[-1].name} has no noise of its own, and in some step no new noise of a state reaches it"
        fix = "Each such outcome needs a part of that step's noise to itself. Else give it a variance."
        raise ModelError(exact[-1].span, cause, fix) from None
    except np.linalg.LinAlgError:
        return
    raise left_open(model)


@np.errstate(all="ignore")
def check_solved(model: Model, problem: Problem, *estimates: Params) -> None:
    """Refuses flat latents whose precision is singular. Rounding then decides its determinant, at any values."""
    if model.solved_flat:
        points = map(problem.at, (*estimates, _any_values(problem)))
        if not any(problem.worst_rounding(point) < MAX_ROUNDING for point in points):
            raise left_open(model)


def _any_values(problem: Problem) -> Params:
    rng = np.random.default_rng(0)
    return {p.name: p.domain.drawn(p.shape, rng) for p in problem.program.parameters}


def about_first_states(compiled: Compiled, encoder: Encoder, problem: Problem, params: Params) -> Iterator[str]:
    """Yields warnings. A first law that is fixed, and so far off that it moves the estimates, is refused."""
    model = compiled.model
    if not any(map(_has_a_start, model.evolving)):
        return
    rows = problem.sample(problem.data.count).rows
    rows = marked(rows, (rows.steps(model.series) <= STEPS) & (rows.per(model.series).group < SERIES))
    gaps = _gaps(compiled, encoder, problem.on_rows(rows), params, rows).values()
    if not any(map(_is_suspect, gaps)):
        return
    gaps_when_wide, is_harmless = {}, False
    with suppress(AllCollapsed, FitError, ModelError):
        flat = _flattened(model)
        start = {param.name: params[param.name] for param in flat.params}
        program = link(Compiled(flat, compiled.missing), encoder.sizes, encoder.levels, start)
        widened = Problem(program, InMemory(rows))
        best = fit(widened, Settings(restarts=1 if program.nonlinear else 3, tol=NEGLIGIBLE)).run.point
        gaps_when_wide = _gaps(compiled, encoder, widened, params | best.params, rows)
        is_harmless = best.objective - widened.at(params).objective < HARMLESS
    for state, gap in gaps_when_wide.items():
        distance = _distance(gap, gap.law_variance + gap.variance)
        if distance > max(2, 1 + 3 / np.sqrt(gap.size.shape[1])):
            yield _complaint(state, gap, distance, is_harmless)


def _has_a_start(variable: Variable) -> bool:
    return isinstance(variable.law, Evolving) and not isinstance(variable.law.first, Limit)


def _flattened(model: Model) -> Model:
    def flat(state: Variable) -> Variable:
        law = state.law
        assert isinstance(law, Evolving)
        first = Flat(law.name, ((Formal("mean"), Tensor(S.Zero, state.draw.axes)),), law.span)
        return replace(state, law=replace(law, first=first))

    variables = tuple(flat(variable) if _has_a_start(variable) else variable for variable in model.variables)
    used = {ref.array for variable in variables for ref in variable.inputs}
    return replace(model, variables=variables, params=tuple(p for p in model.params if p.array in used))


def _is_suspect(gap: Gap) -> bool:
    """Tells whether the gap is large for the variance that the data take from the law, or that is too small to tell."""
    taken = gap.law_variance - gap.variance
    return bool((taken < 1e-6 * gap.law_variance).all(1).any()) or _distance(gap, taken.clip(1e-300)) > SUSPECT


def _distance(gap: Gap, variance: np.ndarray) -> float:
    """Returns the gap in deviations, for the entry that is furthest off over all the series."""
    return float(np.sqrt(np.nan_to_num(gap.size**2 / variance).mean(1).max()))


def _complaint(state: Variable, gap: Gap, distance: float, is_harmless: bool) -> str:
    assert isinstance(state.law, Evolving)
    first = state.law.first
    formal, spread = first.arguments[-1]
    consts = arrays(spread.body, "const") if formal.name in ("sd", "var") else ()
    way = f", as with --set {consts[0].name}=inf" if consts else ": Normal(0, sd=inf)"
    harm = "which lowers the log-likelihood" if is_harmless else "and the variances swell to reach it"
    complaint = (
        f"the data put the first value of {state.name} {distance:.0f} standard deviations from the chain's start, in "
        f"{first.span.text}, {harm}. Centre that first distribution on the data, or make it flat{way}."
    )
    if distance > FAR and not is_harmless and all(ref.array.role in ("const", "size") for ref in first.inputs):
        raise FitError(complaint)
    return complaint


@np.errstate(all="ignore")
def _gaps(compiled: Compiled, encoder: Encoder, problem: Problem, params: Params, rows: Block) -> dict[Variable, Gap]:
    model, starts = compiled.model, rows.per(compiled.model.series).starts
    reports = problem.latents(params, rows).posteriors
    if np.any(reports.pop(LEFT_OPEN, 0)):
        return {}
    posteriors = by_rows(compiled.derivation, rows, reports)
    values = known_values(model, params, encoder.sizes)
    values |= likeliest_values(model, rows, posteriors)
    gaps = {}
    at = dict.fromkeys(model.units, starts + 1)
    for state in filter(_has_a_start, model.evolving):
        assert isinstance(state.law, Evolving)
        opening = replace(state, law=state.law.first)
        with suppress(NoFormula):
            formulas = state.entry - conditional_mean(opening), conditional_variance(opening)
            size, variance = (tabulate(part, state.axes, values, at).reshape(-1, len(starts)) for part in formulas)
            if (spreads := deviation(posteriors, state.name)) is not None:
                gaps[state] = Gap(size, variance, spreads[..., starts].reshape(size.shape) ** 2)
    return gaps
