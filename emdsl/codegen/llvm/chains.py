"""Forward-backward, as parts of two loops. Only the messages go step by step; the rest takes several steps at a time.

States run along the first axis. Further axes hold separate chains, as those of a class that each series has.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from emdsl.codegen.llvm.drafts import Draft, Values, shape_along
from emdsl.codegen.llvm.elementary import exp_below
from emdsl.codegen.llvm.loops import EACH_ROW, EACH_ROW_BACKWARDS, ROWS, Array, Assign, Axis, Entry, For, Span
from emdsl.codegen.llvm.scalars import Scalar, as_scalar, where
from emdsl.numerics import chains

IMPOSSIBLE = chains.LOGS.zero
Axes = tuple[Axis, ...]


@dataclass(frozen=True, kw_only=True)
class Ring:
    """The arithmetic in which probabilities are held, scaled or as logs, as in `numerics/chains.py`."""

    times: Callable[[Any, Any], Any]
    over: Callable[[Any, Any], Any]
    one: float
    total: Callable[[Entry, Scalar, Axes, Axis], list[Assign]]  # into an entry, of a term, over axes, along one
    from_log: Callable[[Any, Any], Any]  # and the log of a divisor
    to_log: Callable[[Any], Any]
    plain: Callable[[Any], Any]


def _sum(target: Entry, term: Scalar, over: Axes, along: Axis) -> list[Assign]:
    return [Assign(target, term, over=over, summed=(along,))]


def _largest(target: Entry, term: Scalar, over: Axes, along: Axis) -> list[Assign]:
    return [Assign(target, term, over=over, summed=(along,), is_largest=True)]


def _log_sum(target: Entry, term: Scalar, over: Axes, along: Axis) -> list[Assign]:
    top = Array(target.array.shape)[target.index]
    steps = *_largest(top, term, over, along), *_sum(target, exp_below(term, top), over, along)
    return [*steps, Assign(target, top + np.log(target), over=over)]


def _in_logs(total: Callable[[Entry, Scalar, Axes, Axis], list[Assign]]) -> Ring:
    return Ring(
        times=operator.add,
        over=operator.sub,
        one=0,
        total=total,
        from_log=lambda log, top: np.maximum(log - top, IMPOSSIBLE),
        to_log=lambda log: where(log > IMPOSSIBLE / 1e50, log, -math.inf),
        plain=lambda log: exp_below(log, 0),
    )


SCALED = Ring(
    times=operator.mul, over=operator.truediv, one=1, total=_sum, from_log=exp_below, to_log=np.log, plain=lambda p: p
)
LOGS, BEST = _in_logs(_log_sum), _in_logs(_largest)


def _transitions(draft: Draft, ring: Ring, logs: Values) -> Array:
    axes = logs.axes
    value = ring.from_log(where(logs[axes] < chains.NO_MOVE, IMPOSSIBLE, logs[axes]), 0)
    if ROWS in value.axes:
        draft.write(Assign((array := Array(logs.shape, Span.TILE))[axes], value, over=(*axes, ROWS)))
    else:
        draft.before.append(Assign((array := Array(logs.shape))[axes], value, over=axes))
    return array


def _carried(draft: Draft, axes: Axes, start: float) -> Array:
    """Returns an array that keeps its values from step to step, and so from tile to tile."""
    array = Array(shape_along(axes))
    draft.before.append(Assign(array[axes], as_scalar(start), over=axes))
    return array


def forward(draft: Draft, ring: Ring, logs: Values, log_transition: Values, first: Values) -> tuple[Values, ...]:
    """Returns the filtered states, the emissions divided by each step's evidence, and the log of that evidence."""
    axes, transition = logs.axes, _transitions(draft, ring, log_transition)
    k, rest, j = axes[0], axes[1:], Axis(axes[0].size)
    top = draft.define(rest, logs[axes], k, is_largest=True)
    emissions = draft.define(axes, ring.from_log(logs[axes], top[rest]))
    # A message is divided by its total only after it has moved, so that the two do not wait for each other.
    message, inverse = _carried(draft, axes, ring.one), _carried(draft, rest, ring.one)[rest]
    moved, total = Array(logs.shape)[axes], Array(top.shape)[rest]
    messages, inverses = Array(logs.shape, Span.TILE), Array(top.shape, Span.TILE)
    arrived = where(first[()], emissions[axes], ring.times(ring.times(moved, emissions[axes]), inverse))
    step = (
        *ring.total(moved, ring.times(message[j, *rest], transition[j, *axes]), axes, j),
        Assign(message[axes], arrived, over=axes),
        *ring.total(total, message[axes], rest, k),
        Assign(inverse, ring.over(ring.one, total), over=rest),
        Assign(messages[axes], message[axes], over=axes),
        Assign(inverses[rest], inverse, over=rest),
    )
    draft.write(For((EACH_ROW,), step))
    return (
        Values(logs.shape, lambda *at: ring.times(messages[at], inverses[at[1:]])),
        Values(logs.shape, lambda *at: ring.times(emissions[at], inverses[at[1:]])),
        Values(top.shape, lambda *at: top[at] + ring.to_log(ring.over(ring.one, inverses[at]))),
    )


def backward(
    draft: Draft, ring: Ring, filtered: Values, ratios: Values, log_onward: Values, last: Values
) -> tuple[Values, ...]:
    """Returns the posteriors of each step's state and of the move out of it, whose logs are `log_onward`."""
    axes, onward = filtered.axes, _transitions(draft, ring, log_onward)
    j, rest, k = axes[0], axes[1:], Axis(axes[0].size)
    later, moved = _carried(draft, axes, ring.one), Array(filtered.shape)[axes]
    laters, messages = Array(filtered.shape, Span.TILE), Array(filtered.shape, Span.TILE)
    step = (
        Assign(laters[axes], later[axes], over=axes),
        *ring.total(moved, ring.times(onward[j, k, *rest], later[k, *rest]), axes, k),
        Assign(moved, where(last[()], ring.one, moved), over=axes),
        Assign(messages[axes], moved, over=axes),
        Assign(later[axes], ring.times(ratios[axes], moved), over=axes),
    )
    draft.write(For((EACH_ROW_BACKWARDS,), step))

    def move(j: Axis, *to: Axis) -> Any:
        weight = ring.times(ring.times(filtered[j, *to[1:]], onward[j, *to]), laters[to])
        return where(last[()], 0, ring.plain(weight))

    states = Values(filtered.shape, lambda *at: ring.plain(ring.times(filtered[at], messages[at])))
    return states, Values(log_onward.shape, move)


def backtrack(draft: Draft, ring: Ring, best: Values, log_onward: Values, last: Values) -> tuple[Values, ...]:
    """Returns Viterbi's path, counted from 1, given the weight of the best path into each state."""
    (j, *others), onward = best.axes, _transitions(draft, ring, log_onward)
    rest, shape = tuple(others), best.shape[1:]
    state, path = _carried(draft, rest, 0)[rest], Array(shape, Span.TILE)
    top, chosen, number = (Array(shape)[rest] for _ in range(3))
    weight = best[j, *rest] + where(last[()], 0, onward[j, state, *rest])
    candidate = (
        Assign(chosen, where(weight > top, number, chosen)),
        Assign(top, np.maximum(weight, top)),
        Assign(number, number + 1),
    )
    opening = Assign(top, as_scalar(-math.inf)), Assign(chosen, as_scalar(0)), Assign(number, as_scalar(0))
    step = (*opening, For((j,), candidate), Assign(state, chosen), Assign(path[rest], chosen + 1))
    draft.write(For((EACH_ROW_BACKWARDS, *rest), step))
    return (Values.of(path),)
