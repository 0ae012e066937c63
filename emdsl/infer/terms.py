"""What must be zero if a covariate term has no effect. It is read from the laws' arguments.

A coefficient is what multiplies a covariate, with any latent at its mean. Entries that labels choose must be equal.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from sympy import Expr, Mul, Tuple

from emdsl.algebra.calculus import degree
from emdsl.algebra.evaluate import Values, tabulate
from emdsl.algebra.indices import arrays, free, refs, rename, replaced, walk
from emdsl.algebra.nodes import Pick
from emdsl.algebra.symbols import Index, Ref, lag_of, ordered
from emdsl.data.columns.design import Design
from emdsl.derive.implied import NoFormula, conditional_mean
from emdsl.fit.record import Record
from emdsl.language.model.ir import Model
from emdsl.predict.integrand import expressions_in

Rows = Callable[[Values], np.ndarray]


class Effect(NamedTuple):
    term: str
    owners: str  # the parameters that it lies in
    rows: Rows
    variables: list[str]


def effects_in(model: Model, record: Record) -> Iterator[Effect]:
    arguments = (part for variable in model.variables if variable.law for part in expressions_in(variable.law))
    for node in dict.fromkeys(node for part in arguments for node in walk(part)):
        if isinstance(node, Mul):
            yield from _of_product(model, record, node)
        elif isinstance(node, Pick):
            yield from _of_list(record, *node.args)
    for (array, axis), choosers in model.choosers.items():
        if array.role == "param":
            entry, names = model.param(array.name).entry, [data.name for data in choosers]
            term = ", ".join(dict.fromkeys(column for name in names for column in record.columns[name]))
            rows = partial(tabulate, entry - rename(entry, {entry.indices[axis]: 1}), entry.indices)
            yield Effect(term, array.name, rows, names)


def _of_list(record: Record, position: Expr, *items: Expr) -> Iterator[Effect]:
    """Yields the effects of a label that chooses from a list, as in [0, delta][sex]."""
    names = [array.name for array in arrays(position, "data")]
    owners = ", ".join(array.name for array in arrays(Tuple(*items), "param"))
    if names and owners and not arrays(position, "latent") and not arrays(Tuple(*items), "data", "latent"):
        term = ", ".join(dict.fromkeys(column for name in names for column in record.columns[name]))
        for gap in (item - items[0] for item in items[1:]):
            yield Effect(term, owners, partial(tabulate, gap, ordered(free(gap))), names)


def _of_product(model: Model, record: Record, product: Expr) -> Iterator[Effect]:
    covariate = Mul(*(f for f in product.args if arrays(f, "data") and not arrays(f, "param", "latent")))
    cells = [ref for ref in refs(covariate) if ref.array.role == "data"]
    if not cells or (slope := _as_coefficient(model, product / covariate)) is None:
        return
    owners, names = ", ".join(array.name for array in arrays(slope, "param")), [cell.array.name for cell in cells]
    if len(cells) == 1 and (column := cells[0].indices[0]) in free(slope) and not lag_of(cells[0]):
        axes = [column, *ordered(free(slope) - {column})]
        for term, weights in _terms_of(record, names[0]):
            yield Effect(term, owners, partial(_weighted, weights, slope, axes), names)
    else:
        term = ":".join(dict.fromkeys(_named(record, cell) for cell in cells))
        yield Effect(term, owners, partial(tabulate, slope, ordered(free(slope))), names)


def _weighted(weights: np.ndarray, slope: Expr, axes: list[Index], values: Values) -> np.ndarray:
    return np.tensordot(weights, tabulate(slope, axes, values), 1)


def _named(record: Record, cell: Ref) -> str:
    columns, place = record.columns[cell.array.name], cell.indices[0]
    name = columns[int(place) - 1] if place.is_Integer else cell.array.name if columns[1:] else columns[0]
    return f"previous({name}{f', {lag_of(cell)}' * (lag_of(cell) > 1)})" if lag_of(cell) else name


def _terms_of(record: Record, name: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each of a variable's terms, with the weights [row, column] that give its effects."""
    if name not in record.designs:
        yield from zip(record.columns[name], np.eye(len(record.columns[name]))[:, None])
        return
    design = Design(**record.designs[name])
    for term in design.terms:
        yield ":".join(design.factors[factor] for factor in term), design.effects(term)


def _as_coefficient(model: Model, factor: Expr) -> Expr | None:
    """Returns the factor in real parameters alone, with an index for each class or label, if it is linear in those."""
    while variables := [ref for ref in refs(factor) if ref.array.role in ("data", "latent")]:
        variable = model.variable((ref := variables[0]).array.name)
        if variable.states and (variable.kind == "latent" or variable.levels is not None):
            value = Index(f"#{variable.name}", variable.states[1]) + variable.states[0] - 1
        elif variable.kind != "latent" or variable.is_chain or degree(factor, [ref.array]) > 1:
            return None
        else:
            try:
                value = rename(conditional_mean(variable), dict(zip(variable.axes, ref.indices)))
            except NoFormula:
                return None
        factor = replaced(factor, {ref: value})
    params = arrays(factor, "param")
    is_real = all(model.param(array.name).domain.is_real for array in params)
    return factor if is_real and degree(factor, params) == 1 else None
