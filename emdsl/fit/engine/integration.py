"""How a program integrates over its continuous latents: exactly, by Laplace's method, or by a quadrature rule."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from emdsl.numerics.tolerances import ACCURACY, NOTICEABLE, SAMPLED_ACCURACY

PLACING_AFRESH = 6  # the cost of finding each posterior from its prior, over that of following it


@dataclass(frozen=True, kw_only=True)
class Integration:
    """Integration by formulas, and the base of the approximations."""

    cost: float  # of a pass, as a multiple of a plain pass over as many numbers

    is_exact: ClassVar[bool] = True  # if not, EM's objective may fall, and depends a little on the last pass
    tolerance: ClassVar[float] = 0  # by which the objective at one maximum may differ between the runs of a search

    @property
    def leap(self) -> float:
        """How many times dearer a pass is at values that lie far from those of the last."""
        return 1


class Part(NamedTuple):
    """The latents of one grouping, as a part of the long vector that Laplace's method integrates."""

    grouping: str  # empty for the rows
    holds: tuple[str, ...]  # the groupings that lie inside it
    offset: str  # the name, among the sizes, of their distance from the mode
    is_vector: bool


@dataclass(frozen=True, kw_only=True)
class Laplace(Integration):
    parts: tuple[Part, ...]
    is_scalar_chain: bool  # one number in each row, that looks one row back, and is curved only in its own row's lines

    is_exact = False


@dataclass(frozen=True, kw_only=True)
class Quadrature(Integration):
    """One rule on a ladder of ever finer ones."""

    level: int
    last_level: int
    modes: int  # of each posterior, around which nodes are laid
    nodes: int  # for each row or group
    depth: int  # of integrals within integrals
    is_shared: bool  # one grid covers the prior, and so every mode
    is_spherical: bool  # there are too many dimensions for a grid, so the error falls only slowly

    is_exact = False
    tolerance = NOTICEABLE

    @property
    def leap(self) -> float:
        return 1 if self.is_shared else PLACING_AFRESH

    @property
    def accuracy(self) -> float:
        """The error of a log-likelihood past which the user is warned."""
        return SAMPLED_ACCURACY if self.is_spherical else ACCURACY
