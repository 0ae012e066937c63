"""Marginal means and their contrasts, with their intervals."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emdsl.data.output.columns import unused_name
from emdsl.data.tables.cells import as_objects
from emdsl.errors import UsageError, listing, plural
from emdsl.fit.wald import Wald
from emdsl.language.model.check import ungrouped
from emdsl.language.model.variables import Variable
from emdsl.numerics.ranges import tukey_p
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.gradients import UNDEFINED, Probes
from emdsl.predict.margins import margins_of
from emdsl.predict.settings import ReferenceGrid, needs_groups
from emdsl.present.findings import Findings
from emdsl.rows.blocks import Arrays
from emdsl.rows.threads import computing

MAX_CONTRASTS = 20_000
NO_MEAN = "A mean is undefined if a tail is too heavy, or a class never has the event. Then use --above."
DRAWN_ONCE = "no standard error, as it depends on a latent that is drawn once"


class Means:
    """A request that has been checked against the fit and the table. With `pairs` it is for contrasts."""

    def __init__(
        self,
        fitted: FittedModel,
        data: Any,
        by: list[str],
        at: Mapping[str, list[str]],
        above: Sequence[float],
        pairs: bool,
    ) -> None:
        model = fitted.model if needs_groups(fitted.model) else ungrouped(fitted.model)
        self.settings, self.above, self.pairs = ReferenceGrid(model, fitted.record, data, by, at), above, pairs
        self.margins, count = margins_of(self.settings, above), self.settings.compared
        names, limits = zip(*(line for margin in self.margins for line in margin.lines))
        self.outcomes, self.limits, self.has_outcomes = as_objects(names), np.array(limits), len(set(names)) > 1
        if pairs and not 0 < len(names) * count * (count - 1) / 2 <= MAX_CONTRASTS:
            need = "at least two values" if count < 2 else f"fewer values, as the limit is {MAX_CONTRASTS:,} pairs"
            raise UsageError(f"contrasts need --by, with {need}")

    def findings(self, fitted: FittedModel) -> Findings:
        """The fit must have its standard errors."""
        probes, settings = Probes(fitted), self.settings
        keys, table = self._in_rows(*self._compared(self._averages(probes)))
        values, _, _, notes, wald, se, _ = probes.quantities(table[2:])
        if fitted.model.has_once:
            notes[np.isfinite(values)], wald = DRAWN_ONCE, Wald(values, se := np.nan * values, se)
        low, high = wald.interval().clip(*table[:2]) if self.pairs else wald.interval(*table[:2])
        figures = {"estimate": values, "se": se, "df": wald.df, "low": low, "high": high}
        figures |= _tests(wald, settings.compared) if self.pairs else {}
        left_out = f"{plural(settings.left_out, 'row')} with a missing covariate, or a label that was not fitted,"
        return Findings(
            f"The {self._subject}" + f", by {listing(factor.name for factor in settings.by)}" * bool(settings.by),
            keys,
            figures,
            notes,
            [*self._remarks(), *[NO_MEAN] * bool(UNDEFINED in notes and not self.above)],
            _warnings=[f"{left_out} left out."] * bool(settings.left_out),
            _subject=self._subject,
            _has_outcomes=self.has_outcomes,
        )

    @computing()
    def _averages(self, probes: Probes) -> np.ndarray:
        """Returns the two ends of each figure's range, and then what the probes measure, as [..., line, setting]."""
        totals = np.zeros(())
        for rows in self.settings.blocks():
            totals = totals + np.hstack([margin.totals(probes, rows) for margin in self.margins])
        return (
            (totals[1:] / totals[0]).reshape(len(totals) - 1, len(self.outcomes), self.settings.compared, -1).mean(-1)
        )

    def _compared(self, table: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """Returns the columns that name each setting or pair, and its figures."""
        by, count = self.settings.by, self.settings.compared
        places = np.unravel_index(np.arange(count), self.settings.shape[: len(by)] or 1)
        if not self.pairs:
            return {factor.name: factor.values[chosen] for factor, chosen in zip(by, places)}, table
        names = list(map(" ".join, zip(*(np.array(factor.labels)[chosen] for factor, chosen in zip(by, places)))))
        earlier, later = np.triu_indices(count, 1)
        keys = {"contrast": as_objects([f"{names[second]} - {names[first]}" for first, second in zip(earlier, later)])}
        return keys, table[..., later] - np.r_[table[1::-1], table[2:]][..., earlier]

    def _in_rows(self, keys: Arrays, table: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """Returns both with a row for each figure. The limits of one outcome and one setting stand together."""
        shape = 2, -1, len(self.above) or 1, table.shape[2]
        line, setting = np.indices(table.shape[1:]).reshape(shape).mT.reshape(2, -1)
        line, setting = (places[self.outcomes[line] != ""] for places in (line, setting))
        keys = {name: column[setting] for name, column in keys.items()}
        before = {unused_name("outcome", keys): self.outcomes[line]} if self.has_outcomes else {}
        after = {unused_name("above", keys): self.limits[line]} if self.above else {}
        return before | keys | after, table[:, line, setting]

    @property
    def _subject(self) -> str:
        outcome = "each outcome" if self.has_outcomes else self.outcomes[0]
        kind = "chance" if all(margin.levels for margin in self.margins) else "mean"
        subject = f"chance that {outcome} is above the limit" if self.above else f"{kind} of {outcome}"
        return f"difference in the {subject}" if self.pairs else subject

    def _remarks(self) -> Iterator[str]:
        settings = self.settings
        yield f"Averaged over {plural(settings.rows, 'row')} of {settings.table.title}."
        if fixed := [f"{f.name} = {' and '.join(f.labels)}" for f in settings.factors[len(settings.by) :]]:
            yield f"Taken at {listing(fixed)}."
        given = [factor.source for factor in settings.factors]
        if latents := [latent.name for latent in settings.model.latents if latent not in given]:
            yield f"Integrated out: {listing(latents)}."
        for margin in (margin for margin in self.margins if margin.held):
            yield f"For {margin.variable.name}, these count as covariates: {listing(v.name for v in margin.held)}."
            if margin.moved:
                yield f"Any rows that lack {listing(v.name for v in margin.moved)} are left out of its mean."
        for latent in (source for source in given if isinstance(source, Variable)):
            if any(covariate.array in latent.parents for covariate in settings.model.covariates):
                yield f"Each class of {latent.name} is given the covariates of all rows, and not only of its own."
        if self.pairs:
            yield f"The adjusted p is Tukey's, for {settings.compared} means. The intervals are not adjusted."


def _tests(wald: Wald, count: int) -> Arrays:
    """Far in the tail, Tukey's p is Bonferroni's."""
    adjusted, bound = tukey_p(wald.t, wald.df, count), np.minimum(1, wald.p * count * (count - 1) / 2)
    return {"p": wald.p, "p_adjusted": np.where(bound < 1e-12, bound, adjusted.clip(wald.p, bound))}
