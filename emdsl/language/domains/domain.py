"""What the stages ask of a domain.

Each has unconstrained coordinates. They fill an array of the value's own shape, and `free` marks those that count. A
positive number has its log; a covariance has its Cholesky factor with the diagonal in logs, and nothing above it. The
engine climbs, and standard errors are measured, in these. The M-step's Newton method works on the value itself, by
`tangents` and `inside`, so that it can reach an edge.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

Mask = np.ndarray
Tangents = tuple[np.ndarray, np.ndarray, np.ndarray]
Terms = Callable[..., dict[str, np.ndarray]]

OFF_ZERO = 1e-100  # an entry as small as this has a log, and one over its square is still a number


@dataclass(frozen=True)
class Domain(ABC):
    """Where a parameter may lie. Each entry is between `low` and `high`."""

    low: float = -np.inf
    high: float = np.inf

    axes: ClassVar[int] = 0  # the last ones, whose entries the rule ties together; two of them form a square
    rule: ClassVar[str] = ""  # in words that can follow "must"
    # For too few axes: the cause, and a fix with {} for the name.
    shape_fault: ClassVar[tuple[str, str]] = ("this domain needs more axes", "Give {} a size, in square brackets.")
    prior: ClassVar[str] = ""  # the one law that can be its prior, if laws of single numbers cannot
    condition: ClassVar[str] = ""  # what Q's derivatives by {} satisfy at its maximum, if they need not all be zero

    is_symmetric: ClassVar[bool] = False
    is_regular: ClassVar[bool] = False  # Q has one maximum in it, however a model uses it
    has_size: ClassVar[bool] = True  # if not, it only shapes or turns what it multiplies
    is_projected: ClassVar[bool] = True  # the likelihood may have a value outside, so E-steps first go `inside`

    edge_sides: ClassVar[tuple[int, ...]] = ()  # the ends of a log coordinate at which the likelihood can level off
    power: ClassVar[int] = 1  # the distance from an edge is exp(power * coordinate)
    log_of: ClassVar[str] = "{}"  # what the log coordinate at the entry {} measures
    at_edge: ClassVar[str] = ""  # what to say of the estimate {} there, if not the number that it has reached

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def is_real(self) -> bool:
        return False

    @property
    def is_bounded(self) -> bool:
        """Whether each entry has two edges, from which EM cannot move it."""
        return False

    @property
    def reachable_ends(self) -> tuple[float, ...]:
        """The ends of a bounded domain at which one entry can be put without regard to the others."""
        return self.low, self.high

    @property
    def is_scale(self) -> bool:
        """Whether it can be multiplied by any positive number."""
        return False

    # Membership

    def of_number(self, number: np.ndarray, size: int) -> np.ndarray:
        """What one number stands for, where a user gives no more. For a matrix it is the diagonal."""
        return number * np.eye(size) if self.axes == 2 else number

    @abstractmethod
    def keeps_rule(self, x: np.ndarray, on_edge: bool) -> bool:
        """Tells whether x keeps the rule, to the digits that a person types. `on_edge` admits what only fits reach."""

    def project(self, x: np.ndarray, slots: Mask | bool = True) -> np.ndarray:
        """A member near a value that was put together entry by entry. `slots` marks the entries that exist."""
        return self.inside(x)

    def ulps(self, shape: tuple[int, ...]) -> np.ndarray | int:
        """Returns the units in the last place by which each entry is in doubt, and can change within the domain."""
        return 0

    # Unconstrained coordinates

    @abstractmethod
    def unconstrain(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def constrain(self, u: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def chain_rule(self, x: np.ndarray, u: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """Turns a slope by the entries of x into one by its coordinates u."""

    def free(self, x: np.ndarray, slots: Mask) -> Mask:
        """The coordinates that can move. Their number is the dimension."""
        return slots

    def logs(self, slots: Mask) -> Mask:
        """The coordinates that have no units, so that a step of one is a long way."""
        return self.free(slots, slots)

    def is_boundary(self, side: int) -> bool:
        """Whether this end of a log coordinate is a finite value."""
        return side < 0 or self.high < np.inf

    def held_at_edge(self, entry: tuple[int, ...], shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        """The coordinates that have no curvature once this one is at its edge."""
        return [entry]

    # Starts

    def neutral(self, slots: Mask) -> np.ndarray:
        return self.constrain(np.zeros(slots.shape))

    def drawn(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """A value of moderate size, at which a law can be tried."""
        return self.constrain(rng.normal(0, 0.6, shape))

    def jittered(self, x: np.ndarray, slots: Mask, rng: np.random.Generator) -> np.ndarray:
        """A value nearby with nothing special about it."""
        return self.constrain(self.unconstrain(x) + rng.normal(0, 0.1, x.shape) * self.logs(slots))

    # Results

    def is_listed(self, entry: tuple[int, ...]) -> bool:
        """Whether a table of estimates has a row for this entry."""
        return not self.is_symmetric or entry[-1] <= entry[-2]

    def constants(self, shape: tuple[int, ...]) -> Mask:
        """The entries that are the same in every member. A lone entry with no size is one."""
        return np.full(shape, not self.has_size and shape[-1] == 1)

    def ends(self, entry: tuple[int, ...]) -> tuple[float, float]:
        """Returns the limits within which this entry's confidence interval must stay."""
        return self.low, self.high

    # Newton's method

    @abstractmethod
    def tangents(self, x: np.ndarray, batch: int) -> Tangents:
        """Directions along the domain [*x.shape, A], and how far each can go down and up [*batch, A]."""

    @abstractmethod
    def inside(self, x: np.ndarray) -> np.ndarray:
        """Returns a member near x at which derivatives exist, or NaN to refuse a step along a tangent."""

    def off_ends(self, x: np.ndarray) -> np.ndarray:
        low, high = math.nextafter(self.low, math.inf), math.nextafter(self.high, -math.inf)
        return np.minimum(np.maximum(x, low + OFF_ZERO), high - OFF_ZERO)

    def entry_tangents(self, x: np.ndarray, batch: int) -> Tangents:
        """Returns tangents that move each entry by itself, between the two ends."""
        flat = x.reshape(*x.shape[:batch], -1)
        directions = np.eye(flat.shape[-1]).reshape(*x.shape[batch:], -1)
        return np.broadcast_to(directions, (*x.shape, flat.shape[-1])), flat - self.low, self.high - flat

    def restricted(self, q: Terms, name: str, batch: int) -> Terms:
        """Q as it is along the domain, which differs only if that is curved."""
        return q
