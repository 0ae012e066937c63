"""Functions of square matrices that need not be symmetric. Given directions too, each is its derivative along them.

The exponential is exp(-c) times a power series in M + cI. For a matrix of rates, c makes every term positive. So no
probability is negative, the smallest keep their digits, and eigenvalues play no part. Its derivative along E is a
corner of the exponential of [[M, E], [0, M]], and each further direction doubles the blocks again.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from emdsl.numerics.arrays import sum_by

SHORT_SERIES = 2  # the norm up to which a series whose terms differ in sign keeps its digits
LONG_SERIES = 100  # and up to which one of positive terms is quicker than squaring
MANY_TIMES = 12  # of one matrix, from which they share its powers
BALANCED = 1e-15  # of a row's size: a sum that is zero but for rounding
OVERSHOOT = 1e-13  # by which rounding may take a probability past one


def expm(time: np.ndarray, *matrices: np.ndarray) -> np.ndarray:
    """Returns exp(time M), or the derivative of exp there. It and the matrices are [..., i, j, *the axes of time]."""
    spans = Spans(time, matrices)
    entries = np.empty((*np.broadcast_shapes(*(stack.shape[1:] for stack in spans.stacks)), len(spans.times)))
    for chosen, terms, coefficients in spans.sharing_powers():
        entries[..., chosen] = np.tensordot(terms, coefficients, 1)
    if spans.is_left.any():
        entries[..., spans.is_left] = np.moveaxis(by_squaring(*spans.left()), 0, -1)
    if len(matrices) == 1:
        entries[(entries > 1) & (entries < 1 + OVERSHOOT)] = 1
    return entries.take(spans.places.reshape(np.shape(time)), -1)


def expm_sum(time: np.ndarray, weights: np.ndarray, *matrices: np.ndarray) -> np.ndarray:
    """Returns the sum over i, j and the times of a derivative times its weights, without forming the derivative."""
    spans, total = Spans(time, matrices, np.ndim(weights)), np.zeros(())
    weights = sum_by(np.reshape(weights, (*weights.shape[: -np.ndim(time)], -1)), (spans.places, len(spans.times)))
    for chosen, terms, coefficients in spans.sharing_powers():
        total = total + np.einsum("...ijm,...ijm->...", terms, weights[..., chosen] @ coefficients.T)
    spans.is_left &= weights.reshape(-1, len(spans.times)).any(0)  # a row with no weight may have no matrix either
    matrix, first, *others = spans.left()
    left = np.moveaxis(weights[..., spans.is_left], -1, 0)[(slice(None), *[None] * (first.ndim - weights.ndim))]
    # The sum is a trace, in which the weights can change places with the first direction.
    return total + np.einsum("n...ij,n...ji->...", first, by_squaring(matrix, left.mT, *others))


class Spans:
    """The distinct pairs of a time and its matrices. `places` has each given pair's position among them."""

    def __init__(self, time: np.ndarray, matrices: Sequence[np.ndarray], ndim: int = 0) -> None:
        lead, self.stacks = max(ndim, *map(np.ndim, matrices)) - np.ndim(time), []
        for matrix in map(np.asarray, matrices):
            matrix = matrix[(None,) * (lead + np.ndim(time) - matrix.ndim)]
            if math.prod(matrix.shape[lead:]) > 1:
                matrix = np.broadcast_to(matrix, matrix.shape[:lead] + np.shape(time))
            self.stacks.append(np.moveaxis(matrix.reshape(*matrix.shape[:lead], -1), -1, 0))
        keys = np.ravel(time)
        if varying := [stack.reshape(len(stack), -1).T for stack in self.stacks if len(stack) > 1]:
            keys = keys + 1j * first_equals(varying)
        keys, self.places = np.unique(keys, return_inverse=True)
        self.times, self.examples, self.is_left = keys.real, keys.imag.astype(int), np.ones(len(keys), bool)

    def sharing_powers(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yields the times of each frequent matrix, with its series' terms [..., i, j, m] and coefficients [m, n]."""
        for example in np.flatnonzero(np.bincount(self.examples) >= MANY_TIMES):
            matrix, *directions = (stack[example % len(stack)] for stack in self.stacks)
            shift, size = -matrix.diagonal(0, -2, -1).min(), matrix.shape[-1]
            norm = np.abs(matrix := matrix + shift * np.eye(size)).sum(-1).max() + 1e-300
            reach, norms = LONG_SERIES if matrix.min() >= 0 else SHORT_SERIES, norm * self.times
            if len(chosen := np.flatnonzero((self.examples == example) & (norms >= 0) & (norms <= reach))):
                row, order = first_blocks(matrix / norm, directions), len(directions)
                terms = corners_of_powers(row, count := series_length(row, norms[chosen].max()))[..., order:]
                coefficients = np.outer(1 / np.maximum(np.arange(order, count), 1), norms[chosen])
                coefficients[0] = np.exp(-shift * self.times[chosen]) / math.factorial(order)
                for before, line in itertools.pairwise(coefficients):  # which is several times as fast as cumprod
                    line *= before
                self.is_left[chosen] = False
                yield chosen, terms, coefficients

    def left(self) -> list[np.ndarray]:
        """Returns time M and the directions [n, ..., i, j], for the pairs that have shared no powers."""
        matrix, *directions = (stack[self.examples[self.is_left] % len(stack)] for stack in self.stacks)
        return [(matrix.T * self.times[self.is_left]).T, *directions]


def first_equals(tables: Sequence[np.ndarray]) -> np.ndarray:
    """Returns for each column the first that equals it in all the tables, or else itself."""
    # Sorting one number for each column is far quicker than sorting the columns.
    digests = sum(np.einsum("i,in->n", np.sin(np.arange(1, len(table) + 1)), table) for table in tables)
    _, firsts, places = np.unique(digests, return_index=True, return_inverse=True)
    is_equal = np.all([(table == table.take(firsts[places], 1)).all(0) for table in tables], 0)
    return np.where(is_equal, firsts[places], np.arange(len(places)))


def first_blocks(matrix: np.ndarray, directions: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the first row of blocks, which settles the rest: [M, E], or [M, E, F, 0] with two directions."""
    blocks = [matrix]
    for direction in directions:
        blocks += [direction, *[np.zeros(())] * (len(blocks) - 1)]
    return np.concatenate(np.broadcast_arrays(*blocks), -1)


def all_blocks(row: np.ndarray) -> np.ndarray:
    if (half := row.shape[-1] // 2) < row.shape[-2]:
        return row
    whole = np.zeros((*row.shape[:-2], 2 * half, 2 * half))
    whole[..., :half, :half] = whole[..., half:, half:] = all_blocks(row[..., :half])
    whole[..., :half, half:] = all_blocks(row[..., half:])
    return whole


def series_length(row: np.ndarray, norm: float) -> int:
    """Returns enough terms for a series of this norm, even in an entry that takes many moves."""
    return int(norm + 8 * norm**0.5 + 8 + row.shape[-2] + row.shape[-1] // row.shape[-2])


def corners_of_powers(row: np.ndarray, count: int) -> np.ndarray:
    """Returns the last block [..., i, j, m] in the first row of each power, by doubling the powers at hand."""
    size, rows = row.shape[-2], np.broadcast_to(np.eye(*row.shape[-2:]), row.shape)
    while lacking := count * size - rows.shape[-2]:
        whole = all_blocks(row)
        rows, row = np.concatenate([rows, rows[..., :lacking, :] @ whole], -2), row @ whole
    return np.moveaxis(rows[..., -size:].reshape(*row.shape[:-2], count, size, size), -3, -1)


def by_squaring(matrix: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    """Returns the exponentials, or their derivatives, from the series for a fraction of each matrix [n, ..., i, j]."""
    size, row = matrix.shape[-1], first_blocks(matrix, directions)
    if not row.size:
        return row[..., -size:]
    blocks, shift = row.reshape(*row.shape[:-1], -1, size), -matrix.diagonal(0, -2, -1).min(-1)[..., None, None]
    norms = np.abs(shifted := matrix + shift * np.eye(size)).sum(-1, keepdims=True).max(-2, keepdims=True)
    are_rates = (np.abs(blocks.sum(-1)) <= BALANCED * np.abs(blocks).sum(-1)) & (shifted >= 0).all(-1, keepdims=True)
    is_balanced = are_rates.all(-2, keepdims=True).cumprod(-1)
    halvings = np.maximum(np.frexp(norms / SHORT_SERIES)[1], 0)
    row, norm = np.ldexp(row + shift * np.eye(*row.shape[-2:]), -halvings), np.fmin(norms.max(), SHORT_SERIES)
    whole, identity = all_blocks(row), np.eye(*row.shape[-2:])
    for power in range(series_length(row, norm), 0, -1):  # Horner's rule, whose first value hardly counts
        row = row @ whole * (1 / power) + identity
    row *= np.exp(np.ldexp(-shift, -halvings))
    for turn in range(halvings.max()):
        is_due = np.broadcast_to(halvings[..., 0, 0] > turn, row.shape[:-2])
        square = (part := row[is_due]) @ all_blocks(part)
        # Each squaring would double the rounding in a row's sum, which rates that add up to zero keep at one.
        blocks = square.reshape(*square.shape[:-1], -1, size)
        excess = (blocks.sum(-1) - np.eye(1, blocks.shape[-2])) * is_balanced[is_due]
        row[is_due] = (blocks - excess[..., None] * blocks[..., :1, :]).reshape(square.shape)
    return row[..., -size:]


def det(matrix: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    """Returns the determinants. Their derivatives need no inverse, so those of a singular matrix hold too."""
    if not (order := len(directions)):
        return np.linalg.det(matrix)
    # Turned to its singular vectors the matrix is diagonal, and a minor is the product of the values that are left.
    left, values, right = np.linalg.svd(np.nan_to_num(matrix, posinf=0, neginf=0))
    rows, size, total = range(order), matrix.shape[-1], np.zeros(())
    struck = (np.indices([size] * order)[..., None] == np.arange(size)).sum(0)
    minors = np.where(struck, 1, np.expand_dims(values, tuple(range(-order - 1, -1)))).prod(-1) * (struck.max(-1) == 1)
    turned = [left.mT @ direction @ right.mT for direction in directions]
    for columns in itertools.permutations(rows):
        operands: list[Any] = [minors, [..., *rows]]
        for row in rows:
            operands += [turned[row], [..., row, columns[row]]]
        total = total + np.linalg.det(np.eye(order)[:, columns]) * np.einsum(*operands, [...])
    return total * np.linalg.det(left @ right)


def stationary(moves: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    """Returns the stationary distributions of probabilities or of rates, whose diagonal plays no part.

    A state's weight is the product of the rates at which the others are left, as each is cut out in turn. That
    subtracts nothing, and so holds its digits where moves are rare.
    """
    is_own = np.eye(moves.shape[-1], dtype=bool)
    remaining, logs = np.where(is_own, 0, moves)[..., None, :, :], np.zeros(())
    for state, is_spared in enumerate(is_own):  # along the new axis, each state in turn is the one that stays
        exits = np.where(is_spared, 0, remaining[..., state, :])
        rate = np.where(is_spared, 1, exits.sum(-1))
        onward = np.where(is_spared[:, None], is_spared, exits / np.where(rate == 0, 1, rate)[..., None]) - is_spared
        remaining, logs = remaining + remaining[..., state, None] * onward[..., None, :], logs + np.log(rate)
    shares = np.exp(logs - logs.max(-1, keepdims=True))[..., None, :]
    shares = shares / shares.sum(-1, keepdims=True)
    if not directions:
        return shares[..., 0, :]
    rates, *changes = ((off := np.where(is_own, 0, m)) - is_own * off.sum(-1)[..., None] for m in (moves, *directions))
    # Each share's change is found relative to itself, from flows relative to their totals, so that none is too small.
    units = np.where(shares > 0, shares, 1)
    totals = np.abs(flows := units.mT * rates).sum(-2, keepdims=True) + 1e-300
    response = np.linalg.pinv(np.nan_to_num(units.mT - flows / totals)) * units / totals.mT
    orders = itertools.permutations([change @ response for change in changes])
    return np.sum([functools.reduce(np.matmul, order, shares) for order in orders], 0)[..., 0, :]
