"""Numbers that each lie between two ends, either of which may be infinite."""

from dataclasses import dataclass

import numpy as np

from emdsl.language.domains.domain import Domain, Mask, Tangents


@dataclass(frozen=True)
class Interval(Domain):
    """Each entry lies between `low` and `high`, whatever the others are."""

    is_projected = False
    edge_sides = (-1, 1)

    @property
    def name(self) -> str:
        named = {REAL: "real", POSITIVE: "positive", PROBABILITY: "probability"}
        return named.get(self, f"interval({self.low:g}, {self.high:g})")

    @property
    def is_real(self) -> bool:
        return self == REAL

    @property
    def is_bounded(self) -> bool:
        return -np.inf < self.low and self.high < np.inf

    @property
    def is_scale(self) -> bool:
        return self == POSITIVE

    def keeps_rule(self, x: np.ndarray, on_edge: bool) -> bool:
        return on_edge or not self.is_scale or bool(x.all())

    def project(self, x: np.ndarray, slots: Mask | bool = True) -> np.ndarray:
        return x

    def ulps(self, shape: tuple[int, ...]) -> np.ndarray | int:
        return 4 if self.is_real or self.is_scale else 0

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        if self.is_real:
            return x
        below = np.log(x - self.low) if self.low > -np.inf else np.zeros_like(x)
        return below - (np.log(self.high - x) if self.high < np.inf else 0)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        if self.is_bounded:
            return self.low + (self.high - self.low) / (1 + np.exp(-u))
        if self.low > -np.inf:
            return self.low + np.exp(u)
        return u if self.is_real else self.high - np.exp(-u)

    def chain_rule(self, x: np.ndarray, u: np.ndarray, slope: np.ndarray) -> np.ndarray:
        if self.is_bounded:
            return slope * (x - self.low) * ((self.high - x) / (self.high - self.low))
        if self.low > -np.inf:
            return slope * (x - self.low)
        return slope if self.is_real else slope * (self.high - x)

    def logs(self, slots: Mask) -> Mask:
        return slots & (not self.is_real)

    def is_boundary(self, side: int) -> bool:
        return self.low > -np.inf if side < 0 else self.high < np.inf

    def drawn(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        if self.is_real:
            return rng.normal(0, 0.6, shape)
        if self.is_bounded:
            return self.low + (self.high - self.low) * rng.uniform(0.1, 0.9, shape)
        step = np.exp(rng.uniform(-0.7, 1.5, shape))
        return self.low + step if self.low > -np.inf else self.high - step

    def jittered(self, x: np.ndarray, slots: Mask, rng: np.random.Generator) -> np.ndarray:
        if not self.is_bounded:  # no step suits all units
            return x
        return np.asarray(0.7 * x + 0.3 * rng.uniform(self.low, self.high, slots.shape))

    def tangents(self, x: np.ndarray, batch: int) -> Tangents:
        return self.entry_tangents(x, batch)

    def inside(self, x: np.ndarray) -> np.ndarray:
        return self.off_ends(x)


REAL, POSITIVE, PROBABILITY = Interval(), Interval(0), Interval(0, 1)
