"""What the stages ask of a domain.

Each has coordinates in which it has no edges, "the line". They fill an array of the value's own shape, and `free` marks
those that count. A positive number has its log; a covariance has its Cholesky factor with the diagonal in logs, and
nothing above it. The engine climbs, and standard errors are measured, in these. The M-step's Newton method works on the
value itself, with the last three methods. Those are copied into an emitted module, so they use nothing else.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

Mask = np.ndarray
Moves = tuple[np.ndarray, np.ndarray, np.ndarray]
Terms = Callable[..., dict[str, np.ndarray]]


@dataclass(frozen=True)
class Domain(ABC):
    """Where a parameter may lie. Each entry is between `low` and `high`."""

    low: float = -np.inf
    high: float = np.inf

    axes: ClassVar[int] = 0  # the last ones, whose entries the rule ties together; two of them form a square
    rule: ClassVar[str] = ""  # in words that can follow "must"
    shape_fault: ClassVar[tuple[str, str]] = ("", "")  # for too few axes: the cause, and a fix with {} for the name
    prior: ClassVar[str] = ""  # the one law that can be its prior, if laws of single numbers cannot
    condition: ClassVar[str] = ""  # what Q's derivatives by {} satisfy at its maximum, if they need not all be zero

    is_symmetric: ClassVar[bool] = False
    is_regular: ClassVar[bool] = False  # Q has one maximum in it, however a model uses it
    is_projected: ClassVar[bool] = True  # the likelihood may have a value outside, so each E-step first goes `onto` it

    edge_sides: ClassVar[tuple[int, ...]] = ()  # the ends of a log coordinate at which the likelihood can level off
    power: ClassVar[int] = 1  # the distance from an edge is exp(power * coordinate)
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
    def is_scale(self) -> bool:
        """Whether it can be multiplied by any positive number."""
        return False

    # Membership

    def of_number(self, number: np.ndarray, size: int) -> np.ndarray:
        """What one number stands for, where a user gives no more."""
        return number

    @abstractmethod
    def keeps_rule(self, x: np.ndarray, on_edge: bool) -> bool:
        """To the digits that a person would type. `on_edge` admits what only a fit can reach."""

    def onto(self, x: np.ndarray, slots: Mask | bool = True) -> np.ndarray:
        """A member near a value that was put together entry by entry. `slots` marks the entries that exist."""
        return x

    def ulps(self, shape: tuple[int, ...]) -> np.ndarray | int:
        """By how many units in the last place each entry is in doubt, and can change without leaving the domain."""
        return 0

    # The line

    @abstractmethod
    def to_line(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def from_line(self, u: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def slope_on_line(self, x: np.ndarray, u: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The chain rule, for a slope by the entries of x, whose coordinates are u."""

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
        return self.from_line(np.zeros(slots.shape))

    def drawn(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """A value of moderate size, at which a law can be tried."""
        return self.from_line(rng.normal(0, 0.6, shape))

    def jittered(self, x: np.ndarray, slots: Mask, rng: np.random.Generator) -> np.ndarray:
        """A value nearby with nothing special about it."""
        return self.from_line(self.to_line(x) + rng.normal(0, 0.1, x.shape) * self.logs(slots))

    # Results

    def is_listed(self, entry: tuple[int, ...]) -> bool:
        """Whether a table of estimates has a row for this entry."""
        return not self.is_symmetric or entry[-1] <= entry[-2]

    def constants(self, shape: tuple[int, ...]) -> Mask:
        """The entries that are the same in every member."""
        return np.zeros(shape, bool)

    def ends(self, entry: tuple[int, ...]) -> tuple[float, float]:
        """Between which a confidence interval must stay."""
        return self.low, self.high

    # Newton's method

    def inside(self, x: np.ndarray) -> np.ndarray:
        """Just off the edges, where derivatives exist."""
        return np.clip(x, np.nextafter(self.low, np.inf) + 1e-100, np.nextafter(self.high, -np.inf) - 1e-100)

    def moves(self, x: np.ndarray, batch: int) -> Moves:
        """Directions [*x.shape, A], and how far each can go down and up [*batch, A]."""
        flat = x.reshape(*x.shape[:batch], -1)
        directions = np.eye(flat.shape[-1]).reshape(*x.shape[batch:], -1)
        return np.broadcast_to(directions, (*x.shape, flat.shape[-1])), flat - self.low, self.high - flat

    def restricted(self, q: Terms, name: str, batch: int) -> Terms:
        """Q as it is along the domain, which differs only if that is curved."""
        return q
