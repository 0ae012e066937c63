"""Which groupings lie in which, in words."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from emdsl.errors import listing, plural
from emdsl.language.model.ir import Model


def as_observed(groupings: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Yields what a fit's data showed: each grouping with its count, and then the pairs that are crossed."""
    holders = {grouping["per"]: grouping["within"] for grouping in groupings}
    for grouping in groupings:
        nearest = [
            name for name in grouping["within"] if not any(name in holders[other] for other in grouping["within"])
        ]
        yield f"{grouping['per']} has {plural(grouping['count'], 'group')}" + f", nested in {listing(nearest)}" * bool(
            nearest
        )
    for outer, inner in _crossed(holders):
        both = ", ".join(dict.fromkeys(f"{outer}:{inner}".split(":")))
        yield f"{inner} is crossed with {outer}. If only its labels recur in each {outer}, write: per {both}"


def as_assumed(model: Model) -> Iterator[str]:
    """Yields what is assumed of the groupings when there are no data to look at."""
    if model.groupings[1:]:
        holders = dict(model.nesting)
        said = [f"{name} as nested in {outers[-1]}" for name, outers in holders.items() if outers]
        said += [f"{inner} as crossed with {outer}" for outer, inner in _crossed(holders)]
        yield f"This takes {listing(said)}. A fit goes by what its data show."


def _crossed(holders: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
    """Returns the crossed pairs, but none whose crossing follows from that of a grouping that holds one of them."""

    def are_crossed(a: str, b: str) -> bool:
        return a != b and a not in holders[b] and b not in holders[a]

    pairs = [pair for pair in itertools.combinations(holders, 2) if are_crossed(*pair)]
    return [
        (a, b)
        for a, b in pairs
        if not any(are_crossed(a, c) for c in holders[b]) and not any(are_crossed(b, c) for c in holders[a])
    ]
