"""Which likelihood gives a fit its errors, its intervals and its tests."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from emdsl.data.binding import Bound
from emdsl.errors import FitError
from emdsl.fit.engine.classes import memberships
from emdsl.fit.engine.problem import Point, Problem
from emdsl.fit.record import Record, Restriction
from emdsl.fit.search.driver import Maximum
from emdsl.infer import restricted as restricting
from emdsl.infer.coefficients import coefficients, covariate_terms, is_linear_and_normal
from emdsl.infer.information import Errors, Spread, cornered, measured_spread
from emdsl.infer.intervals import Intervals
from emdsl.infer.restricted import Restricted
from emdsl.infer.surface import Surface
from emdsl.infer.uncertainty import Reported
from emdsl.infer.verdict import Verdict
from emdsl.language.model.ir import Model
from emdsl.rows.threads import computing

NO_PROFILE = "this fit has no smooth maximum to profile, so any intervals are Wald's."
USED_UP = "the coefficients use up all that the data say of a variance, as where each group has its own"
UNCORRECTED = "the intervals could not be corrected for the size of the sample, so they may be too short."


class Inference:
    def __init__(self, model: Model, bound: Bound, maximum: Maximum, verdict: Verdict, of_errors: Problem) -> None:
        self.model, self.bound, self.maximum, self.verdict, self.of_errors = model, bound, maximum, verdict, of_errors
        self.reml: Restricted | None = None

    @cached_property
    def _measured(self) -> Spread | str:
        return measured_spread(self.of_errors, self.maximum.context.sample, self.verdict)

    @property
    def spread(self) -> Spread | str:
        """That of the estimates which the fit reports, or the reason that they have none."""
        return self.reml.spread if self.reml else self._measured

    @cached_property
    def _restricted_surface(self) -> Surface | None:
        if cornered(self.of_errors.program, self.verdict) or isinstance(spread := self._measured, str):
            return None
        names = [array.name for array in coefficients(self.model)]
        return Surface(replace(spread, problem=self.maximum.problem), self.verdict, names, self._is_quadratic)

    @cached_property
    def _is_quadratic(self) -> bool:
        return is_linear_and_normal(self.model, coefficients(self.model))

    @property
    def _is_orthogonal(self) -> bool:
        """Whether the variances add nothing to the coefficients' errors. They do where some outcomes have gaps."""
        has_gaps = self.bound.tally.missing and self.of_errors.program.columns > 1
        return self._is_quadratic and not has_gaps

    def by_reml(self) -> tuple[Verdict, Point, Restriction]:
        """Returns the verdict on the restricted maximum, and the likelihood there. Errors are then those of REML."""
        if not (surface := self._restricted_surface):
            raise FitError("REML needs a smooth maximum of the likelihood, and this fit has none. Fit without --reml.")
        with computing():
            try:
                self.reml = restricting.exactly(surface, self._is_orthogonal)
            except np.linalg.LinAlgError:
                raise FitError("no maximum of the restricted likelihood was found. Fit without --reml.") from None
            if self.reml.is_undetermined:
                raise FitError(f"REML has no maximum: {USED_UP}.")
            point = surface.problem.at(self.reml.verdict.params)
            verdict = replace(self.reml.verdict, classes=memberships(surface.problem, point.params))
        terms, adjustment = covariate_terms(self.model, self.bound.columns), surface.top[0].value - point.objective
        return verdict, point, Restriction(coefficients=surface.p, terms=terms, adjustment=float(adjustment))

    def with_intervals(self, reported: Reported, errors: Errors, profile: bool) -> Record:
        """Returns the record, which has its errors, with its intervals. A sandwich gets no correction."""
        intervals, surface, restricted = Intervals(reported), self._restricted_surface, None
        warnings = [NO_PROFILE] if profile and not surface else []
        with computing():
            if not surface or reported.fitted.record.se_method["kind"] != "information":
                record = intervals.by_wald(errors, self.spread)
                return replace(record, warnings=[*record.warnings, *warnings])
            try:
                restricted = self._correction(surface)
            except np.linalg.LinAlgError:
                warnings.append(UNCORRECTED)
            if restricted and not self.reml:
                errors = reported.errors(restricted.spread, restricted.verdict)
                warnings += [f"some intervals have no ends: {USED_UP}."] * restricted.is_undetermined
            record = intervals.by_wald(errors, restricted.spread if restricted else self.spread, restricted)
            if surface.p and not (self.reml or restricted and not profile):
                surface = Surface(surface.spread, self.verdict, [], False)
            return intervals.by_profile(replace(record, warnings=[*record.warnings, *warnings]), surface, profile)

    def _correction(self, surface: Surface) -> Restricted | None:
        model, tally = self.model, self.bound.tally
        if self.reml or not (surface.p and surface.q):
            return self.reml if surface.p and surface.q else None
        has_groups = any(latent.grouping and not latent.is_in_time for latent in model.latents)
        units = min(tally.groupings.values(), default=tally.groups) if has_groups else max(self.bound.n, tally.rows)
        if restricting.is_needless(surface, 1 if model.has_once else units, has_groups, self._is_quadratic):
            return None
        return restricting.affordably(surface, self._is_orthogonal)
