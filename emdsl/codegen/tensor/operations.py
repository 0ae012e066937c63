"""Everything that a tensor program can do. A back end implements these, and the algebra's special functions.

Each operation says what it gives, and from which operands. A letter in brackets is a labelled axis: one that the result
lacks is used up, and an operand is the same all along one that it lacks. `n` runs over the rows of a block.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from emdsl.language.domains import Domain


class Type(Enum):
    REAL = auto()
    POSITION = auto()  # a whole number that counts from 0, or a size
    TRUTH = auto()
    RECORD = auto()  # read with `Field`, or passed on whole
    TUPLE = auto()  # read with `Item`


class Source(Enum):
    CONST = auto()
    SIZE = auto()  # what the data have set
    PARAM = auto()
    STATISTIC = auto()
    POSTERIOR = auto()  # what the E-step left for this block
    DIRECTION = auto()  # in which a parameter moves, in Newton's method
    CELLS = auto()  # of a variable
    ROWS = auto()  # the block's own: weight, first, group, starts, steps, before and memory
    ASSIGNED = auto()  # the classes that a start gives to the rows, if any


class Arithmetic(Enum):
    """The functions of single numbers that are not among the algebra's special functions."""

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POWER = auto()
    NEGATE = auto()
    SQRT = auto()
    MODULO = auto()
    EQUAL = auto()
    DIFFER = auto()
    EXCEED = auto()
    BOTH = auto()
    SEEN = auto()  # (cell): it is not missing
    WITHIN = auto()  # (x, low, high, whole)
    INDICATOR = auto()  # (truth): 1 or 0
    MASK = auto()  # (truth, x): x, or 0 even if x is undefined
    REQUIRE = auto()  # (truth): 0 or minus infinity
    POSITION = auto()  # (a whole number)
    FALLING_ROOT = auto()  # (a, b, c): where a x^2 + b x + c turns negative
    UPHILL = auto()  # (root, old, slope, low, high): the root if it lies inside, or else a step along the slope
    SETTLE = auto()  # (new, old, low, high): the new value, stopped at the edges; the old one if it is undefined


RELATIONS = {
    Arithmetic.EQUAL,
    Arithmetic.DIFFER,
    Arithmetic.EXCEED,
    Arithmetic.BOTH,
    Arithmetic.SEEN,
    Arithmetic.WITHIN,
}


@dataclass(frozen=True)
class Operation:
    """Operations of one class with equal fields are equal. A subclass that adds a field must be a dataclass too."""

    gives: ClassVar[Type] = Type.REAL

    @property
    def type(self) -> Type:
        return self.gives


# Inputs and names


@dataclass(frozen=True)
class Number(Operation):
    value: float


@dataclass(frozen=True)
class Read(Operation):
    source: Source
    name: str
    of: str | int | None = None  # for a block's own: which of several groupings, or how many rows back


@dataclass(frozen=True, kw_only=True)
class Named(Operation):
    """The operand, under the name that the derivation has for it. A tuple has a name for each item."""

    names: tuple[str, ...]
    comment: str = ""
    is_param: bool = False  # it takes the place of the parameter of that name


@dataclass(frozen=True)
class Item(Operation):
    position: int


@dataclass(frozen=True)
class Field(Operation):
    name: str


# Shapes


class Length(Operation):
    """The length of its operand's last axis."""

    gives = Type.POSITION


class Numbers(Operation):
    """The numbers [i] from 1 up to its operand, a size."""


class Identity(Operation):
    """The identity matrix [i, j] whose size is its operand."""


class Arrange(Operation):
    """The operand with its axes in another order. Two axes with one label give their diagonal."""


class Repeat(Operation):
    """The first operand, repeated along the axes that it lacks. The other operands are the result's sizes."""


@dataclass(frozen=True)
class Slice(Operation):
    at: tuple[int | None, ...]  # the position along each axis, or None for all of it


@dataclass(frozen=True)
class Replace(Operation):
    """The first operand, with the second in place of a slice."""

    at: tuple[int | None, ...]


class Stack(Operation):
    """The operands [...] along a new first axis [i, ...]."""


# Arithmetic


@dataclass(frozen=True)
class Map(Operation):
    """A function entry by entry."""

    function: Arithmetic | type  # or a function of `algebra/functions.py`

    @property
    def type(self) -> Type:
        if self.function is Arithmetic.POSITION:
            return Type.POSITION
        return Type.TRUTH if self.function in RELATIONS else Type.REAL


class Choose(Operation):
    """The option at a position, entry by entry: from the position, and the options."""


class Sum(Operation):
    """The sum of the product of its one or two operands, over the axes that the result lacks."""


class LogSumExp(Operation):
    """The log of the sum of exponentials [...]: from logs [i, ...]."""


class Take(Operation):
    """Entries of a table [..., a, b]: from the table, and for each of a, b the position at each entry of the result."""


class SumByLevel(Operation):
    """Sums [..., a, b]: from terms [..., n] of rows or groups, and for each of a, b the positions [n] and its size.

    The positions may all be [c, n] instead, beside terms [..., c, n].
    """


class SumByGroup(Operation):
    """Sums [..., g]: from terms [..., n], and the row at which each group starts."""


@dataclass(frozen=True)
class Matrix(Operation):
    """A function of each positive definite matrix [..., i, j]."""

    function: str  # log_det, inverse, cholesky, whitener (the inverse of that) or symmetric (its symmetric part)


@dataclass(frozen=True)
class OfMatrices(Operation):
    """A kernel of `numerics/matrix_functions.py`, whose operands have their axes in the order of the labels."""

    kernel: str


# Sums that have a faster or a more accurate way than their formulas


@dataclass(frozen=True)
class Columns(Operation):
    """Columns [d, n] or one [n], made ready for `Distance` and `ColumnMoments`."""

    gives = Type.RECORD
    crossed: bool  # whether products of different columns are needed


class Distance(Operation):
    """Squared distances [..., n]: from `Columns`, a mean [..., d], and weights [..., d] or a whitener [..., d, e]."""


class ColumnMoments(Operation):
    """The fields of `Moments`: from `Columns`, and weights [..., n]."""

    gives = Type.RECORD


@dataclass(frozen=True, kw_only=True)
class Moments(Operation):
    """The fields `means`, `scatters`, and `resolved`: the scatters with zeros for a feature that is constant.

    From each level's positions and size, a weight [..., n], and features [..., n] or [..., f, n]. The first labels are
    those of the batch, and the next is n's.
    """

    gives = Type.RECORD
    levels: int
    batch: int


class Labels(Operation):
    """Labels [n] or [d, n] made ready for look-ups: from them, their number, and each level's positions and size."""

    gives = Type.RECORD


@dataclass(frozen=True)
class LookUp(Operation):
    """Each label's entry [..., (d,) n], or zero: from `Labels`, and a table [..., *levels, (d,) c]."""

    adds_columns: bool


@dataclass(frozen=True)
class Count(Operation):
    """A table [..., *levels, (d,) c]: from `Labels`, and weights [..., n] or, by column, [..., d, n]."""

    by_column: bool


# The E-step's operations, as `derive/elimination/operations.py` has them


@dataclass(frozen=True)
class Normalise(Operation):
    """The posterior and the log of its divisor: from a log joint whose first axes are classes, and those assigned."""

    gives = Type.TUPLE
    classes: int


@dataclass(frozen=True)
class ForwardBackward(Operation):
    """The fields `states`, `evidence`, `pairs`, `moves` (the pairs, summed over the rows) and `path`.

    From a log joint [k, ..., n], log transitions [j, k, ..., (n)], the first rows, and the classes assigned.
    """

    gives = Type.RECORD
    is_constant: bool  # whether the transitions lack n


class Patterns(Operation):
    """Each row's pattern of missing cells, and for each operand the cells that each pattern lacks."""

    gives = Type.TUPLE


class Kalman(Operation):
    """The fields of `numerics/kalman.py`: from the first rows, and its ten matrices [..., i, j, n].

    A vector has one column, and what is the same in all rows has n = 1.
    """

    gives = Type.RECORD


@dataclass(frozen=True)
class Factorise(Operation):
    """The fields `log_det`, and `covariances` with an item for each link.

    From the block's memory, and for each link its entries [i, j, u] and the units' groups [u] on its two sides.
    """

    gives = Type.RECORD
    sides: tuple[tuple[tuple[int, int], tuple[int, int]], ...]


class Substitute(Operation):
    """An item [i, g] for each grouping: from `Factorise`, and a part of a vector for each side."""

    gives = Type.TUPLE


# The M-step's


class Proportions(Operation):
    """Counts over their total along the last axis: from the counts, and the old values for where there are none."""


class Solve(Operation):
    """The solution [..., i] of normal equations: from old values for what they leave open, the matrix, the vector."""


class Eigenvectors(Operation):
    """The orthogonal [..., i, j] with the least sum of w_j u_j' M u_j: from the old one, w [..., j], and M."""


class TurnPairs(Operation):
    """An orthogonal [..., i, j] with a lower sum of u_j' M_j u_j: from the old one, and M [..., j, i, i']."""


@dataclass(frozen=True, kw_only=True)
class Newton(Operation):
    """An item for each unknown, at the maximum of the program's objective in them: from the parameters `given`."""

    gives = Type.TUPLE
    unknowns: tuple[str, ...]
    given: tuple[str, ...]
    batch: int  # leading axes, along which the problems are separate
    domains: tuple[Domain, ...]
    is_one_step: bool
