"""Whether the moves should be tried again on many more rows: a sample can lack a rare class, or a narrow peak."""

import numpy as np

from emdsl.fit.engine.problem import Problem
from emdsl.fit.search.context import SearchContext
from emdsl.fit.search.moves import is_exchangeable
from emdsl.fit.search.race import Race

MAX_CELLS = 1_500_000  # that a pass over the larger sample may hold


def second_look(problem: Problem, race: Race) -> SearchContext | None:
    """Returns the larger sample, unless the model is plain, its starts agreed, and its fit leaves no row out."""
    first, program, best = race.context, problem.program, race.best.run.point
    if not (program.joint_classes or program.nonlinear):
        return None
    size = min(problem.data.count, MAX_CELLS // program.width)
    if size < min(problem.data.count, 8 * first.sample.count):
        return None
    sample = problem.sample(size, [first.seed, 1])
    context = SearchContext(problem, sample, first.seed)
    context.pooled = first.pooled  # only its values are used
    is_easy = not program.nonlinear and all(is_exchangeable(first, best, latent) for latent in program.classes)
    is_settled = 3 * len(race.agreeing(race.best)) > race.tried
    if is_easy and is_settled and not _has_outliers(context.row_logliks(best.params), program.columns):
        return None
    return context


def _has_outliers(logliks: np.ndarray, columns: int) -> bool:
    """Tells whether some row is less likely than a normal's tail explains: log n below the usual, or a bit more."""
    return bool(np.median(logliks) - logliks.min() > np.log(len(logliks)) + 3 + 2.5 * (columns - 1))
