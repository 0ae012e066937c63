"""The levels of columns of labels."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from sympy import Expr, S

from emdsl.algebra.indices import arrays
from emdsl.data.columns.assignment import GROUP
from emdsl.data.columns.design import Design, Function, name_of
from emdsl.data.encoding import orders
from emdsl.data.encoding.census import Census
from emdsl.data.encoding.encoder import Encoder, Levels
from emdsl.data.encoding.sizes import propagate, set_size, settled_sizes
from emdsl.data.tables import cells, labels, missing
from emdsl.data.tables.notation import Notation, is_number
from emdsl.data.tables.table import Codebook, Column, Table
from emdsl.errors import DataError, listing, plural, printable, quote
from emdsl.language.model import limits
from emdsl.language.model.transforms import transform_in
from emdsl.language.model.variables import Variable
from emdsl.numerics.splines import knots_at_quantiles
from emdsl.rows.blocks import CLUSTER

Seen = dict[int, set[str]]  # the labels in each column
FEW = 3  # labels, among which one that is the column's name is taken for a header
ANY_CODE = "If one stands for a missing cell, name it with --na."


def label_positions(encoder: Encoder) -> list[int]:
    names = [variable.name for variable in encoder.model.read if variable.levels is not None] + [GROUP, CLUSTER]
    return sorted({*encoder.factors, *(position for name in names for position in encoder.positions.get(name, []))})


def labels_in(table: Table, positions: Sequence[int], groups: int | None = None) -> Seen:
    """Returns the labels in these columns.

    The column `groups` may have more than memory holds, so only those that could draw a remark are kept of it.
    """
    seen: Seen = {position: set() for position in positions}
    if not positions:
        return seen
    for batch in table.batches(positions):
        for position in positions:
            column = batch.columns[position]
            if position == groups:
                column = _few_ids(column, table.names[position])
            seen[position].update(cells.filled_texts(column))
        if groups is not None:
            ids = seen[groups]
            seen[groups] = ids & {*labels.NON_ANSWERS, "+", table.names[groups]} | set(heapq.nsmallest(FEW, ids))
    return seen


def _few_ids(column: Column, name: str) -> Column:
    """Returns the lowest few ids if all are whole numbers. Those draw no remark, unless one is the column's name."""
    whole = None if is_number(name) else cells.whole_numbers(column)
    if whole is None:
        return column
    ordered = np.sort(whole)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]][:FEW]


def only_of_groups(encoder: Encoder) -> int | None:
    """Returns the column of the groups, if there is just one, and its labels are not needed for something else."""
    others = replace(encoder, positions={**encoder.positions, GROUP: []})
    groups = encoder.positions.get(GROUP, [])
    return groups[0] if len(groups) == 1 and groups[0] not in label_positions(others) else None


def _spellings(encoder: Encoder, position: int, texts: set[str], case: str | None) -> list[str]:
    """Returns one spelling of each label. Aa and AA are two genotypes, but Yes and yes one answer, so we must ask."""
    spellings = sorted({labels.spelling(text, encoder.notation) for text in texts})
    if case is None and (pair := labels.first_retyped(spellings)):
        fix = "If they are one label, typed in two ways, say --case fold; if they are two, --case keep."
        raise encoder.column_error(position, f"has both {quote(pair[0])} and {quote(pair[1])}. {fix}")
    if case != "fold":
        return spellings
    folded: dict[str, str] = {}
    for label in spellings:
        folded.setdefault(labels.folded(label), label)
    return list(folded.values())


def with_groups(encoder: Encoder, seen: Seen, more: set[str], case: str | None) -> Seen:
    """Returns `seen` with more labels of the groups, and checks the spelling of them all."""
    seen = seen | {position: seen[position] | more for position in encoder.positions.get(GROUP, [])}
    for position in encoder.positions.get(GROUP, []):
        _spellings(encoder, position, seen[position], case)
    return seen


def _levels(spellings: list[str], book: Codebook, notation: Notation, size: int | None) -> list[str]:
    """Returns the levels in order, with any that the size or the codebook implies, and under the codebook's names."""
    codes = [labels.spelling(code, notation) for code in book]
    levels = labels.in_order(spellings, codes)
    if len(set(short := list(map(labels.shortest, levels)))) == len(levels):  # so 01 and 1e0 can be called 1
        levels = short
    if size and all(label.isascii() and label.isdigit() and label[0] != "0" and int(label) <= size for label in levels):
        levels = labels.in_order(map(str, range(1, size + 1)), codes)
    if size == len(book) and set(levels) < set(codes):  # a factor with a level that no row has
        levels = codes
    names = [book.get(label, label) for label in levels]
    return names if len(set(names)) == len(names) else levels


def _check_count(encoder: Encoder, variable: Variable, position: int, levels: list[str], size: int | None) -> None:
    if len(levels) > (size or limits.MAX_SIZE):
        most = f"{variable.name} takes {size}" if size else f"the limit is {limits.MAX_SIZE:,}"
        count = plural(len(levels), "different value")
        raise encoder.column_error(position, f"has {count} ({listing(levels)}), but {most}. {ANY_CODE}")


def _check_header_once(encoder: Encoder, seen: Seen) -> None:
    named = [encoder.names[at] for at, texts in seen.items() if encoder.names[at] in texts and len(texts) >= FEW]
    if named and len(named) == len(seen):
        raise DataError(
            f"{encoder.title}: the header comes again among the rows: {quote(named[0])} is a value of its own column. "
            "Remove that row, or rename the column; if the first row is no header, say --no-header."
        )


def _check_events(encoder: Encoder, designs: Mapping[str, Design], census: Census) -> None:
    """Refuses labels of events that have no given order: the alphabet would make "survived" the event, not "died"."""
    for name in (variable.name for variable in encoder.model.events if variable.name in designs):
        for position, levels in zip(encoder.positions[name], designs[name].levels):
            if levels and len(levels) > 2 and not encoder.model.variable(name).axis:
                is_given = position in encoder.orders
                odd = levels[-1] if is_given else min(levels, key=census.labels[position].__getitem__)
                cause = f"marks the events, so it takes two labels, but it has {listing(levels)}"
                fix = f"Is {quote(odd)} neither of the two? {missing.advice(odd)}"
                raise encoder.column_error(position, f"{cause}. {fix}")
            if levels and position not in encoder.orders:
                fix = f"Say which is which: --levels {printable(encoder.names[position])}=CENSORED,EVENT"
                raise encoder.column_error(position, f"marks the events with labels: {listing(levels)}. {fix}")


def with_levels(
    encoder: Encoder, seen: Seen, census: Census, case: str | None, known: Mapping[Expr, int] | None = None
) -> Encoder:
    """Returns the encoder with its levels and sizes. `known` holds the sizes that something else has set."""
    model, positions = encoder.model, encoder.positions
    read = [variable for variable in model.read if variable.name in positions]
    with_groups(encoder, seen, set(), case)
    _check_header_once(encoder, seen)
    designs = {v.name: _design_with_levels(encoder, v, seen, census, case) for v in read if v.name in encoder.designs}
    _check_events(encoder, designs, census)
    scale = census.rows / census.sampling if census.sampling else 1
    encoder = replace(encoder, designs=designs, clusters=clusters(encoder, seen, case), sampling_scale=scale)
    sizes = dict(known or {})
    for variable in read:
        set_size(encoder, sizes, variable, variable.axis.size if variable.axis else S.One)
    propagate(model, sizes)
    levels = _variable_levels(encoder, seen, case, sizes)
    return replace(encoder, levels=levels, sizes=settled_sizes(model, sizes))


def _variable_levels(encoder: Encoder, seen: Seen, case: str | None, sizes: dict[Expr, int]) -> Levels:
    """Returns the levels of each variable of labels, and adds their numbers to `sizes`."""
    model, positions, levels = encoder.model, encoder.positions, Levels()
    of_labels = [variable for variable in model.read if variable.name in positions and variable.levels is not None]
    fixed = {v.name: model.known_size(v.levels) or sizes.get(v.levels) for v in of_labels}
    for variable in of_labels:
        sharing, levels[variable.name] = _sharing(encoder, variable), []
        for position in positions[variable.name]:
            places = sharing or _on_one_scale(encoder, variable, position)
            column_levels = _column_levels(encoder, position, places, seen, case, fixed[variable.name])
            _check_count(encoder, variable, position, column_levels, fixed[variable.name])
            levels[variable.name].append(column_levels)
        if variable.levels is not None and not fixed[variable.name]:
            shift, size = variable.levels.as_coeff_Add()  # an ordinal variable has a level more than it has cuts
            sizes[size] = max(sizes.get(size, 1), max(map(len, levels[variable.name])) - int(shift))
        if variable.is_ordinal:
            orders.check_ordinal(encoder, variable, levels[variable.name], fixed[variable.name])
    return levels


def clusters(encoder: Encoder, seen: Seen, case: str | None) -> list[str]:
    return [label for at in encoder.positions.get(CLUSTER, []) for label in _spellings(encoder, at, seen[at], case)]


def _column_levels(
    encoder: Encoder, position: int, places: list[int], seen: Seen, case: str | None, size: int | None = None
) -> list[str]:
    """Returns the levels of a column, from the labels in all the `places` that share them."""
    texts = set[str]().union(*(seen[at] for at in places))
    book = {code: label for at in places for code, label in encoder.codebooks.get(at, {}).items()}
    levels = _levels(_spellings(encoder, position, texts, case), book, encoder.notation, size)
    declared = next((at for at in (position, *places) if at in encoder.orders), None)
    return levels if declared is None else orders.arranged(encoder, declared, levels, size)


def _design_with_levels(encoder: Encoder, variable: Variable, seen: Seen, census: Census, case: str | None) -> Design:
    design = encoder.designs[variable.name]
    levels: list[list[str] | None] = []
    unused: list[list[str]] = []
    size = None if variable.kind == "data" else 2
    for position, placeholder in zip(encoder.positions[variable.name], design.levels):
        if placeholder is None:
            levels.append(None)
            unused.append([])
            continue
        every = _column_levels(encoder, position, [position], seen, case, size)
        used = every if size else _in_used_rows(encoder, position, every, census, case)
        if not 2 <= len(used) <= (size or len(used)):
            cause = f"has {plural(len(used), 'label')} in the rows that are used ({listing(used)})"
            fix = f". {ANY_CODE}" if len(used) > 2 else ""
            raise encoder.column_error(position, f"{cause}, and {variable.name} needs {size or 'at least 2'}{fix}")
        levels.append(used)
        unused.append(sorted(set(every) - set(used)))
    functions = [_with_knots(encoder, variable, at, census) for at in range(len(design.functions))]
    design = replace(design, levels=levels, unused=unused, functions=functions)
    if design.width > limits.MAX_INDICATORS:
        raise DataError(
            f"{variable.name} would have {design.width:,} columns, and the limit is {limits.MAX_INDICATORS:,}. "
            "A column of many labels can index a parameter instead: data site in S"
        )
    return design


def _with_knots(encoder: Encoder, variable: Variable, at: int, census: Census) -> Function:
    function = encoder.designs[variable.name].functions[at]
    if any(variable.array in (*v.recorded_in, *arrays(v.limits)) for v in encoder.model.censored):
        fix = "Read the column as it is, and write the function in the distribution."
        raise DataError(f"{variable.name} says how an outcome is censored, so it cannot be a function. {fix}")
    if not (columns := transform_in(function["text"]).splines):
        return function
    values, counts = np.hstack([np.empty((2, 0)), *census.arguments.get((variable.name, at), ())])
    knots = knots_at_quantiles(values, counts, columns) if len(values) else np.zeros(2)
    if (distinct := len(np.unique(values))) <= columns or not (np.diff(knots) > 0).all():
        cause = f"only {plural(distinct, 'different number')}" if distinct <= columns else "so many equal values"
        raise DataError(
            f"{encoder.title}: with {cause}, {printable(name_of(function))} cannot have a knot at each quantile. "
            "Ask for fewer columns, or use factor()."
        )
    return Function(text=function["text"], sources=function["sources"], knots=knots.tolist())


def _in_used_rows(encoder: Encoder, position: int, levels: list[str], census: Census, case: str | None) -> list[str]:
    """Returns those of a column's levels that some row of the fit has."""
    seen = {position: set(census.labels.get(position, ()))}
    met = _column_levels(replace(encoder, orders={}), position, [position], seen, case)
    forms = {orders.form(encoder, label) for label in met}
    return [label for label in levels if orders.form(encoder, label) in forms]


def _on_one_scale(encoder: Encoder, variable: Variable, position: int) -> list[int]:
    """Returns the ordinal columns that have this one's scale. They share levels, as one may lack an answer."""
    positions = encoder.positions[variable.name] if variable.is_ordinal else [position]
    return [at for at in positions if orders.declared_scale(encoder, at) == orders.declared_scale(encoder, position)]


def _sharing(encoder: Encoder, variable: Variable) -> list[int]:
    """Returns the columns that index one axis, such as the home and the away team. They share their levels."""
    sharers = encoder.model.sharing_labels(variable) or ([variable] if variable.kind == "data" else [])
    return sorted({at for other in sharers for at in encoder.positions.get(other.name, [])})
