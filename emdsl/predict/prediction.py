"""The columns that a fit gives some rows: the posteriors of their latents, and their fitted values."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from emdsl.codegen.compiler import Compiler
from emdsl.data.columns.request import Choices
from emdsl.data.groups.grouping import is_observed
from emdsl.data.output.columns import Columns, unused_name
from emdsl.data.output.parts import Part
from emdsl.derive.recall import recalled
from emdsl.errors import ModelError, plural
from emdsl.fit.engine.integration import Quadrature
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking import link
from emdsl.fit.record import Record
from emdsl.language.model.variables import Variable
from emdsl.predict import forecast, impossible
from emdsl.predict.columns import NEED_THE_OUTCOME, Named, fitted_columns, latent_columns, stems
from emdsl.predict.filtering import from_the_past
from emdsl.predict.fitted import fitted_mean, has_its_past, true_mean
from emdsl.predict.intervals import Intervals
from emdsl.predict.posterior import Posterior
from emdsl.predict.recall import SLOT, supplied, table_slot
from emdsl.predict.tables import Predicted, blank_for
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Arrays, Block, blocks_of
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import end_to_end, shared_out, with_cells, without

SAME = 0.005  # of two log-likelihoods of one table
FINE = 25  # nodes around each mode


class Predictor:
    """`fitted` adds fitted values to the posteriors of the latents."""

    def __init__(self, compiler: Compiler, record: Record, *, fitted: bool = False) -> None:
        self.compiler, self.model, self.record, self.is_fitted = compiler, compiler.model, record, fitted
        self.remarks, self.impossible, self.culprits, self.undetermined = list[str](), list[int](), list[str](), 0

    @property
    def notices(self) -> list[str]:
        """What a user should be told of the rows so far."""
        notices = [impossible.notice(self.impossible, self.culprits)] if self.impossible else []
        if self.undetermined:
            values = "fitted values" if self.is_fitted else "draws"
            cause = "as their covariates combine in a way that the fitted rows do not determine"
            notices.append(f"{plural(self.undetermined, 'row')} left without {values}, {cause}.")
        return notices + list(dict.fromkeys(self.remarks))

    def table(self, data: Any, chosen: Choices | None = None, ahead: int = 0) -> Predicted:
        """Opens a table. For fitted values it may lack the outcomes."""
        outcomes = [v.name for v in self.model.observed if self.is_fitted and not v.has_total]
        return Predicted(self.model, self.record, data, outcomes, chosen, ahead)

    def parts(self, table: Predicted, keep: bool = True) -> Iterator[Part]:
        """Yields a row for each of the table's, with `keep` after its own columns."""
        idle = {f"{stem}_{kind}" for v in table.absent for stem in stems(self.record, v) for kind in NEED_THE_OUTCOME}
        for chunk in table.chunks(keep):
            rows = self.beside_the_fit(chunk.rows)
            columns = self._all_of(rows, chunk.start) if len(rows) else self.with_values(self.stand_in())
            columns = {name: chunk.spread(column) for name, column in columns.items() if name not in idle}
            steps = forecast.steps(len(chunk), len(chunk.spacers[-1]), table.ahead)
            yield from chunk.beside(({forecast.STEP: steps} if table.ahead else {}) | columns)

    def beside_the_fit(self, rows: Block) -> Block:
        """Lets the rows add to what the fit learnt of its whole table, unless they are that very table."""
        if not (slot := table_slot(self.record, rows)) or not len(rows):
            return rows
        is_alike = self.record.data["rows"] in (len(rows), is_observed(self.model, rows).sum()) or self.model.is_series
        loglik = sum(posterior.logliks.sum() for posterior in self.in_blocks(rows)) if is_alike else np.inf
        return rows if abs(loglik - self.record.loglik) < SAME else with_cells(rows, slot)

    def with_values(self, rows: Block) -> Arrays:
        """Returns the posteriors of rows that have been grouped, and any fitted values. It notes nothing of them."""
        quiet = Predictor(self.compiler, self.record, fitted=self.is_fitted)
        return quiet._with_values(rows, self.posteriors(rows))

    def _with_values(self, rows: Block, posteriors: Arrays) -> Arrays:
        columns = dict(posteriors)
        for name, column in self._values(rows) if self.is_fitted or self.model.censored else ():
            columns[unused_name(name, columns)] = column
        return columns

    def possible(self, rows: Block, start: int, logliks: np.ndarray | None = None) -> tuple[Block, np.ndarray]:
        """Marks the rows that can happen under the fit, and notes the rest. In a series, those become gaps."""
        if logliks is None:
            *_, logliks = self.posteriors(rows).values() if len(rows) else [np.empty(0)]
        if (is_impossible := np.isneginf(logliks)).any():
            assert rows.place is not None
            self.culprits = self.culprits or impossible.culprits(self.compiler, self.record, rows, is_impossible)
            self.impossible += (start + rows.place[is_impossible]).tolist()
            gaps = {v.name: np.where(is_impossible, np.nan, rows[v.name]) for v in self.model.observed}
            with suppress(ModelError):
                self.compiler.posterior(gaps)
                rows = with_cells(rows, gaps) if self.model.is_series else rows
        return rows, ~is_impossible

    def _all_of(self, rows: Block, start: int) -> Arrays:
        posteriors = self.posteriors(rows)
        *_, loglik = posteriors
        kept, is_possible = self.possible(rows, start, posteriors[loglik])
        columns = self._with_values(kept, posteriors if kept is rows else self.posteriors(kept))
        for name, column in () if is_possible.all() else columns.items():
            columns[name] = np.where(is_possible, column, -np.inf if name == loglik else blank_for(column))
        return columns

    def _values(self, rows: Block) -> Iterator[Named]:
        """Yields the true values behind censored ones, and the fitted values if they are wanted."""
        parts = [(len(part.rows), self._values_in(part)) for part in self.in_blocks(rows, is_fine=True)]
        columns = {
            name: np.concatenate([part.get(name, np.full(count, np.nan)) for count, part in parts])
            for name in dict.fromkeys(name for _, part in parts for name in part)
        }
        columns |= self._prior_means(rows) if self.is_fitted else ()
        is_open = self.undetermined_rows(rows) if self.is_fitted else np.zeros(len(rows), bool)
        yield from ((name, np.where(is_open, np.nan, column)) for name, column in columns.items())

    def undetermined_rows(self, rows: Block) -> np.ndarray:
        """Marks the rows whose means the fit does not determine, and counts them for a notice."""
        is_open = self._is_undetermined(rows) if self.record.flat and len(rows) else np.zeros(len(rows), bool)
        self.undetermined += int(is_open.sum())
        return is_open

    def _is_undetermined(self, rows: Block) -> np.ndarray:
        """Marks the rows whose means change along a line in which the fit's likelihood does not.

        A move of the same size that is not along that line shows how large a real change is.
        """
        rows, params = without(rows, [name for name in rows.cells if name.startswith(SLOT)]), self.record.params
        rng = np.random.default_rng(0)

        def means(move: Params) -> np.ndarray:
            moved = Predictor(self.compiler, replace(self.record, params={n: params[n] + move[n] for n in params}))
            return np.vstack([moved.means(rows, v).reshape(-1, len(rows)) for v in self.model.observed])

        with np.errstate(all="ignore"):
            here, line = means(dict.fromkeys(params, np.zeros(()))), self.record.flat
            change = np.abs(means(line) - here)
            if not (is_changed := change > 1e-9 * np.abs(here)).any():
                return is_changed.any(0)
            usual = np.abs(means({name: move * rng.uniform(0, 2, move.shape) for name, move in line.items()}) - here)
            return (is_changed & (change > 1e-3 * np.fmax.reduce(usual, 1, keepdims=True))).any(0)

    @np.errstate(all="ignore")
    def _values_in(self, posterior: Posterior) -> Arrays:
        model, record, columns = self.model, self.record, Arrays()
        true = {variable: true_mean(posterior, variable) for variable in model.observed}
        for variable in model.censored:
            columns |= zip((f"{stem}_expected" for stem in stems(record, variable)), true[variable])
        for variable in model.observed if self.is_fitted else ():
            means = fitted_mean(posterior, variable)
            if np.isnan(means).all() and has_its_past(posterior, variable).any():
                self.remarks.append(f"{variable.name} has no mean that could be found, so its fitted values are empty.")
            columns |= fitted_columns(record, variable, means, true[variable])
        if self.is_fitted and model.is_series:
            columns |= from_the_past(posterior, record, self.remarks)
            for name, column in Intervals(posterior, record, self.remarks).columns():
                columns[name] = np.where(np.isnan(exact := columns.get(name, column)), column, exact)
        return columns

    def _prior_means(self, rows: Block) -> Iterator[Named]:
        """Yields the means given the covariates alone, where the outcomes make a difference."""
        model = self.model
        if not model.latents or any(variable.name in model.looked_back_at for variable in model.observed):
            return
        unseen = with_cells(rows, {v.name: np.nan * rows[v.name] for v in model.observed})
        unseen = without(unseen, [SLOT + grouping.name for grouping in model.groupings])
        unseen = with_cells(unseen, table_slot(self.record, rows))
        with suppress(ModelError):
            for variable in (v for v in model.observed if v.levels is None and not v.has_total):
                names = (f"{stem}_prior_mean" for stem in stems(self.record, variable))
                yield from zip(names, self.means(unseen, variable))

    def means(self, rows: Block, variable: Variable) -> np.ndarray:
        """Returns one outcome's fitted values."""
        return np.concatenate([fitted_mean(part, variable) for part in self.in_blocks(rows, is_fine=True)], -1)

    def stand_in(self) -> Block:
        """Returns a row that shows which columns there would be, for where no row can be predicted."""
        model = self.model
        cells = {v.name: np.ones((len(self.record.columns[v.name]), 1) if v.axis else 1) for v in model.read}
        cells |= {end.name: np.ones(1) for variable in model.censored for end in variable.ends}
        return Block(cells=cells, weight=np.ones(1), first=np.ones(1, bool) if model.ties_rows else None)

    def _missing(self, rows: Block) -> set[str]:
        gapped = {v.name for v in self.model.observed if np.isnan(rows[v.name]).any()}
        return gapped | {v.name for v in self.model.observed_classes}

    def problem(self, rows: Block) -> Problem:
        program = link(self.compiler.given(self._missing(rows)), self.record.linked_sizes, self.record.levels)
        return Problem(program, InMemory(rows))

    def in_blocks(self, rows: Block, *, is_fine: bool = False, to_draw: bool = False) -> Iterator[Posterior]:
        """Yields the posterior of each block of the rows. A mean of a function needs more nodes than a fit did."""
        recalls = any(name.startswith(SLOT) for name in rows.cells)
        compiled = self.compiler.posterior(self._missing(rows), not to_draw, recalls)
        plates, known = recalled(compiled.derivation.joint) if recalls else [], self.model.known(self.record.sizes)
        program = link(compiled, self.record.linked_sizes, self.record.levels)
        while is_fine and isinstance(rule := program.integration, Quadrature) and rule.nodes < FINE * rule.modes:
            program = program.model.with_rule(rule.level + 1, rule.modes)
        for block in blocks_of(rows, program.block_rows):
            sizes = {**program.sizes, **supplied(plates, self.record, known, block)}
            yield Posterior(compiled.derivation, replace(program, sizes=sizes), self.record.params, block)

    def posteriors(self, rows: Block) -> Columns:
        """Returns the columns of each latent, and the log-likelihood last."""
        model, record = self.model, self.record
        logliks, parts = zip(*((part.logliks, latent_columns(part, record)) for part in self.in_blocks(rows)))
        among = is_observed(model, rows) if model.is_series or model.is_one_unit else None
        marked = impossible.marked(self.compiler, record, rows, np.concatenate(logliks))
        columns = Columns(end_to_end(parts))
        columns[unused_name("loglik", columns)] = shared_out(rows, marked, among)
        return columns
