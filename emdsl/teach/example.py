"""A few rows and a round start, on which a student can carry out one iteration."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from emdsl.codegen.compiler import Compiled
from emdsl.data.binding import Bound
from emdsl.data.columns.assignment import WEIGHT
from emdsl.data.groups.grouping import is_observed
from emdsl.derive.derivation import Derivation
from emdsl.derive.updates import System
from emdsl.errors import FitError, UsageError, listing, plural
from emdsl.fit.engine.boundary import is_near_edge
from emdsl.fit.engine.collapse import check_bounded
from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.problem import Collapse, Point, Problem
from emdsl.fit.linking import link
from emdsl.fit.search.textbook import distant_start
from emdsl.language.model.ir import Model
from emdsl.predict.impossible import SUSPECT
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block
from emdsl.rows.handling import marked, take
from emdsl.teach.lessons.sections.worked import Example

ROWS = (5, 8, 12, 20, 30)  # the fewest are taken on which the M-step has enough to go by
DRAWS = 6  # of other rows, where as many first rows will not do
GROUPS = ((3, 3), (4, 4), (6, 5), (12, 6), (24, 6))  # likewise, with the most rows of each
FEWER_GROUPS = ((2, 2), (3, 3), (5, 4))  # of each of several groupings
NEWTON_STEPS = 60  # that are ample for a maximum
FADED = 1e-4  # of a slope, where only so much is left of it


def example(compiled: Compiled, bound: Bound, init: Mapping[str, Any], seed: int) -> Example:
    encoder = bound.encoder
    if bound.head is None:
        raise UsageError("a worked example takes the first rows of one table, so the data cannot be in partitions")
    problem = Problem(link(compiled, encoder.sizes, encoder.levels, init), bound.data)
    start = distant_start(problem, seed)
    choices = list(_choices(bound.head, compiled.model))
    varieties = [_variety(rows, problem.program.covariates, compiled.model) for rows, _ in choices]
    for (rows, are_first), variety in zip(choices, varieties):
        if variety < max(varieties):
            continue
        few = problem.on_rows(rows)
        if compiled.model.censored and len(rows) <= problem.program.count < min(len(bound.head), ROWS[-1]):
            continue  # with too few rows nothing would collapse, as the unseen values keep their spread
        given = max(variable.reach for variable in compiled.model.observed) * len(rows.starts)
        if given and len(rows) - given <= problem.program.count and len(rows) < min(len(bound.head), ROWS[-1]):
            continue  # the first rows add no terms, and the others could be fitted exactly
        with suppress(Collapse), np.errstate(all="ignore"):
            point = starting_point(few, start)
            after = few.step(point)
            check_bounded(few, after)
            if _runs_away(few, point, after.params):
                continue
            maximum = _maximum(few, point, compiled.derivation)
            after = maximum or after
            return Example(
                title=PurePath(encoder.title).name,  # a handout should not show the lecturer's folders
                notes=list(_notes(bound)),
                rows=rows,
                are_first=are_first,
                has_all=len(rows) == bound.tally.rows and not bound.tally.empty,
                columns=bound.columns,
                labels=encoder.levels,
                sizes=partial(problem.program.model.with_nodes, rows=rows),
                start=start,
                updated=after.params,
                newton="repeated" if maximum else "plain" if _is_plain(few, point, after.params) else "safeguarded",
                log_priors=(point.objective - point.loglik, after.objective - after.loglik),
            )
    raise FitError(
        f"{len(rows)} rows of {encoder.title} are too few, or too alike, for one iteration of this model. "
        "Use fewer columns or classes, or give other starting values with --init."
    )


def starting_point(problem: Problem, start: Params) -> Point:
    """Returns the point at a start, and refuses one at which some row is impossible."""
    point = problem.at(start)
    if not point.is_valid or _rules_out_rows(problem, point.params):
        raise FitError("at these starting values the likelihood is zero, or has no value. Give others with --init.")
    return point


def _rules_out_rows(problem: Problem, params: Params) -> bool:
    """Whether some row is impossible. A module has a finite stand-in for log 0, which would falsify every number."""
    if not is_near_edge(problem.program, params, 1e-12):
        return False
    rows = problem.sample(problem.data.count).rows
    is_suspect = problem.latents(params, rows).logliks.min() < -SUSPECT
    return bool(is_suspect and not (problem.program.model.precise_logliks(params, rows) > -np.inf).all())


def _maximum(few: Problem, start: Point, derivation: Derivation) -> Point | None:
    """Returns where Newton's steps end, if they are the whole algorithm and find a maximum inside the domain."""
    update, *others = derivation.updates
    if derivation.joint.hidden or others or not (isinstance(update, System) and update.on_rows):
        return None
    end = start
    with suppress(Collapse):
        for _ in range(NEWTON_STEPS):
            end = few.step(end)
            if all(np.abs(slope).max() < FADED**2 for slope in few.score(end).values()):
                return None if _runs_away(few, start, end.params) else end
    return None


def _is_plain(few: Problem, point: Point, updated: Params) -> bool:
    """Tells whether the step was Newton's own, along which the slope's tangent falls to zero."""
    moves = {p.name: updated[p.name] - point.params[p.name] for p in few.program.parameters if p.is_numeric}
    places = ({**updated, **{name: point.params[name] + by * moves[name] for name in moves}} for by in (0, FADED))
    here, near = (few.score(point, place) for place in places)
    return all(np.allclose((here[name] - near[name]) / FADED, here[name], 1e-3) for name in moves)


def _runs_away(few: Problem, point: Point, updated: Params) -> bool:
    """Tells whether Newton's method found no maximum of Q. Beyond a maximum the slope turns, and does not just fade."""
    coords = Coordinates(few.program.parameters)
    is_numeric, end = coords.marking(p for p in few.program.parameters if p.is_numeric), coords.position(updated)
    beyond = coords.params(np.where(is_numeric, 2 * end - coords.position(point.params), end))
    before, after = (np.abs(coords.slope(at, few.score(point, at))) for at in (point.params, beyond))
    return bool((is_numeric & (after < FADED * before - FADED**2)).any())


def _variety(rows: Block, covariates: tuple[str, ...], model: Model) -> int:
    """Returns the rank of the covariates in the rows that have an outcome, plus one if the outcomes differ."""
    outcomes = np.nan_to_num(np.vstack([np.asarray(rows[variable.name]) for variable in model.observed]))
    design = np.vstack([np.ones(len(rows)), *(rows[name] for name in covariates)])[:, is_observed(model, rows)]
    return int(np.ptp(outcomes, axis=1).any() + (np.linalg.matrix_rank(design) if design.size else 0))


def _notes(bound: Bound) -> Iterator[str]:
    if bound.tally.empty:
        yield f"The table has {plural(bound.tally.empty, 'row')} with nothing observed, which we pass over."
    if WEIGHT in bound.columns:
        yield "Any row of weight 0 is passed over."
    if bound.unread:
        yield f"The model does not read {listing(bound.unread)}."
    yield from (f"Note: {warning}" for warning in bound.warnings)


def _choices(head: Block, model: Model) -> Iterator[tuple[Block, bool]]:
    """Yields sets of rows, and whether they are the first. In a sorted table those are too alike."""
    if model.group:
        yield from ((rows, True) for rows in _first_groups(head, model))
        return
    rng = np.random.default_rng(0)
    for count in (min(count, len(head)) for count in ROWS):
        yield take(head, np.arange(count)), True
        if not model.ties_rows and ROWS[0] < count < len(head):
            for _ in range(DRAWS):
                yield take(head, np.sort(rng.choice(len(head), count, replace=False))), False


def _first_groups(head: Block, model: Model) -> Iterator[Block]:
    ranks = []  # of each row's group, among those of the group that holds it
    for grouping in model.groupings:
        groups = head.per(grouping.name).group
        if grouping.plate.holders and not model.is_joint:
            holder = head.per(grouping.plate.holders[-1])
            groups = groups - groups[holder.starts[holder.group]]
        ranks.append(groups)
    for count, rows in GROUPS if len(ranks) == 1 else FEWER_GROUPS:
        kept = (np.array(ranks) < count).all(0)
        kept &= np.cumsum(kept) <= count * rows if model.is_joint else head.steps(model.series) <= rows
        yield marked(head, kept)
