"""The future of a series, by drawing many paths onwards from its last outcome.

That serves where a forecast is no normal law: it is a mixture over regimes, or feeds on its own values.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from emdsl.algebra.symbols import ROW
from emdsl.data.groups.grouping import is_observed
from emdsl.errors import FitError, listing
from emdsl.fit.record import Record
from emdsl.language.model.ir import Model, Variable
from emdsl.language.model.sampling import as_given, draw, known_values
from emdsl.predict.fitted import COVERAGE, Named, stems
from emdsl.predict.labels import class_names
from emdsl.predict.posteriors import numbered, responsibilities
from emdsl.rows.blocks import Arrays, Block
from emdsl.rows.handling import take

MOST_PATHS, FEWEST_PATHS, MOST_CELLS = 40_000, 400, 8_000_000


class Paths:
    """`posteriors` has the columns of the rows' latents."""

    def __init__(self, model: Model, record: Record, rows: Block, posteriors: Mapping[str, np.ndarray]) -> None:
        self.model, self.record, self.rows, self.posteriors = model, record, rows, posteriors
        self.notices, self.rng = list[str](), np.random.default_rng(0)

    def columns(self) -> Iterator[Named]:
        """Each outcome's mean and interval, which are NaN up to the last outcome of each series."""
        model, rows, series = self.model, self.rows, self.rows.per(self.model.series)
        numbers = np.arange(len(rows))
        last = np.maximum.reduceat(np.where(is_observed(model, rows), numbers, -1), series.starts)[series.group]
        is_future = numbers > last
        if (is_future & (lacking := self._lacks_its_past(last))).any():
            self.notices.append("a series has no forecast, as that needs a value in a gap or before its start.")
            is_future &= ~lacking
        is_needed = np.isin(series.group, series.group[is_future]) & (
            numbers > last - max([1, *model.looked_back_at.values()])
        )
        if not is_future.any() or any(variable.has_total for variable in model.observed):
            return
        places = np.flatnonzero(is_needed)
        count = min(MOST_PATHS, MOST_CELLS // (len(places) * sum(map(len, self.record.columns.values()))))
        if count < FEWEST_PATHS:
            self.notices.append("the forecast has too many steps for intervals. Ask for fewer steps or series.")
            return
        try:
            drawn = self._drawn(places, count, last == numbers)
        except FitError as error:
            self.notices.append(f"the forecast has no intervals: {error}.")
            return
        for variable in model.observed:
            paths = drawn[variable.name].reshape(-1, count, len(places))[..., is_future[places]]
            for name, line in self._summaries(variable, paths):
                column = np.full(len(rows), np.nan)
                column[is_future] = line
                yield name, column

    def _lacks_its_past(self, last: np.ndarray) -> np.ndarray:
        """Marks the rows of each series whose paths could not begin after its `last` outcome."""
        series, found = self.rows.per(self.model.series), np.zeros(len(self.rows), bool)
        for variable in self.model.observed:
            if back := self.model.looked_back_at.get(variable.name):
                gaps = np.r_[0, np.cumsum(np.isnan(np.atleast_2d(self.rows[variable.name])).any(0))]
                begin = last + 1 - back
                found |= (begin < series.starts[series.group]) | (gaps[last + 1] > gaps[np.maximum(begin, 0)])
        return found

    def _drawn(self, places: np.ndarray, count: int, is_last: np.ndarray) -> Arrays:
        model, copied = self.model, np.tile(places, count)
        first = np.tile(np.diff(self.rows.per(model.series).group[places], prepend=-1) > 0, count)
        copies = replace(take(self.rows, copied), first=first)
        given, begun = as_given(model, copies), {own.name: copies[own.name] for own in model.observed}
        shared = [latent for latent in model.latents if latent.unit != ROW]
        for latent in shared:
            given.cells[latent.name] = self._from_posterior(latent, copied[copies.per(latent.group).starts])
        chains = [latent for latent in model.latents if latent.is_chain]
        for chain in chains:
            begun[chain.name] = np.where(is_last[copied], self._from_posterior(chain, copied), np.nan)
        if (tied := shared + chains) and (tied[1:] or tied[0].axis or not self._has_spread(tied[0])):
            names = listing(latent.name for latent in tied)
            self.notices.append(f"the forecast is rough, as its paths do not follow the joint posterior of {names}.")
        return draw(model, known_values(model, self.record.params, self.record.sizes), given, self.rng, begun=begun)

    def _has_spread(self, latent: Variable) -> bool:
        return bool(latent.states) or latent.array.low == -np.inf and f"{self._stems(latent)[0]}_sd" in self.posteriors

    def _stems(self, latent: Variable) -> list[str]:
        return numbered(self.posteriors, latent.name, 1) if latent.axis else [latent.name]

    def _from_posterior(self, latent: Variable, places: np.ndarray) -> np.ndarray:
        """Each entry by itself: a class by its shares, a real number as a normal, and any other at its mean."""
        entries = []
        for stem in self._stems(latent):
            if latent.states:
                totals = responsibilities(self.posteriors, stem, latent.states[0]).cumsum(0)[:-1, places]
                entries.append(latent.states[0] + (totals < self.rng.random(len(places))).sum(0))
            else:
                spread = self.posteriors[f"{stem}_sd"][places] if self._has_spread(latent) else 0
                entries.append(self.rng.normal(self.posteriors[stem][places], spread))
        return np.array(entries if latent.axis else entries[0], float)

    def _summaries(self, variable: Variable, paths: np.ndarray) -> Iterator[Named]:
        """From [column, path, step]."""
        for at, (stem, own) in enumerate(zip(stems(self.record, variable), paths)):
            if variable.levels is None:
                ends = np.quantile(own, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2], 0, method="inverted_cdf")
                yield from zip((f"{stem}_mean", f"{stem}_lower", f"{stem}_upper"), (own.mean(0), *ends))
                continue
            labels = self.record.levels[variable.name][at]
            labels = labels if variable.axis else class_names(variable, len(labels), self.record)
            yield from ((f"{stem}_mean_{label}", (own == level).mean(0)) for level, label in enumerate(labels, 1))
