"""Bayes' rule, and sums by level. Rows run along the last axis."""

import math

import numpy as np


def stack(*items: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*items), dtype=float)


def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b.mT, a sum over the rows. With a small result matmul shuts other threads out, which dot never does."""
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return np.einsum("...in,...jn->...ij", a, b)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if a.shape[-1] > 4000 else (0,)
    if not 0 < math.prod(batch) * a.shape[-2] * b.shape[-2] <= 500 or math.prod(batch) > 16:
        return a @ b.mT
    a, b = (np.broadcast_to(side, (*batch, *side.shape[-2:])) for side in (a, b))
    return np.reshape([np.dot(a[at], b[at].T) for at in np.ndindex(batch)], (*batch, a.shape[-2], b.shape[-2]))


def log_sum_exp(x: np.ndarray) -> np.ndarray:
    top = x.max(0)
    return top + np.log(np.exp(x - top).sum(0))


def as_assigned(log_joint: np.ndarray, assigned: np.ndarray | None) -> np.ndarray:
    """Returns the logs that a start has assigned, in place of every possible log joint. EM itself assigns none."""
    if assigned is None:
        return log_joint
    assigned = np.expand_dims(assigned, tuple(range(1, 1 + log_joint.ndim - assigned.ndim)))
    return np.where(log_joint > -np.inf, assigned, -np.inf)


def exp_below(x: np.ndarray, top: np.ndarray) -> np.ndarray:
    """exp(x - top), flushed to zero where negligible: arithmetic on subnormal numbers is many times slower."""
    result = x - top
    if not result.min() < -400:
        return np.exp(result, out=result)
    np.exp(np.maximum(result, -500, out=result), out=result)
    result += 1e-150
    result -= 1e-150
    return result


def normalise(log_joint: np.ndarray, assigned: np.ndarray | None, axes: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Bayes' rule over the leading axes: the posterior, and the log of the sum that it was divided by."""
    states = as_assigned(log_joint.reshape(-1, *log_joint.shape[axes:]).astype(float, copy=False), assigned)
    # One above the largest, as exp(0) takes a branch that is mispredicted. An impossible row gets zeros.
    top = states.max(0, initial=-1e300) + 1
    posterior = exp_below(states, top)
    total = posterior.sum(0)
    posterior *= 1 / (total + 1e-300)
    return posterior.reshape(log_joint.shape), top + np.log(total)


def sum_by(values: np.ndarray, *levels: tuple[np.ndarray, int]) -> np.ndarray:
    """Sums over the rows at each level. Each of `levels` is the rows' positions and their number, and adds an axis.

    Positions [..., n] with more axes are summed over those too.
    """
    positions, shape = zip(*levels)
    cell = np.ravel_multi_index(positions, shape) if levels[1:] else positions[0]
    sums = [np.bincount(cell.ravel(), line, math.prod(shape)) for line in values.reshape(-1, cell.size)]
    return np.reshape(sums, (*values.shape[: values.ndim - cell.ndim], *shape))


def patterns(*variables: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns each row's pattern of missing cells, and for each variable the cells that each pattern lacks."""
    lacking = np.packbits(np.isnan(np.vstack(variables)), axis=0).T.copy()
    keys = lacking.view(f"V{lacking.shape[1]}" if lacking.shape[1] > 1 else np.uint8)[:, 0]
    _, examples, pattern = np.unique(keys, return_index=True, return_inverse=True)
    return pattern, *(np.isnan(variable[..., examples]).astype(float) for variable in variables)


def with_entry(array: np.ndarray, where: tuple | int, value: np.ndarray) -> np.ndarray:
    changed = np.array(array)
    changed[where] = value
    return changed
