"""The scatter of the scores of rows, groups or clusters: the middle of a sandwich.

A unit's score is the difference of its own log-likelihood over a short step. That needs nothing of a model but its
E-step, and takes one pass with two E-steps for each direction.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from emdsl.errors import FitError
from emdsl.fit.engine.problem import Problem
from emdsl.rows.backend import Params
from emdsl.rows.blocks import CLUSTER, LOGLIK, SAMPLING, Block, Totals
from emdsl.rows.datasets import Job


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Which rows were drawn independently of each other."""

    groups: int  # the outermost, if the model has any
    clusters: int = 0  # their labels, if the rows have any


@dataclass(frozen=True, kw_only=True)
class _Scores(Job):
    steps: Sequence[tuple[Params, Params, float]]  # the two ends of each, and its length
    sampling: Sampling

    def on_block(self) -> Callable[[Block], Totals]:
        module = self.backend.load()
        with np.errstate(all="ignore"):
            ends = [[module.e_step(params, self.sizes) for params in pair] for *pair, _ in self.steps]

        def scatter(rows: Block) -> Totals:
            logliks = ([module.latents(rows, end(rows, False), self.sizes)[LOGLIK] for end in pair] for pair in ends)
            scores = np.array([(ahead - behind) / step[2] for (ahead, behind), step in zip(logliks, self.steps)])
            return self._added_up(rows, scores)

        return scatter

    def _added_up(self, rows: Block, scores: np.ndarray) -> Totals:
        """Sums the scores' products. A count is so many rows, but a sampling weight multiplies one row's score."""
        weight, units = rows.weight, np.arange(len(rows))
        if self.sampling.groups:
            weight, units = np.ones(len(rows.starts)), rows.starts
            scores = np.add.reduceat(scores, units, 1) if scores.shape[1] == len(rows) else scores
        if not self.sampling.clusters:
            return {"scatter": scores * weight * rows.cells.get(SAMPLING, 1) @ scores.T}
        from scipy import sparse  # slow to import, and few fits come here

        shape, places = (self.sampling.clusters, len(units)), (rows[CLUSTER][units].astype(int) - 1, range(len(units)))
        return {"sums": sparse.csr_array((weight, places), shape) @ sparse.csr_array(np.c_[scores.T, units * 0 + 1])}


def scatter(
    problem: Problem, steps: Sequence[tuple[Params, Params, float]], sampling: Sampling
) -> tuple[np.ndarray, int]:
    """Returns the scatter of the scores along these steps, and the number of clusters that have rows."""
    program = problem.program
    job = _Scores(program.backend, program.sizes, {}, program.block_rows, steps=steps, sampling=sampling)
    totals = problem.data.total(job, problem.threads)
    if not sampling.clusters:
        return totals["scatter"], 0
    sums = totals["sums"].toarray()
    sums = sums[sums[:, -1] > 0, :-1]
    if len(sums) < 2:
        raise FitError("all rows lie in one cluster, and clustered standard errors need several")
    return sums.T @ sums * len(sums) / (len(sums) - 1), len(sums)
