"""A chain whose first law holds its state far from where the data put it.

The variances then swell to bridge the gap, and so hide it. So the gap is measured in a second fit, whose first law is
too wide to matter.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sympy import Expr

from emdsl.algebra.evaluate import tabulate
from emdsl.algebra.indices import arrays
from emdsl.algebra.nodes import Masked
from emdsl.algebra.plates import FIRST, LATER
from emdsl.codegen.compiler import Compiled
from emdsl.data.encoding.encoder import Encoder
from emdsl.errors import FitError
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking import link
from emdsl.fit.search.driver import AllCollapsed, Settings, fit
from emdsl.language.laws import Evolving, Tensor
from emdsl.language.model.sampling import known_values
from emdsl.language.model.variables import Variable
from emdsl.numerics.tolerances import NEGLIGIBLE
from emdsl.predict.marginals import by_rows, deviation, likeliest_values
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import marked

STEPS, SERIES = 200, 100  # that are looked at
HARMLESS = 0.005  # of the log-likelihood: the estimates are then within a tenth of a standard error of that fit's
WIDENING = 10**30  # of the first law's variance
SUSPECT, FAR = 1.7, 5  # deviations: in the fit itself, which call for the second fit; and in that, which refuse it


class Widened(Evolving):
    def log_density(self, x: Tensor) -> Expr:
        first, later = self.first.log_density(x), self.later.log_density(x)
        return Masked(FIRST, first / WIDENING) + Masked(LATER * self.has_noise, later)


class Gap(NamedTuple):
    """The distance between the smoothed first state and the mean of its law, as [entry, series]."""

    size: np.ndarray
    law_variance: np.ndarray
    variance: np.ndarray  # of the smoothed state


def about_first_states(compiled: Compiled, encoder: Encoder, problem: Problem, params: Params) -> Iterator[str]:
    """Yields warnings. A first law that is fixed, and so far off that it moves the estimates, is refused."""
    model = compiled.model
    rows = problem.sample(problem.data.count).rows
    rows = marked(rows, (rows.steps(model.series) <= STEPS) & (rows.per(model.series).group < SERIES))
    gaps = _gaps(compiled, encoder, problem.on_rows(rows), params, rows).values()
    if not any(map(_is_suspect, gaps)):
        return
    wide = map(_widened, model.variables)
    program = link(Compiled(replace(model, variables=tuple(wide)), compiled.missing), encoder.sizes, encoder.levels)
    widened, gaps_when_wide, is_harmless = Problem(program, InMemory(rows)), {}, False
    with suppress(AllCollapsed, FitError):
        best = fit(widened, Settings(restarts=3, tol=NEGLIGIBLE)).run.point
        gaps_when_wide = _gaps(compiled, encoder, widened, best.params, rows)
        is_harmless = best.objective - widened.at(params).objective < HARMLESS
    for state, gap in gaps_when_wide.items():
        distance = _distance(gap, gap.law_variance + gap.variance)
        if distance > max(2, 1 + 3 / np.sqrt(gap.size.shape[1])):
            yield _complaint(state, gap, distance, is_harmless)


def _widened(variable: Variable) -> Variable:
    if not isinstance(law := variable.law, Evolving):
        return variable
    return replace(variable, law=Widened(law.name, law.arguments, law.span, law.first, law.later))


def _is_suspect(gap: Gap) -> bool:
    """Tells whether the gap is large for the variance that the data take from the law, or that is too small to tell."""
    taken = gap.law_variance - gap.variance
    return bool((taken < 1e-6 * gap.law_variance).all(1).any()) or _distance(gap, taken.clip(1e-300)) > SUSPECT


def _distance(gap: Gap, variance: np.ndarray) -> float:
    """Returns the gap in deviations, for the entry that is furthest off over all the series."""
    return float(np.sqrt(np.nan_to_num(gap.size**2 / variance).mean(1).max()))


def _complaint(state: Variable, gap: Gap, distance: float, is_harmless: bool) -> str:
    assert isinstance(state.law, Evolving)
    first, spread = state.law.first, 10 ** np.ceil(np.log10(np.abs(gap.size).max()) + 1)
    consts = arrays(first.arguments[-1][1].body, "const")
    way = f", as with --set {consts[0].name}={spread:g}" if consts and first.arguments[-1][0].name == "sd" else ""
    harm = "which lowers the log-likelihood" if is_harmless else "and the variances swell to reach it"
    complaint = (
        f"the data put the first value of {state.name} {distance:.0f} deviations from where the chain starts, in "
        f"{first.span.text}, {harm}. Centre that first distribution on the data, or widen it{way}."
    )
    if distance > FAR and not is_harmless and all(ref.array.role in ("const", "size") for ref in first.inputs):
        raise FitError(complaint)
    return complaint


@np.errstate(all="ignore")
def _gaps(compiled: Compiled, encoder: Encoder, problem: Problem, params: Params, rows: Block) -> dict[Variable, Gap]:
    """Returns each state's gap. The first law is quadratic, so three of its values give its mean and its variance."""
    model, starts = compiled.model, rows.per(compiled.model.series).starts
    posteriors = by_rows(compiled.derivation, rows, problem.latents(params, rows).posteriors)
    values = known_values(model, params, encoder.sizes)
    values |= likeliest_values(model, rows, posteriors)
    gaps = {}
    for state in model.evolving:
        assert isinstance(state.law, Evolving)
        if (spreads := deviation(posteriors, state.name)) is None:
            continue
        mean, spreads, logs = values[state.array], np.atleast_2d(spreads), []
        steps = np.eye(len(spreads))[..., None] * (spreads + np.abs(mean))
        for step in (*-steps, *0 * steps, *steps):
            moved = values | {state.array: mean + step.reshape(mean.shape)}
            at, columns = dict.fromkeys(model.units, starts + 1), state.entry.indices[: state.independent]
            table = tabulate(state.law.first.log_density(state.draw), columns, moved, at)
            logs.append(np.atleast_2d(table).sum(0))
        (behind, here, ahead), length = np.split(np.array(logs), 3), steps.sum(0)[:, starts]
        law_variance = length**2 / (2 * here - behind - ahead)
        gaps[state] = Gap((behind - ahead) / (2 * length) * law_variance, law_variance, spreads[:, starts] ** 2)
    return gaps
