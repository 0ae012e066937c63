"""Runs against one another: first the starts, then moves from the best maximum until none finds a higher one."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from emdsl.errors import FitError
from emdsl.fit.engine import collapse
from emdsl.fit.engine.peak import NEAR, Peak
from emdsl.fit.engine.problem import Collapse, Point
from emdsl.fit.engine.run import Run, Stopping, iterate
from emdsl.fit.search.context import SearchContext, Strategy
from emdsl.fit.search.moves import EDGES, MOVES
from emdsl.fit.search.starts import strategy_for
from emdsl.numerics.tolerances import NEGLIGIBLE
from emdsl.rows.backend import Params
from emdsl.rows.independence import Rng

ENOUGH = 4  # starts that must agree before the default search ends early
FEWEST, USUAL, MOST = 5, 10, 60  # starts, for a model that may have several maxima
START_WORK = 2e8  # for the proposals of one start
FAR_FROM_EDGES = 1  # standard errors of logs and logits, below which no edge is likely to hold a higher maximum
NEARLY_ALL = 0.8
LIGHT = 1 / 4  # of each move's proposals, that are tried where the starts are unanimous
MAX_ROUNDS = 12  # of moves


@dataclass
class Attempt:
    start: int  # the one that it descends from
    run: Run
    move: str = ""  # that led to it, if any
    handicap: float = 0
    backers: frozenset[int] = frozenset()  # the starts that reached it by themselves, if it comes from another race

    @property
    def merit(self) -> float:
        return self.run.point.objective - self.handicap


class Race:
    """Runs that compete on the context's sample. With `is_wary`, each new leader is checked in many digits."""

    def __init__(self, context: SearchContext, stop: Stopping, *, is_wary: bool = False) -> None:
        self.context, self.problem, self.program = context, context.problem, context.program
        self.stop, self.is_wary = stop, is_wary
        self.attempts: list[Attempt] = []
        self.running: Attempt | None = None
        self.tried = self.moves = self.collapsed = 0

    @property
    def best(self) -> Attempt:
        return max(self.attempts, key=lambda attempt: attempt.merit)

    @property
    def peak(self) -> Peak | None:
        """The best maximum, if it is regular. Where EM has a formula for everything, that is not worth finding out."""
        return self.best.run.examine(self.problem) if self.stop.accelerate and not self.program.is_plain else None

    def agreeing(self, attempt: Attempt) -> set[int]:
        """Returns the starts that reached this attempt's maximum by themselves."""
        within = max(NEGLIGIBLE, 50 * self.stop.tol if self.stop.tol >= NEGLIGIBLE else 0)
        within += self.program.integration.tolerance
        level = attempt.run.point.objective
        same = [other for other in self.attempts if abs(other.run.point.objective - level) < within]
        return {start for other in same for start in other.backers or ([] if other.move else [other.start])}

    def continued(self, context: SearchContext, stop: Stopping, starts: list[tuple[Attempt, Params]]) -> "Race":
        """Returns a race on more rows or nodes, in which these attempts begin again from these values."""
        race = Race(context, stop, is_wary=self.is_wary)
        race.tried, race.moves, race.collapsed = self.tried, self.moves, self.collapsed
        for attempt, params in starts:
            backers = frozenset(self.agreeing(attempt))
            race._enter(Attempt(attempt.start, Run(race.problem.at(params)), attempt.move, backers=backers))
        return race if race.attempts else self

    def start(self, number: int) -> Params:
        """Returns the start with this number. The first has the values that the user gave."""
        context, given = self.context, self.context.given if number == 0 else {}
        if len(given) == len(self.program.parameters):
            return given
        # Values that already tell the classes apart would not match those of a partition.
        if any(np.ptp(value) > 0 and not self.program.parameter(name).is_mixing for name, value in given.items()):
            return context.pooled.params | given
        strategy, rng = strategy_for(self.program, number), np.random.default_rng([context.seed, number])
        if strategy.proposals == 1:
            return next(strategy.propose(context.scout, context.scout.pooled, rng)) | given
        proposals = list(self._proposed(strategy, context.scout.pooled, START_WORK, rng))
        return [*self._heats(proposals, 1), proposals[0]][0].params | given

    def run_starts(self, restarts: int | None, most_work: float, pause: float = math.inf) -> None:
        """Runs the starts that were asked for, or as many as are needed, but pauses once so many have been tried."""
        began = self.problem.meter.work
        while self.tried < restarts if restarts else self._wants_more(self.problem.meter.work - began, most_work):
            if self.tried >= pause:
                return
            self.tried += 1
            self.problem.meter.stage = f"start {self.tried}"
            point = self.problem.at(self.start(self.tried - 1))
            if self.tried == 1 and self.context.given and not point.is_valid:
                raise FitError("the likelihood is zero or undefined at the starting values that were given")
            if not self._enter(Attempt(self.tried - 1, Run(point))):
                self.collapsed += 1

    def run_best_of(self, starts: Iterable[Params], places: int) -> None:
        """Runs out the starts that lead after a few steps. Only those count as tried."""
        for point in self._heats(map(self.problem.at, starts), places, self.best.run.point if self.attempts else None):
            self.tried += 1
            self.collapsed += not self._enter(Attempt(self.tried - 1, Run(point)))

    def run_from(self, params: Params, move: str) -> None:
        """Enters a run from values that were found elsewhere."""
        self.moves += 1
        self._enter(Attempt(0, Run(self.problem.at(params)), move))

    @property
    def is_settled(self) -> bool:
        """Whether a simple model has reached a regular maximum: from one start, or from two if it has loadings."""
        needed = 2 if self.program.factors or any(self.program.model.sign_changes()) else 1
        return self.program.is_simple and len(self.agreeing(self.best)) == self.tried >= needed and bool(self.peak)

    @property
    def is_far_from_edges(self) -> bool:
        """Whether the best maximum's scales and probabilities are too well known to lie on an edge."""
        return (known := self._known()) is not None and known.widest_log < FAR_FROM_EDGES

    @property
    def _telling_starts(self) -> int:
        """How many starts it takes for their agreement to count. With each class, more agree on a lower maximum."""
        classes = max((latent.size for latent in self.program.classes if latent.axes), default=2)
        return min(FEWEST + 2 * (classes - 2), USUAL)

    @property
    def is_unanimous(self) -> bool:
        """Whether starts of several kinds have nearly all reached one proper maximum, or none has beaten the user's."""
        agreed = self.agreeing(self.best)
        is_users = bool(self.context.given) and 0 in agreed and self.tried >= FEWEST
        is_shared = len(agreed) >= max(ENOUGH, NEARLY_ALL * max(self.tried, self._telling_starts))
        return (is_users or is_shared) and (self.program.is_plain or self._known() is not None)

    def _wants_more(self, work: float, most_work: float) -> bool:
        program = self.program
        if not self.attempts:
            return self.tried < (30 if program.joint_classes or program.nonlinear else 4)
        if self.is_settled:
            return False
        agreed = len(self.agreeing(self.best))
        if not program.joint_classes and not program.nonlinear:
            is_direct = program.is_plain and len(self.attempts[0].run.trace) == 1  # one M-step did it all
            if is_direct or agreed == self.tried >= ENOUGH or self.tried >= 3 * ENOUGH:
                return False
        if self.tried < FEWEST or self.is_unanimous:
            return self.tried < FEWEST
        if self.tried < USUAL and work < most_work / 2:
            return True
        return self.tried < MOST and agreed < ENOUGH and work < most_work

    def run_moves(self, work: float, finalists: int = 3) -> None:
        """Tries the moves in turn, until each has failed on the best maximum. Each has `work` for its proposals."""
        rng, failures = np.random.default_rng([self.context.seed, 0, 1]), 0
        is_light = self.is_unanimous
        for strategy in MOVES * MAX_ROUNDS:
            if failures == len(MOVES) or not self.attempts:
                return
            self.problem.meter.stage = strategy.name
            origin = self.best
            if is_light:
                strategy = replace(strategy, proposals=math.ceil(LIGHT * strategy.proposals), finalists=1)
            if not (is_light and strategy is EDGES and self.is_far_from_edges):
                self._try_move(strategy, origin, work, min(strategy.finalists, finalists), rng)
            enough = max(NEGLIGIBLE, 10 * self.stop.tol, (self.stop.rival - origin.merit) / 4)
            enough += self.program.integration.tolerance
            failures = 0 if self.best.merit > origin.merit + enough else failures + 1
            is_light &= bool(failures)

    def _try_move(self, strategy: Strategy, origin: Attempt, work: float, places: int, rng: Rng) -> None:
        scout, point = self.context.scout, origin.run.point
        scouted = point if scout is self.context else scout.problem.at(point.params)
        for leader in self._heats(self._proposed(strategy, scouted, work, rng), places, scouted):
            self.moves += 1
            start = leader if scout is self.context else self.problem.at(leader.params)
            self._enter(Attempt(origin.start, Run(start), strategy.name))

    def _proposed(self, strategy: Strategy, origin: Point, work: float, rng: Rng) -> Iterable[Point]:
        meter, scout = self.problem.meter, self.context.scout
        limit = meter.work + work / self.program.integration.leap
        for params in itertools.islice(strategy.propose(scout, origin, rng), strategy.proposals):
            yield scout.problem.at(params)
            if meter.work > limit:
                return

    def _heats(self, entrants: Iterable[Point], places: int, origin: Point | None = None) -> list[Point]:
        """Picks the leaders by successive halving: the best third goes on, for twice as many steps.

        A point that returns to the origin is out.
        """
        level = origin.objective if origin else np.inf
        points, steps = [point for point in entrants if point.is_valid], 1
        while len(points) > places:
            points = [self.context.scout.problem.settled(point, steps) for point in points]
            points = [point for point in points if not abs(level - point.objective) < NEGLIGIBLE]
            points.sort(key=lambda point: -point.objective)
            points, steps = points[: max(places, len(points) // 3)], 2 * steps
        return points

    def _known(self) -> Peak | None:
        """Returns the shape of the best maximum, even where that holds only close to its top."""
        run = self.best.run
        if self.peak or not (run.guide and run.converged):
            return self.peak
        return run.guide.moved_to(run.point) if run.guide.distance(run.point.params) < NEAR else None

    def _enter(self, attempt: Attempt) -> bool:
        """Runs it for as long as it may still win. False if it collapses."""
        problem, run, lead = self.problem, attempt.run, self.best.merit if self.attempts else -np.inf
        if not run.point.is_valid:
            return False
        self.running = attempt
        known = self._known() if self.attempts else None
        try:
            iterate(problem, run, replace(self.stop, rival=max(lead, self.stop.rival), known=known))
            if known and known.holds(run.point):
                run.join(self.best.run)
            if run.point.objective > lead + NEGLIGIBLE:
                collapse.check_bounded(problem, run.point)
                if self.is_wary and not collapse.is_confirmed(problem, self.context.sample, run.point.params):
                    return False
                attempt.handicap = collapse.handicap(problem, run.point.params)
            elif run.point.objective > lead - NEGLIGIBLE:
                attempt.handicap = 0 if not self.best.handicap else collapse.handicap(problem, run.point.params)
        except Collapse:
            return False
        self.attempts.append(attempt)
        return True
