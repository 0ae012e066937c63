"""A table drawn from a fit or from chosen values, which `fit` can read again as it stands."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sympy import Expr

from emdsl.algebra.evaluate import Values, evaluate
from emdsl.data.columns.assignment import GROUP, assign, wanted_names
from emdsl.data.columns.design import SOURCES, Design
from emdsl.data.columns.request import Choices, Request
from emdsl.data.encoding import levels as labelling
from emdsl.data.encoding.census import census
from emdsl.data.encoding.encoder import Encoder, Levels
from emdsl.data.encoding.sizes import settled_sizes
from emdsl.data.groups.grouping import codes_of, grouped, nesting_in, side_by_side
from emdsl.data.output.columns import Columns, unused_name
from emdsl.data.sources.opening import Input, open_table
from emdsl.data.tables.cells import as_objects, values_of
from emdsl.data.tables.names import find
from emdsl.data.tables.table import Table
from emdsl.data.times.timeline import in_time
from emdsl.errors import DataError, UsageError, listing, plural
from emdsl.fit.record import Record
from emdsl.language.model import values
from emdsl.language.model.check import nested
from emdsl.language.model.ir import Model
from emdsl.language.model.sampling import as_given, begun_at, draw, draw_origins, flat_values, known_values
from emdsl.language.model.ties import stated_nesting
from emdsl.language.model.variables import Variable
from emdsl.predict.columns import entry_names
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.reading import reader
from emdsl.rows.blocks import Arrays, Block, combinations_of
from emdsl.rows.handling import by_row, joined, spelt_out, take, with_cells

MAX_CELLS = 500_000_000
# Where neither a fit nor a table says: the rows, those of a group, and the groups of a group.
ROWS, GROUP_SIZE, BRANCHING = 100, 10, 3
TIME = "#time "  # among the cells, before the name of the column by which the series were sorted


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """All that a draw takes as given."""

    params: Arrays
    sizes: Mapping[str, int]
    columns: Mapping[str, list[str]]
    levels: Levels
    designs: Mapping[str, Design]
    groups: Sequence[str]  # the names of their columns
    given: Block | None  # covariates and groups, from a table
    rows: int = ROWS
    group_sizes: Mapping[str, float] = field(default_factory=dict)  # the rows in a group of each grouping
    flat: Arrays = field(default_factory=dict)  # the values of latents that have no law to be drawn from


def scenario_of_fit(model: Model, record: Record, data: Any) -> Scenario:
    covariates, given = _covariates(model, data), None
    outcomes = [variable for variable in model.observed if _bears_on_a_draw(variable)]
    if data is not None and (covariates or model.group or outcomes):
        optional = [*(outcome.name for outcome in outcomes), *model.group_columns] if covariates or outcomes else []
        table, encoder = reader(model, record, data, [*covariates, *model.events, *outcomes], optional=optional)
        if encoder.group_names and (lacking := [c for c in model.group_columns if c not in encoder.group_names]):
            raise DataError(f"{table.title} has no column for {listing(lacking)}. Give all the groups, or none.")
        given = _rows(table, encoder)
    return replace(scenario_without_rows(model, record), given=given)


def scenario_without_rows(model: Model, record: Record) -> Scenario:
    counts: dict[str, float] = {grouping["per"]: grouping["count"] for grouping in record.data.get("groupings", ())}
    counts = counts or ({model.group: record.n} if model.group else {})
    return Scenario(
        params=record.params,
        sizes=record.sizes,
        columns=record.columns,
        levels=record.levels,
        designs={name: Design(**coding) for name, coding in record.designs.items()},
        groups=record.group_columns,
        given=None,
        rows=record.data["rows"],
        group_sizes={name: record.data["rows"] / count for name, count in counts.items()},
    )


def scenario_of_values(model: Model, chosen: Mapping[str, Any], data: Any, request: Request) -> Scenario:
    values.check_names(model, {name: chosen[name] for name in chosen if name not in [v.name for v in model.flat]})
    if lacking := [param.name for param in model.params if param.name not in chosen]:
        raise UsageError(f"no value is given for {listing(lacking)}. Give each one, as in --param {lacking[0]}=...")
    covariates, known = _covariates(model, data), values.sizes_set_by(model, chosen)
    table, encoder = _read(model, covariates, data, request, known) if data is not None else (None, None)
    sizes = encoder.sizes if encoder else settled_sizes(model, known)
    numbers = model.known(sizes)
    params = values.checked(model, sizes, {param.name: chosen[param.name] for param in model.params}, "the value")
    columns = dict(encoder.columns) if encoder else {}
    for variable in (v for v in (*model.observed, *model.events) if v.name not in columns):
        columns[variable.name] = _column_names(variable, variable.column_count(numbers))
    return Scenario(
        params=params,
        sizes=sizes,
        columns=columns,
        levels=encoder.levels if encoder else {},
        designs=encoder.designs if encoder else {},
        groups=columns.get(GROUP, model.group_columns),
        given=_rows(table, encoder) if table and encoder and encoder.positions else None,
        flat=dict(_flat_values(model, numbers, chosen)),
    )


def _flat_values(model: Model, known: Values, chosen: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    for latent in (latent for latent in model.flat if latent.name in chosen):
        value, shape = chosen[latent.name], (*(int(evaluate(a.size, known)) for a in latent.axes), latent.flat_rows)
        if np.size(value) not in (1, np.prod(shape)) or not np.isfinite(value).all():
            raise UsageError(f"the value of {latent.name} must be {plural(int(np.prod(shape)), 'finite number')}")
        yield latent.name, np.resize(value, shape)


def with_flat_values(scenario: Scenario, fitted: FittedModel, rows: Block) -> Scenario:
    """Gives the flat latents their posterior means for these rows."""
    means = fitted.problem(rows).latents(fitted.record.params, rows).posteriors
    return replace(scenario, flat=flat_values(fitted.model, rows, means))


def _bears_on_a_draw(outcome: Variable) -> bool:
    """Tells whether a table's outcome is needed: to show how it is censored, or to open its series."""
    return bool(outcome.censoring or outcome.reach)


def _covariates(model: Model, data: Any) -> list[Variable]:
    covariates = [variable for variable in model.read if variable in model.covariates or variable.has_total]
    if covariates and data is None:
        given = listing(f"the totals of {v.name}" if v.has_total else v.name for v in covariates)
        raise UsageError(f"the model takes {given} as given, so sampling needs a table that has them (--data FILE)")
    return covariates


def _read(
    model: Model, covariates: list[Variable], data: Any, request: Request, known: dict[Expr, int]
) -> tuple[Table, Encoder]:
    """Columns are chosen as `fit` would choose them, so an outcome that the table has is not taken for a covariate."""
    source, choices = Input.of(data), request.columns
    table = open_table(source, wanted_names(model, request))
    outcomes = [v for v in (*model.events, *model.observed) if not v.has_total and _is_named(v, table, choices)]
    has_groups = not covariates or any(name in choices or find(table, name) is not None for name in model.group_columns)
    assignment = assign([*covariates, *outcomes], model.group_columns if has_groups else [], table, request)
    for variable in (outcome for outcome in outcomes if outcome.kind == "observed" and not _bears_on_a_draw(outcome)):
        del assignment.positions[variable.name]
        assignment.designs.pop(variable.name, None)
    encoder = Encoder.of(model, table, assignment, source.case == "fold")
    table = in_time(table, encoder, source)
    seen = labelling.labels_in(table, labelling.label_positions(encoder))
    encoder = labelling.with_levels(encoder, seen, census(table, encoder), source.case, known)
    for variable in covariates:
        if variable.levels in known and (count := len(encoder.levels[variable.name][0])) < known[variable.levels]:
            raise DataError(
                f"{table.title} has {plural(count, 'level')} of {variable.name}, "
                f"but the values given are for {known[variable.levels]}"
            )
    return table, encoder


def _is_named(variable: Variable, table: Table, choices: Choices) -> bool:
    name = variable.columns[0][0] if variable.columns else variable.name
    return variable.name in choices or variable.name in table.owners or find(table, name) is not None


def _rows(table: Table, encoder: Encoder) -> Block:
    """Returns the table's rows, which keep their times and the columns that their covariates are made from."""
    parts, times = [], {table.names.index(table.clock.name)} - {*encoder.used} if table.clock else set()
    for batch in table.batches(sorted({*encoder.used, *times})):
        (part, void), sources = encoder(batch), encoder.sources(batch) if encoder.designs else {}
        part = with_cells(part, {SOURCES + name: sources[name] for name in encoder.designs})
        part = with_cells(part, {TIME + table.names[at]: as_objects(values_of(batch.columns[at])) for at in times})
        parts.append(take(part, np.flatnonzero(~void)))
    if not any(parts):
        raise DataError(f"{table.title} has no rows")
    return spelt_out(joined(parts))


def _column_names(variable: Variable, count: int) -> list[str]:
    """Returns the names in a variable's `from`, where they can be told, and else x1, x2, ..."""
    names = [name for first, last in variable.columns for name in _run(first, last)]
    if len(names) == count:
        return names
    if not variable.axis:
        return [end.name for end in variable.ends] or [variable.name]
    names = [f"{variable.name}{at + 1}" for at in range(count)]
    if len(variable.columns) == 1 and (last := variable.columns[0][1]):
        names[0], names[-1] = variable.columns[0][0], last
    return names


def _run(first: str, last: str | None) -> list[str]:
    numbered = re.fullmatch(r"(\D*)(\d{1,6}) \1(\d{1,6})", f"{first} {last}")
    if not last or not numbered:
        return [first, last] if last else [first]
    stem, start, end = numbered.groups()
    return [f"{stem}{at:0{len(start)}}" for at in range(int(start), int(end) + 1)]


def simulated(
    model: Model, scenario: Scenario, n: int | None, seed: int, latents: bool = False
) -> tuple[Columns, Arrays]:
    """Returns a simulated table, and every variable as it was drawn."""
    if not (n is None or isinstance(n, int | np.integer) and n > 0) or seed < 0:
        raise UsageError("n must be a whole number above 0, and the seed must not be negative")
    if (n or 0) * sum(map(len, scenario.columns.values())) > MAX_CELLS:
        raise UsageError(f"a sample is limited to {MAX_CELLS:,} cells")
    # How values are censored is learnt from all the table's rows.
    rows = _given_rows(model, scenario, max(n, len(scenario.given)) if n and scenario.given and model.censored else n)
    table = Columns({name: column[:n] for name, column in _groups_and_times(model, scenario, rows)})
    if model.group_columns[1:]:  # a draw needs only what the model itself states
        model = nested(model, stated_nesting(model))
        model = nested(model, nesting_in(model, codes_of(model, rows)))
    rows = grouped(model, replace(rows, place=np.arange(len(rows))), scenario.columns, is_predicted=True)
    _warn_if_unbegun(model, rows, scenario.flat)
    known = known_values(model, scenario.params, scenario.sizes)
    begun = begun_at(model, rows, scenario.flat)
    drawn = draw(model, known, as_given(model, rows), rng := np.random.default_rng(seed), rows, begun)
    drawn |= draw_origins(model, known, rows, drawn, rng)
    assert rows.place is not None
    back = np.argsort(rows.place)[:n]
    for variable in (*model.read, *(model.latents + model.behind if latents else ())):
        for name, column in _columns_of(model, variable, scenario, rows, drawn).items():
            # Two variables may read one column, as competing risks do their time.
            is_shared = (variable.kind == "data" or variable.censoring and not variable.ends) and name in table
            table |= {} if is_shared else {unused_name(name, table): column[back]}
    return table, drawn


def _groups_and_times(model: Model, scenario: Scenario, rows: Block) -> Iterator[tuple[str, np.ndarray]]:
    if rows.labels is not None:
        yield from zip(scenario.groups, np.atleast_2d(rows.labels))
    for name in (name for name in rows.cells if name.startswith(TIME)):
        if scenario.given and (model.group or len(rows) <= len(scenario.given)):
            yield name.removeprefix(TIME), rows[name]
        else:
            warnings.warn("the sample is longer than the table's one series, so it has no times.", stacklevel=5)


def _warn_if_unbegun(model: Model, rows: Block, flat: Arrays) -> None:
    if lacking := [latent.name for latent in model.flat if latent.name not in flat]:
        cause = f"a flat distribution cannot be drawn from, so its stated mean stands in for {listing(lacking)}"
        fix = f"Give a fit its table with --data, or a model a value, as in --param {lacking[0]}=..."
        warnings.warn(f"{cause}. {fix}", stacklevel=4)
    if unbegun := [outcome.name for outcome in model.observed if outcome.reach and outcome.name not in rows.cells]:
        cause = f"the model does not explain the first values of {listing(unbegun)}, so those may be far off"
        warnings.warn(f"{cause}. To begin as a table does, give that with --data.", stacklevel=4)


def _columns_of(model: Model, variable: Variable, scenario: Scenario, rows: Block, drawn: Arrays) -> Arrays:
    if (coded := scenario.designs.get(variable.name)) and variable in model.covariates:
        return dict(zip(coded.sources, map(partial(_cells, variable), rows[SOURCES + variable.name], coded.levels)))
    if variable.ends:
        ends = [np.where(np.isinf(drawn[end.name]), np.nan, drawn[end.name]) for end in variable.ends]
        return as_written(model, variable, scenario, np.array(ends))
    return as_written(model, variable, scenario, by_row(rows, drawn[variable.name], variable.held_by.of))


def as_written(
    model: Model, variable: Variable, scenario: Scenario, lines: np.ndarray, by_name: bool = False
) -> Arrays:
    """Returns values [..., row] as a table has them. A latent's columns are always named `by_name`, after it."""
    names, lines = scenario.columns.get(variable.name, []), lines.reshape(-1, lines.shape[-1])
    levels: Sequence[list[str] | None] = scenario.levels.get(variable.name) or [None] * len(lines)
    if coded := scenario.designs.get(variable.name):
        lines, names, levels = lines + [[bool(labels)] for labels in coded.levels], coded.sources, coded.levels
    if by_name or variable.kind == "latent":
        names = entry_names(model, variable, model.known(scenario.sizes), scenario.levels)
    return dict(zip(names, map(partial(_cells, variable), lines, levels)))


def _given_rows(model: Model, scenario: Scenario, n: int | None) -> Block:
    """Returns the rows to draw for. A table's are used in turn, and each turn has groups of its own."""
    rows = Block(cells={}, weight=np.ones(n or scenario.rows))
    if scenario.given:
        count = len(scenario.given)
        turn, place = np.divmod(np.arange(n or count), count)
        rows = take(scenario.given, place)
        if rows.labels is not None:
            rows = replace(
                rows, labels=rows.labels + np.array([f"/{t + 1}" if t else "" for t in turn.tolist()], object)
            )
    if model.group and rows.labels is None:
        rows = replace(rows, labels=_made_up_labels(model, scenario, len(rows)))
    return rows


def _made_up_labels(model: Model, scenario: Scenario, count: int) -> np.ndarray:
    """Makes up labels. A group is cut into runs of those within it, and crossed ones are dealt at random."""
    codes, rng = dict[str, np.ndarray](), np.random.default_rng(0)
    for grouping in model.groupings:
        holders = [codes[outer.name] for outer in model.groupings if outer.plate.follows(grouping.plate)]
        levels = 0 if model.is_crossed else sum(grouping.plate.follows(inner.plate) for inner in model.groupings)
        size = scenario.group_sizes.get(grouping.name, GROUP_SIZE * BRANCHING**levels)
        cells = combinations_of(np.zeros(count, int), *holders)
        order = np.lexsort([np.arange(count) if len(holders) == len(codes) else rng.permutation(count), cells])
        counts = np.bincount(cells)
        place = np.argsort(order) - (np.cumsum(counts) - counts)[cells]
        runs = (
            place * np.rint(counts / size).clip(1)[cells] // counts[cells] if holders else place // max(1, round(size))
        )
        codes[grouping.name] = combinations_of(cells, runs.astype(int))
    columns = {column: codes[grouping.name] for grouping in reversed(model.groupings) for column in grouping.columns}
    return side_by_side([1 + columns[name] for name in model.group_columns])


def _cells(variable: Variable, line: np.ndarray, labels: list[str] | None) -> np.ndarray:
    if labels is not None:
        codes = np.nan_to_num(line).astype(int)
        unseen = [f"{variable.name}={at + 1}" for at in range(len(labels), codes.max())]
        return np.array([None, *labels, *unseen], object)[codes]
    is_whole = variable.law and variable.law.support.whole and (line % 1 == 0).all() and np.abs(line).max() < 2**53
    return line.astype(int) if is_whole else line
