"""Single numbers among the parameters, along which the likelihood is drawn: which ones, and how far."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from emdsl.fit.engine.problem import Problem
from emdsl.fit.engine.program import Parameter
from emdsl.language.domains import Simplex
from emdsl.present.charts import Span
from emdsl.rows.backend import Params
from emdsl.teach.steps.ascent import Ascent

TRIED, TRIED_ITERATIONS = 12, 5  # entries of each parameter, and the iterations that each is judged by
MARGIN = 0.45  # of the length of its path, on each side of an entry's axis
VISIBLE_DROP = 4  # in the objective: an axis reaches beyond the 99% interval, however short the path


@dataclass(frozen=True, eq=False)
class Entry:
    parameter: Parameter
    place: tuple[int, ...]

    def of(self, params: Params) -> float:
        return float(params[self.parameter.name][self.place])

    @property
    def is_share(self) -> bool:
        return isinstance(self.parameter.domain, Simplex)

    @property
    def ends(self) -> Span:
        return self.parameter.domain.ends(self.place)


def placed(params: Params, values: Mapping[Entry, float]) -> Params:
    """Returns the parameters with these values put in. A matrix stays symmetric, and other shares keep their ratios.

    So the parameters move along a straight line as one value does.
    """
    moved = params | {entry.parameter.name: np.array(params[entry.parameter.name]) for entry in values}
    for entry, value in values.items():
        moved[entry.parameter.name][entry.place] = value
        if entry.parameter.domain.is_symmetric:
            moved[entry.parameter.name].mT[entry.place] = value
    for entry in (entry for entry in values if entry.is_share):
        row = moved[entry.parameter.name][entry.place[:-1]]
        is_other = ~np.isin(np.arange(len(row)), [other.place[-1] for other in values if _share_a_sum(entry, other)])
        row[is_other] *= (1 - row[~is_other].sum()) / row[is_other].sum()
    return moved


def _share_a_sum(one: Entry, other: Entry) -> bool:
    return one.is_share and one.parameter is other.parameter and one.place[:-1] == other.place[:-1]


def height(problem: Problem, params: Params, values: Mapping[Entry, float]) -> float:
    """Returns the objective with these values put in, or NaN where they leave their domains."""
    return height_at(problem, placed(params, values), {entry.parameter.name for entry in values})


def height_at(problem: Problem, moved: Params, names: Iterable[str]) -> float:
    """Returns the objective, or NaN if one of the named parameters is outside its domain."""
    for name in names:
        value, domain = moved[name], problem.program.parameter(name).domain
        if not ((domain.low <= value) & (value <= domain.high)).all() or not domain.keeps_rule(value, on_edge=True):
            return np.nan
    point = problem.at(moved)
    return point.objective if point.is_valid else np.nan


def movable(ascent: Ascent) -> list[Entry]:
    return [entry for parameter in ascent.problem.program.parameters for entry in _movable(parameter, ascent)]


def worth_slicing(entries: list[Entry], ascent: Ascent) -> list[Entry]:
    """Returns one entry of each parameter. First come those whose move alone makes up most of an iteration's gain.

    An entry that moves along a ridge together with others would seem to go downhill in its slice.
    """
    gains = np.diff(ascent.heights)

    def merit(entry: Entry) -> float:
        shares = [
            (height(ascent.problem, ascent.iterates[t], {entry: entry.of(ascent.iterates[t + 1])}) - ascent.heights[t])
            / gains[t]
            for t in range(min(ascent.last, TRIED_ITERATIONS))
        ]
        return _preference(entry) * np.median(np.nan_to_num(shares or 0, nan=-1))

    best: dict[str, Entry] = {}
    for entry in sorted(entries, key=merit, reverse=True):
        best.setdefault(entry.parameter.name, entry)
    return list(best.values())


def worth_mapping(entries: list[Entry], ascent: Ascent) -> list[Entry]:
    """Returns the entry that the climb owes most to, and one like it that can move apart from it, if there is one."""

    def merit(entry: Entry) -> float:
        loss = ascent.heights[-1] - height(ascent.problem, ascent.iterates[-1], {entry: entry.of(ascent.iterates[0])})
        return _preference(entry) * np.log1p(np.fmax(loss, 0))

    def unlikeness(other: Entry) -> tuple[bool, bool]:
        is_sibling = other.parameter is first.parameter
        return not is_sibling, is_sibling and other.place[1:] != first.place[1:]

    if not entries:
        return []
    first, *others = sorted(entries, key=merit, reverse=True)
    is_one_of_two = first.is_share and first.parameter.slots[first.place[:-1]].sum() == 2
    others = [other for other in others if not (is_one_of_two and _share_a_sum(first, other))]
    return sorted([first, *sorted(others, key=unlikeness)[:1]], key=entries.index)


def _preference(entry: Entry) -> float:
    """A mean is the easiest to find in the picture of the data, and an entry of a matrix the hardest."""
    domain = entry.parameter.domain
    return 0.1 if domain.is_symmetric else 0.4 if entry.parameter.is_mixing or domain.is_scale else 1


def _movable(parameter: Parameter, ascent: Ascent) -> list[Entry]:
    """Returns its free entries, or those that have moved most. No entry of a rotation can move by itself."""
    domain, start, end = parameter.domain, ascent.iterates[0][parameter.name], ascent.iterates[-1][parameter.name]
    if domain.axes == 2 and not domain.is_symmetric:
        return []
    is_free = parameter.slots & ~domain.constants(parameter.shape)
    if isinstance(domain, Simplex):
        is_free = is_free & (parameter.slots.sum(-1, keepdims=True) > 1)
    places = [place for place in np.ndindex(parameter.shape) if is_free[place] and domain.is_listed(place)]
    change = np.abs(end - start) / (np.abs(end) + np.abs(start) + 1e-300)
    return [Entry(parameter, place) for place in sorted(sorted(places, key=lambda place: -change[place])[:TRIED])]


def span(entry: Entry, ascent: Ascent, truth: Params) -> Span:
    """Returns the span of the entry's axis, which holds its whole path and its true value."""
    values = [entry.of(params) for params in [*ascent.iterates, truth] if entry.parameter.name in params]
    (floor, ceiling), low, high = entry.ends, min(values), max(values)
    margin = max(MARGIN * (high - low), _reach(entry, ascent))
    # The likelihood often plunges at an edge, so the axis stops short of it.
    return max(low - margin, 0.2 * low + 0.8 * floor), min(high + margin, 0.2 * high + 0.8 * ceiling)


def _reach(entry: Entry, ascent: Ascent) -> float:
    """Returns how far the entry can move from its last value before the objective falls visibly, or else its size."""
    end = ascent.iterates[-1]
    value, size = entry.of(end), max(abs(entry.of(ascent.iterates[0])), abs(entry.of(end))) or 1

    def falls(step: float) -> bool:
        below, above = (height(ascent.problem, end, {entry: value + side * step}) for side in (-1, 1))
        return not np.fmax(below, above) > ascent.heights[-1] - VISIBLE_DROP

    steps = size * 2.0 ** np.arange(-40, 4)
    return [*steps, size][bisect_left(steps, True, key=falls)]
