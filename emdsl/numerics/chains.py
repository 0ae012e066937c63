"""Forward-backward for a Markov chain, without a Python loop over its steps.

The chain is cut into chunks that advance side by side. Each chunk is first reduced to one matrix, from the state before
it to its last state; products of those give every chunk the message that it starts from.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emdsl.numerics.arrays import as_assigned, exp_below, log_sum_exp

NO_MOVE = -700  # a lower log of a transition is the finite stand-in for that of zero
# Scaled probabilities are fast, and safe if every state can follow every other with a log above this. Otherwise a state
# whose weight underflows could still turn out to be the only possible one.
SAFE_TO_SCALE = -80


class Arithmetic(NamedTuple):
    """How probabilities are held: as they are, or as logs. `total` adds along the first axis."""

    times: np.ufunc
    over: np.ufunc
    total: Callable[[np.ndarray], np.ndarray]
    zero: float
    one: float

    def move(self, message: np.ndarray, transition: np.ndarray) -> np.ndarray:
        """Returns the sum over j of transition[j, k] message[j]."""
        if self.times is not np.multiply:
            return self.total(transition + message[:, None])
        if transition[0, 0].size > 1:
            return np.einsum("jk...,j...->k...", transition, message)
        return (transition.reshape(len(message), -1).T @ message.reshape(len(message), -1)).reshape(message.shape)


SCALED = Arithmetic(np.multiply, np.divide, np.add.reduce, 0, 1)
LOGS = Arithmetic(np.add, np.subtract, log_sum_exp, -1e100, 0)
BEST = Arithmetic(np.add, np.subtract, np.maximum.reduce, -1e100, 0)


def rescaled(ring: Arithmetic, message: np.ndarray) -> np.ndarray:
    return ring.over(message, ring.total(message.reshape(-1, *message.shape[2:])), out=message)


def arriving(ring: Arithmetic, matrices: np.ndarray) -> np.ndarray:
    """Returns the message that reaches each chunk through the matrices [to, from, ..., chunk], by doubling."""
    matrices = matrices.copy()
    for reach in 2 ** np.arange((matrices.shape[-1] - 1).bit_length()):
        later = matrices[..., reach:].swapaxes(0, 1)[:, :, None]
        matrices[..., reach:] = rescaled(ring, ring.move(matrices[..., :-reach], later))
    message = np.roll(ring.total(matrices.swapaxes(0, 1)), 1, -1)[:, None]
    message[..., 0] = ring.one
    return message


class Chain:
    """The posterior of states [K, ..., n]. The transitions are [K, K, ..., n], with n = 1 if they do not change.

    Inside, arrays are [step within the chunk, K, 1, ..., chunk]. The last chunk is filled up with steps from the start,
    which `first` cuts off like any other chain.
    """

    def __init__(
        self, log_joint: np.ndarray, log_transition: np.ndarray, first: np.ndarray, assigned: np.ndarray | None
    ):
        self.log_joint, self.first = as_assigned(log_joint, assigned), first
        self.log_transition = np.where(log_transition < NO_MOVE, LOGS.zero, log_transition)
        self.length = min(len(first), max(6, len(first) * len(log_joint) // 12_000) | 1)
        self.firsts = self.in_chunks(first)
        self.opens = [bool(line.any()) for line in self.firsts]
        self.ring = ring = SCALED if log_transition.min() > SAFE_TO_SCALE else LOGS
        self.transition = np.exp(log_transition) if ring is SCALED else self.log_transition
        moves = self.in_chunks(self.transition)
        emissions, tops, matrices = self.reduced(ring, moves)
        self.filtered, scales = self.forward(ring, moves, emissions, matrices)

        states, self.after = np.empty_like(emissions), emissions
        message = arriving(ring, matrices.swapaxes(0, 1)[..., ::-1])[..., ::-1]
        message = ring.over(message, ring.total(ring.times(message, self.filtered[-1])))
        for t in reversed(range(self.length)):
            ring.times(self.filtered[t], message, out=states[t])
            ring.over(ring.times(emissions[t], message), scales[t], out=self.after[t])
            message = self.advance(ring, self.after[t], moves[t].swapaxes(0, 1), t)
        self.states = self.in_order(states[:, :, 0] if ring is SCALED else np.exp(states[:, :, 0]))
        tops += np.log(scales, out=scales) if ring is SCALED else np.where(scales > -1e50, scales, -np.inf)
        self.evidence = self.in_order(tops[:, 0])

    def in_chunks(self, array: np.ndarray) -> np.ndarray:
        if array.shape[-1] < len(self.first):  # the same at every step
            return np.broadcast_to(array, (self.length, *array.shape))
        whole = (len(self.first) - 1) // self.length
        chunks = np.empty((*array.shape[:-1], self.length, whole + 1), array.dtype)
        chunks[..., :-1] = array[..., : whole * self.length].reshape(*array.shape[:-1], whole, self.length).mT
        chunks[..., -1] = array[..., np.arange(whole * self.length, (whole + 1) * self.length) % len(self.first)]
        return np.moveaxis(chunks, -2, 0)

    def in_order(self, array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, 0, -1).reshape(*array.shape[1:-1], -1)[..., : len(self.first)]

    def advance(self, ring: Arithmetic, message: np.ndarray, transition: np.ndarray, t: int) -> np.ndarray:
        moved = ring.move(message, transition[:, :, None])
        if self.opens[t]:
            np.copyto(moved, ring.total(message), where=self.firsts[t])
        return moved

    def reduced(self, ring: Arithmetic, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the emissions, the logs of what they were divided by, and each chunk as one matrix [to, from]."""
        emissions = self.in_chunks(self.log_joint)[:, :, None]
        count, tops = emissions.shape[1], np.empty_like(emissions[:, 0])
        identity = np.where(np.eye(count), float(ring.one), ring.zero).reshape(count, count, *[1] * (tops.ndim - 2))
        matrices = np.broadcast_to(identity, (count, count, *tops.shape[2:]))
        for t, logs in enumerate(emissions):
            tops[t] = logs.max(0) + 1
            logs[:] = exp_below(logs, tops[t]) if ring is SCALED else np.maximum(logs - tops[t], ring.zero)
            matrices = self.advance(ring, matrices, moves[t], t)
            ring.times(matrices, emissions[t], out=matrices)
            if t % 3 == 2 or t == self.length - 1:
                rescaled(ring, matrices)
        return emissions, tops, matrices

    def forward(self, ring: Arithmetic, moves: np.ndarray, emissions: np.ndarray, matrices: np.ndarray) -> tuple:
        """Returns each state's weight given the steps so far, and what that was divided by."""
        filtered, scales = np.empty_like(emissions), np.empty_like(emissions[:, 0])
        message = rescaled(ring, arriving(ring, matrices))
        for t in range(self.length):
            message = ring.times(self.advance(ring, message, moves[t], t), emissions[t])
            scales[t] = ring.total(message)
            message = ring.over(message, scales[t], out=filtered[t])
        return filtered, scales

    def pairs(self) -> np.ndarray:
        """Returns the posterior [K, K, ..., n] of the move into each step."""
        times, before = self.ring.times, np.roll(self.in_order(self.filtered), 1, -1)
        pairs = times(times(before, self.transition), self.in_order(self.after[:, :, 0]))
        return np.where(self.first, 0, pairs if self.ring is SCALED else np.exp(pairs))

    def moves(self) -> np.ndarray:
        """Returns the posterior of the moves, summed over the steps."""
        if self.ring is not SCALED or self.transition[0, 0].size > 1 or self.states.ndim > 2:
            return self.pairs().sum(-1)
        filtered, after = self.filtered[:, :, 0], self.after[:, :, 0]
        steps, chunks = np.nonzero(self.firsts)
        after[steps, :, chunks] = after[(len(self.first) - 1) % self.length + 1 :, :, -1] = 0  # no moves lead there
        within = (filtered[:-1] @ after[1:].mT).sum(0)
        return self.transition[..., 0] * (within + filtered[-1, :, :-1] @ after[0, :, 1:].T)

    def path(self) -> np.ndarray:
        """Returns Viterbi's most probable states [..., n], counted from 1."""
        moves = self.in_chunks(self.log_transition)
        emissions, _, matrices = self.reduced(BEST, moves)
        best = self.in_order(self.forward(BEST, moves, emissions, matrices)[0])
        into = np.roll(np.where(self.first, 0, self.log_transition), -1, -1)
        back = (best + into).argmax(0)  # the state at each step, given that at the next
        for reach in 2 ** np.arange(len(self.first).bit_length()):
            back[..., :-reach] = np.take_along_axis(back[..., :-reach], back[..., reach:], 0)
        return back[0] + 1


def filtered_states(chain: Chain) -> np.ndarray:
    """Returns the probabilities [K, ..., n] of each step's state, given the steps up to it."""
    filtered = chain.in_order(chain.filtered[:, :, 0])
    return filtered if chain.ring.times is np.multiply else np.exp(filtered)
