"""Everything that a fit is, as plain values. The annotations are also the schema by which a saved fit is read."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import numpy as np
from msgspec import Meta

from emdsl.codegen.runtime.quadrature import RULE_LEVEL, RULE_MODES
from emdsl.data.columns.design import Function
from emdsl.language.model.groupings import Nesting

Count = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(ge=1, le=10**7)]
Positive = Annotated[int, Meta(gt=0)] | Annotated[float, Meta(gt=0)]  # a whole number stays one when it is read
ErrorKind = Literal["information", "sandwich", "bootstrap"]

# Why an entry has no standard error.
BOUNDARY, INFINITE = "on the boundary", "infinite"
UNIDENTIFIED, ROTATED = "not identified", "identified only up to a rotation"
FIXED = REFERENCE, CONSTANT, NO_LEVEL = "the reference", "a constant", "no such level"


class Grouping(TypedDict):
    per: str
    count: Annotated[int, Meta(gt=0)]
    within: list[str]  # the groupings that hold it


class Calendar(TypedDict):
    spelling: str
    scale: Annotated[str, Meta(pattern="^(numbers|seconds|months|(?=.*1)[01]{7})$")]
    unit: Positive


class Data(TypedDict):
    """The table that was fitted, and how it was read."""

    title: str
    rows: Annotated[int, Meta(gt=0)]
    groups: str | list[str] | None  # this, the weights, the cluster and the time are names of columns
    groupings: NotRequired[list[Grouping]]  # where the groups are in several columns
    weights: str | None
    cluster: NotRequired[str]
    sampling_weights: NotRequired[str]
    sampling_scale: NotRequired[Positive]
    drop_incomplete: NotRequired[bool]
    na: NotRequired[list[str]]
    time: NotRequired[str]
    calendar: NotRequired[Calendar]
    has_header: bool
    case: Literal["keep", "fold"]
    missing: list[str]  # the variables that have empty cells
    set_aside: list[str]
    notes: list[str]


class Starts(TypedDict):
    """What the search has shown."""

    tried: Count
    agreed: Count
    collapsed: Count
    sample: Count
    moves: NotRequired[Count]
    found_by: NotRequired[str]
    spurious: NotRequired[Count]


class Classes(TypedDict):
    shares: Annotated[list[float], Meta(min_length=1)]
    count: float
    entropy: float


class Coding(TypedDict):
    """The fields of a `Design`, which makes covariates from the table's columns."""

    sources: list[str]
    terms: list[list[int]]
    levels: list[list[str] | None]
    unused: list[list[str]]
    functions: NotRequired[list[Function]]


class Integration(TypedDict, total=False):
    """Laplace's method, or a rule of quadrature with its level and its modes. It is empty if the E-step is exact."""

    method: Literal["Laplace"]
    nodes: Count
    error: int | float | None
    correction: float  # of Laplace's approximation, which `loglik` includes
    level: Size
    modes: Annotated[int, Meta(ge=1, le=100)]


class Groups(TypedDict):
    """The posterior of each group's latents, with those of the groups that hold it. Groups run along the last axis."""

    per: str
    classes: list[str]
    latents: list[str]  # the others
    digests: list[Annotated[int, Meta(ge=0, lt=2**53)]]  # of the groups' labels
    shares: np.ndarray  # the joint probabilities of the classes
    means: np.ndarray  # of the latents' entries, given the classes
    covariances: np.ndarray
    slopes: NotRequired[dict[str, np.ndarray]]  # of the shares and then the means, after each parameter's own axes


class ErrorMethod(TypedDict, total=False):
    kind: ErrorKind
    clusters: Count
    replicates: Count


class SmallSample(TypedDict, total=False):
    """The estimates' law under the restricted likelihood. Entries are in the order of the table's rows."""

    shift: np.ndarray  # from each estimate to the restricted one
    root: np.ndarray  # [entry, axis], of their covariance. The coefficients' axes come first
    changes: np.ndarray  # [other axis, axis, axis]: the relative change of the coefficients' covariance along each
    t: dict[str, np.ndarray]  # of each estimate and derived value, against zero
    derived_df: dict[str, np.ndarray]


class Restriction(TypedDict, total=False):
    """The coefficients that a fit by REML integrates out."""

    coefficients: Count
    terms: list[str]  # of the covariates that they multiply
    adjustment: float  # what the integral adds to the log-likelihood at the estimates


class SelectionRow(TypedDict):
    consts: dict[str, Any]  # those that were varied, and among several models the name of one
    screened: NotRequired[bool]


class FailedRow(SelectionRow):
    error: str


class FittedRow(SelectionRow):
    loglik: float
    n_params: Count
    aic: float
    bic: float
    icl: float
    entropy: float | None
    smallest_class: float | None
    agreed: Count
    tried: Count
    converged: bool
    warnings: list[str]
    lrt_p: NotRequired[float]


LAPLACE = Integration(method="Laplace", nodes=1, error=None)


@dataclass(frozen=True, kw_only=True)
class Record:
    """Fields are saved in this order. One with a default is an optional key."""

    model: str
    n: Positive
    bic_n: Positive
    loglik: float
    n_params: Count
    converged: bool
    passes: Count
    backend: str
    params: dict[str, np.ndarray]
    updates: dict[str, Literal["closed-form", "numeric"]]
    trace: list[float]
    warnings: list[str]
    starts: Starts
    classes: dict[str, Classes]
    text: str
    consts: dict[str, int | float | list[Any]]
    set: dict[str, str]  # the consts that were overridden, as expressions
    sizes: dict[str, Size]
    columns: dict[str, list[str]]
    levels: dict[str, list[list[str]]]
    data: Data
    fixed: dict[str, list[list[int]]]  # entries that are zero by convention
    unidentified: dict[str, str]  # parameters with no standard error, each with the reason
    edges: list[tuple[str, list[int], bool]]  # a name, an entry, and whether it runs to infinity rather than to zero
    iterates: list[dict[str, np.ndarray]] = field(default_factory=list)  # the start, and each iteration
    se: dict[str, np.ndarray] = field(default_factory=dict)
    se_notes: dict[str, np.ndarray] = field(default_factory=dict)  # why an entry has no error
    vcov: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # in the order of the table's rows
    derived: dict[str, np.ndarray] = field(default_factory=dict)
    derived_se: dict[str, np.ndarray] = field(default_factory=dict)  # their notes are among `se_notes`
    se_method: ErrorMethod = field(default_factory=lambda: ErrorMethod())
    intervals: dict[str, np.ndarray] = field(default_factory=dict)  # the lower ends, and the upper ones
    designs: dict[str, Coding] = field(default_factory=dict)
    integration: Integration = field(default_factory=lambda: Integration())
    selection: list[dict[str, Any]] = field(default_factory=list)  # each is a `FittedRow` or a `FailedRow`
    groups: list[Groups] = field(default_factory=list)
    flat: dict[str, np.ndarray] = field(default_factory=dict)  # a move of the parameters that keeps the likelihood
    df: dict[str, np.ndarray] = field(default_factory=dict)  # NaN where infinite
    reml: Restriction = field(default_factory=lambda: Restriction())
    profiled: dict[str, list[str]] = field(default_factory=dict)  # each likelihood, with those whose intervals it gave
    held_vcov: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # with entries that only trade off
    small_sample: SmallSample = field(default_factory=lambda: SmallSample())

    @property
    def aic(self) -> float:
        return -2 * self.loglik + 2 * self.n_params

    @property
    def bic(self) -> float:
        return -2 * self.loglik + self.n_params * math.log(self.bic_n)

    @property
    def covariance(self) -> np.ndarray:
        """That by which any function that the data determine gets its error. NaN marks entries that have none."""
        return self.held_vcov if len(self.held_vcov) else self.vcov

    @property
    def iterations(self) -> int:
        return len(self.trace)

    @property
    def linked_sizes(self) -> dict[str, int]:
        """The sizes, with the rule of quadrature that the fit ended on."""
        rule = self.integration
        return self.sizes | ({RULE_LEVEL: rule["level"], RULE_MODES: rule["modes"]} if "level" in rule else {})

    @property
    def group_columns(self) -> list[str]:
        named = self.data["groups"]
        return [named] if isinstance(named, str) else named or []

    @property
    def nesting(self) -> Nesting:
        return tuple((grouping["per"], tuple(grouping["within"])) for grouping in self.data.get("groupings", ()))

    def sources(self, name: str) -> list[str]:
        """Returns the table's columns that a variable is made from."""
        return self.designs[name]["sources"] if name in self.designs else self.columns[name]


def plain(value: Any) -> Any:
    """Returns the value as strict JSON can hold it: NaN becomes null, and infinity the largest number."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else math.copysign(1e308, value)
    return value
