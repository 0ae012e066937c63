"""Fitted values: each outcome's mean over the posterior of what it depends on. For a chain, also what the past alone
says.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from scipy.special import ndtri

from emdsl.algebra.calculus import degree
from emdsl.algebra.evaluate import Positions, Values, evaluate, tabulate
from emdsl.algebra.indices import arrays
from emdsl.algebra.symbols import ROW, Array, lag_of
from emdsl.codegen.compiler import Compiled
from emdsl.derive.implied import NoClosedForm, mean_of
from emdsl.derive.joint import Class, unless_fixed
from emdsl.derive.reports import EMISSIONS, FILTERED, PREDICTED, SMOOTHED, Reports
from emdsl.errors import listing
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking import link
from emdsl.fit.record import Record
from emdsl.language import laws
from emdsl.language.model.ir import Variable
from emdsl.language.model.sampling import known_values
from emdsl.language.model.windows import Windows, cell_values, windows_of
from emdsl.predict.labels import class_names
from emdsl.predict.posteriors import by_rows, deviation
from emdsl.rows.blocks import Block
from emdsl.rows.datasets import InMemory

Named = tuple[str, np.ndarray]
Case = dict[Class, int]  # a value of each class, counted from 0
NEED_THE_OUTCOME = ("residual", "pseudo_residual", "prior_mean", "expected")
COVERAGE = 0.95  # of a forecast's interval
NEGLIGIBLE = 1e-14  # the weight of a class whose mean is not asked for


def stems(record: Record, variable: Variable) -> list[str]:
    """What the names of its columns of fitted values begin with."""
    return record.sources(variable.name) if variable.axis else [variable.name]


class Fitted:
    """Tables are [column, row], also for a variable of one column."""

    def __init__(self, compiled: Compiled, record: Record, rows: Block) -> None:
        self.model, self.record, self.rows = compiled.model, record, rows
        self.reports, self.notices = Reports(compiled.derivation), list[str]()
        problem = Problem(link(compiled.with_reports, record.linked_sizes, record.levels), InMemory(rows))
        with np.errstate(all="ignore"):
            found = problem.latents(record.params, rows).posteriors
        self.found = by_rows(compiled.with_reports.derivation, rows, found)
        self.known = known_values(self.model, record.params, record.sizes)
        self.beyond: dict[str, np.ndarray] = {}  # what `expected` has found

    def columns(self) -> Iterator[Named]:
        with np.errstate(all="ignore"):
            for variable in self.model.observed:
                yield from self._of(variable)
            if self.model.chain:
                yield from self._from_the_past(self.model.chain)
            if self.model.evolving:
                yield from self._in_time()

    def _of(self, variable: Variable) -> Iterator[Named]:
        means, names = self.mean(variable), stems(self.record, variable)
        if variable.levels is not None:
            levels = (
                self.record.levels[variable.name] if variable.axis else [class_names(variable, len(means), self.record)]
            )
            for stem, own, shares in zip(names, levels, means.swapaxes(0, 1)):
                yield from ((f"{stem}_mean_{label}", share) for label, share in zip(own, shares))
            return
        if np.isnan(means).all() and not (
            variable.reach and self.rows.steps(self.model.series).max() <= variable.reach
        ):
            self.notices.append(f"{variable.name} has no mean that could be found, so its fitted values are empty.")
        values = self.expected(variable) if variable.censoring else np.atleast_2d(self.rows[variable.name])
        for stem, mean, cells in zip(names, means, values):
            yield from ((f"{stem}_mean", mean), (f"{stem}_residual", cells - mean))

    def mean(self, variable: Variable) -> np.ndarray:
        """For labels, the probability of each: [level, column, row]."""
        with np.errstate(all="ignore"):
            return np.where(self._has_its_past(variable), self._averaged(variable, self._mean_of), np.nan)

    def _has_its_past(self, variable: Variable) -> np.ndarray:
        """Marks the rows that come after all that its line needs."""
        found = self.rows.steps(self.model.series) > variable.reach
        series = [own.array for own in self.model.observed if own.reach]
        for ref in (
            ref for ref in variable.inputs if ref.array.role == "data" and (lag_of(ref) or ref.array in series)
        ):
            found &= ~np.isnan(np.atleast_2d(self.rows[ref.array.name])).any(0)[self.rows.before(lag_of(ref))]
        return found

    def expected(self, variable: Variable) -> np.ndarray:
        """The mean of a censored variable's true value, given all that was recorded."""
        if variable.name not in self.beyond:
            windows = self._windows(variable)
            with np.errstate(all="ignore"):
                means = self._averaged(variable, self._mean_beyond) if windows.is_censored.any() else np.nan
            self.beyond[variable.name] = np.where(windows.is_censored, means, windows.low)
        return self.beyond[variable.name]

    def _windows(self, variable: Variable) -> Windows:
        if variable.censoring:
            return windows_of(variable, cell_values(self.model, self.rows))
        return Windows(*[np.atleast_2d(self.rows[variable.name])] * 2)

    def _mean_beyond(self, variable: Variable, values: Values, at: Positions, law: laws.Law) -> np.ndarray:
        windows, means = self._windows(variable), np.zeros(len(at[ROW]))
        own = windows.is_censored.ravel()
        places = {index: line[own] for index, line in at.items()}
        means[own] = law.mean_within(windows.low.ravel()[own], windows.high.ravel()[own], values, places)
        if hidden := [own.name for own in self._plugged_in(variable)]:
            self._note_plug_in(f"the expected value of {variable.name}", hidden)
        return means

    def _plugged_in(self, variable: Variable) -> list[Variable]:
        """Its parents of which only a posterior mean is at hand."""
        exact = (own.variable for own in self.reports.continuous(variable) if own not in self.reports.at_nodes)
        return [own for own in exact if own is not variable]

    def _note_plug_in(self, what: str, latents: Iterable[str]) -> None:
        self.notices.append(f"{what} is taken at the posterior mean of {listing(latents)}, not averaged over it.")

    def _averaged(self, variable: Variable, of_branch: Callable[..., np.ndarray]) -> np.ndarray:
        assert variable.law
        classes, total = self.reports.bearing_on(variable), np.zeros(1)
        weights = self.found[Reports.weights_key(variable)] if classes else np.ones(1)
        shape, at = self._places(variable)
        # One array cannot give every row one state and the row before it another, but it can give every other row that.
        numbers, turns = np.arange(len(self.rows)), 1 + any(lag_of(own.entry) for own in classes)
        for place, turn in itertools.product(np.ndindex(weights.shape[: len(classes)]), range(turns)):
            counts = (weights[place] > NEGLIGIBLE) & (is_due := numbers % turns == turn)
            if not counts.any() and np.shape(total) != (1,):
                continue
            values = self._values(variable, dict(zip(classes, place)), is_due)
            mean = variable.law.by_branch(values, at, partial(of_branch, variable, values, at))
            mean = mean.reshape(*mean.shape[:-1], *shape)
            for unknown in (own for own in self.reports.continuous(variable) if own.variable is variable):
                imputed = self._in_case(
                    Reports.mean_key(unknown), self.reports.given(unknown), dict(zip(classes, place))
                )
                mean = np.where(np.isnan(self.rows[variable.name]), imputed, mean)
            total = total + np.where(counts, weights[place] * mean, 0)
        return total

    def _places(self, variable: Variable) -> tuple[tuple[int, int], Positions]:
        """Its cells in one line."""
        shape = len(stems(self.record, variable)), len(self.rows)
        column, row = np.indices(shape).reshape(2, -1) + 1
        return shape, dict.fromkeys(self.model.units, row) | ({variable.axis: column} if variable.axis else {})

    def _in_case(self, key: str, classes: list[Class], case: Case) -> np.ndarray:
        return self.found[key][tuple(case[c] for c in classes)]

    def _values(self, variable: Variable, case: Case, is_due: np.ndarray | None = None) -> Values:
        """Those of its parents, by row: a class as the case has it, and a continuous one at its mean in that class."""
        values: dict[Array, np.ndarray] = dict(self.known)
        for own in self.model.variables:
            columns = [int(evaluate(own.axis.size, values))] if own.axis else []
            cells = self.rows.cells.get(own.name, np.ones((*columns, len(self.rows))))
            values[own.array] = np.where(np.isnan(cells), 1, cells)
        for c, value in case.items():
            if c.variable.states:  # else it is a node
                entry = c.entry.indices[0]
                where = (
                    ~is_due if is_due is not None and lag_of(c.entry) else int(entry) - 1 if entry.is_Integer else ...
                )
                values[c.variable.array][where] = value + c.variable.states[0]
        for unknown in (own for own in self.reports.continuous(variable) if own.variable is not variable):
            own, mean = unknown.variable, self._in_case(Reports.mean_key(unknown), self.reports.given(unknown), case)
            values[own.array] = mean
            if own.kind == "latent" and own.law:
                at = dict.fromkeys(self.model.units, np.arange(len(self.rows)) + 1)
                values[own.array] = tabulate(unless_fixed(own.law, own.entry), own.entry.indices[:-1], values, at)
        return values

    def _mean_of(self, variable: Variable, values: Values, at: Positions, law: laws.Law) -> np.ndarray:
        """Of one branch, in each cell."""
        hidden = [own.array for own in self._plugged_in(variable)]
        if variable.levels is not None:
            if any(degree(value.body, hidden) > 1 for _, value in law.arguments) or variable.is_ordinal and hidden:
                self._note_plug_in(f"each probability of {variable.name}", (array.name for array in hidden))
            return self._probabilities(variable, law, values, at)
        is_linear = not any(array in hidden for _, value in law.arguments for array in arrays(value.body))
        try:
            formula = mean_of(law, variable)
            mean, is_linear = tabulate(formula, (), values, at), degree(formula, hidden) <= 1
        except NoClosedForm:
            mean = law.mean(values, at, *variable.axes)
        if isinstance(law, laws.Multinomial):
            mean = mean * np.sum(self.rows[variable.name], 0)[at[ROW] - 1]
        if not is_linear:
            self._note_plug_in(f"the mean of {variable.name}", (array.name for array in hidden))
        return mean

    def _probabilities(self, variable: Variable, law: laws.Law, values: Values, at: Positions) -> np.ndarray:
        levels = np.arange(int(evaluate(variable.levels, values)))[:, None] + 1
        if isinstance(law, laws.Point):
            return 1.0 * (tabulate(law["v"].body, (), values, at) == levels)
        table = tabulate(law["p"].body, law["p"].axes, values, at)
        return np.pad(table, ((0, len(levels) - len(table)), (0, 0)))

    def _in_time(self) -> Iterator[Named]:
        """Of continuous states, and of the normal variables that depend on them."""
        for state in self.model.evolving:
            if (sd := deviation(self.found, key := FILTERED.format(state.name))) is not None:
                for d, lines in enumerate(zip(np.atleast_2d(self.found[key]), np.atleast_2d(sd)), 1):
                    stem = f"{state.name}_{d}" if state.axis else state.name
                    yield from zip((f"{stem}_filtered", f"{stem}_filtered_sd"), lines)
        for variable in self.model.observed:
            cells, names = np.atleast_2d(self.rows[variable.name]), stems(self.record, variable)
            if (sd := deviation(self.found, key := PREDICTED.format(variable.name))) is not None:
                yield from zip((f"{stem}_pseudo_residual" for stem in names), (cells - self.found[key]) / sd)
            if (ends := self.interval(variable)) is not None:
                is_open = np.isnan(cells) if variable.independent else np.isnan(cells).all(0)
                for stem, low, high in zip(names, *np.where(is_open, ends, np.nan)):
                    yield from ((f"{stem}_lower", low), (f"{stem}_upper", high))

    @property
    def has_intervals(self) -> bool:
        """Whether each outcome's forecast has one by formula."""
        observed = self.model.observed
        return all(self.interval(own) is not None and not self.model.children(own) for own in observed)

    def interval(self, variable: Variable) -> np.ndarray | None:
        """For a new value in each row, as [end, column, row]."""
        if (sd := deviation(self.found, key := SMOOTHED.format(variable.name))) is None:
            return None
        reach = ndtri((1 + COVERAGE) / 2) * np.atleast_2d(sd)
        return np.array([self.found[key] - reach, self.found[key] + reach])

    def _from_the_past(self, chain: Variable) -> Iterator[Named]:
        if self.reports.emissions is None:
            self.notices.append(
                "there are no filtered probabilities, since the chain depends on a latent of its group."
            )
            return
        if chain.name in self.model.looked_back_at:
            self.notices.append(f"there are no filtered probabilities, since a line uses previous({chain.name}).")
            return
        predicted, filtered = self._filtered(chain)
        yield from ((f"{chain.name}_filtered_{state}", line) for state, line in enumerate(filtered, 1))
        for variable in (variable for variable in self.model.observed if variable.levels is None):
            classes, hidden = self.reports.bearing_on(variable), self.reports.continuous(variable)
            if [c.variable for c in classes] != [chain] or any(own.variable is not variable for own in hidden):
                self.notices.append(
                    f"{variable.name} has no pseudo-residuals, which need the state to be its one latent."
                )
                continue
            below, above = np.sum(
                [share * self._tails(variable, {classes[0]: k}) for k, share in enumerate(predicted)], 0
            )
            scores = np.where(below < above, ndtri(below), -ndtri(above)) * np.where(
                self._has_its_past(variable), 1, np.nan
            )
            yield from ((f"{stem}_pseudo_residual", line) for stem, line in zip(stems(self.record, variable), scores))

    def _tails(self, variable: Variable, case: Case) -> np.ndarray:
        assert variable.law
        (shape, at), values, windows = self._places(variable), self._values(variable, case), self._windows(variable)
        ends = windows.low.ravel(), windows.high.ravel()
        found = variable.law.by_branch(values, at, lambda law: law.tails(*ends, values, at, variable.axis))
        return found.reshape(2, *shape)

    def _filtered(self, chain: Variable) -> tuple[np.ndarray, np.ndarray]:
        """[state, row]: its probability given the rows before, and given this row too."""
        assert chain.law
        values, at = self._values(chain, {}), dict.fromkeys(self.model.units, np.arange(len(self.rows)) + 1)
        start, moves = (np.moveaxis(tabulate(own.body, own.axes, values, at), -1, 0) for _, own in chain.law.arguments)
        logs = self.found[EMISSIONS].T
        predicted, filtered = np.empty((2, *logs.shape))
        for n, is_first in enumerate(self.rows.steps(self.model.series) == 1):
            predicted[n] = start[n] if is_first else filtered[n - 1] @ moves[n]
            joint = logs[n] if is_first else logs[n] + np.log(predicted[n])
            shares = np.exp(joint - joint.max())
            filtered[n] = shares / shares.sum()
        return predicted.T, filtered.T
