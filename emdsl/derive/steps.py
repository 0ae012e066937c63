"""The E-step, as a list of eliminations. Each removes some unknowns from the log joint, and leaves their posterior."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from sympy import Add, Expr

from emdsl.algebra.indices import free, over_rows, rename, total
from emdsl.algebra.nodes import Pick
from emdsl.algebra.symbols import GROUP, ROW, Array, Index, Look, Ref, Role, ordered
from emdsl.derive.joint import Class, Continuous, Term
from emdsl.model.ir import Model


@dataclass(frozen=True)
class Definition:
    ref: Ref
    value: Expr


@dataclass(frozen=True)
class Enumeration:
    """Bayes' rule over the joint values of some classes, given the classes further out."""

    classes: tuple[Class, ...]
    log_joint: Definition
    conditional: Ref
    evidence: Ref


@dataclass(frozen=True)
class Chain:
    """Forward-backward. `pair` is the posterior of a move, and `path` holds the most probable states."""

    state: Class
    log_joint: Definition
    log_transition: Definition
    conditional: Ref
    evidence: Ref
    pair: Ref
    path: Ref

    @property
    def classes(self) -> tuple[Class, ...]:
        return (self.state,)


@dataclass(frozen=True)
class Conjugate:
    """A latent whose log joint is linear in the statistics of a known family."""

    unknown: Continuous
    family: str
    collected: tuple[tuple[Expr, Expr], ...]  # each statistic, with its coefficient
    parameters: tuple[Definition, ...]
    moments: tuple[tuple[Expr, Definition], ...]  # each statistic, with its expectation
    mean: Expr
    evidence: Definition
    power: Expr  # the family is that of the latent to this power

    @property
    def unknowns(self) -> tuple[Continuous, ...]:
        return (self.unknown,)


@dataclass(frozen=True)
class Gaussian:
    """Unknowns in which the log joint is `scale` times a quadratic, stacked along `axes` (none, for one number)."""

    unknowns: tuple[Continuous, ...]
    offsets: tuple[Expr, ...]
    axes: tuple[Index, ...]
    scale: Expr
    quadratic: Expr
    pattern: Index | None  # runs over the patterns of missing cells
    hidden: tuple[Ref, ...]  # for each observed variable, the cells that a pattern lacks
    definitions: tuple[Definition, ...]
    variance: Ref
    means: tuple[Ref, ...]


Step = Enumeration | Chain | Conjugate | Gaussian


class Names:
    """Derived arrays, each under a name of its own."""

    def __init__(self) -> None:
        self.taken: set[str] = set()

    def array(self, name: str, role: Role, look: Look, nonnegative: bool = False, mirrored: int | None = None) -> Array:
        unique = next(
            c for i in range(len(self.taken) + 1) if (c := name + (f"_{i + 1}" if i else "")) not in self.taken
        )
        self.taken.add(unique)
        return Array(unique, role, 0 if nonnegative else -math.inf, look=look, mirrored=mirrored)

    def define(
        self, name: str, look: Look, value: Expr, axes: Iterable[Index] = (), positive: bool = False
    ) -> Definition:
        """A quantity of the E-step, indexed by `axes` and by whatever else it depends on."""
        axes = tuple(axes)
        indices = {*free(value), *axes}
        if ROW in indices:
            indices = {index for index in indices if not index.follows_row}
        own = [axis for axis in axes if axis.kind == "plain"]
        last = [index for index in ordered(indices) if index == ROW or index.follows_row]
        first = [index for index in ordered(indices) if index not in (*own, *last)]
        mirrored = len(first) if len(own) == 2 else None  # every matrix of an E-step is symmetric
        return Definition(self.array(name, "posterior", look, positive, mirrored)[(*first, *own, *last)], value)


def unit_of(plates: tuple[Index, ...]) -> Index:
    return ROW if ROW in plates else GROUP


def collect(model: Model, terms: Iterable[Term], plates: tuple[Index, ...]) -> Expr:
    """The sum of the terms for one member of `plates`."""
    cases: dict[tuple[Index, ...], dict[tuple[int, ...], list[Expr]]] = {}
    bodies: dict[tuple, list[Expr]] = {}
    for term in terms:
        bodies.setdefault((term.plates, term.when), []).append(term.body)
    for (own, when), parts in bodies.items():
        columns = [index for index in own if index.kind == "plain" and index not in (*plates, *dict(when))]
        guards = {index: value for index, value in when if index.kind == "class" or index in plates}
        body = Add(*(total(rename(part, dict(when)), *columns) for part in parts))
        if ROW in own and ROW not in plates:
            body = over_rows(body, GROUP)
        cases.setdefault(tuple(guards), {}).setdefault(tuple(guards.values()), []).append(body)

    def choose(indices: tuple[Index, ...], table: dict[tuple[int, ...], list[Expr]], at: tuple[int, ...] = ()) -> Expr:
        if len(at) == len(indices):
            return Add(*table.get(at, []))
        values = range(1, (model.known_size(indices[len(at)].size) or 0) + 1)
        return Pick(indices[len(at)], *(choose(indices, table, (*at, value)) for value in values))

    return Add(*(choose(indices, table) for indices, table in cases.items()))
