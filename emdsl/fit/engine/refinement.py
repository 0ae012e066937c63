"""How many nodes a numerical integral needs: as many as make a finer rule give the same log-likelihood."""

from typing import NamedTuple, cast

import numpy as np

from emdsl.fit.engine.integration import Quadrature
from emdsl.fit.engine.problem import Point, Problem
from emdsl.numerics.tolerances import ACCURACY

AIM = ACCURACY / 10  # since the finer rule has an error too, and the estimates should not depend on the rule
ROUGH = 2e-3  # enough to tell maxima apart. Estimates that are found with it lose about its square
STEADY = 0.2  # an error of a rule on spheres that moves no estimate by more than a small share of its standard error
NESTED_SLACK = 10  # each step up the ladder costs an integral within an integral several times as much
MOST_NESTED = 500  # nodes, past which it goes on only while it is not even roughly right
DEAR = 100_000  # nodes over all rows, from which a rule is too costly to refine the estimates by next to nothing
MOST_MODES = 4
MOST_NUMBERS = 4e9  # in one pass. A rule that needs more is not tried


class Refined(NamedTuple):
    problem: Problem
    point: Point
    error: float


def refined(problem: Problem, point: Point, aim: float, most_levels: int = 100, *, is_thrifty: bool = False) -> Refined:
    """Returns the problem with the first rule that is good enough at this point, or else with the last.

    If it `is_thrifty`, a dear rule is good enough once its error is too small to move the estimates.
    """
    rule = problem.program.integration
    if not isinstance(rule, Quadrature) or not point.is_valid:
        return Refined(problem, point, 0)
    aim = _aim_for(rule, aim, is_thrifty)
    error, last = np.inf, min(rule.last_level, rule.level + most_levels)
    while rule.level < last:
        finer = problem.with_rule(rule.level + 1, rule.modes)
        if finer.program.width * problem.data.count > MOST_NUMBERS and error < np.inf:
            break
        other = finer.at(point.params)
        error = abs(other.objective - point.objective)
        if not other.is_valid or rule.depth > 1 and rule.nodes > MOST_NESTED and error < ROUGH:
            break
        if is_thrifty and aim <= error < ROUGH and rule.nodes * problem.data.count > DEAR:
            break
        if error < aim:
            if not _may_hide_modes(rule, aim):
                break
            finer = problem.with_rule(rule.level, 2 * rule.modes)
            if not aim < abs((other := finer.at(point.params)).objective - point.objective) < np.inf:
                break
        problem, point, rule = finer, other, cast(Quadrature, finer.program.integration)
    if error == np.inf and rule.level > 1:  # there is no finer rule, so the one before has to tell
        error = abs(problem.with_rule(rule.level - 1, rule.modes).at(point.params).objective - point.objective)
    return Refined(problem, point, error)


def _aim_for(rule: Quadrature, aim: float, is_thrifty: bool) -> float:
    """Returns the error that a rule of this kind can be asked for."""
    aim *= NESTED_SLACK if rule.depth > 1 else 1
    if rule.is_spherical:
        return STEADY if is_thrifty or aim > ROUGH else rule.accuracy / 3
    return aim


def _may_hide_modes(rule: Quadrature, aim: float) -> bool:
    """Says whether to try more modes. Where one is expected, that waits for the end, and for a shallow integral."""
    if rule.is_shared or rule.modes == MOST_MODES:
        return False
    return rule.modes > 1 or aim <= ROUGH and rule.depth <= 2
