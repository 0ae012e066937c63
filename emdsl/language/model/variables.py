"""A variable of the checked model, and the labels that its law can draw."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sympy import Expr, Tuple

from emdsl.algebra.evaluate import Values, evaluate
from emdsl.algebra.identities import bounds
from emdsl.algebra.indices import arrays, refs
from emdsl.algebra.symbols import ROW, TABLE, Array, Index, Ref, lag_of
from emdsl.errors import Span
from emdsl.language.laws import (
    Categorical,
    Dirichlet,
    Evolving,
    Flat,
    Formal,
    Law,
    Markov,
    Multinomial,
    Ordinal,
    Point,
    Tensor,
)
from emdsl.language.laws.law import Rng
from emdsl.language.model.censoring import Censoring
from emdsl.language.model.groupings import Grouping


@dataclass(frozen=True)
class Variable:
    array: Array
    kind: str  # data, latent or observed
    span: Span
    law: Law | None = None
    axis: Index | None = None  # runs over its columns
    independent: bool = False  # x[d in D], as against x[D]
    levels: Expr | None = None  # how many labels it has, if it is a column of labels
    grouping: Grouping | None = None
    columns: tuple[tuple[str, str | None], ...] = ()
    censoring: Censoring | None = None  # how it is recorded; `law` is the law of its true value
    is_once: bool = False  # for the whole table
    second_axis: Index | None = None  # of a latent e[i in N, 2], along which each e[i] is drawn as one vector
    origin: "Origin | None" = None  # of an outcome that was written as a function of latents

    @property
    def name(self) -> str:
        return self.array.name

    @property
    def is_chain(self) -> bool:
        return isinstance(self.law, Markov | Evolving)

    @property
    def is_in_time(self) -> bool:
        """Whether it runs along the rows, so that its grouping is that of the series."""
        return self.is_chain or self.kind == "observed" and bool(self.lagged)

    @property
    def group(self) -> str | None:
        return self.grouping.name if self.grouping else None

    @property
    def ends(self) -> tuple[Array, ...]:
        """The two columns between which it is known to lie, if it is recorded so."""
        return self.censoring.ends if self.censoring else ()

    @property
    def limits(self) -> Expr:
        """The lower and the upper limit at which it is censored. It has neither if it is not."""
        return self.censoring.limits if self.censoring else Tuple()

    @property
    def marks(self) -> tuple[Array, ...]:
        """The data that say whether its event was seen."""
        return arrays(self.censoring.event, "data") if self.censoring else ()

    @property
    def behind(self) -> tuple["Variable", ...]:
        """The latents of which it is a function. They are not among the model's variables."""
        return self.origin.latents if self.origin else ()

    @property
    def is_clipped(self) -> bool:
        """Whether it is censored by known limits, and in no other way."""
        return self.censoring is not None and not self.ends and self.censoring.event == 1

    @property
    def branches(self) -> tuple[Law, ...]:
        """The laws that it may be drawn from. Data have none."""
        return self.law.branches if self.law else ()

    @property
    def arguments(self) -> list[tuple[Formal, Tensor]]:
        """The arguments of all its branches."""
        return [argument for branch in self.branches for argument in branch.arguments]

    def has_branch(self, kind: type[Law]) -> bool:
        return any(isinstance(branch, kind) for branch in self.branches)

    @property
    def flat_rows(self) -> int:
        """The number of first rows in which it takes a flat value. A latent that is drawn once has one."""
        if not self.has_branch(Flat):
            return 0
        return self.law.opening if isinstance(self.law, Evolving) else 1

    @property
    def has_total(self) -> bool:
        """Whether its columns share out a total that is taken as given."""
        return self.has_branch(Multinomial)

    @property
    def is_composition(self) -> bool:
        """Whether its columns add up to something fixed, so that a row has all of them or none."""
        return self.has_total or self.has_branch(Dirichlet)

    @property
    def is_ordinal(self) -> bool:
        return self.levels is not None and self.has_branch(Ordinal)

    @property
    def unit(self) -> Index:
        """The plate for each member of which it is drawn once."""
        if self.is_once:
            return TABLE
        return self.grouping.plate if self.grouping and not self.is_in_time else ROW

    @property
    def held_by(self) -> Index:
        """The plate along which its array runs. An outcome of a group stands in each of the group's rows."""
        return self.unit if self.kind == "latent" else ROW

    @property
    def axes(self) -> tuple[Index, ...]:
        return tuple(filter(None, (self.axis, self.second_axis)))

    def width(self, known: Values) -> int:
        """Returns the number of entries in one of its values."""
        return math.prod(int(evaluate(axis.size, known)) for axis in self.axes)

    def column_count(self, known: Values) -> int:
        """Returns the number of columns that it is read from. An interval has one for each end."""
        return self.width(known) if self.axis else len(self.ends) or 1

    @property
    def entry(self) -> Ref:
        return self.array[(*self.axes, self.held_by)]

    @property
    def recorded_in(self) -> tuple[Array, ...]:
        """The variable's array, and those that say between which ends it lies or whether it was seen."""
        return self.array, *self.ends, *self.marks

    @property
    def draw(self) -> Tensor:
        """The tensor that its law is a density of."""
        return Tensor(self.entry, self.axes[self.independent :])

    @property
    def states(self) -> tuple[int, Expr] | None:
        """The first value and the number of values, if it has a fixed, finite set of them."""
        if self.levels is not None:
            return 1, self.levels
        if self.law is None or not self.law.support.whole:
            return None
        low, high = self.law.support.low, self.law.support.high
        if not low.is_Integer or high.is_infinite or any(ref.array.role not in ("const", "size") for ref in refs(high)):
            return None
        return int(low), high - low + 1

    def state_range(self, known: Values) -> range:
        """Returns the values that it can take. It must have `states`."""
        assert self.states
        first, count = self.states
        return range(first, first + int(evaluate(count, known)))

    @cached_property
    def parents(self) -> frozenset[Array]:
        """The arrays that its law depends on, but for earlier rows."""
        return frozenset(ref.array for ref in self.inputs if not lag_of(ref))

    @property
    def given(self) -> frozenset[Array]:
        """The arrays that its law depends on, and those of the limits at which it is censored."""
        return self.parents.union(arrays(self.limits))

    @cached_property
    def lagged(self) -> tuple[Ref, ...]:
        """The entries of earlier rows that it depends on."""
        return tuple(ref for ref in self.inputs if lag_of(ref))

    @property
    def reach(self) -> int:
        """The rows that must come before one in which its line adds a term. A chain has a state in every row."""
        return 0 if self.is_chain else max(map(lag_of, self.lagged), default=0)

    @cached_property
    def inputs(self) -> tuple[Ref, ...]:
        """The entries that its law depends on."""
        return self.law.inputs if self.law else ()


@dataclass(frozen=True)
class Origin:
    """An outcome's law as it was written, with the latents that have been integrated out of it."""

    point: Law
    latents: tuple[Variable, ...]

    def moments(self, y: Expr | None) -> list[tuple[Expr, Expr]]:
        """Returns each latent's mean and variance, given its parents, and given the outcome if there is one."""
        raise NotImplementedError

    def draws(self, y: Expr, table: Callable[..., np.ndarray], rng: Rng) -> list[np.ndarray]:
        """Draws the latents, given the outcome. `table` works out a formula along some axes and the rows."""
        raise NotImplementedError


def copied(law: Law) -> list[Array]:
    """Returns the arrays whose entries the law's point masses repeat."""
    values = [branch["v"].body for branch in law.branches if isinstance(branch, Point)]
    return [value.array for value in values if isinstance(value, Ref)]


def inflated_levels(law: Law) -> list[int]:
    """Returns the levels of an ordinal law, counted from 1, on which a `Point` beside it puts more mass."""
    most = max((bounds(branch.levels)[1] for branch in law.branches if isinstance(branch, Ordinal)), default=0)
    points = (bounds(branch["v"].body) for branch in law.branches if isinstance(branch, Point))
    return [int(low) for low, high in points if low == high and low % 1 == 0 and 1 <= low <= most]


def label_count(law: Law, variables: Mapping[Array, Variable]) -> Expr | None:
    """Returns the number of labels, if every branch draws a label or repeats one."""
    repeated = [variables[array].levels for array in copied(law) if array in variables]
    drawn = [branch.support.high for branch in law.branches if isinstance(branch, Categorical)]
    counts = [count for count in (*drawn, *repeated) if count is not None]
    if len(counts) + len(inflated_levels(law)) < len(law.branches):
        return None
    return max(counts, key=lambda count: (bounds(count)[1], str(count)))
