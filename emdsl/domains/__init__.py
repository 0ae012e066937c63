"""Where parameters may lie. A domain is one class, which every stage asks, and one line of this table."""

from emdsl.domains.correlation import Correlation
from emdsl.domains.covariance import Covariance
from emdsl.domains.domain import Domain
from emdsl.domains.interval import POSITIVE, PROBABILITY, REAL, Interval
from emdsl.domains.ordered import Ordered
from emdsl.domains.orthogonal import Orthogonal
from emdsl.domains.simplex import Simplex
from emdsl.domains.unit_determinant import UnitDeterminant
from emdsl.domains.unit_product import UnitProduct

__all__ = [
    "DOMAINS",
    "POSITIVE",
    "PROBABILITY",
    "REAL",
    "Covariance",
    "Domain",
    "Interval",
    "Orthogonal",
    "Simplex",
    "UnitDeterminant",
    "UnitProduct",
]

DOMAINS: tuple[Domain, ...] = (
    REAL,
    POSITIVE,
    PROBABILITY,
    Simplex(),
    Covariance(),
    Ordered(),
    Correlation(),
    Orthogonal(),
    UnitProduct(),
    UnitDeterminant(),
)
