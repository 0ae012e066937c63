"""A fitted model, given some rows: their posterior block by block, and what it says of each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from emdsl.data.groups.grouping import is_observed
from emdsl.derive.elimination.chain import PATH
from emdsl.derive.elimination.protocol import WITHIN
from emdsl.derive.joint import Joint
from emdsl.derive.recall import recalled
from emdsl.fit.engine.integration import Quadrature
from emdsl.fit.record import Groups
from emdsl.language.model.variables import Variable
from emdsl.predict import impossible
from emdsl.predict.fitted import fitted_mean, origin_moments
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.marginals import deviation
from emdsl.predict.posterior import Posterior
from emdsl.predict.recall import supplied, with_once_held
from emdsl.predict.slots import SLOT, TABLE_SLOT
from emdsl.rows.blocks import Arrays, Block, blocks_of
from emdsl.rows.handling import end_to_end, shared_out

DEVIATION = "deviation of {}"
FINE = 25  # nodes around each mode


def in_blocks(
    fitted: FittedModel, rows: Block, *, is_fine: bool = False, to_draw: bool = False, to_score: bool = False
) -> Iterator[Posterior]:
    """Yields the posterior of each block of the rows. A mean of a function needs more nodes than a fit did.

    Latents of the whole table keep the law that the fit left them, so that no row is predicted from itself or counts
    twice. Only `to_score` the rows are those integrated out like any others.
    """
    recalls = any(name.startswith(SLOT) for name in rows.cells)
    holds_once = TABLE_SLOT in rows.cells and not to_score
    compiled = fitted.compiler.posterior(fitted.missing_in(rows), not to_draw, recalls, holds_once)
    plates, program = recalled(compiled.derivation.joint) if recalls else [], fitted.linked(compiled)
    while is_fine and isinstance(rule := program.integration, Quadrature) and rule.nodes < FINE * rule.modes:
        program = program.model.with_rule(rule.level + 1, rule.modes)

    def posterior(block: Block, groups: Sequence[Groups]) -> Posterior:
        sizes = {**program.sizes, **supplied(plates, groups, fitted.known, block)}
        return Posterior(compiled.derivation, program.module, sizes, fitted.record.params, block)

    for block in blocks_of(rows, program.block_rows):
        if holds_once and compiled.derivation.e_step.mixes_once:
            yield with_once_held(partial(posterior, block), plates[0], fitted.record.groups)
        else:
            yield posterior(block, fitted.record.groups)


def outcome_means(fitted: FittedModel, rows: Block, variable: Variable) -> np.ndarray:
    """Returns one outcome's fitted values."""
    return np.concatenate([fitted_mean(part, variable) for part in in_blocks(fitted, rows, is_fine=True)], -1)


@dataclass(frozen=True)
class Marginals:
    """The posterior of each latent by itself, in each of some rows."""

    rows: Block
    joint: Joint
    tables: Arrays  # those of `Posterior.marginals`. A class has its probabilities [value, row] under its name
    logliks: np.ndarray  # each row's share of the log-likelihood: minus infinity if it cannot happen

    def means(self, latent: Variable) -> np.ndarray:
        """Returns a continuous latent's means [entry, row]."""
        return self.tables[latent.name].reshape(-1, len(self.rows))

    def deviations(self, latent: Variable) -> np.ndarray | None:
        """Returns a continuous latent's deviations [entry, row], if they are known."""
        table = self.tables.get(DEVIATION.format(latent.name), deviation(self.tables, latent.name))
        return None if table is None else table.reshape(-1, len(self.rows))

    @property
    def path(self) -> np.ndarray:
        """The chain's likeliest path, with its states counted from 0."""
        return self.tables[PATH].argmax(0)


def marginals_of(fitted: FittedModel, rows: Block, *, all_deviations: bool = False) -> Marginals:
    """The module tells the deviations of some latents. With `all_deviations`, the others' are worked out."""
    model, tables, logliks = fitted.model, [], []
    for posterior in in_blocks(fitted, rows):
        lacking = (v for v in model.latents if not v.states and WITHIN.format(v.name) not in posterior.marginals)
        deviations = {DEVIATION.format(v.name): posterior.deviation(v) for v in lacking if all_deviations}
        for outcome in model.observed if all_deviations else ():
            for latent, (mean, spread) in zip(outcome.behind, origin_moments(posterior, outcome)):
                deviations |= {latent.name: mean, DEVIATION.format(latent.name): spread}
        tables.append(posterior.marginals | deviations)
        logliks.append(posterior.logliks)
    if TABLE_SLOT in rows.cells:
        logliks = [posterior.logliks for posterior in in_blocks(fitted, rows, to_score=True)]
    among = is_observed(model, rows) if model.is_series or model.is_one_unit else None
    marked = impossible.marked(fitted, rows, np.concatenate(logliks))
    if fitted.has_loglik(marked.sum()):  # a correction of Laplace's approximation holds only for the fitted table
        marked = marked + fitted.record.integration.get("correction", 0)
    return Marginals(rows, posterior.derivation.joint, end_to_end(tables), shared_out(rows, marked, among))
