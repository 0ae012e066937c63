"""Bayes' rule, and sums by level. Rows run along the last axis."""

import math

import numpy as np


def stack(*items: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*items), dtype=float)


def log_sum_exp(x: np.ndarray) -> np.ndarray:
    top = x.max(0)
    return top + np.log(np.exp(x - top).sum(0))


def tilted(log_joint: np.ndarray, tilt: np.ndarray | None) -> np.ndarray:
    """A start favours a class for each row by adding `tilt`. EM itself has none."""
    if tilt is None:
        return log_joint
    return log_joint + np.expand_dims(tilt, tuple(range(1, 1 + log_joint.ndim - tilt.ndim)))


def exp_below(x: np.ndarray, top: np.ndarray) -> np.ndarray:
    """exp(x - top), flushed to zero where negligible: arithmetic on subnormal numbers is many times slower."""
    result = x - top
    if not result.min() < -400:
        return np.exp(result, out=result)
    np.exp(np.maximum(result, -500, out=result), out=result)
    result += 1e-150
    result -= 1e-150
    return result


def normalise(log_joint: np.ndarray, tilt: np.ndarray | None, axes: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Bayes' rule over the leading axes: the posterior, and the log of the sum that it was divided by."""
    states = tilted(log_joint.reshape(-1, *log_joint.shape[axes:]), tilt)
    top = np.maximum(states.max(0), -1e300)  # a row that no class can produce gets zeros, and minus infinity
    posterior = exp_below(states, top)
    total = posterior.sum(0)
    posterior *= 1 / np.maximum(total, 1)
    return posterior.reshape(log_joint.shape), top + np.log(total)


def sum_by(values: np.ndarray, *levels: tuple[np.ndarray, int]) -> np.ndarray:
    """Sums over the rows at each level. Each of `levels` is the rows' positions and their number, and adds an axis."""
    positions, shape = zip(*levels)
    cell = np.ravel_multi_index(positions, shape)
    sums = [np.bincount(cell, line, math.prod(shape)) for line in values.reshape(-1, len(cell))]
    return np.reshape(sums, (*values.shape[:-1], *shape))


def patterns(*variables: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's pattern of missing cells, and for each variable the cells that each pattern lacks."""
    lacking = np.packbits(np.isnan(np.vstack(variables)), axis=0).T.copy()
    keys = lacking.view(f"V{lacking.shape[1]}" if lacking.shape[1] > 1 else np.uint8)[:, 0]
    _, examples, pattern = np.unique(keys, return_index=True, return_inverse=True)
    return pattern, *(np.isnan(variable[..., examples]).astype(float) for variable in variables)


def with_entry(array: np.ndarray, where: tuple | int, value: np.ndarray) -> np.ndarray:
    changed = np.array(array)
    changed[where] = value
    return changed
