"""Forward-backward for a Markov chain, without a Python loop over its steps.

The chain is cut into chunks that advance side by side. Each chunk is first reduced to one matrix, from the state before
it to its last state; products of those give every chunk the message that it starts from.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emdsl.runtime.arrays import exp_below, log_sum_exp, tilted


class Arithmetic(NamedTuple):
    """How probabilities are held: as they are, or as logs. `total` adds along the first axis."""

    times: np.ufunc
    over: np.ufunc
    total: Callable[[np.ndarray], np.ndarray]
    zero: float
    one: float

    def move(self, message: np.ndarray, transition: np.ndarray) -> np.ndarray:
        """The sum over j of transition[j, k] message[j]."""
        if self.times is not np.multiply:
            return self.total(transition + message[:, None])
        if transition[0, 0].size > 1:
            return np.einsum("jk...,j...->k...", transition, message)
        return (transition.reshape(len(message), -1).T @ message.reshape(len(message), -1)).reshape(message.shape)


SCALED = Arithmetic(np.multiply, np.divide, np.add.reduce, 0, 1)
LOGS = Arithmetic(np.add, np.subtract, log_sum_exp, -1e100, 0)
BEST = Arithmetic(np.add, np.subtract, np.maximum.reduce, -1e100, 0)


def predictions(ring: Arithmetic, emission: np.ndarray, transition: np.ndarray, first: np.ndarray) -> np.ndarray:
    """For each step, the weight of each state given the steps before. Where `first`, the past is forgotten."""
    states, steps = len(emission), len(first)
    length = min(steps, max(6, steps * states // 8192) | 1)
    chunks = -(-steps // length)

    def in_chunks(array: np.ndarray) -> np.ndarray:
        if array.shape[-1] < steps:  # the same at every step
            return np.broadcast_to(array, (length, *array.shape))
        padded = np.concatenate([array, array[..., : chunks * length - steps]], -1)
        return np.moveaxis(padded.reshape(*array.shape[:-1], chunks, length), -1, 0).copy()

    def advance(message: np.ndarray, t: int) -> np.ndarray:
        moved = ring.move(message, transitions[t][:, :, None])
        return np.where(firsts[t], ring.total(message), moved) if opens[t] else moved

    def rescaled(message: np.ndarray) -> np.ndarray:
        return ring.over(message, ring.total(message.reshape(-1, *message.shape[2:])), out=message)

    emissions, transitions, firsts = in_chunks(emission)[:, :, None], in_chunks(transition), in_chunks(first)
    opens = firsts.any(1).tolist()
    identity = np.where(np.eye(states), float(ring.one), ring.zero).reshape(states, states, *[1] * (emission.ndim - 1))
    matrix = np.broadcast_to(identity, (states, states, *emissions.shape[3:]))
    for t in range(length):
        matrix = ring.times(advance(matrix, t), emissions[t])
        matrix = rescaled(matrix) if t % 3 == 2 or t == length - 1 else matrix
    for reach in 2 ** np.arange((chunks - 1).bit_length()):
        matrix[..., reach:] = rescaled(ring.move(matrix[..., :-reach], matrix[..., reach:].swapaxes(0, 1)[:, :, None]))

    message = np.roll(ring.total(matrix.swapaxes(0, 1)), 1, -1)[:, None]
    message[..., 0] = identity[:, :1, ..., 0]
    predicted = np.empty(emissions.shape)
    for t in range(length):
        predicted[t] = advance(rescaled(message), t)
        message = ring.times(predicted[t], emissions[t])
    return np.moveaxis(predicted[:, :, 0], 0, -1).reshape(*emission.shape[:-1], -1)[..., :steps]


class Chain:
    """The posterior of states [K, ..., n]. The transitions are [K, K, ..., n], with n = 1 if they do not change."""

    def __init__(self, log_joint: np.ndarray, log_transition: np.ndarray, first: np.ndarray, tilt: np.ndarray | None):
        self.log_joint, self.first = tilted(log_joint, tilt), first
        self.log_transition = np.where(log_transition < -700, LOGS.zero, log_transition)
        top = self.log_joint.max(0)
        # Scaled probabilities are fast, and safe if every state can follow every other. Otherwise a state whose weight
        # underflows could still turn out to be the only possible one.
        self.ring = ring = SCALED if log_transition.min() > -100 else LOGS
        emission = exp_below(self.log_joint, top) if ring is SCALED else np.maximum(self.log_joint - top, LOGS.zero)
        self.transition = np.exp(log_transition) if ring is SCALED else self.log_transition

        reverse = np.roll(self.transition.swapaxes(0, 1), -1, -1)[..., ::-1]
        behind = predictions(ring, emission[..., ::-1], reverse, np.roll(first, -1)[::-1])[..., ::-1]
        ahead = predictions(ring, emission, self.transition, first)
        self.after = ring.times(emission, behind, out=behind)
        self.filtered = ring.times(ahead, emission, out=emission)
        evidence = ring.total(self.filtered)
        ring.over(self.filtered, evidence, out=self.filtered)
        smoothed = ring.times(ahead, self.after, out=ahead)
        total = ring.total(smoothed)
        ring.over(smoothed, total, out=smoothed)
        ring.over(self.after, total, out=self.after)
        self.after[..., first] = ring.zero
        self.states = smoothed if ring is SCALED else np.exp(smoothed)
        self.evidence = top + (np.log(evidence) if ring is SCALED else np.where(evidence > -1e50, evidence, -np.inf))

    def pairs(self) -> np.ndarray:
        """The posterior [K, K, ..., n] of the move into each step."""
        times = self.ring.times
        pairs = times(times(np.roll(self.filtered, 1, -1)[:, None], self.transition), self.after)
        return pairs if self.ring is SCALED else np.exp(pairs)

    def moves(self) -> np.ndarray:
        """The same, summed over the steps."""
        if self.ring is not SCALED or self.transition[0, 0].size > 1 or self.after.ndim > 2:
            return self.pairs().sum(-1)
        return self.transition[..., 0] * (self.filtered[:, :-1] @ self.after[:, 1:].T)

    def path(self) -> np.ndarray:
        """Viterbi's most probable states [..., n], counted from 1."""
        emission = np.maximum(self.log_joint - self.log_joint.max(0), BEST.zero)
        best = predictions(BEST, emission, self.log_transition, self.first) + emission
        into = np.roll(np.where(self.first, 0, self.log_transition), -1, -1)
        back = (best[:, None] + into).argmax(0)  # the state at each step, given that at the next
        for reach in 2 ** np.arange(len(self.first).bit_length()):
            back[..., :-reach] = np.take_along_axis(back[..., :-reach], back[..., reach:], 0)
        return back[0] + 1
