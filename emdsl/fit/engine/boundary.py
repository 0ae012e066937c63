"""Probabilities and other bounded entries: off their edges for a start, and exactly onto them at the end."""

import numpy as np

from emdsl.fit.engine.problem import Point, Problem
from emdsl.fit.engine.program import Program
from emdsl.rows.backend import Params


def softened(program: Program, params: Params, margin: float) -> Params:
    """Returns the values with each probability at least `margin` from 0 and 1, where EM could never move it."""
    moved = dict(params)
    for parameter in (p for p in program.parameters if p.domain.is_bounded):
        domain, room = parameter.domain, margin * parameter.domain.width
        inside = np.clip(params[parameter.name], domain.low + room, domain.high - room)
        moved[parameter.name] = domain.project(inside, parameter.slots)
    return moved


def is_near_edge(program: Program, params: Params, margin: float) -> bool:
    moved = softened(program, params, margin)
    bounded = (p for p in program.parameters if p.domain.is_bounded)
    return any(not np.allclose(moved[p.name], params[p.name], 0, margin * p.domain.width / 2) for p in bounded)


def snapped(problem: Problem, point: Point) -> Point:
    """Puts on its edge each entry that EM is only approaching, if that does not lower the objective."""
    if not is_near_edge(problem.program, point.params, 1e-4):
        return point
    following = problem.update(point)
    for margin in (1e-4, 1e-7, 1e-12):
        params = dict(point.params)
        for parameter in (p for p in problem.program.parameters if p.domain.is_bounded):
            value = params[parameter.name]
            for edge in parameter.domain.reachable_ends:
                gap = np.abs(value - edge) / parameter.domain.width
                heading = np.abs(following[parameter.name] - edge) < 0.9999 * np.abs(value - edge)
                value = np.where((gap < margin) & heading | (gap < 1e-13), edge, value)
            params[parameter.name] = parameter.domain.project(value, parameter.slots)
        if (new := problem.at(params)).objective >= point.objective - problem.noise(point):
            return new
    return point
