"""What a displayed line claims. It is kept beside the typeset line, so that it can be evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sympy import Expr, S

from emdsl.algebra.symbols import Index
from emdsl.derive.definitions import Definition
from emdsl.language.model.ir import Model


@dataclass(frozen=True, kw_only=True)
class Equation:
    sides: tuple[Expr, ...]
    relations: str = ""  # the signs between the first sides; the rest are "="
    axes: tuple[Index, ...] = ()  # that matrix notation leaves out
    up_to: Expr | None = None  # it ends in "+ const", which does not hold this
    over: tuple[Index, ...] = ()  # the classes over which a "∝" is scaled to add up to one
    given: tuple[Definition, ...] = ()  # it holds once these parameters are put in
    root: tuple[Definition, ...] = ()  # its last side is 0, which the others are at these values
    computed: tuple[Definition, ...] = ()  # whole arrays, of which it states a case or a block


def equal(*sides: Expr | int, axes: Sequence[Index] = (), **more: Any) -> Equation:
    """A side that repeats another is left out."""
    return Equation(sides=tuple(dict.fromkeys(S.Zero + side for side in sides)), axes=tuple(axes), **more)


def defining(model: Model, definition: Definition, *further: Expr) -> Equation:
    """As a vector or a matrix, where its last indices are not the columns of independent variables."""
    ref, columns = definition.ref, {variable.axis for variable in model.observed if variable.independent}
    axes = [index for index in ref.indices if index.kind == "plain" and index not in columns][-2:]
    return equal(ref, definition.value, *further, axes=axes if ref.array.look and ref.array.look.letter != "N" else ())
