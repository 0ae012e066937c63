"""Forecasts of a series with their intervals: by formula where they are normal, and otherwise from many paths."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import ndtri
from sympy import S

from emdsl.algebra.calculus import degree
from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import holds
from emdsl.data.groups.grouping import is_observed
from emdsl.derive.implied import NoFormula, conditional_mean, conditional_moments, conditional_variance
from emdsl.errors import FitError
from emdsl.fit.record import Record
from emdsl.language.laws import Noiseless, Support
from emdsl.language.model.sampling import known_values, normal_moments
from emdsl.language.model.variables import Variable
from emdsl.numerics.expectations import mixture_quantile
from emdsl.predict.columns import Named, mean_columns, stems
from emdsl.predict.completion import copies_of, futures
from emdsl.predict.fitted import has_its_past, is_unknown, lacks_covariates
from emdsl.predict.posterior import Posterior

ENDS = 0.025, 0.975
MOST_PATHS, USUAL_PATHS, FEWEST_PATHS = 40_000, 2000, 400  # of one series
ALL_CELLS, KEPT_CELLS, DRAWN_CELLS = 16_000_000, 8_000_000, 60_000  # of all series, of one, and of one batch of paths
BATCHES = 8  # at least, as each lays the nodes of a numerical integral in one place


def is_normal(variable: Variable) -> bool:
    """Tells whether the variable is normal given its parents: real, with a quadratic for its log-density."""
    return variable.law is not None and all(
        isinstance(law, Noiseless)
        or law.support == Support()
        and degree(tidy(law.log_density(variable.draw)), [variable.array]) == 2
        for law in variable.law.branches
    )


class Forecasts:
    """Each outcome's table is [lower end or upper end, column, row], and its means are as fitted ones are."""

    def __init__(self, posterior: Posterior, record: Record, notices: list[str]) -> None:
        self.posterior, self.model, self.rows = posterior, posterior.model, posterior.rows
        self.record, self.notices = record, notices
        self.series = self.rows.per(self.model.series)
        numbers = np.arange(len(self.rows))
        last_outcomes = np.maximum.reduceat(
            np.where(is_observed(self.model, self.rows), numbers, -1), self.series.starts
        )
        self.last = last_outcomes[self.series.group]
        self.is_future = numbers > self.last

    def columns(self) -> Iterator[Named]:
        """Yields each outcome's ends, and then forecasts. A name may come twice, to fill the cells that were empty."""
        is_lacking = np.zeros(len(self.rows), bool)
        for variable in self.model.observed:
            ends = self._by_formula(variable)
            yield from () if ends is None else self._named(variable, ends)
            is_lacking |= ~has_its_past(self.posterior, variable) | (ends is None and variable.levels is None)
        if (self.is_future & self._lacks_its_past()).any():
            self.notices.append("a series has no forecast, as that needs a value in a gap or before its start.")
        yield from self._forecasts(is_lacking, lambda places: self._by_recursion(places) or self._by_paths(places))

    def recursive_means(self) -> Iterator[Named]:
        """Yields the forecasts' means if a linear recursion gives them."""
        forecasts = self._forecasts(self.is_future, self._by_recursion)
        return (named for named in forecasts if named[0].endswith("_mean"))

    def _forecasts(self, is_lacking: np.ndarray, method: Callable[[np.ndarray], list[Named]]) -> Iterator[Named]:
        is_wanted = np.isin(self.series.group, self.series.group[self.is_future & is_lacking & ~self._lacks_its_past()])
        reach = max([0, *(back for name, back in self.model.looked_back_at.items() if name in self.rows.cells)])
        places = np.flatnonzero(is_wanted & (np.arange(len(self.rows)) > self.last - max(reach, 1)))
        if len(places) and not any(variable.has_total for variable in self.model.observed):
            is_shown = self.is_future & ~self._rests_on_stand_ins()
            for name, line in method(places):
                column = np.full(len(self.rows), np.nan)
                column[places] = line
                yield name, np.where(is_shown, column, np.nan)

    def _named(self, variable: Variable, ends: np.ndarray) -> Iterator[Named]:
        for stem, low, high in zip(stems(self.record, variable), *ends):
            yield from ((f"{stem}_lower", low), (f"{stem}_upper", high))

    def _by_formula(self, variable: Variable) -> np.ndarray | None:
        """Returns the ends in each empty row that has its past, if the posterior makes them a mixture of normals."""
        if not is_normal(variable):
            return None
        value, noise = variable.entry, S.Zero
        if not is_unknown(self.posterior, variable):
            try:
                value, noise = conditional_mean(variable), conditional_variance(variable)
            except NoFormula:
                return None
        if (parts := self.posterior.normal_parts(value, noise, variable.axis)) is None:
            return None
        is_empty = np.isnan(np.atleast_2d(self.rows[variable.name]))
        is_open = (is_empty if variable.independent else is_empty & is_empty.all(0)) & has_its_past(
            self.posterior, variable
        )
        ends = np.full((2, *is_open.shape), np.nan)
        ends[:, is_open] = [mixture_quantile(share, *parts[:, :, is_open]) for share in ENDS]
        return ends

    def _lacks_its_past(self) -> np.ndarray:
        """Marks the rows of each series whose paths could not begin after its last outcome."""
        lacks, starts = np.zeros(len(self.rows), bool), self.series.starts[self.series.group]
        for variable in self.model.observed:
            if back := self.model.looked_back_at.get(variable.name):
                gaps = np.r_[0, np.cumsum(np.isnan(np.atleast_2d(self.rows[variable.name])).any(0))]
                begin = self.last + 1 - back
                lacks |= (begin < starts) | (gaps[self.last + 1] > gaps[np.maximum(begin, 0)])
        return lacks

    def _rests_on_stand_ins(self) -> np.ndarray:
        """Marks the future steps that lack a covariate, and those whose paths pass through such a step."""
        marks = np.zeros(len(self.rows), bool)
        for variable in self.model.observed:
            lacks = lacks_covariates(self.model, self.rows, variable) & self.is_future
            so_far = np.r_[0, np.cumsum(lacks)]
            is_after = so_far[1:] > so_far[self.series.starts[self.series.group]]
            marks |= is_after if variable.name in self.model.looked_back_at else lacks
        return marks

    def _by_recursion(self, places: np.ndarray) -> list[Named]:
        """Returns exact forecasts if the outcomes are a linear normal recursion with no latent, and else nothing."""
        model, outcomes = self.model, self.model.observed
        if model.latents or model.censored or not all(map(is_normal, outcomes)):
            return []
        rows = copies_of(self.rows, places, self.posterior.opens(places), 1)
        try:
            laws = {variable: conditional_moments(variable) for variable in outcomes}
        except NoFormula:
            return []
        arrays = [variable.array for variable in outcomes]
        if any(degree(mean.body, arrays) > 1 or holds(covariance.body, *arrays) for mean, covariance in laws.values()):
            return []
        known, columns = known_values(model, self.posterior.params, self.posterior.sizes), list[Named]()
        for variable, (mean, variance) in normal_moments(model, known, rows, laws).items():
            columns += self._summary(variable, mean, mean + ndtri(ENDS)[:, None, None] * np.sqrt(variance))
        return columns

    def _summary(self, variable: Variable, means: np.ndarray, ends: np.ndarray | None) -> Iterator[Named]:
        yield from mean_columns(self.record, variable, means)
        yield from () if ends is None else self._named(variable, ends)

    def _by_paths(self, places: np.ndarray) -> list[Named]:
        """Draws a few series at a time, so that memory does not grow with their number."""
        width, starts = sum(map(len, self.record.columns.values())), np.flatnonzero(self.posterior.opens(places))
        longest = width * np.diff(starts, append=len(places)).max()
        fewest = FEWEST_PATHS if self.model.is_joint else USUAL_PATHS
        count = min(np.clip(ALL_CELLS // (width * self._drawn(places)), fewest, MOST_PATHS), KEPT_CELLS // longest)
        if count < FEWEST_PATHS:
            self.notices.append("the forecast has too many steps for intervals. Ask for fewer steps.")
            return []
        cuts = (
            starts[1:][np.diff(starts * width * count // (BATCHES * DRAWN_CELLS)) > 0]
            if not self.model.is_joint
            else []
        )
        rng = np.random.default_rng(0)
        try:
            parts = [dict(self._of_paths(stretch, count, width, rng)) for stretch in np.split(places, cuts)]
        except FitError as error:
            self.notices.append(f"the forecast has no intervals: {error}.")
            return []
        return [(name, np.concatenate([part[name] for part in parts])) for name in parts[0]]

    def _drawn(self, places: np.ndarray) -> int:
        """Returns the number of rows that are drawn for the sake of these places."""
        return len(self.rows if self.model.is_joint else places)

    def _of_paths(self, places: np.ndarray, count: int, width: int, rng: np.random.Generator) -> Iterator[Named]:
        batches = max(BATCHES, count * width * self._drawn(places) // DRAWN_CELLS)
        drawn = [futures(self.posterior, places, -(-count // batches), rng) for _ in range(min(batches, count))]
        for variable in self.model.observed:
            paths = np.concatenate([batch.pop(variable.name) for batch in drawn], -2)
            paths = paths if variable.axis else paths[None]
            if variable.levels is None:
                yield from self._summary(variable, paths.mean(1), np.quantile(paths, ENDS, 1, method="inverted_cdf"))
            else:
                levels = variable.state_range(self.posterior.values)
                yield from self._summary(variable, np.array([(paths == level).mean(1) for level in levels]), None)
