"""What a displayed line claims. It is kept beside the typeset line, so that it can be evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sympy import Expr, S

from emdsl.algebra.indices import arrays
from emdsl.algebra.nodes import Expm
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
    where: tuple[Definition, ...] = ()  # the shorthands in it, which move with the parameters


def equal(*sides: Expr | int, axes: Sequence[Index] = (), **more: Any) -> Equation:
    """Returns the equation between these sides, without any that repeats another."""
    return Equation(sides=tuple(dict.fromkeys(S.Zero + side for side in sides)), axes=tuple(axes), **more)


def shorthand(short: Definition) -> Equation:
    return equal(short.ref, short.value, axes=short.value.position if isinstance(short.value, Expm) else ())


def independent_columns(model: Model) -> set[Index | None]:
    """Returns the axes that are not set as vectors: those of independent cells, or of latents that a const picks."""
    inputs = (ref for variable in model.observed for ref in variable.inputs if ref.indices)
    picked = {ref.array for ref in inputs if arrays(ref.indices[0], "const")}
    return {v.axis for v in model.variables if v.independent and (v.kind == "observed" or v.array in picked)}


def defining(model: Model, definition: Definition, *further: Expr) -> Equation:
    """Returns a definition's equation, as a vector or a matrix along its last plain indices."""
    ref, columns = definition.ref, independent_columns(model)
    axes = [index for index in ref.indices if index.kind == "plain" and index not in columns][-2:]
    return equal(ref, definition.value, *further, axes=axes if ref.array.look and ref.array.look.letter != "N" else ())
