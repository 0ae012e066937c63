"""Forward-backward as two routines. Only the messages go step by step; the rest takes several steps at a time."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from emdsl.backends.fused.drafts import Draft, Values
from emdsl.backends.fused.elementary import exp_below
from emdsl.backends.fused.loops import (
    EACH_ROW,
    EACH_ROW_BACKWARDS,
    ROWS,
    Array,
    Assign,
    Axis,
    Entry,
    For,
    Span,
    Statement,
)
from emdsl.backends.fused.machine import Runner
from emdsl.backends.fused.scalars import Scalar, as_scalar
from emdsl.runtime import chains

IMPOSSIBLE = chains.LOGS.zero


@dataclass(frozen=True, kw_only=True)
class Ring:
    """How probabilities are held, as in `runtime.chains`."""

    times: Callable[[Any, Any], Any]
    over: Callable[[Any, Any], Any]
    one: float
    total: Callable[[Entry, Scalar, tuple[Axis, ...], Axis], list[Statement]]
    from_log: Callable[[Any, Any], Any]  # and the log of a divisor
    to_log: Callable[[Any], Any]
    plain: Callable[[Any], Any]


def _sum(target: Entry, term: Scalar, over: tuple[Axis, ...], along: Axis) -> list[Statement]:
    return [Assign(target, term, over=over, summed=(along,))]


def _log_sum(target: Entry, term: Scalar, over: tuple[Axis, ...], along: Axis) -> list[Statement]:
    top = Array(target.array.shape)[target.index]
    return [
        Assign(top, term, over=over, summed=(along,), is_largest=True),
        Assign(target, exp_below(term, top), over=over, summed=(along,)),
        Assign(target, top + np.log(target), over=over),
    ]


SCALED = Ring(
    times=operator.mul, over=operator.truediv, one=1, total=_sum, from_log=exp_below, to_log=np.log, plain=lambda p: p
)
LOGS = Ring(
    times=operator.add,
    over=operator.sub,
    one=0,
    total=_log_sum,
    from_log=lambda log, top: np.maximum(log - top, IMPOSSIBLE),
    to_log=lambda log: np.where(log > IMPOSSIBLE / 1e50, log, -math.inf),
    plain=lambda log: exp_below(log, 0),
)


@cache
def _forward(ring: Ring, states: int, is_constant: bool) -> Runner:
    """Gives each state's weight given the steps so far, its emission over the step's own, and the evidence."""
    draft, j, k = Draft(), Axis(states), Axis(states)
    logs, first = draft.input([states], has_rows=True), draft.input([], has_rows=True)[()]
    transition = draft.input([states, states], has_rows=not is_constant)
    top = draft.define((), logs[k], k, is_largest=True)[()]
    emissions = draft.define((k,), ring.from_log(logs[k], top))
    # A message is divided by its total only after it has moved, so that the two do not wait for each other.
    message, moved, total = Array((states,)), Array((states,)), Array(())[()]
    messages, totals = Array((states,), Span.TILE), Array((), Span.TILE)[()]
    arriving = np.where(first, ring.one, ring.over(moved[k], total))
    draft.before += [Assign(message[k], as_scalar(ring.one), over=(k,)), Assign(total, as_scalar(ring.one))]
    step = (
        *ring.total(moved[k], ring.times(message[j], transition[j, k]), (k,), j),
        Assign(message[k], ring.times(arriving, emissions[k]), over=(k,)),
        *ring.total(total, message[k], (), k),
        Assign(messages[k], message[k], over=(k,)),
        Assign(totals, total),
    )
    draft.write(For((EACH_ROW,), step))
    inverse = draft.define((), ring.over(ring.one, totals))[()]
    draft.deliver(Values((states,), lambda k: ring.times(messages[k], inverse)))
    draft.deliver(Values((states,), lambda k: ring.times(emissions[k], inverse)))
    draft.deliver(Values((), lambda: top + ring.to_log(totals)))
    return Runner(draft.routine())


@cache
def _backward(ring: Ring, states: int, is_constant: bool, by_step: bool) -> Runner:
    """Gives the posteriors of the states, and of the moves into each step or their sum."""
    draft, j, k = Draft(), Axis(states), Axis(states)
    filtered, before, ratios = (draft.input([states], has_rows=True) for _ in range(3))
    first, transition = draft.input([], has_rows=True)[()], draft.input([states, states], has_rows=not is_constant)
    message, after, moved = Array((states,)), Array((states,)), Array((states,))
    messages = Array((states,), Span.TILE)
    draft.before.append(Assign(message[k], as_scalar(ring.one), over=(k,)))
    step = (
        Assign(messages[k], message[k], over=(k,)),
        Assign(after[k], ring.times(ratios[k], message[k]), over=(k,)),
        *ring.total(moved[j], ring.times(transition[j, k], after[k]), (j,), k),
        Assign(message[j], np.where(first, ring.one, moved[j]), over=(j,)),
    )
    draft.write(For((EACH_ROW_BACKWARDS,), step))
    draft.deliver(Values((states,), lambda k: ring.plain(ring.times(filtered[k], messages[k]))))

    def pair(j: Axis, k: Axis) -> Any:
        weight = ring.times(ring.times(before[j], transition[j, k]), ring.times(ratios[k], messages[k]))
        return np.where(first, 0, ring.plain(weight))

    if by_step:
        draft.deliver(Values((states, states), pair))
    else:
        moves, pairs = draft.output([states, states]), draft.define((j, k), pair(j, k))
        draft.write(Assign(moves[j, k], pairs[j, k], over=(j, k), summed=(ROWS,), adds=True))
    return Runner(draft.routine(is_backwards=True))


class Chain:
    """As `runtime.chains.Chain`, which is still asked for Viterbi's path. Further axes hold separate chains."""

    def __init__(self, log_joint: np.ndarray, log_transition: np.ndarray, first: np.ndarray, assigned: None) -> None:
        self.given, self.first, self.batch = (log_joint, log_transition, first, assigned), first, log_joint.shape[1:-1]
        states, is_constant = len(log_joint), log_transition.shape[-1] < len(first)
        self.kind = ring, *_ = SCALED if log_transition.min() > chains.SAFE_TO_SCALE else LOGS, states, is_constant
        logs = np.where(log_transition < chains.NO_MOVE, IMPOSSIBLE, log_transition)
        held = np.broadcast_to(np.exp(logs) if ring is SCALED else logs, (states, states, *self.batch, logs.shape[-1]))
        self.inputs, evidence = [], []
        for at in np.ndindex(self.batch):
            transition = held[:, :, *at, 0 if is_constant else slice(None)]
            filtered, ratios, own = _forward(*self.kind)([log_joint[:, *at], first, transition], len(first))
            self.inputs.append([filtered, np.roll(filtered, 1, -1), ratios, first, transition])
            evidence.append(own)
        self.evidence, self.by_step = self._together(evidence), not is_constant
        self.states, self.moved = self._backward(self.by_step)

    def _together(self, parts: list[np.ndarray], axis: int = -2) -> np.ndarray:
        if not self.batch:
            return parts[0]
        stacked = np.stack(parts, axis)
        return stacked.reshape(*stacked.shape[:axis], *self.batch, *stacked.shape[stacked.ndim + axis + 1 :])

    def _backward(self, by_step: bool) -> tuple[np.ndarray, np.ndarray]:
        states, moves = zip(*(_backward(*self.kind, by_step)(own, len(self.first)) for own in self.inputs))
        return self._together(list(states)), self._together(list(moves), -2 if by_step else -1)

    def pairs(self) -> np.ndarray:
        return self.moved if self.by_step else self._backward(by_step=True)[1]

    def moves(self) -> np.ndarray:
        return self.moved.sum(-1) if self.by_step else self.moved

    def path(self) -> np.ndarray:
        return chains.Chain(*self.given).path()
