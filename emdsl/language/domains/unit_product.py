"""Positive numbers whose product is one. The coordinates are their logs, of which the last stays where it is."""

from dataclasses import dataclass

import numpy as np

from emdsl.language.domains.domain import Domain, Mask, Tangents

ROUNDED_MEAN = 0.03  # the geometric mean of numbers typed to two digits may miss one by this much


@dataclass(frozen=True)
class UnitProduct(Domain):
    """The last axis is positive, and its product is one."""

    low: float = 0

    axes = 1
    rule = "be positive, with a product of 1"
    shape_fault = ("a unit_product is a vector", "Write {}[D].")
    condition = (
        "The product of the entries of {} is one, so at the maximum each times its derivative "
        "equals one Lagrange multiplier."
    )
    has_size = False

    @property
    def name(self) -> str:
        return "unit_product"

    def keeps_rule(self, x: np.ndarray, on_edge: bool) -> bool:
        return bool((x > 0).all() and np.abs(np.log(x).mean(-1)).max() <= ROUNDED_MEAN)

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return np.log(x)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        return np.exp(u - u.mean(-1, keepdims=True))

    def chain_rule(self, x: np.ndarray, u: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return x * slope - (x * slope).mean(-1, keepdims=True)

    def free(self, x: np.ndarray, slots: Mask) -> Mask:
        return slots & (np.arange(x.shape[-1]) < x.shape[-1] - 1)

    def logs(self, slots: Mask) -> Mask:
        return slots

    def inside(self, x: np.ndarray) -> np.ndarray:
        return x / np.exp(np.log(x).mean(-1, keepdims=True))

    def tangents(self, x: np.ndarray, batch: int) -> Tangents:
        """Each entry but the last grows by a share of itself, at the expense of all."""
        entries = self.entry_tangents(x, batch)[0]
        is_free = np.arange(entries.shape[-1]) % x.shape[-1] < x.shape[-1] - 1
        moves = (x[..., None] * (entries - entries.mean(-2, keepdims=True)))[..., is_free]
        room = np.ones((*x.shape[:batch], moves.shape[-1]))
        return moves, room, room
