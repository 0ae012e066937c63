"""Probabilities along the last axis. The coordinates are their logs, of which the largest stays where it is."""

from dataclasses import dataclass

import numpy as np

from emdsl.language.domains.domain import Domain, Mask, Tangents

ROUNDED_SUM = 1e-2 + 1e-9  # probabilities typed to two places may miss one by this much


@dataclass(frozen=True)
class Simplex(Domain):
    """The last axis sums to one."""

    low: float = 0
    high: float = 1

    axes = 1
    rule = "sum to 1"
    shape_fault = ("a simplex is a vector", "Write {}[K], or use probability.")
    prior = "Dirichlet"
    condition = (
        "The entries of {} sum to one, so at the maximum the derivatives by those that are not zero "
        "all equal one Lagrange multiplier."
    )
    is_regular = True
    is_projected = False

    @property
    def is_bounded(self) -> bool:
        return True

    @property
    def reachable_ends(self) -> tuple[float, ...]:
        return (0,)

    def keeps_rule(self, x: np.ndarray, on_edge: bool) -> bool:
        return bool(np.abs(x.sum(-1) - 1).max() <= ROUNDED_SUM)

    def project(self, x: np.ndarray, slots: Mask | bool = True) -> np.ndarray:
        return x * slots / (x * slots).sum(-1, keepdims=True)

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return np.log(x)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        return self.project(np.exp(u - u.max(-1, keepdims=True)))

    def chain_rule(self, x: np.ndarray, u: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return x * (slope - (x * slope).sum(-1, keepdims=True))

    def free(self, x: np.ndarray, slots: Mask) -> Mask:
        return slots & (np.arange(x.shape[-1]) != x.argmax(-1)[..., None])

    def logs(self, slots: Mask) -> Mask:
        return slots

    def neutral(self, slots: Mask) -> np.ndarray:
        return self.project(np.ones(slots.shape), slots)

    def drawn(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.dirichlet(np.full(shape[-1], 3.0), shape[:-1])

    def jittered(self, x: np.ndarray, slots: Mask, rng: np.random.Generator) -> np.ndarray:
        return 0.7 * x + 0.3 * self.project(rng.exponential(size=x.shape), slots)

    def inside(self, x: np.ndarray) -> np.ndarray:
        return self.off_ends(x)

    def tangents(self, x: np.ndarray, batch: int) -> Tangents:
        """Each entry trades with the largest of its row."""
        directions, down, _ = self.entry_tangents(x, batch)
        largest = np.arange(x.shape[-1]) == x.argmax(-1)[..., None]
        up = np.broadcast_to(x.max(-1, keepdims=True) / x.shape[-1], x.shape).reshape(down.shape)
        return directions - largest[..., None] * directions.sum(-2, keepdims=True), down, up
