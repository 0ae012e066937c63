"""Rows that belong together: those of a group, and the steps of a series."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from emdsl.algebra.symbols import ROW
from emdsl.engine.rows import take, with_cells
from emdsl.errors import DataError, quote
from emdsl.model.ir import Model
from emdsl.runtime.blocks import Block, in_groups

Names = Mapping[str, list[str]]  # each variable's columns


def is_observed(model: Model, rows: Block) -> np.ndarray:
    """Whether a row has any outcome."""
    gaps = [np.isnan(np.atleast_2d(rows[variable.name])).all(0) for variable in model.observed]
    return ~np.logical_and.reduce(gaps)


def has_group(rows: Block) -> np.ndarray:
    """Whether a row has a place: its group is named, or the model has none."""
    return np.ones(len(rows), bool) if rows.labels is None else rows.labels.astype(bool)


def grouped(model: Model, rows: Block, columns: Names) -> Block:
    """With each group's rows together, and the first of each marked."""
    if not model.ties_rows:
        return rows
    if rows.labels is not None:
        numbers: dict[str, int] = {}
        codes = np.array([numbers.setdefault(label, len(numbers)) for label in rows.labels.tolist()])
        rows = in_groups(rows, codes)
    else:
        rows = replace(rows, first=np.arange(len(rows)) == 0)
    if model.chain:
        rows = _with_gaps_bridged(model, rows, columns)
    if model.group:
        _check_constant(model, rows, columns)
    return replace(rows, labels=None)


def _whose(model: Model, rows: Block, row: int) -> str:
    return "the series" if rows.labels is None else f"{model.group} {quote(rows.labels[row])}"


def _check_constant(model: Model, rows: Block, columns: Names) -> None:
    latents = [latent for latent in model.latents if latent.group and not latent.is_chain]
    for name in sorted({array.name for latent in latents for array in latent.parents if array.role == "data"}):
        table = np.atleast_2d(rows[name])
        changes = np.argwhere((table[:, 1:] != table[:, :-1]) & (np.diff(rows.group) == 0))
        if len(changes):
            column, row = changes[0]
            cause = f"the column {quote(columns[name][column])} changes within {_whose(model, rows, row)}"
            raise DataError(f"{cause}, but a latent that is drawn once per {model.group} depends on it")


def _with_gaps_bridged(model: Model, rows: Block, columns: Names) -> Block:
    """A step with no outcome may lack covariates too.

    Those that only the outcome depends on are then never used, so any of the series' values can stand in. One that a
    latent depends on ends the series.
    """
    gaps = {v: np.isnan(np.atleast_2d(rows[v.name])) for v in model.read if v.kind == "data"}
    if not any(own.any() for own in gaps.values()):
        return rows
    series, starts = rows.group, rows.starts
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
                where = _whose(model, rows, gap)
                raise DataError(
                    f"the column {quote(name)} is missing in step {gap - starts[series[gap]] + 1:,} of {where}. "
                    "A latent depends on it, so the later steps cannot do without it."
                )
    source = np.where(incomplete & kept, donor, steps)
    return take(with_cells(rows, {own.name: rows[own.name][..., source] for own in gaps}), np.flatnonzero(kept))
