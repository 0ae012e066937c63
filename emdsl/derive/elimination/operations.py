"""What an E-step is computed from: formulas, and a few operations that are no formulas. A back end implements these."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from emdsl.algebra.symbols import Array, Index, Ref, size_symbol
from emdsl.derive.definitions import Definition
from emdsl.derive.joint import Class

PATTERNS = Index("o", size_symbol("#patterns"), "lookup", "#pattern")  # of missing cells
Side = tuple[int, int]  # the place of a plate in a sparse system, and for states how many rows back they lie
CHAIN, SYSTEM = "#chain", "#system"  # the keys of forward-backward and of a factorisation among an E-step's results


@dataclass(frozen=True, kw_only=True)
class Normalise:
    """Bayes' rule over the joint values of some classes, which are the first axes of `log_joint`."""

    classes: tuple[Class, ...]
    log_joint: Definition
    conditional: Ref
    evidence: Ref


@dataclass(frozen=True, kw_only=True)
class ForwardBackward:
    state: Class
    log_joint: Definition
    log_transition: Definition
    conditional: Ref
    evidence: Ref
    pair: Ref  # the posterior of a move
    path: Ref  # the most probable states


@dataclass(frozen=True, kw_only=True)
class Patterns:
    """Rows that lack the same cells share a level of `index`."""

    index: Index
    lacks: tuple[tuple[Array, Ref], ...]  # each observed variable, with the cells of it that a pattern lacks


@dataclass(frozen=True, kw_only=True)
class Kalman:
    """The filter and the smoother. Vectors run along the first of `axes`, and a single number has none."""

    axes: tuple[Index, ...]
    start_variance: Definition
    start: Definition  # the mean of a first state
    noise: Definition  # the variance of a later one, given the one before
    transition: Definition  # its mean is this times that one, plus the offset
    offset: Definition
    information: Definition  # a row's other terms are shift' x - x' information x / 2 in its state x
    shift: Definition
    loading: Definition  # the slope of the state in each entry's own noise
    flat: Definition  # 1 for the entries whose noise has an infinite variance in this row
    tied: Definition  # 1 for those that are seen to be zero
    has_loading: bool  # whether one entry's noise moves another in the same row
    is_singular: bool  # whether a predicted variance may have no inverse
    results: Mapping[str, Ref] = field(hash=False)  # by the names in `numerics/kalman.py`
    like: "Kalman | None" = None  # the filter whose variances it shares, if its means are the slopes of that one's

    @property
    def cases(self) -> tuple[Index, ...]:
        """The indices for each of whose values the recursion runs once."""
        return tuple(index for index in self.results["filtered"].indices[:-1] if index not in self.axes)

    @property
    def inputs(self) -> tuple[Definition, ...]:
        moves = self.start_variance, self.start, self.noise, self.transition, self.offset
        return *moves, self.information, self.shift, self.loading, self.flat, self.tied


@dataclass(frozen=True, kw_only=True)
class Link:
    """The entries of a precision that join the latents of two plates, or of one. Each unit adds to one block."""

    sides: tuple[Side, Side]
    axes: tuple[Index | None, Index | None]
    precision: Definition
    covariance: Ref  # the inverse, at the same entries

    @property
    def unit(self) -> Index:
        return self.covariance.indices[-1]


@dataclass(frozen=True, kw_only=True)
class Factorise:
    """One sparse precision, for all the groups of all these groupings, among which the rows may be one."""

    groupings: tuple[Index, ...]
    links: tuple[Link, ...]  # first each side's with itself, and among those the ones that lie no rows back
    log_det: Ref


@dataclass(frozen=True, kw_only=True)
class Substitute:
    """The inverse of that times a vector. Each side adds a part to the vector, and each grouping has a solution."""

    system: Factorise
    parts: tuple[Definition, ...]
    solutions: tuple[Ref, ...]


Operation = Definition | Normalise | ForwardBackward | Patterns | Kalman | Factorise | Substitute


def definitions_in(operation: Operation) -> tuple[Definition, ...]:
    match operation:
        case Normalise():
            return (operation.log_joint,)
        case ForwardBackward():
            return operation.log_joint, operation.log_transition
        case Patterns():
            return ()
        case Kalman():
            return operation.inputs
        case Factorise():
            return tuple(link.precision for link in operation.links)
        case Substitute():
            return operation.parts
    return (operation,)


def results_of(operation: Operation) -> tuple[Ref, ...]:
    """Returns the arrays that an operation gives besides its definitions."""
    match operation:
        case Normalise() | ForwardBackward():
            return operation.conditional, operation.evidence
        case Patterns():
            return tuple(ref for _, ref in operation.lacks)
        case Kalman():
            return tuple(operation.results.values())
        case Factorise():
            return operation.log_det, *(link.covariance for link in operation.links)
        case Substitute():
            return operation.solutions
    return ()
