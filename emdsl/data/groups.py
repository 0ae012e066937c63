"""Rows that belong together: those of a group, and the steps of a series."""

from collections.abc import Mapping

import numpy as np

from emdsl.algebra.symbols import ROW
from emdsl.data.columns import GROUP, WEIGHT
from emdsl.engine.datasets import take
from emdsl.errors import DataError, quote
from emdsl.model.ir import Model
from emdsl.runtime.blocks import Block, in_groups

Names = Mapping[str, list[str]]  # each variable's columns


def is_observed(model: Model, rows: Block) -> np.ndarray:
    """Whether a row has any outcome."""
    gaps = [np.isnan(np.atleast_2d(rows[variable.name])).all(0) for variable in model.observed]
    return ~np.logical_and.reduce(gaps)


def has_group(model: Model, rows: Block) -> np.ndarray:
    """Whether a row has a place: its group is named, or the model has none."""
    return rows[GROUP].astype(bool) if model.group else np.ones(len(rows[WEIGHT]), bool)


def grouped(model: Model, rows: Block, columns: Names) -> Block:
    """With each group's rows together, and "#first" marking where one begins."""
    if not model.group and not model.chain:
        return rows
    if model.group:
        numbers: dict[str, int] = {}
        codes = np.array([numbers.setdefault(label, len(numbers)) for label in rows[GROUP].tolist()])
        rows = {name: np.ascontiguousarray(array) for name, array in in_groups(rows, codes).items()}
    else:
        rows = rows | {"#first": np.arange(len(rows[WEIGHT])) == 0}
    if model.chain:
        rows = _with_gaps_bridged(model, rows, columns)
    if model.group:
        _check_constant(model, rows, columns)
    return {name: array for name, array in rows.items() if name != GROUP}


def _check_constant(model: Model, rows: Block, columns: Names) -> None:
    latents = [latent for latent in model.latents if latent.group and not latent.is_chain]
    for name in sorted({array.name for latent in latents for array in latent.parents if array.role == "data"}):
        table = np.atleast_2d(rows[name])
        changes = np.argwhere((table[:, 1:] != table[:, :-1]) & ~rows["#first"][1:])
        if len(changes):
            column, row = changes[0]
            cause = f"the column {quote(columns[name][column])} changes within {model.group} {quote(rows[GROUP][row])}"
            raise DataError(f"{cause}, but a latent that is drawn once per {model.group} depends on it")


def _with_gaps_bridged(model: Model, rows: Block, columns: Names) -> Block:
    """A step with no outcome may lack covariates too.

    Those that only the outcome depends on are then never used, so any of the series' values can stand in. One that a
    latent depends on ends the series.
    """
    gaps = {v: np.isnan(np.atleast_2d(rows[v.name])) for v in model.read if v.kind == "data"}
    if not any(own.any() for own in gaps.values()):
        return rows
    series, starts = np.cumsum(rows["#first"]) - 1, np.flatnonzero(rows["#first"])
    steps = np.arange(len(series))

    def first_in_series(marked: np.ndarray) -> np.ndarray:
        return np.minimum.reduceat(np.where(marked, steps, len(steps)), starts)[series]

    incomplete = np.logical_or.reduce([own.any(0) for own in gaps.values()])
    donor = first_in_series(~incomplete)
    kept = donor < len(steps)
    for variable, own in gaps.items():
        if any(variable.array in latent.parents for latent in model.latents if latent.unit == ROW):
            end = first_in_series(own.any(0))
            kept &= steps < end
            if (cut_off := (steps > end) & is_observed(model, rows)).any():
                gap = end[cut_off.argmax()]
                name = columns[variable.name][own[:, gap].argmax()]
                where = f"{model.group} {quote(rows[GROUP][gap])}" if model.group else "the series"
                raise DataError(
                    f"the column {quote(name)} is missing in step {gap - starts[series[gap]] + 1:,} of {where}. "
                    "A latent depends on it, so the later steps cannot do without it."
                )
    source = np.where(incomplete & kept, donor, steps)
    return take(rows | {variable.name: rows[variable.name][..., source] for variable in gaps}, np.flatnonzero(kept))
