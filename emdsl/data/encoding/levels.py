"""The levels of columns of labels."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sympy import Expr, S

from emdsl.algebra.indices import arrays
from emdsl.algebra.nodes import Condition
from emdsl.data.columns.assignment import GROUP
from emdsl.data.columns.design import Design
from emdsl.data.encoding import orders
from emdsl.data.encoding.census import Census
from emdsl.data.encoding.encoder import Encoder, Levels
from emdsl.data.encoding.sizes import propagate, set_size, settled_sizes
from emdsl.data.tables import cells, labels, missing
from emdsl.data.tables.notation import Notation, is_number
from emdsl.data.tables.table import Codebook, Column, Table
from emdsl.errors import DataError, listing, plural, printable, quote
from emdsl.language.model import limits
from emdsl.language.model.ir import Variable
from emdsl.rows.blocks import CLUSTER

Seen = dict[int, set[str]]  # the labels in each column
COMMON = 5  # rows of a typical label, beside which one of a single row stands out
FEW = 3  # labels, among which one that is the column's name is taken for a header
ANY_CODE = "If one stands for a missing cell, name it with --na."


def label_positions(encoder: Encoder) -> list[int]:
    names = [variable.name for variable in encoder.model.read if variable.levels is not None] + [GROUP, CLUSTER]
    return sorted({*encoder.factors, *(position for name in names for position in encoder.positions.get(name, []))})


def labels_in(table: Table, positions: Sequence[int], groups: int | None = None) -> Seen:
    """The column `groups` may have more than memory holds, so only those that could draw a remark are kept of it."""
    seen: Seen = {position: set() for position in positions}
    for batch in table.batches(positions) if positions else ():
        for position in positions:
            column = batch.columns[position]
            texts = cells.distinct(_few_ids(column, table.names[position]) if position == groups else column)[0]
            seen[position].update(text for text in texts if not cells.is_missing(text))
        if groups is not None:
            ids = seen[groups]
            seen[groups] = ids & {*labels.NON_ANSWERS, "+", table.names[groups]} | set(heapq.nsmallest(FEW, ids))
    return seen


def _few_ids(column: Column, name: str) -> Column:
    """Whole numbers draw no remark, unless the column's name is one of them."""
    whole = None if is_number(name) else cells.whole_numbers(column)
    if whole is None:
        return column
    ordered = np.sort(whole)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]][:FEW]


def only_of_groups(encoder: Encoder) -> int | None:
    """The column of the groups, if there is one alone, and its labels are not needed for something else."""
    others = replace(
        encoder, positions={name: positions for name, positions in encoder.positions.items() if name != GROUP}
    )
    groups = encoder.positions.get(GROUP, [])
    return groups[0] if len(groups) == 1 and groups[0] not in label_positions(others) else None


def _column(encoder: Encoder, position: int) -> str:
    return f"the column {quote(encoder.names[position])}"


def _spellings(encoder: Encoder, position: int, texts: set[str], case: str | None) -> list[str]:
    """One spelling of each label. Aa and AA are two genotypes, but Yes and yes one answer, so the user has to say."""
    spellings = sorted({labels.spelling(text, encoder.notation) for text in texts})
    if case is None and (pair := labels.first_retyped(spellings)):
        raise DataError(
            f"{encoder.title}: {_column(encoder, position)} has both {quote(pair[0])} and {quote(pair[1])}. "
            "If they are one label, typed in two ways, say --case fold; if they are two, --case keep."
        )
    if case != "fold":
        return spellings
    folded: dict[str, str] = {}
    for label in spellings:
        folded.setdefault(labels.folded(label), label)
    return list(folded.values())


def with_groups(encoder: Encoder, seen: Seen, more: set[str], case: str | None) -> Seen:
    """With more labels of the groups, and all of those checked."""
    seen = seen | {position: seen[position] | more for position in encoder.positions.get(GROUP, [])}
    for position in encoder.positions.get(GROUP, []):
        _spellings(encoder, position, seen[position], case)
    return seen


def warnings(encoder: Encoder, seen: Seen, census: Census) -> Iterator[str]:
    """About labels that were taken as they are written, and may mean something else."""
    yield from _about_comparisons(encoder)
    for position, counts in census.labels.items():
        if (lone := [text for text in counts if counts[text] == 1]) and np.median([*counts.values()]) >= COMMON:
            yield f"only one row has {listing(map(quote, lone), 5)} in {_column(encoder, position)}. Is that a slip?"
    for design in encoder.designs.values():
        for source, rest in design.without_margin:
            others, levels = ":".join(design.sources[at] for at in rest), design.levels[source] or []
            yield (
                f"{others} has no effect where {design.sources[source]} is {levels[0]}, since it stands only in a "
                f"product with the other labels' indicators. To give it one, add {others} to the columns."
            )
    for position, texts in seen.items():
        if pair := labels.first_equal({labels.spelling(text, encoder.notation) for text in texts}):
            yield (
                f"{quote(pair[0])} and {quote(pair[1])} in {_column(encoder, position)} are taken as two labels. "
                "If they are one, write them alike."
            )
        for text in sorted(texts & labels.NON_ANSWERS):
            if text != "-" or "+" not in texts:
                yield f"{quote(text)} in {_column(encoder, position)} is taken as a label. {missing.advice(text)}"


def _about_comparisons(encoder: Encoder) -> Iterator[str]:
    """In the model a label is the number of its level, which is easily forgotten where the labels are numbers too."""
    laws = [law for variable in encoder.model.variables if variable.law for law in variable.law.branches]
    tests = [test for law in laws for _, value in law.arguments for test in value.body.atoms(Condition)]
    for name in sorted({array.name for test in tests for array in arrays(test)} & encoder.levels.keys()):
        for levels in encoder.levels[name]:
            if all(map(is_number, levels)) and levels != [str(at + 1) for at in range(len(levels))]:
                yield (
                    f"{name} is compared by the numbers of its levels, 1 to {len(levels)}, and not by its labels, which "
                    f"are {listing(levels, 6)}. To compare the values, read the column as plain data too."
                )
                break


def _levels(spellings: list[str], book: Codebook, notation: Notation, size: int | None) -> list[str]:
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
        raise DataError(
            f"{encoder.title}: {_column(encoder, position)} has {count} ({listing(levels)}), but {most}. {ANY_CODE}"
        )


def _check_header_once(encoder: Encoder, seen: Seen) -> None:
    named = [encoder.names[at] for at, texts in seen.items() if encoder.names[at] in texts and len(texts) >= FEW]
    if named and len(named) == len(seen):
        raise DataError(
            f"{encoder.title}: the header comes again among the rows: {quote(named[0])} is a value of its own column. "
            "Remove that row, or rename the column; if the first row is no header, say --no-header."
        )


def _check_events(encoder: Encoder, designs: Mapping[str, Design], census: Census) -> None:
    """The alphabet would make "survived" the event, and "died" a censored row."""
    for name in (variable.name for variable in encoder.model.events if variable.name in designs):
        for position, levels in zip(encoder.positions[name], designs[name].levels):
            column = encoder.names[position]
            if levels and len(levels) > 2 and not encoder.model.variable(name).axis:
                odd = levels[-1] if position in encoder.orders else min(levels, key=census.labels[position].__getitem__)
                raise DataError(
                    f"{encoder.title}: the column {quote(column)} marks the events, so it takes two labels, but it has "
                    f"{listing(levels)}. Is {quote(odd)} neither of the two? {missing.advice(odd)}"
                )
            if levels and position not in encoder.orders:
                raise DataError(
                    f"{encoder.title}: the column {quote(column)} marks the events with labels: {listing(levels)}. "
                    f"Say which is which: --levels {printable(column)}=CENSORED,EVENT"
                )


def with_levels(
    encoder: Encoder, seen: Seen, census: Census, case: str | None, known: Mapping[Expr, int] | None = None
) -> Encoder:
    """And with sizes. `known` holds those that something other than the table has set."""
    model, positions = encoder.model, encoder.positions
    read = [variable for variable in model.read if variable.name in positions]
    with_groups(encoder, seen, set(), case)
    _check_header_once(encoder, seen)
    designs = {v.name: _filled(encoder, v, seen, census, case) for v in read if v.name in encoder.designs}
    _check_events(encoder, designs, census)
    scale = census.rows / census.sampling if census.sampling else 1
    encoder, sizes = (
        replace(encoder, designs=designs, clusters=clusters(encoder, seen, case), sampling_scale=scale),
        dict(known or {}),
    )
    for variable in read:
        set_size(encoder, sizes, variable, variable.axis.size if variable.axis else S.One)
    propagate(model, sizes)
    levels = _of_variables(encoder, [variable for variable in read if variable.levels is not None], seen, case, sizes)
    return replace(encoder, levels=levels, sizes=settled_sizes(model, sizes))


def _of_variables(
    encoder: Encoder, of_labels: list[Variable], seen: Seen, case: str | None, sizes: dict[Expr, int]
) -> Levels:
    """Their numbers of levels are added to the sizes."""
    model, positions, levels = encoder.model, encoder.positions, Levels()
    fixed = {v.name: model.known_size(v.levels) or sizes.get(v.levels) for v in of_labels}
    for variable in of_labels:
        sharing, levels[variable.name] = _sharing(encoder, variable, of_labels), []
        for position in positions[variable.name]:
            places = sharing or _on_one_scale(encoder, variable, position)
            column_levels = _found(
                encoder, position, places, set().union(*(seen[at] for at in places)), case, fixed[variable.name]
            )
            _check_count(encoder, variable, position, column_levels, fixed[variable.name])
            levels[variable.name].append(column_levels)
        if variable.levels is not None and not fixed[variable.name]:
            shift, size = variable.levels.as_coeff_Add()  # an ordinal variable has a level more than it has cuts
            sizes[size] = max(
                sizes.get(size, 1), *(len(column_levels) - int(shift) for column_levels in levels[variable.name])
            )
        if variable.is_ordinal:
            orders.check_ordinal(encoder, variable, levels[variable.name], fixed[variable.name])
    return levels


def clusters(encoder: Encoder, seen: Seen, case: str | None) -> list[str]:
    return [label for at in encoder.positions.get(CLUSTER, []) for label in _spellings(encoder, at, seen[at], case)]


def _found(
    encoder: Encoder, position: int, places: list[int], texts: set[str], case: str | None, size: int | None = None
) -> list[str]:
    book = {code: label for at in places for code, label in encoder.codebooks.get(at, {}).items()}
    levels = _levels(_spellings(encoder, position, texts, case), book, encoder.notation, size)
    declared = next((at for at in (position, *places) if at in encoder.orders), None)
    return levels if declared is None else orders.arranged(encoder, declared, levels, size)


def _filled(encoder: Encoder, variable: Variable, seen: Seen, census: Census, case: str | None) -> Design:
    design, levels, unused = encoder.designs[variable.name], list[list[str] | None](), list[list[str]]()
    size = None if variable.kind == "data" else 2
    for position, marked in zip(encoder.positions[variable.name], design.levels):
        every = [] if marked is None else _found(encoder, position, [position], seen[position], case, size)
        used = every
        if marked is not None and not size:
            met = _found(replace(encoder, orders={}), position, [position], set(census.labels.get(position, ())), case)
            met_forms = {orders.form(encoder, label) for label in met}
            used = [label for label in every if orders.form(encoder, label) in met_forms]
        if marked is not None and not 2 <= len(used) <= (size or len(used)):
            raise DataError(
                f"{encoder.title}: {_column(encoder, position)} has {plural(len(used), 'label')} in the rows that "
                f"are used ({listing(used)}), and {variable.name} needs {size or 'at least 2'}"
                + f". {ANY_CODE}"
                * (len(used) > 2)
            )
        levels.append(None if marked is None else used)
        unused.append(sorted(set(every) - set(used)))
    design = replace(design, levels=levels, unused=unused)
    if design.width > limits.MAX_INDICATORS:
        raise DataError(
            f"{variable.name} would have {design.width:,} columns, and the limit is {limits.MAX_INDICATORS:,}. "
            "A column of many labels can index a parameter instead: data site in S"
        )
    return design


def _on_one_scale(encoder: Encoder, variable: Variable, position: int) -> list[int]:
    """Ordinal columns with the same scale share their levels, as one of them may lack an answer."""
    positions = encoder.positions[variable.name] if variable.is_ordinal else [position]
    return [at for at in positions if orders.scale(encoder, at) == orders.scale(encoder, position)]


def _sharing(encoder: Encoder, variable: Variable, of_labels: list[Variable]) -> list[int]:
    """Columns that index one axis, such as the home and the away team, share their levels."""
    alike = [v for v in of_labels if v.kind == variable.kind == "data" and v.levels == variable.levels]
    return sorted(
        {at for other in alike + encoder.model.sharing_labels(variable) for at in encoder.positions[other.name]}
    )
