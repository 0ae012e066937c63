"""What a log joint is made of: its terms, and the unknowns in them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sympy import Expr, Mul, S

from emdsl.algebra.calculus import degree
from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import (
    arrays,
    free,
    holds,
    refs,
    rename,
    substitute,
    walk,
)
from emdsl.algebra.nodes import Binder, Pick
from emdsl.algebra.plates import Plates, unit_of
from emdsl.algebra.symbols import ROW, Array, Index, Ref
from emdsl.derive.shapes import Shape
from emdsl.language.laws import Cases, Law, Point, Window, multiplier_of
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable

When = tuple[tuple[Index, int], ...]


@dataclass(frozen=True)
class Term:
    """`body`, once for each value of `plates`, where the indices in `when` have those values."""

    owner: Variable
    plates: Plates
    when: When
    body: Expr
    is_transition: bool = False  # it counts with the moves of a discrete chain, from the second row on

    @property
    def unit(self) -> Index:
        return unit_of(self.plates)

    @property
    def indices(self) -> set[Index]:
        return {*free(self.body), *dict(self.when)}


@dataclass(frozen=True)
class Class:
    """A discrete unknown, to be enumerated by `index`."""

    variable: Variable
    entry: Ref
    index: Index
    plates: Plates
    previous: Index | None = None  # in a chain, the state of the row before

    @property
    def value(self) -> Expr:
        assert self.variable.states
        return self.index + self.variable.states[0] - 1

    @property
    def before(self) -> "Class":
        """A chain's state in the row before."""
        assert self.previous
        return Class(self.variable, rename(self.entry, {ROW: ROW - 1}), self.previous, self.plates)


@dataclass(frozen=True)
class Continuous:
    """A continuous unknown: a latent, or the missing cells of an observed variable."""

    variable: Variable
    array: Array
    plates: Plates
    is_linked: bool = field(default=False, kw_only=True)  # across its units, by a chain or by crossed groups
    is_long: bool = field(default=False, kw_only=True)  # if it has many entries, of which a row reads a few
    is_apart: bool = field(default=False, kw_only=True)  # its entries are a plate, though each has several columns

    @classmethod
    def of(cls, model: Model, variable: Variable) -> "Continuous":
        array = replace(variable.array, role="latent")
        if _is_apart(model, variable):
            return cls(variable, array, (*model.plates(variable), *variable.axes), is_apart=True)
        plates, is_long = plates_of_unknown(model, variable), _is_long(model, variable)
        return cls(variable, array, plates, is_linked=_is_linked(model, variable), is_long=is_long)

    @property
    def is_real(self) -> bool:
        return (self.array.low, self.array.high) == (-math.inf, math.inf)

    @property
    def axis(self) -> Index | None:
        """The axis along which its entries are integrated out together."""
        return None if self.variable.axis in self.plates else self.variable.axis

    @property
    def axes(self) -> tuple[Index, ...]:
        return self.variable.axes if self.axis else ()

    @property
    def size(self) -> Expr:
        return Mul(*(axis.size for axis in self.axes))

    def place(self, positions: Sequence[Expr]) -> Expr:
        """Returns an entry's place in the vector of them all, in which the last axis runs fastest."""
        place = S.One
        for axis, position in zip(self.axes, positions):
            place = (place - 1) * axis.size + position
        return place

    def lettered(self, letter: str) -> tuple[Ref, tuple[Index, ...]]:
        """Returns its entry, and its axes, with indices that are named after this letter."""
        axes = tuple(Index(letter + "'" * at, axis.size) for at, axis in enumerate(self.axes))
        return rename(self.entry, dict(zip(self.axes, axes))), axes

    @property
    def entry(self) -> Ref:
        return self.at(self.variable.entry)

    def at(self, cell: Ref) -> Ref:
        """Returns the unknown for an entry of its variable. The rows of a group all hold the group's outcome."""
        variable = self.variable
        return self.array[cell.indices if variable.unit == variable.held_by else (*cell.indices[:-1], variable.unit)]

    @property
    def needs_nodes(self) -> bool:
        """Whether no exact elimination takes it, whatever its terms. Patterns of missing cells are those of rows."""
        return not self.is_linked and (self.is_apart or self.variable.unit != self.variable.held_by)

    def replaced_by(self, value: Expr, expr: Expr) -> Expr:
        """Returns the expression with each entry of this unknown replaced by the matching entry of `value`."""
        return substitute(expr, self.array, lambda ref: rename(value, dict(zip(self.entry.indices, ref.indices))))


@dataclass(frozen=True)
class Behind(Continuous):
    """An unknown behind what one outcome recorded, and in no other line. Averaging it out leaves `recorded`."""

    outcome: Variable = field(compare=False)
    recorded: tuple[Term, ...] = field(compare=False)


@dataclass(frozen=True)
class TrueValue(Behind):
    """A value that is only known to lie in a window. Each window stands under the condition for a row to have it."""

    shape: Shape
    windows: Mapping[Expr, Window] = field(compare=False)


@dataclass(frozen=True)
class Tally(Behind):
    """A count or a sum in which the log joint is linear. The terms of `mean` add up to its posterior mean."""

    mean: tuple[Term, ...] = field(compare=False)


@dataclass(frozen=True)
class Joint:
    terms: tuple[Term, ...]
    classes: tuple[Class, ...]
    continuous: tuple[Continuous, ...]
    lookups: tuple[tuple[Index, Expr], ...]  # each with the position that a row's data gives it
    holds_once: bool = False  # whether the latents that are drawn once keep their law, and learn nothing from the rows

    @property
    def unknowns(self) -> tuple[Class | Continuous, ...]:
        return *self.classes, *self.continuous

    @property
    def hidden(self) -> list[Variable]:
        return list(dict.fromkeys(unknown.variable for unknown in self.unknowns))

    @property
    def in_equations(self) -> list[Array]:
        """The parameters of equations that have no noise. The complete data would leave them no freedom."""
        bodies = (term.body for term in self.terms if holds(term.body, multiplier_of(term.owner.array)))
        return list(dict.fromkeys(array for body in bodies for array in arrays(body, "param")))

    @property
    def true_values(self) -> dict[str, TrueValue]:
        return {u.variable.name: u for u in self.behind if isinstance(u, TrueValue) and u.variable.censoring}

    @property
    def behind(self) -> list[Behind]:
        return [unknown for unknown in self.continuous if isinstance(unknown, Behind)]

    def hides_rows(self, variable: Variable) -> bool:
        """Tells whether the rows that its truncation hid are among the unknowns."""
        return variable.kind == "observed" and any(isinstance(u, Tally) and u.variable is variable for u in self.behind)


def becomes_latent(model: Model, variable: Variable) -> bool:
    """Tells whether a missing cell leaves an unknown behind, or only drops a factor.

    In a line that needs earlier rows it drops every factor that needs the cell.
    """
    may_have_part = variable.axis and not (variable.independent or variable.is_composition)
    return not variable.reach and bool(model.children(variable) or may_have_part)


def _is_linked(model: Model, variable: Variable) -> bool:
    is_beside_states = model.has_curved_states and variable.kind == "latent" and variable.array.low == -math.inf
    return variable.is_chain or is_beside_states or model.is_joint and variable.unit != ROW


def _is_long(model: Model, variable: Variable) -> bool:
    """Tells whether labels index it, or it has two axes, or a finer latent of that kind runs along its axis."""
    finer = (child for child in model.children(variable) if child.axis == variable.axis and child.unit != variable.unit)
    return bool(model.labelled_by(variable) or variable.second_axis) or any(_is_long(model, child) for child in finer)


def plates_of_unknown(model: Model, variable: Variable) -> Plates:
    """Returns a variable's plates, with its columns if each of those can be eliminated by itself."""
    may_part = variable.independent and not _is_linked(model, variable) and not _is_long(model, variable)
    if variable.axis and may_part and all(_column_by_column(variable, child) for child in model.children(variable)):
        return *model.plates(variable), variable.axis
    return model.plates(variable)


def _is_apart(model: Model, latent: Variable) -> bool:
    """Tells whether a vector needs nodes, and its entries are independent given what else its children depend on.

    So it is with `gamma[passage[j]]`. Of two such vectors in one line, the longer is integrated entry by entry.
    """
    if not _is_read_by_entry(model, latent):
        return False
    parents = {array for child in model.children(latent) for array in child.parents}
    for other in (v for v in model.variables if v.array in parents and v.law and v is not latent):
        if not set(plates_of_unknown(model, other)) <= set(model.plates(latent)):
            return False
    vectors = [v for v in model.latents if v.array in parents and _is_read_by_entry(model, v)]
    return latent is max(vectors, key=lambda v: model.known_size(v.axes[0].size) or math.inf)


def _is_read_by_entry(model: Model, latent: Variable) -> bool:
    """Tells whether each cell of a vector's children reads one entry, at a known place, and is no quadratic in it."""
    if latent.kind != "latent" or latent.states or latent.is_once or _is_linked(model, latent):
        return False
    if not latent.independent or latent.second_axis or latent.axis in plates_of_unknown(model, latent):
        return False
    is_exact = (latent.array.low, latent.array.high) == (-math.inf, math.inf)
    for child in model.children(latent):
        assert child.law
        density = child.law.log_density(child.draw)
        entry, *others = (ref for ref in refs(density) if ref.array == latent.array)
        if others or not _is_known(model, entry.indices[0], child) or child.kind == "latent":
            return False
        if becomes_latent(model, child):
            return False
        is_exact &= not child.censoring and degree(tidy(density), [latent.array]) <= 2
    return not is_exact


def _is_known(model: Model, place: Expr, child: Variable) -> bool:
    """Tells whether constants and the row's labels give one place for each cell of the child."""
    labels = {v.entry for v in model.covariates if not v.axis}
    is_given = all(ref.array.role == "const" or ref in labels for ref in refs(place))
    return is_given and free(place) <= {ROW, *(child.axes if child.independent else ())}


def _column_by_column(parent: Variable, child: Variable) -> bool:
    """Tells whether column d of the child depends on entry d of the parent alone."""
    assert child.law
    if not child.independent or child.axis != parent.axis:
        return False
    return all(
        node == parent.entry if isinstance(node, Ref) else parent.axis not in node.bound
        for node in walk(child.law.log_density(child.draw))
        if isinstance(node, Ref)
        and node.array == parent.array
        or isinstance(node, Binder)
        and holds(node, parent.array)
    )


def unless_fixed(law: Law, value: Expr) -> Expr:
    """Returns `value`, but in the cases where the law is a `Point`, that point."""
    if isinstance(law, Cases):
        return Pick(law.selector, *(unless_fixed(option, value) for option in law.options))
    return law["v"].body if isinstance(law, Point) else value
