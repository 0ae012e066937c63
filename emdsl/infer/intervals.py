"""The intervals and tests that a fit shows: Student's where they hold, and else the profile likelihood's."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emdsl.errors import listing
from emdsl.fit.engine.coordinates import Function, per_entry
from emdsl.fit.record import BOUNDARY, Record, SmallSample
from emdsl.fit.wald import Wald, quantile, range_along, satterthwaite
from emdsl.infer.information import Errors, Spread
from emdsl.infer.profile import profile_interval, work_of_profiles
from emdsl.infer.restricted import DEAR, Restricted
from emdsl.infer.surface import Surface
from emdsl.infer.uncertainty import Reported, as_vector, by_name, table_rows
from emdsl.predict.fitted_model import FittedModel
from emdsl.present.estimates import limits

# The standard error of a variance's log, and the seconds of work that its profile is worth beyond that.
WORTH = ((0.15, 0.05), (0.3, 0.3), (1, DEAR))
MAX_FOLLOWED = 700  # derived values. Each takes four evaluations of them all
REACHED = 1e-3  # a share of the way from the limit of a range, within which an end lies on it


@dataclass(frozen=True)
class Intervals:
    reported: Reported

    @property
    def fitted(self) -> FittedModel:
        return self.reported.fitted

    @cached_property
    def _limits(self) -> np.ndarray:
        model, values = self.fitted.model, self.fitted.record.params | self.fitted.record.derived
        params = {p.name: p for p in (*model.params, *(derived.as_parameter for derived in model.derived))}
        return np.hstack([limits(params[name], np.shape(value)).reshape(2, -1) for name, value in values.items()])

    def by_wald(self, errors: Errors, spread: Spread | str, restricted: Restricted | None = None) -> Record:
        """Returns the record with its intervals. `errors` and `spread` are those of the `restricted` fit, if any."""
        record = self.fitted.record
        estimates, has_error = as_vector(record.params, record.derived), as_vector(record.se_notes) == ""
        centres = self.reported.values(restricted.verdict.params) if restricted else estimates
        df = satterthwaite(errors.root, restricted.changes) if restricted else np.full(len(centres), np.inf)
        wald = Wald(centres, np.where(has_error, np.linalg.norm(errors.root, axis=1), np.nan), df)
        ends, derived = wald.interval(*self._limits), np.arange(len(as_vector(record.params)), len(centres))
        if isinstance(spread, Spread) and len(derived) <= MAX_FOLLOWED:
            for at in derived[(wald.se[derived] > 0) & (quantile(df[derived]) < np.inf)]:
                step = errors.deviations @ errors.root[at, :-1] * quantile(df[at]) / wald.se[at]
                ends[:, at] = _followed(self.reported.values, at, spread, step)
        # Where the restricted estimate lies on an edge and this one does not, the plain interval stands.
        plain = Wald(estimates, as_vector(record.se, record.derived_se), np.inf * df).interval(*self._limits)
        ends = np.where(np.isnan(ends), plain, ends)
        dfs = by_name(record, np.where(has_error & (df < np.inf), df, np.nan))
        record = replace(record, intervals=by_name(record, ends), df={name: dfs[name] for name in record.params})
        if not restricted:
            return record
        rows = table_rows(self.fitted)
        small = SmallSample(
            shift=np.where(has_error | np.isfinite(errors.held_root[:, 0]), centres - estimates, 0)[rows],
            root=np.nan_to_num(errors.held_root[rows]),
            changes=restricted.changes,
            t=by_name(record, wald.t),
            derived_df={name: dfs[name] for name in record.derived},
        )
        return replace(record, small_sample=small)

    def by_profile(self, record: Record, surface: Surface, is_asked: bool) -> Record:
        """Returns the record with profile intervals: all that can be had if that `is_asked`, and else those needed."""
        is_other = np.arange(len(surface.moving)) < surface.q
        choices = [(is_other, np.inf)] if is_asked else [(surface.log_errors > error, work) for error, work in WORTH]
        affordable = (pair for pair in choices if 0 < work_of_profiles(surface, pair[0].sum()) <= pair[1])
        if not (chosen := next(affordable, None)):
            return record
        wanted, budget = chosen
        ends = np.hstack([ends.reshape(2, -1) for ends in record.intervals.values()])
        is_profiled, is_failed = np.zeros(ends.shape[1], bool), np.isfinite(ends[0])
        with suppress(np.linalg.LinAlgError):
            alike, is_failed = self._depending_on(surface, wanted, ~is_other), is_profiled.copy()
            for places in alike if work_of_profiles(surface, len(alike)) <= max(2 * budget, DEAR / 5) else ():
                try:
                    ends[:, places], is_profiled[places] = self._profile(surface, places[0])[:, None], True
                except np.linalg.LinAlgError:
                    is_failed[places] = True
        profiled, failed = _names(record, is_profiled), _names(record, is_failed & is_asked)
        warning = f"the profile of {listing(failed)} could not be followed, so there the usual interval stands."
        return replace(
            record,
            intervals=by_name(record, ends),
            profiled={"restricted likelihood" if surface.p else "likelihood": profiled} if profiled else {},
            warnings=[*record.warnings, *[warning] * bool(failed)],
        )

    def _depending_on(self, surface: Surface, wanted: np.ndarray, barred: np.ndarray) -> list[np.ndarray]:
        """Returns the values that move with a wanted coordinate and with no barred one, in sets that are the same."""
        rng, notes = np.random.default_rng(0), as_vector(self.fitted.record.se_notes)
        x, errors = surface.top[0].x, np.linalg.norm(surface.root, axis=1)
        move = 0.1 * rng.uniform(1, 2, len(x)) * np.where(surface.is_log, 1, errors)
        values, *moved = (self.reported.values(surface.params(x + move * share)) for share in (1, ~wanted, ~barred))
        depends, is_barred = (other != values for other in moved)
        # A variance can leave its boundary here. Any other estimate is held there, as a profile may not be.
        is_held = per_entry(surface.coords.parameters, lambda p: not p.domain.is_scale)
        can_leave = BOUNDARY not in notes[: len(is_held)][is_held]
        chosen = np.flatnonzero(depends & ~is_barred & ((notes == "") | (notes == BOUNDARY) & can_leave))
        kinds = np.unique(np.c_[values, *moved][chosen], axis=0, return_inverse=True)[1].ravel()
        return [chosen[kinds == kind] for kind in range(kinds.max(initial=-1) + 1)]

    def _profile(self, surface: Surface, at: int) -> np.ndarray:
        def value(x: np.ndarray) -> float:
            return self.reported.values(surface.params(x))[at]

        surface.problem.meter.stage, limit = "profiling", self._limits[:, at]
        ends = np.clip(profile_interval(surface, value), *limit)
        is_reached = np.isfinite(limit) & (np.abs(ends - limit) < REACHED * np.abs(value(surface.start) - limit))
        ends = np.where(is_reached, limit, ends)
        estimate = as_vector(self.fitted.record.params, self.fitted.record.derived)[at]
        # An estimate on an edge lies a little beyond what the surface can reach.
        gaps = (estimate - ends) * [-1, 1]
        return np.where((gaps > 0) & (gaps < 10 * REACHED * (ends[1] - ends[0])), estimate, ends)


def _names(record: Record, marks: np.ndarray) -> list[str]:
    return [name for name, marked in by_name(record, marks).items() if marked.any()]


def _followed(values_at: Function, at: int, spread: Spread, step: np.ndarray) -> tuple[float, float]:
    """Returns one value's range as the parameters move by this step to either side, which keeps to all their limits."""
    return range_along(lambda length: values_at(spread.coords.params_after(spread.position, length * step))[at])
