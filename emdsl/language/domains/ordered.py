"""Numbers that increase along the last axis. The coordinates are the first, and the logs of the gaps."""

from dataclasses import dataclass

import numpy as np

from emdsl.language.domains.domain import Domain, Mask, Tangents

NARROWEST = 1e-14  # of the entries' size: the gap between two that are equal, so that they can part again


@dataclass(frozen=True)
class Ordered(Domain):
    """The last axis increases."""

    axes = 1
    rule = "increase"
    shape_fault = ("an ordered parameter is a vector", "Write {}[K], or use real.")
    condition = (
        "The entries of {} must increase. At the maximum their derivatives are zero, "
        "except that entries which meet move as one, and only the sum of theirs is zero."
    )
    edge_sides = (-1, 1)
    log_of = "the gap before {}"
    at_edge = "{} equals the entry before it at the maximum, on the boundary of the order."

    def keeps_rule(self, x: np.ndarray, on_edge: bool) -> bool:
        return bool((np.diff(x) >= 0 if on_edge else np.diff(x) > 0).all())

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        narrowest = NARROWEST * np.abs(x).max(-1, keepdims=True) + 1e-300
        return np.concatenate([x[..., :1], np.log(np.maximum(np.diff(x), narrowest))], -1)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        return np.concatenate([u[..., :1], np.exp(u[..., 1:])], -1).cumsum(-1)

    def chain_rule(self, x: np.ndarray, u: np.ndarray, slope: np.ndarray) -> np.ndarray:
        onwards = slope[..., ::-1].cumsum(-1)[..., ::-1]
        return np.concatenate([onwards[..., :1], onwards[..., 1:] * np.exp(u[..., 1:])], -1)

    def logs(self, slots: Mask) -> Mask:
        return slots & (np.arange(slots.shape[-1]) > 0)

    def inside(self, x: np.ndarray) -> np.ndarray:
        """Sorts the entries, since rounding may leave two that meet in the wrong order."""
        return np.sort(x)

    def tangents(self, x: np.ndarray, batch: int) -> Tangents:
        """Each entry takes the later ones with it, so that only the gap before it changes."""
        directions, _, up = self.entry_tangents(x, batch)
        gaps = np.diff(x, prepend=-np.inf) - 2 * np.spacing(np.abs(x))  # a move within rounding would gain nothing
        return directions.cumsum(-2), np.maximum(gaps, 0).reshape(up.shape), up
