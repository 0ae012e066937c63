"""The numerical integrals of a module, as the runtime wants them described."""

import math
from collections.abc import Iterable, Iterator

from sympy import Add, Expr, Mul

from emdsl.algebra.symbols import ROW, Index
from emdsl.codegen.numpy.text import dict_of, number, string, tuple_of
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.nodes import Nodes
from emdsl.derive.joint import Continuous
from emdsl.language.laws import Density
from emdsl.language.model.ir import Model


def printed(derivation: Derivation) -> Iterator[str]:
    if laplace := derivation.e_step.laplace:
        yield "MODES = {"
        for mode in laplace.modes.values():
            yield f"    {string(mode.array.name)}: lambda rows, sizes: {_shape(derivation.model, mode.indices)},"
        yield "}"
    if derivation.nodes:
        yield "INTEGRALS = ("
        for nodes in derivation.nodes:
            yield from (
                "    Integral(",
                *(f"        {argument}," for argument in _arguments(derivation, nodes)),
                "    ),",
            )
        yield ")"


def _arguments(derivation: Derivation, nodes: Nodes) -> Iterator[str]:
    """Yields the keyword arguments of one `Integral`."""
    model, expectation = derivation.model, derivation.expectation
    supports = {unknown.array.name: tuple_of(*map(number, _ends(unknown))) for unknown in nodes.values}
    shapes = (_shape(model, filter(None, [unknown.axis])) for unknown in nodes.values)
    yield f"name={string(nodes.name)}"
    yield f"supports={dict_of(supports)}"
    yield f"shapes=lambda sizes: {tuple_of(*shapes)}"
    yield f"batch=lambda rows, sizes: {_shape(model, nodes.batch)}"
    yield f"is_shared={nodes.is_shared}"
    if nodes.has_mixed_prior:
        yield "has_mixed_prior=True"
    names = {
        "cells": [unknown.array.name for unknown in nodes.values if unknown.variable.kind == "observed"],
        "outer": [other.name for other in derivation.nodes if other.index in nodes.batch],
        "inner": [other.name for other in derivation.nodes if nodes.index in other.batch],
    }
    yield from (f"{key}={tuple_of(*map(string, some))}" for key, some in names.items() if some)
    if not names["cells"]:
        return
    if nodes.batch[-1] != ROW:
        yield f"per={string(nodes.batch[-1].of)}"
    by_statistics = [*(sum_.ref.indices for sum_ in expectation.sums), *(m.batch for m in expectation.moments)]
    if any(nodes.index in indices for indices in by_statistics):
        yield "is_rigid=True"


def _shape(model: Model, indices: Iterable[Index]) -> str:
    def length(index: Index) -> str:
        if index.kind != "group":
            return "len(rows)" if index == ROW else _size(model, index.size)
        return f"len(rows.per({string(index.of)}).starts)" if model.has_inner_groups else "len(rows.starts)"

    return tuple_of(*map(length, indices))


def _ends(unknown: Continuous) -> tuple[float, float]:
    """Returns the range to integrate over. An angle's density repeats itself, so one turn has all of it."""
    if any(isinstance(law, Density) and law.distribution.is_angle for law in unknown.variable.branches):
        return -math.pi, math.pi
    return unknown.array.low, unknown.array.high


def _size(model: Model, size: Expr) -> str:
    if (known := model.known_size(size)) is not None:
        return str(known)
    if isinstance(size, Add | Mul):
        return f"({(' + ' if isinstance(size, Add) else ' * ').join(_size(model, part) for part in size.args)})"
    return f"sizes[{string(size.array.name)}]"
