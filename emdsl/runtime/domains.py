"""Where a parameter may lie, and the directions in which it may move."""

import numpy as np

Moves = tuple[np.ndarray, np.ndarray, np.ndarray]


class Interval:
    def __init__(self, low: float = -np.inf, high: float = np.inf) -> None:
        self.low, self.high = low, high

    def inside(self, x: np.ndarray) -> np.ndarray:
        """Just off the edges, where derivatives exist."""
        return np.clip(x, np.nextafter(self.low, np.inf) + 1e-100, np.nextafter(self.high, -np.inf) - 1e-100)

    def moves(self, x: np.ndarray, batch: int) -> Moves:
        """Directions [*x.shape, A], and how far each can go down and up [*batch, A]."""
        flat = x.reshape(*x.shape[:batch], -1)
        directions = np.eye(flat.shape[-1]).reshape(*x.shape[batch:], -1)
        return np.broadcast_to(directions, (*x.shape, flat.shape[-1])), flat - self.low, self.high - flat


class Simplex(Interval):
    def __init__(self) -> None:
        super().__init__(0, 1)

    def moves(self, x: np.ndarray, batch: int) -> Moves:
        """Each entry trades with the largest of its row."""
        directions, down, _ = super().moves(x, batch)
        largest = np.arange(x.shape[-1]) == x.argmax(-1)[..., None]
        up = np.broadcast_to(x.max(-1, keepdims=True) / x.shape[-1], x.shape).reshape(down.shape)
        return directions - largest[..., None] * directions.sum(-2, keepdims=True), down, up


class Covariance(Interval):
    def moves(self, x: np.ndarray, batch: int) -> Moves:
        """A matrix that is not positive definite has no value, so the line search keeps it inside."""
        directions, down, up = super().moves(x, batch)
        lower = np.broadcast_to(np.tri(x.shape[-1], dtype=bool), x.shape[batch:]).ravel()
        return (directions + directions.swapaxes(-2, -3))[..., lower], down[..., lower], up[..., lower]
