"""Where parameters may lie. A domain is one class, which every stage asks, and one line of this table."""

from emdsl.language.domains.correlation import Correlation
from emdsl.language.domains.covariance import Covariance
from emdsl.language.domains.domain import Domain
from emdsl.language.domains.interval import POSITIVE, PROBABILITY, REAL, Interval  # noqa: F401
from emdsl.language.domains.ordered import Ordered
from emdsl.language.domains.orthogonal import Orthogonal
from emdsl.language.domains.simplex import Simplex
from emdsl.language.domains.unit_determinant import UnitDeterminant
from emdsl.language.domains.unit_product import UnitProduct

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
