"""Rows that belong together: those of a group, and the steps of a series."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from emdsl.algebra.symbols import ROW
from emdsl.data.groups.first_rows import with_stand_ins
from emdsl.data.groups.shared import in_every_row
from emdsl.data.tables.cells import numbered
from emdsl.errors import DataError, quote
from emdsl.language.model.groupings import Grouping, Nesting, nesting_from
from emdsl.language.model.ir import Model
from emdsl.language.model.ties import as_combination, stated_nesting
from emdsl.language.model.variables import Variable
from emdsl.rows.blocks import (
    BORROWED,
    CLUSTER,
    Block,
    as_one_unit,
    combinations_of,
    in_groupings,
    in_groups,
    straddling,
)
from emdsl.rows.handling import as_text, marked, with_cells

TIMES = {"t", "time", "date", "year", "quarter", "month", "week", "day", "wave", "period"}  # as names of groupings
Names = Mapping[str, list[str]]  # each variable's columns


class GroupError(DataError):
    """A fault in a group. Of those that several buckets find, the whole table would show that of lowest `rank`."""

    def __init__(self, cause: str, rank: tuple = ()) -> None:
        super().__init__(cause)
        self.rank = rank


def is_observed(model: Model, rows: Block) -> np.ndarray:
    """Marks the rows that have any outcome."""
    tables = [np.atleast_2d(rows[variable.name]) for variable in model.observed if variable.name in rows.cells]
    if not tables or any(not np.isnan(table[0].sum()) for table in tables):  # one full column settles it
        return np.ones(len(rows), bool)
    return ~np.logical_and.reduce([np.isnan(table).all(0) for table in tables])


def has_group(rows: Block) -> np.ndarray:
    """Marks the rows that name their group; or all, if the model has no groups."""
    is_text = rows.labels is not None and rows.labels.dtype == object
    return np.logical_and.reduce(np.atleast_2d(np.asarray(rows.labels, bool))) if is_text else np.ones(len(rows), bool)


def as_numbers(labels: np.ndarray) -> np.ndarray:
    """Returns a whole number for each row's label. Labels that are whole numbers stay as they are."""
    return numbered(labels)[1] if labels.dtype == object else labels


def steps_in(series: np.ndarray) -> np.ndarray:
    """Returns each row's place in its series, counted from 0."""
    order, steps = np.argsort(series, kind="stable"), np.empty(len(series), int)
    steps[order] = np.arange(len(series)) - np.searchsorted(series[order], series[order])
    return steps


def side_by_side(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the labels of the grouping columns as one array."""
    if len(columns) == 1:
        return columns[0]
    return np.array(list(map(as_text, columns)) if any(column.dtype == object for column in columns) else columns)


def codes_of(model: Model, rows: Block) -> dict[str, np.ndarray]:
    """Returns each row's group in each grouping, counted from 0."""
    assert rows.labels is not None
    columns = dict(zip(model.group_columns, map(as_numbers, np.atleast_2d(rows.labels))))
    return {grouping.name: combinations_of(*map(columns.__getitem__, grouping.columns)) for grouping in model.groupings}


def nesting_in(model: Model, codes: Mapping[str, np.ndarray]) -> Nesting:
    """Returns the nesting that the model states or the rows show. Of two groupings alike, the first is the outer."""
    holders = {name: set(outer_names) for name, outer_names in stated_nesting(model, may_cross=True)}
    for outer, inner in (*itertools.combinations(codes, 2), *itertools.combinations(reversed(list(codes)), 2)):
        if inner not in dict(nesting_from(holders))[outer] and not len(straddling(codes[inner], codes[outer])):
            holders[inner].add(outer)
    return nesting_from(holders)


def arranged(model: Model, rows: Block, codes: Mapping[str, np.ndarray]) -> Block:
    """Returns the rows sorted by several groupings. Refuses groups that are not nested as the model needs them."""
    for outer, inner in itertools.combinations(model.groupings, 2):
        if not outer.plate.follows(inner.plate):
            continue
        for row in straddling(codes[inner.name], codes[outer.name])[:1]:
            other = int((codes[inner.name] == codes[inner.name][row]).argmax())
            both = " and in ".join(_group_name(model, rows, at, outer) for at in (other, row))
            cause = f"{_group_name(model, rows, row, inner)} is found in {both}"
            rule = f"this model needs each {inner.name} to lie in one {outer.name}"
            advice = as_combination(outer, inner)
            if model.chain and model.chain.grouping == inner:
                rule += ", as a chain of classes cannot be crossed with other groups"
                advice += f". {_one_series_for_all(outer, inner)}"
            raise GroupError(f"{cause}, but {rule}. {advice}")
    rows = in_groupings(rows, {g.name: codes[g.name] for g in model.groupings}, model.sorted_by)
    return as_one_unit(rows) if model.is_one_unit else rows


def check_crossed_series(model: Model, rows: Block) -> None:
    """Refuses series that run through several groups of a grouping, where that looks like a slip of the model."""
    if not (model.timed and model.is_crossed):
        return
    codes, series = codes_of(model, rows), model.timed.grouping
    for other in (g for g in model.groupings if g != series and not (series and g.plate.follows(series.plate))):
        if other.name.casefold() in TIMES:
            continue
        cause = f"the series of {model.timed.name} would run through several groups of {other.name}"
        if series and series.name.casefold() in TIMES:
            raise GroupError(f"{cause}. {_one_series_for_all(other, series)}")
        cells = combinations_of(codes[other.name], *([codes[series.name]] if series else []))
        if all((np.diff(groups) >= 0).all() for groups in (cells, codes[other.name])) and cells[-1] < len(rows) / 2:
            fix = as_combination(other, series) if series else f"Add to its line: per {', '.join(other.columns)}"
            raise GroupError(f"{cause}, whose rows come one group after another. {fix}")


def _one_series_for_all(outer: Grouping, inner: Grouping) -> str:
    return (
        f"On a chain, `per {inner.name}` makes a series of each {inner.name}'s rows. For one series that moves from "
        f"{inner.name} to {inner.name}, leave that out, and give each {inner.name} a row and each {outer.name} a column"
    )


def together(model: Model, rows: Block) -> Block:
    """Returns the rows with those of each group together, and the first of each marked."""
    if rows.first is not None:
        return rows
    if model.group and (model.group_columns[1:] or model.is_one_unit):
        return arranged(model, rows, codes_of(model, rows))
    if rows.labels is None:
        return as_one_unit(rows)
    if rows.labels.dtype == object:
        return in_groups(rows, numbered(rows.labels)[1])
    _, openings, codes = np.unique(rows.labels, return_index=True, return_inverse=True)
    return in_groups(rows, openings[codes])


def labels_of(model: Model, rows: Block, grouping: Grouping) -> np.ndarray:
    """Returns the labels [column, group] of a grouping's groups, after those of the groups that hold them.

    The rows must have been brought together.
    """
    assert rows.labels is not None
    columns = list(map(model.group_columns.index, model.naming_columns(grouping)))
    return np.atleast_2d(rows.labels)[:, rows.per(grouping.name).starts][columns]


def grouped(
    model: Model, rows: Block, columns: Names, drop_incomplete: bool = False, *, is_predicted: bool = False
) -> Block:
    """Returns the rows as an E-step needs them: together, checked, and without their labels."""
    return replace(labelled_groups(model, rows, columns, drop_incomplete, is_predicted), labels=None)


def labelled_groups(model: Model, rows: Block, columns: Names, drop_incomplete: bool, is_predicted: bool) -> Block:
    if not model.ties_rows:
        return rows
    rows = together(model, rows)
    rows = in_every_row(model, rows, partial(_not_one_value, model, rows, columns), is_predicted)
    if model.is_series:
        rows = _with_gaps_bridged(model, with_stand_ins(model, rows), columns, drop_incomplete)
    if model.shared_plates:
        _check_constant(model, rows, columns)
        _check_clusters(model, rows)
    return rows


def _group_name(model: Model, rows: Block, row: int, grouping: Grouping | None = None) -> str:
    """Names a row's group in this grouping, or else in the innermost."""
    if rows.labels is None:
        return "the series"
    labels = dict(zip(model.group_columns, np.atleast_2d(rows.labels)[:, row]))
    return ", ".join(f"{name} {quote(str(labels[name]))}" for name in (grouping or model.groupings[-1]).columns)


def step_in_words(model: Model, rows: Block, row: int) -> str:
    return f"step {rows.steps(model.series)[row]:,.0f} of {_group_name(model, rows, row)}"


def _opening(rows: Block, row: int) -> int:
    """Returns the place in the table at which a row's group begins."""
    return 0 if rows.place is None else int(rows.place[rows.starts[rows.group[row]]])


def _check_constant(model: Model, rows: Block, columns: Names) -> None:
    """Refuses a covariate that changes within a group, if something that is drawn once per group depends on it."""
    for grouping in model.groupings:
        groups = rows.per(grouping.name)
        users = {array.name: v for v in model.variables if v.unit == grouping.plate for array in v.given}
        for name in sorted(users.keys() & rows.cells.keys()):
            table = np.atleast_2d(rows[name])
            for column, row in np.argwhere(~np.isclose(table, table[:, groups.starts[groups.group]], 0, 0, True))[:1]:
                group = _group_name(model, rows, row, grouping)
                cause = f"the column {quote(columns[name][column])} changes within {group}"
                rank = 1, name, int(column), _opening(rows, row)
                what = "a latent" if users[name].kind == "latent" else "an outcome"
                raise GroupError(f"{cause}, but {what} that is drawn once per {grouping.name} depends on it", rank)


def _not_one_value(
    model: Model, rows: Block, columns: Names, variable: Variable, name: str, column: int, row: int, verb: str
) -> GroupError:
    shown = columns[name][column] if name in columns else columns[variable.name][name == variable.ends[1].name]
    cause = f"the column {quote(shown)} {verb} {_group_name(model, rows, row, variable.grouping)}"
    rank = 1, name, column, _opening(rows, row)
    return GroupError(f"{cause}, but {variable.name} has one value per {variable.group}", rank)


def _check_clusters(model: Model, rows: Block) -> None:
    if CLUSTER not in rows.cells:
        return
    for row in np.flatnonzero((np.abs(np.diff(rows[CLUSTER])) > 0) & (np.diff(rows.group) == 0))[:1]:
        table = "a crossed table" if model.is_crossed else "a table whose rows share latents"
        group = table if model.is_one_unit else _group_name(model, rows, row, model.groupings[0])
        cause = f"{group} has rows in several clusters, but a cluster must contain whole groups"
        raise GroupError(cause, (2, _opening(rows, row)))


def _with_gaps_bridged(model: Model, rows: Block, columns: Names, drop_incomplete: bool) -> Block:
    """Returns the series with no gaps in their covariates, which a step with no outcome may have.

    A covariate that only the outcome depends on is never used there, so any of the series' values can stand in. One
    that a latent depends on ends the series.
    """
    gaps = {v: np.isnan(np.atleast_2d(rows[v.name])) for v in model.read if v.kind == "data" and v.name in rows.cells}
    if not any(is_gap.any() for is_gap in gaps.values()):
        return with_cells(rows, {BORROWED: np.zeros(len(rows))} if gaps else {})
    series, starts = rows.per(model.series).group, rows.per(model.series).starts
    steps = np.arange(len(series))

    def first_in_series(marked: np.ndarray) -> np.ndarray:
        return np.minimum.reduceat(np.where(marked, steps, len(steps)), starts)[series]

    incomplete = np.logical_or.reduce([is_gap.any(0) for is_gap in gaps.values()])
    donor = first_in_series(~incomplete)
    kept = donor < len(steps)
    if drop_incomplete:
        outcomes = [variable.name for variable in model.observed if variable.name in rows.cells]
        rows = with_cells(rows, {name: np.where(incomplete, np.nan, rows[name]) for name in outcomes})
    for turn, (variable, is_gap) in enumerate(gaps.items()):
        is_parent = any(variable.array in latent.parents for latent in model.latents if latent.unit == ROW)
        is_lost, why = is_gap.any(0), "The outcome there depends on it"
        if is_parent or variable.name in model.looked_back_at:
            is_lost = steps >= first_in_series(is_lost)
            kept &= ~is_lost
            why = f"A {'latent' if is_parent else 'later row'} depends on it, so the later steps cannot do without it"
            why += ". A step that --time has added needs a row of its own, or else --time none"
        for row in np.flatnonzero(is_lost & is_observed(model, rows))[:1]:
            gap = np.flatnonzero(is_lost & (series == series[row]))[0]
            name, step = columns[variable.name][is_gap[:, gap].argmax()], gap - starts[series[gap]] + 1
            cause = f"the column {quote(name)} is missing in step {step:,} of {_group_name(model, rows, gap)}. {why}."
            raise GroupError(cause, (0, turn, _opening(rows, gap)))
    source = np.where(incomplete & kept, donor, steps)
    borrowed = {covariate.name: rows[covariate.name][..., source] for covariate in gaps}
    return marked(with_cells(rows, borrowed | {BORROWED: 1.0 * incomplete}), kept)
