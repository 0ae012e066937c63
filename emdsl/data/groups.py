"""Rows that belong together: those of a group, and the steps of a series."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from emdsl.algebra.symbols import ROW
from emdsl.engine.rows import take, with_cells
from emdsl.errors import DataError, quote
from emdsl.model.ir import Model
from emdsl.runtime.blocks import CLUSTER, Block, in_groups

Names = Mapping[str, list[str]]  # each variable's columns


class GroupError(DataError):
    """Of those that several buckets find, the one of lowest `rank` is that which the whole table would show."""

    def __init__(self, cause: str, rank: tuple = ()) -> None:
        super().__init__(cause)
        self.rank = rank


def is_observed(model: Model, rows: Block) -> np.ndarray:
    """Whether a row has any outcome."""
    tables = [np.atleast_2d(rows[variable.name]) for variable in model.observed]
    if any(not np.isnan(table[0].sum()) for table in tables):  # one full column settles it
        return np.ones(len(rows), bool)
    return ~np.logical_and.reduce([np.isnan(table).all(0) for table in tables])


def has_group(rows: Block) -> np.ndarray:
    """Whether a row has a place: its group is named, or the model has none."""
    is_text = rows.labels is not None and rows.labels.dtype == object
    return np.asarray(rows.labels, bool) if is_text else np.ones(len(rows), bool)


def numbered(labels: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The different labels in the order in which they come, and which of them each row has."""
    numbers: dict[str, int] = {}
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in labels.tolist()], np.intp)
    return list(numbers), codes


def together(rows: Block) -> Block:
    """With each group's rows together, and the first of each marked."""
    if rows.first is not None:
        return rows
    if rows.labels is None:
        return replace(rows, first=np.arange(len(rows)) == 0)
    if rows.labels.dtype == object:
        return in_groups(rows, numbered(rows.labels)[1])
    _, openings, codes = np.unique(rows.labels, return_index=True, return_inverse=True)
    return in_groups(rows, openings[codes])


def grouped(model: Model, rows: Block, columns: Names) -> Block:
    """As an E-step needs them: together, checked, and without their labels."""
    if not model.ties_rows:
        return rows
    rows = together(rows)
    if model.chain:
        rows = _with_gaps_bridged(model, rows, columns)
    if model.group:
        _check_constant(model, rows, columns)
        _check_nested(model, rows)
    return replace(rows, labels=None)


def _whose(model: Model, rows: Block, row: int) -> str:
    return "the series" if rows.labels is None else f"{model.group} {quote(str(rows.labels[row]))}"


def _opening(rows: Block, row: int) -> int:
    """Where in the table a row's group begins."""
    return 0 if rows.place is None else int(rows.place[rows.starts[rows.group[row]]])


def _check_constant(model: Model, rows: Block, columns: Names) -> None:
    latents = [latent for latent in model.latents if latent.group and not latent.is_chain]
    for name in sorted({array.name for latent in latents for array in latent.parents if array.role == "data"}):
        table = np.atleast_2d(rows[name])
        changes = np.argwhere((table[:, 1:] != table[:, :-1]) & (np.diff(rows.group) == 0))
        if len(changes):
            column, row = changes[0]
            cause = f"the column {quote(columns[name][column])} changes within {_whose(model, rows, row)}"
            rank = 1, name, int(column), _opening(rows, row)
            raise GroupError(f"{cause}, but a latent that is drawn once per {model.group} depends on it", rank)


def _check_nested(model: Model, rows: Block) -> None:
    if CLUSTER in rows.cells:
        for row in np.flatnonzero((np.abs(np.diff(rows[CLUSTER])) > 0) & (np.diff(rows.group) == 0))[:1]:
            cause = f"{_whose(model, rows, row)} has rows in several clusters, but a cluster must hold whole groups"
            raise GroupError(cause, (2, _opening(rows, row)))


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
    for turn, (variable, own) in enumerate(gaps.items()):
        if any(variable.array in latent.parents for latent in model.latents if latent.unit == ROW):
            end = first_in_series(own.any(0))
            kept &= steps < end
            if (cut_off := (steps > end) & is_observed(model, rows)).any():
                gap = end[cut_off.argmax()]
                name = columns[variable.name][own[:, gap].argmax()]
                where = _whose(model, rows, gap)
                raise GroupError(
                    f"the column {quote(name)} is missing in step {gap - starts[series[gap]] + 1:,} of {where}. "
                    "A latent depends on it, so the later steps cannot do without it.",
                    (0, turn, _opening(rows, gap)),
                )
    source = np.where(incomplete & kept, donor, steps)
    return take(with_cells(rows, {own.name: rows[own.name][..., source] for own in gaps}), np.flatnonzero(kept))
