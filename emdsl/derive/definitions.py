"""Derived quantities: their names, their definitions, and the sums of terms that they are made of."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from sympy import Add, Expr

from emdsl.algebra.indices import free, rename, substitute, total
from emdsl.algebra.nodes import Pick
from emdsl.algebra.plates import Plates, columns_of, unit_of, within
from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref, Role, independent, ordered
from emdsl.derive.joint import Term
from emdsl.language.model.ir import Model


@dataclass(frozen=True)
class Definition:
    ref: Ref
    value: Expr

    def at(self, entry: Ref) -> Expr:
        return rename(self.value, dict(zip(self.ref.indices, entry.indices)))


def inlined(expr: Expr, *definitions: Definition) -> Expr:
    for definition in definitions:
        expr = substitute(expr, definition.ref.array, definition.at)
    return expr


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
        self,
        name: str,
        look: Look,
        value: Expr,
        axes: Iterable[Index] = (),
        positive: bool = False,
        *,
        is_symmetric: bool = True,
    ) -> Definition:
        """Names a quantity of the E-step, indexed by `axes` and by whatever else it depends on."""
        axes = tuple(axes)
        indices = independent({*free(value), *axes})
        plain = [axis for axis in axes if axis.kind == "plain"]
        last = [index for index in ordered(indices) if index == ROW or index.follows_row]
        first = [index for index in ordered(indices) if index not in (*plain, *last)]
        mirrored = len(first) if len(plain) == 2 and is_symmetric else None
        return Definition(self.array(name, "posterior", look, positive, mirrored)[(*first, *plain, *last)], value)


def collect(model: Model, terms: Iterable[Term], plates: Plates) -> Expr:
    """Returns the sum of the terms for one member of `plates`; with none, for the whole table."""
    cases: dict[tuple[Index, ...], dict[tuple[int, ...], list[Expr]]] = {}
    bodies: dict[tuple, list[Expr]] = {}
    for term in terms:
        bodies.setdefault((term.plates, term.when), []).append(term.body)
    for (term_plates, when), parts in bodies.items():
        columns = [index for index in columns_of(term_plates) if index not in (*plates, *dict(when))]
        guards = {index: value for index, value in when if index.kind == "class" or index in plates}
        body = Add(*(total(rename(part, dict(when)), *columns) for part in parts))
        if term_plates and unit_of(term_plates) not in plates:
            body = within(body, unit_of(term_plates), unit_of(plates) if plates else None)
        cases.setdefault(tuple(guards), {}).setdefault(tuple(guards.values()), []).append(body)

    def choose(indices: tuple[Index, ...], table: dict[tuple[int, ...], list[Expr]], at: tuple[int, ...] = ()) -> Expr:
        if len(at) == len(indices):
            return Add(*table.get(at, []))
        values = range(1, (model.known_size(indices[len(at)].size) or 0) + 1)
        return Pick(indices[len(at)], *(choose(indices, table, (*at, value)) for value in values))

    return Add(*(choose(indices, table) for indices, table in cases.items()))
