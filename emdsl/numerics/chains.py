"""Forward-backward for a Markov chain, without a Python loop over its steps.

The chain is cut into chunks that advance side by side, each from the message that its neighbour ends with. To find
those, each chunk is reduced to one matrix, from the state before it to its last state, and the matrices are multiplied.
That takes K³ work a step. But most chains soon forget where they began, so with many states the chunks first try
beginning from a guess, and then from their neighbours' last messages, until those no longer change.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emdsl.numerics.arrays import as_assigned, exp_below, log_sum_exp

NO_MOVE = -700  # a lower log of a transition is the finite stand-in for that of zero
# Scaled probabilities are fast, and safe if every state can follow every other with a log above this. Otherwise a state
# whose weight underflows could still turn out to be the only possible one.
SAFE_TO_SCALE = -80
SAFE_PATH = -300  # or if no possible path through a series has a lower log, as among a panel's few visits
MANY_STATES = 6  # from which it pays to avoid the chunks' matrices, and logs
MOST_IN_LOGS = 12  # states. With more, the matrices take longer in logs than a Python loop over the steps
MEMORY = 40  # steps, in which a chain has mostly forgotten where it began
SAME = 1e-12  # the relative difference of two messages that may be put down to rounding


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


def arriving(ring: Arithmetic, matrices: np.ndarray, longest: int) -> np.ndarray:
    """Returns the message that reaches each chunk through the matrices [to, from, ..., chunk], by doubling.

    Nothing passes the opening of a series, and no more than `longest` chunks in a row lack one.
    """
    matrices = matrices.copy()
    for reach in 2 ** np.arange(min(longest, matrices.shape[-1] - 1).bit_length()):
        later = matrices[..., reach:].swapaxes(0, 1)[:, :, None]
        matrices[..., reach:] = rescaled(ring, ring.move(matrices[..., :-reach], later))
    message = np.roll(ring.total(matrices.swapaxes(0, 1)), 1, -1)[:, None]
    message[..., 0] = ring.one
    return message


def are_same(ring: Arithmetic, a: np.ndarray, b: np.ndarray | float) -> bool:
    """Tells whether two arrays of probabilities agree in every entry, however small, but for rounding."""
    return bool((np.abs(a - b) <= SAME * (b if ring is SCALED else 1 - b)).all())


def settles(ring: Arithmetic, sweep: Callable[[np.ndarray], np.ndarray], guess: np.ndarray, onward: int) -> bool:
    """Sweeps until each chunk begins as its neighbour ends. False once that has cost as much as the matrices would."""
    message = rescaled(ring, guess)
    for _ in range(len(guess)):
        before, message = message, rescaled(ring, np.roll(sweep(message), onward, -1))
        if message.shape[-1] == 1 or are_same(ring, message, before):
            return True
    return False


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
        self.has_many = len(log_joint) >= MANY_STATES
        self.cut(max(MEMORY if self.has_many else 6, len(first) * len(log_joint) // 12_000) | 1)
        if log_transition.min() > SAFE_TO_SCALE:
            self.smooth(SCALED, np.exp(log_transition))
        elif not (self.smooth_if_short() or self.has_many and self.smooth_with_floor()):
            self.cut(len(first) if len(log_joint) > MOST_IN_LOGS else self.length)
            self.smooth(LOGS, self.log_transition)

    def cut(self, length: int) -> None:
        self.length = min(len(self.first), length)
        self.firsts = self.in_chunks(self.first)
        self.opens = np.ravel(self.firsts.any(-1)).tolist()
        self.longest = int(np.diff(np.flatnonzero(np.r_[True, self.firsts.any(0), True])).max()) - 1

    def smooth(self, ring: Arithmetic, transition: np.ndarray) -> np.ndarray:
        """Works out the posterior. With many states, returns the emissions divided by each step's evidence."""
        self.ring, self.transition, moves = ring, transition, self.in_chunks(transition)
        emissions, tops = self.emitted(ring)
        self.filtered, scales, matrices = self.forward(ring, moves, emissions)
        ratios, states = ring.over(emissions, scales[:, None], out=emissions), np.empty_like(emissions)
        self.after = np.empty_like(ratios) if self.has_many else ratios  # which one sweep alone may overwrite

        def sweep(message: np.ndarray) -> np.ndarray:
            message = ring.over(message, ring.total(ring.times(message, self.filtered[-1])))
            for t in reversed(range(self.length)):
                ring.times(self.filtered[t], message, out=states[t])
                after = ring.times(ratios[t], message, out=self.after[t])
                message = self.advance(ring, after, moves[t].swapaxes(0, 1), t)
            return message

        if matrices is not None or not settles(ring, sweep, np.full_like(ratios[0], ring.one), -1):
            matrices = self.reduced(ring, moves, ratios) if matrices is None else matrices
            sweep(arriving(ring, matrices.swapaxes(0, 1)[..., ::-1], self.longest)[..., ::-1])
        self.states = self.in_order(states[:, :, 0] if ring is SCALED else np.exp(states[:, :, 0]))
        tops += np.log(scales, out=scales) if ring is SCALED else np.where(scales > -1e50, scales, -np.inf)
        self.evidence = self.in_order(tops[:, 0])
        return ratios

    def smooth_if_short(self) -> bool:
        """Scales the probabilities, and says so, if the series are too short for a possible path to underflow."""
        moves = np.where(self.log_transition > NO_MOVE, self.log_transition, 0).min((0, 1))
        is_possible = self.log_joint > NO_MOVE
        logs = np.where(is_possible, self.log_joint - self.log_joint.max(0), 0).min(0) + moves - 1
        if not np.add.reduceat(logs, np.flatnonzero(np.r_[True, self.first[1:]]), -1).min() > SAFE_PATH:
            return False
        self.smooth(SCALED, np.exp(np.maximum(self.log_transition, NO_MOVE)) * (self.log_transition > NO_MOVE))
        return bool((self.evidence > SAFE_PATH).all())

    def smooth_with_floor(self) -> bool:
        """Raises the improbable transitions until they are safe to scale, and tells whether that changed nothing.

        A floor that is far higher multiplies the weight of every path that rests on it. So if that leaves the
        evidence of each step as it was, those paths have no share in the filtered states or in the posterior.
        """
        transition, floor = np.exp(self.log_transition), np.exp(SAFE_TO_SCALE)
        ratios = self.smooth(SCALED, np.maximum(transition, floor))
        self.transition, raised = transition, self.in_chunks(np.maximum(transition, 1e4 * floor))
        filtered = np.empty_like(ratios)

        def sweep(message: np.ndarray) -> np.ndarray:
            for t in range(self.length):
                message = np.multiply(self.advance(SCALED, message, raised[t], t), ratios[t], out=filtered[t])
            return message

        is_settled = settles(SCALED, sweep, np.roll(self.filtered[-1], 1, -1), 1)
        # However small their share, it would decide the estimates for a state that no other path visits.
        return is_settled and are_same(SCALED, filtered.sum(1), 1) and self.states.sum(-1).min() > SAME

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

    def emitted(self, ring: Arithmetic) -> tuple[np.ndarray, np.ndarray]:
        """Returns the emissions, and the logs of what they were divided by."""
        emissions = self.in_chunks(self.log_joint)[:, :, None]
        tops, steps = np.empty_like(emissions[:, 0]), 1 + 20_000 // emissions[0].size  # that stay in the cache
        for t in range(0, self.length, steps):
            logs = emissions[t : t + steps]
            top = np.add(logs.max(1), 1, out=tops[t : t + steps])[:, None]
            logs[:] = exp_below(logs, top) if ring is SCALED else np.maximum(logs - top, ring.zero)
        return emissions, tops

    def reduced(self, ring: Arithmetic, moves: np.ndarray, emissions: np.ndarray) -> np.ndarray:
        """Returns each chunk as one matrix [to, from]."""
        count, _, *others = emissions.shape[1:]
        identity = np.where(np.eye(count), float(ring.one), ring.zero).reshape(count, count, *[1] * len(others))
        matrices = np.broadcast_to(identity, (count, count, *others))
        for t in range(self.length):
            matrices = self.advance(ring, matrices, moves[t], t)
            ring.times(matrices, emissions[t], out=matrices)
            if t % 3 == 2 or t == self.length - 1:
                rescaled(ring, matrices)
        return matrices

    def forward(self, ring: Arithmetic, moves: np.ndarray, emissions: np.ndarray) -> tuple:
        """Returns each state's weight given the steps so far, what that was divided by, and any matrices it took."""
        filtered, scales = np.empty_like(emissions), np.empty_like(emissions[:, 0])

        def sweep(message: np.ndarray) -> np.ndarray:
            for t in range(self.length):
                message = ring.times(self.advance(ring, message, moves[t], t), emissions[t])
                scales[t] = total = ring.total(message)
                message = ring.over(message, total, out=filtered[t])
            return message

        guess = np.full_like(emissions[0], ring.one)
        if self.has_many and (ring is not LOGS or guess.shape[-1] == 1) and settles(ring, sweep, guess, 1):
            return filtered, scales, None
        matrices = self.reduced(ring, moves, emissions)
        sweep(rescaled(ring, arriving(ring, matrices, self.longest)))
        return filtered, scales, matrices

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
        best = self.in_order(self.forward(BEST, self.in_chunks(self.log_transition), self.emitted(BEST)[0])[0])
        into = np.roll(np.where(self.first, 0, self.log_transition), -1, -1)
        back = (best + into).argmax(0)  # the state at each step, given that at the next
        for reach in 2 ** np.arange(len(self.first).bit_length()):
            back[..., :-reach] = np.take_along_axis(back[..., :-reach], back[..., reach:], 0)
        return back[0] + 1


def filtered_states(chain: Chain) -> np.ndarray:
    """Returns the probabilities [K, ..., n] of each step's state, given the steps up to it."""
    filtered = chain.in_order(chain.filtered[:, :, 0])
    return filtered if chain.ring.times is np.multiply else np.exp(filtered)
