"""Parameters as one vector: as declared, or in coordinates that have no edges."""

from collections.abc import Sequence

import numpy as np

from emdsl.engine.program import Params, Unknown


def flatten(unknowns: Sequence[Unknown], params: Params) -> np.ndarray:
    return np.concatenate([np.ravel(params[unknown.name]) for unknown in unknowns])


def unflatten(unknowns: Sequence[Unknown], vector: np.ndarray) -> Params:
    params, start = {}, 0
    for unknown in unknowns:
        params[unknown.name] = vector[start : start + unknown.slots.size].reshape(unknown.shape)
        start += unknown.slots.size
    return params


def _to_line(unknown: Unknown, x: np.ndarray) -> np.ndarray:
    if unknown.kind == "covariance":
        root = np.linalg.cholesky(x)
        spread = root.diagonal(0, -2, -1)[..., None, :]
        return np.tril(root, -1) + np.eye(x.shape[-1]) * np.log(spread)
    if unknown.is_real:
        return x
    below = np.log(x - unknown.low) if unknown.low > -np.inf else np.zeros_like(x)
    return below - (np.log(unknown.high - x) if unknown.high < np.inf and unknown.kind != "simplex" else 0)


def _from_line(unknown: Unknown, u: np.ndarray) -> np.ndarray:
    low, high = unknown.low, unknown.high
    if unknown.kind == "covariance":
        root = np.tril(u, -1) + np.eye(u.shape[-1]) * np.exp(u.diagonal(0, -2, -1))[..., None, :]
        return root @ root.mT
    if unknown.kind == "simplex":
        weights = np.exp(u - u.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)
    if low > -np.inf:
        return low + (np.exp(u) if high == np.inf else (high - low) / (1 + np.exp(-u)))
    return u if high == np.inf else high - np.exp(-u)


def _slope_on_line(unknown: Unknown, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
    low, high = unknown.low, unknown.high
    if unknown.kind == "covariance":
        root = np.linalg.cholesky(x)
        return np.tril((slope + slope.mT) @ root) * np.where(np.eye(x.shape[-1]), root, 1)
    if unknown.kind == "simplex":
        return x * (slope - (x * slope).sum(-1, keepdims=True))
    if low > -np.inf:
        return slope * (x - low) * (1 if high == np.inf else (high - x) / (high - low))
    return slope * (1 if high == np.inf else high - x)


class Chart:
    """Logs, logits and Cholesky factors. An entry that lies on an edge is at infinity, and stays there."""

    def __init__(self, unknowns: Sequence[Unknown]) -> None:
        self.unknowns = unknowns
        logs = {
            u.name: np.eye(u.shape[-1]) * u.slots if u.kind == "covariance" else u.slots * (not u.is_real)
            for u in unknowns
        }
        self.is_log = flatten(unknowns, logs) > 0

    def position(self, params: Params) -> np.ndarray:
        return flatten(self.unknowns, {u.name: _to_line(u, params[u.name]) for u in self.unknowns})

    def params(self, position: np.ndarray) -> Params:
        parts = unflatten(self.unknowns, position)
        return {u.name: _from_line(u, parts[u.name]) for u in self.unknowns}

    def slope(self, params: Params, score: Params) -> np.ndarray:
        return flatten(self.unknowns, {u.name: _slope_on_line(u, params[u.name], score[u.name]) for u in self.unknowns})
