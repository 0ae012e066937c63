"""The driver of a fit: a race of starts on a sample, and then its best runs on all rows."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from emdsl.errors import FitError
from emdsl.fit.engine import boundary, collapse
from emdsl.fit.engine.finish import finish
from emdsl.fit.engine.integration import Integration, Quadrature
from emdsl.fit.engine.peak import peak_near
from emdsl.fit.engine.problem import Collapse, Problem
from emdsl.fit.engine.refinement import AIM, ROUGH, refined
from emdsl.fit.engine.run import Run, Stopping, iterate
from emdsl.fit.search.context import SearchContext
from emdsl.fit.search.race import FEWEST, Attempt, Race
from emdsl.fit.search.second_look import second_look
from emdsl.numerics.tolerances import ACCURACY, NEGLIGIBLE, NOTICEABLE
from emdsl.rows.backend import Params
from emdsl.rows.datasets import InMemory
from emdsl.rows.threads import computing

SAMPLE = 4000  # rows, at least
ROWS_A_LEVEL = 100  # of a factor. Among fewer, some level's outcomes are all alike, and its estimate runs away
HEAT = Stopping(tol=ACCURACY, max_iter=150)  # tells maxima apart; only the winner goes further
HEAT_ON_SAMPLE = Stopping(tol=NOTICEABLE, max_iter=25)
SECOND_LOOK_WORK = 8e8  # for the proposals of one move
FOR_SEARCH = 0.1  # the error of quadrature that a search can bear
WORTH_SKETCHING = 10_000  # nodes over all rows, from which a pass costs more than its overhead
FIRST_LEVELS = 5  # of quadrature, by which a search may be refined before it begins
CLOSE_ON_SAMPLE = 10  # a rival this far behind on the sample may yet lead on all rows


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The work that a search may do, in nanoseconds."""

    starts: float  # for as long as few of them agree
    move: float  # for the proposals of each
    finalists: int  # of each move, at most


BUDGET = Budget(starts=2e9, move=2e8, finalists=3)
LIGHT_BUDGET = Budget(starts=5e8, move=1e7, finalists=1)  # for a plain model on a sample


@dataclass(frozen=True)
class Settings:
    restarts: int | None = None
    seed: int = 0
    max_iter: int = 10_000
    tol: float = 1e-8
    accelerate: bool = True
    screened: Params | None = None  # where a shorter search has ended, which this one has to match
    rival: float = -np.inf  # an objective below which the fit is of no interest, so that runs may give up early


@dataclass(frozen=True, kw_only=True)
class Effort:
    """The record of a search: how many starts were tried, and how they fared."""

    tried: int
    agreed: int
    collapsed: int
    sample: int  # the rows that the starts began on, if not all
    moves: int  # runs that began from a maximum
    found_by: str  # the move that found the best, if no start did
    spurious: int  # higher maxima that were passed over


@dataclass(frozen=True, kw_only=True)
class Maximum:
    run: Run
    interrupted: bool = False
    is_drifting: bool = False  # it was given up on a ridge, and not at the limit of iterations
    is_as_given: bool = False  # it is the end of the start that the user gave
    on_plateaus: set[str] = field(default_factory=set)  # the parameters with a scale on one
    effort: Effort
    passes: int
    context: SearchContext
    problem: Problem  # with the rule by which the estimates were found
    integration: Integration  # by which their log-likelihood was, which may be a finer rule
    error: float = 0  # of that log-likelihood
    correction: float = 0  # that is to be added to it, if it is Laplace's approximation


class AllCollapsed(Exception):
    def __init__(self, starts: int) -> None:
        self.starts = starts


class _Unconfirmed(Exception):
    """The winner's likelihood is an error of rounding."""


def sample_for(problem: Problem, seed: int, fewest: int = SAMPLE) -> InMemory:
    """Returns the rows that a search begins on."""
    count, program = problem.data.count, problem.program
    matrices = [p.slots[..., 0].size for p in program.parameters if p.domain.axes == 2]
    size = max(fewest, 8 * max(matrices, default=0), min(count // 100, 20_000))
    if (indexing := program.backend.indexing) and program.has_cheap_curvature:
        size = max(size, ROWS_A_LEVEL * indexing.levels)
    return problem.sample(size if count > 3 * size else count, seed)


def fit(problem: Problem, settings: Settings) -> Maximum:
    context = SearchContext(problem, sample_for(problem, settings.seed), settings.seed)
    with computing():
        if isinstance(rule := problem.program.integration, Quadrature):
            if settings.accelerate and rule.nodes * context.sample.count > WORTH_SKETCHING and not rule.is_shared:
                _sketch(context, rule)
            aim = FOR_SEARCH if settings.accelerate else AIM  # textbook EM keeps one rule from its start to its end
            context.problem, context.pooled, context.error = refined(context.problem, context.pooled, aim, FIRST_LEVELS)
            problem = context.problem.on(problem.data)
        with suppress(_Unconfirmed):
            return _Fit(problem, context, settings, is_wary=False).maximum()
        # A false leader has made its rivals give up, so the search begins again and checks each leader.
        with suppress(_Unconfirmed, AllCollapsed):
            return _Fit(problem, context, settings, is_wary=True).maximum()
    raise FitError(
        "the highest likelihood that was found is an error of rounding, as a density loses its digits there. "
        "Give other starting values with --init, or write the density in a form that does not cancel."
    )


def _sketch(context: SearchContext, rule: Quadrature) -> None:
    """Lets the fewest nodes find the pooled fit and make the proposals, unless they find nothing."""
    with suppress(FitError):
        scout = SearchContext(context.problem.with_rule(0, 1), context.sample, context.seed)
        problem = scout.problem if rule.modes == 1 else context.problem.with_rule(0, rule.modes)
        if (pooled := problem.at(scout.pooled.params)).is_valid:
            context.scout, context.problem, context.pooled = scout, problem, pooled


def _distinct(attempts: list[Attempt], apart: float, close: float) -> list[Attempt]:
    """Returns up to three different maxima that are close to the best, best first."""
    ranked = sorted(attempts, key=lambda attempt: -attempt.merit)
    distinct = ranked[:1] + [b for a, b in zip(ranked, ranked[1:]) if a.merit - b.merit > apart]
    return [attempt for attempt in distinct[:3] if attempt.merit > ranked[0].merit - close]


class _Fit:
    def __init__(self, problem: Problem, context: SearchContext, settings: Settings, is_wary: bool) -> None:
        self.problem, self.program, self.settings = problem, problem.program, settings
        self.stop = Stopping(tol=settings.tol, max_iter=settings.max_iter, accelerate=settings.accelerate)
        # A rough integral cannot lead any nearer to the top than this.
        self.noise = min(context.error, FOR_SEARCH) / 10 if settings.accelerate else 0
        self.race, self.first_context = Race(context, self._heat(context), is_wary=is_wary), context
        self.finalists: list[tuple[Attempt, Attempt]] = []  # each on all rows, and as it was in the race
        self.integration, self.error = self.program.integration, 0.0

    @property
    def context(self) -> SearchContext:
        return self.race.context

    @property
    def is_large(self) -> bool:
        return self.context.sample.count < self.problem.data.count

    def _heat(self, context: SearchContext) -> Stopping:
        """Returns the rule for stopping a run in the race."""
        if context.sample.count < self.problem.data.count:
            heat = HEAT_ON_SAMPLE
        elif self.settings.restarts == 1:
            return self.stop
        else:
            heat = HEAT if self.stop.accelerate else replace(self.stop, tol=HEAT.tol)
        rival = self.settings.rival if context.sample.count == self.problem.data.count else -np.inf
        max_iter = min(heat.max_iter, self.stop.max_iter)
        return replace(
            heat, tol=max(heat.tol, self.noise), max_iter=max_iter, accelerate=self.stop.accelerate, rival=rival
        )

    def _search(self) -> None:
        budget = LIGHT_BUDGET if self.is_large and self.program.is_plain else BUDGET
        if self.settings.accelerate and isinstance(self.program.integration, Quadrature):
            self.race.run_starts(self.settings.restarts, budget.starts, pause=FEWEST)
            self._sharpen()
        self.race.run_starts(self.settings.restarts, budget.starts)
        if self.settings.screened and self.race.attempts:  # if every start collapsed, that is likely to as well
            self.race.run_from(self.settings.screened, "a neighbouring fit")
        if not self.race.attempts or self.settings.restarts == 1:
            return
        if self.race.is_settled and self.race.is_far_from_edges:
            return
        if self.race.tried == 1 and self.program.is_plain:  # one M-step did it all
            return
        self.race.run_moves(budget.move, budget.finalists)
        if self.is_large and (context := second_look(self.problem, self.race)):
            starts = [(heat, self._onward(heat)) for heat in self._contenders()]
            self.race = self.race.continued(context, self._heat(context), starts)
            self.race.run_moves(SECOND_LOOK_WORK)

    def _sharpen(self) -> None:
        """Races on with more nodes if the starts disagree, and the rule is too rough at their best maximum.

        It was chosen at the pooled fit, where the posteriors may be far simpler.
        """
        race, context = self.race, self.context
        if not race.attempts or race.tried < FEWEST or race.is_unanimous:
            return
        finer = refined(context.problem, race.best.run.point, FOR_SEARCH / 3, FIRST_LEVELS).problem
        if finer is not context.problem:
            self._use_rule_of(finer)
            context.pooled = finer.at(context.pooled.params)
            self.race = race.continued(context, race.stop, [(a, a.run.point.params) for a in race.attempts])

    def _use_rule_of(self, finer: Problem) -> None:
        self.problem = finer.on(self.problem.data)
        for context in (self.context, self.first_context):
            context.problem = finer.on(context.sample)

    def _onward(self, heat: Attempt) -> Params:
        """Returns the values from which a run on a sample goes on with more rows."""
        if self._is_exact(heat):
            return heat.run.path[0]
        return boundary.softened(self.program, heat.run.point.params, 0.1 / self.context.sample.count)

    def maximum(self) -> Maximum:
        interrupted, on_plateaus = False, set[str]()
        try:
            self._search()
            best, heat, on_plateaus = self._final()
        except KeyboardInterrupt:
            best, heat = self._best_so_far()
            interrupted, best.run.converged = True, False
        race, sampled = self.race, self.first_context.sample.count
        agreed = race.agreeing(heat)
        spurious = {round(a.run.point.objective, 2) for a in race.attempts if a.handicap > heat.handicap}
        return Maximum(
            run=best.run,
            interrupted=interrupted,
            is_drifting=not best.run.converged and len(best.run.trace) < self.settings.max_iter,
            is_as_given=self._is_as_given(best),
            on_plateaus=on_plateaus,
            effort=Effort(
                tried=race.tried,
                agreed=max(1, len(agreed)),
                collapsed=race.collapsed,
                sample=sampled if sampled < self.problem.data.count else 0,
                moves=race.moves,
                found_by="" if agreed else heat.move,
                spurious=sum(objective > heat.run.point.objective for objective in spurious),
            ),
            passes=self.problem.passes,
            context=self.first_context,
            problem=self.problem,
            integration=self.integration,
            error=self.error,
        )

    def _is_as_given(self, attempt: Attempt) -> bool:
        return bool(self.context.given) and attempt.start == 0 and not attempt.move

    def _best_so_far(self) -> tuple[Attempt, Attempt]:
        if under_way := [pair for pair in self.finalists if pair[0].run.trace]:
            return max(under_way, key=lambda pair: pair[0].merit)
        heat = self.race.best if self.race.attempts else self.race.running
        if not heat:
            raise KeyboardInterrupt
        run = Run(self.problem.at(heat.run.point.params))
        run.move_to(run.point)
        return replace(heat, run=run), heat

    def _final(self) -> tuple[Attempt, Attempt, set[str]]:
        """Returns the winner on all rows, the same as it was in the race, and the parameters on plateaus."""
        race = self.race
        while race.attempts:
            self.finalists = []
            for heat in self._contenders():
                self._run_out(heat)
            if not self.finalists:
                continue
            top = max(attempt.merit for attempt, _ in self.finalists)
            tie = 30 * (self.settings.tol + self.problem.noise(self.finalists[0][0].run.point))
            best, heat = next(pair for pair in self.finalists if pair[0].merit >= top - tie)
            best = replace(best, run=best.run.copy())  # the race's runs stay on one rule, so that they can be compared
            try:
                on_plateaus = self._finished(best.run)
            except Collapse:
                self._drop(heat)
                continue
            if not (best.run.peak or collapse.is_confirmed(self.problem, self.context.sample, best.run.point.params)):
                raise _Unconfirmed
            return best, heat, on_plateaus
        raise AllCollapsed(race.tried)

    def _finished(self, run: Run) -> set[str]:
        """Finishes the run, going on with a finer quadrature rule until the estimates and the rule agree."""
        on_plateaus, is_finished, refined_at = set[str](), False, -np.inf
        while True:
            if run.point.objective > refined_at + (FOR_SEARCH if run.peak else ROUGH):
                refined_at, is_finished = self._refine(run), False
            elif is_finished or self._is_at_peak(run):
                break
            else:
                on_plateaus = finish(self.problem, run, self.stop, self.first_context.typical, is_large=self.is_large)
                is_finished = True
        self.integration = self.problem.program.integration
        if self.error > AIM and self._may_go_on(run):
            finest, run.point, self.error = refined(self.problem, run.point, AIM)
            self.integration = finest.program.integration
        return on_plateaus

    def _may_go_on(self, run: Run) -> bool:
        return self.stop.accelerate and len(run.trace) < self.stop.max_iter

    def _refine(self, run: Run) -> float:
        """Goes on with the rule that suits the run's values, and returns the objective at which that was chosen."""
        finer, point, self.error = refined(self.problem, run.point, AIM, is_thrifty=self._may_go_on(run))
        if not self._may_go_on(run):
            self.error += abs(point.objective - run.point.objective)
            return run.point.objective
        if finer is not self.problem:
            self._use_rule_of(finer)
            run.begin_at(point)
            if self.program.has_sweeps and not run.guide:  # it will be needed anyway, and spares the dearest M-steps
                run.guide = peak_near(finer, point)
        if self.noise > self.stop.tol or not run.trace:
            iterate(finer, run, self.stop, self.first_context.problem if self.is_large else None)
        return point.objective

    def _is_at_peak(self, run: Run) -> bool:
        """Tells whether the run has converged to a regular maximum, if finding that out costs less than it spares."""
        is_worth_it = self.program.has_cheap_curvature or not (self.is_large or self.program.is_plain)
        return self.stop.accelerate and is_worth_it and run.examine(self.problem) is not None

    def _contenders(self) -> list[Attempt]:
        """Returns the best attempt and those too close to call. The user's start goes first, as it wins a tie."""
        apart, close = (0.5, CLOSE_ON_SAMPLE) if self.is_large else (NEGLIGIBLE / 10, 10 * NEGLIGIBLE)
        contenders = _distinct(self.race.attempts, apart, close)
        if self.is_large and len(contenders) > 1:  # they may only have been stopped short of the same maximum
            for attempt in contenders:
                with suppress(Collapse):
                    iterate(self.context.problem, attempt.run, replace(HEAT, max_iter=len(attempt.run.trace) + 50))
            contenders = _distinct(contenders, apart, close)
        given = [a for a in self.race.attempts if self._is_as_given(a)]
        given = [a for a in given if self.is_large or a.merit > contenders[0].merit - close]
        return given + [attempt for attempt in contenders if not self._is_as_given(attempt)]

    def _run_out(self, heat: Attempt) -> None:
        problem, attempt, sample = self.problem, heat, None
        problem.meter.stage = f"start {heat.start + 1} on all rows"
        if self.is_large:
            attempt = replace(heat, run=Run(problem.at(self._onward(heat))))
            is_direct = self.program.is_plain and self.race.tried == 1 and not self.program.joint_classes
            sample = None if is_direct or self._is_exact(heat) else self.first_context.problem
        run, lead = attempt.run, max((other.merit for other, _ in self.finalists), default=-np.inf)
        if sample and run.point.is_valid and not self._may_overtake(run, sample):
            return
        self.finalists.append((attempt, heat))
        try:
            if not run.point.is_valid:
                raise Collapse(run.point.params)
            if self.is_large or self.race.stop != self.stop:
                iterate(problem, run, replace(self.stop, tol=max(self.stop.tol, self.noise), rival=lead), sample)
                if not run.peak:
                    collapse.check_bounded(problem, run.point)
        except Collapse:
            self.finalists.pop()
            self._drop(heat)

    def _may_overtake(self, run: Run, sample: Problem) -> bool:
        """Tells whether the run keeps pace with the leaders, since maxima of one sample all gain about as much."""
        for leader in (attempt.run for attempt, heat in self.finalists if not self._is_exact(heat)):
            for steps, pace in enumerate([leader.first, *leader.trace[:2]]):
                with suppress(Collapse):
                    iterate(self.problem, run, replace(self.stop, max_iter=steps), sample)
                if run.point.objective < pace - (leader.point.objective - pace) / 10:
                    return False
        return True

    def _is_exact(self, heat: Attempt) -> bool:
        """Tells whether it must run on all rows from its very start, as the user's and textbook EM's first do."""
        return heat.start == 0 and not heat.move and (bool(self.context.given) or not self.settings.accelerate)

    def _drop(self, heat: Attempt) -> None:
        self.race.attempts = [attempt for attempt in self.race.attempts if attempt is not heat]
        self.race.collapsed += not heat.move
