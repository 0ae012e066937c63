"""The levels of columns of labels, and the sizes that the data set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.symbols import Ref
from emdsl.data import cells
from emdsl.data.columns import GROUP
from emdsl.data.encoding import Encoder, Levels
from emdsl.data.table import Table
from emdsl.errors import DataError, ModelError, listing, plural, quote
from emdsl.model import limits
from emdsl.model.ir import Model, Variable

Seen = dict[int, set[str]]  # the labels in each column


def label_positions(model: Model, positions: Mapping[str, list[int]]) -> list[int]:
    names = [variable.name for variable in model.read if variable.levels is not None] + [GROUP] * bool(model.group)
    return sorted({position for name in names for position in positions.get(name, [])})


def labels_in(table: Table, positions: Sequence[int]) -> Seen:
    seen: Seen = {position: set() for position in positions}
    for batch in table.batches(positions) if positions else ():
        for position, column in batch.columns.items():
            seen[position].update(text for text in cells.distinct(column)[0] if not cells.is_missing(text))
    return seen


def _spellings(encoder: Encoder, position: int, texts: set[str], case: str | None) -> list[str]:
    """One spelling of each label. Aa and AA are two genotypes, but Yes and yes one answer, so the user has to say."""
    folded: dict[str, str] = {}
    labels = sorted({cells.label(text, encoder.decimal) for text in texts})
    for label in labels:
        if (other := folded.setdefault(label.casefold(), label)) != label and case is None:
            where = (
                f"{encoder.title}: the column {quote(encoder.names[position])} has both {quote(other)} and "
                f"{quote(label)}"
            )
            raise DataError(
                f"{where}. If letter case means nothing here, say --case fold; if they differ, --case keep."
            )
    return list(folded.values()) if case == "fold" else labels


def levels_and_sizes(
    encoder: Encoder, seen: Seen, case: str | None, known: Mapping[Any, int] | None = None
) -> tuple[Levels, dict[str, Any]]:
    """`known` holds the sizes that something other than the table has set."""
    model, positions = encoder.model, encoder.positions
    read = [variable for variable in model.read if variable.name in positions]
    for position in positions.get(GROUP, []):
        _spellings(encoder, position, seen[position], case)
    sizes = dict(known or {})
    for variable in (variable for variable in read if variable.axis):
        assert variable.axis
        _set_size(encoder, sizes, variable, variable.axis.size, len(positions[variable.name]))
    _propagate(model, sizes)

    named = [position for position, labels in seen.items() if encoder.names[position] in labels and len(labels) > 2]
    if named and len(named) == len(seen):
        cause = f"the header comes again among the rows: {quote(encoder.names[named[0]])} is a value of its own column"
        raise DataError(f"{encoder.title}: {cause}. Remove that row, or rename the column.")

    levels: Levels = {}
    of_labels = [variable for variable in read if variable.levels is not None]
    fixed = {v.name: model.known_size(v.levels) or sizes.get(v.levels) for v in of_labels}
    for variable in of_labels:
        # Two columns that index one axis, such as the home and the away team, share their levels.
        alike = [v for v in of_labels if v.kind == variable.kind == "data" and v.levels == variable.levels]
        alike += model.sharing_labels(variable)
        shared = set().union(*(seen[position] for other in alike for position in positions[other.name]))
        found = [cells.in_order(_spellings(encoder, p, seen[p] | shared, case)) for p in positions[variable.name]]
        size = fixed[variable.name]
        for at, own in enumerate(found):
            where = f"{encoder.title}: the column {quote(encoder.names[positions[variable.name][at]])}"
            if size and all(label.isdigit() and label.isascii() and 1 <= int(label) <= size for label in own):
                found[at] = [str(number) for number in range(1, size + 1)]
            elif len(own) > (size or limits.MAX_SIZE):
                most = f"{variable.name} takes {size}" if size else f"the limit is {limits.MAX_SIZE:,}"
                raise DataError(f"{where} has {plural(len(own), 'different value')} ({listing(own)}), but {most}")
        levels[variable.name] = found
        if not size:
            sizes[variable.levels] = max(sizes.get(variable.levels, 1), *map(len, found))
    return levels, settled_sizes(model, sizes)


def settled_sizes(model: Model, sizes: dict[Any, int]) -> dict[str, Any]:
    """All the free sizes, from these, checked against one another and against the limits."""
    _propagate(model, sizes)
    for size, span in model.free_sizes.items():
        if size[()] not in sizes:
            raise ModelError(span, f"nothing that was given sets the size {size.name}", "Write the values as lists.")
    values = {**model.consts, **{size: sizes[size[()]] for size in model.free_sizes}}
    for a, b, span in model.equal_sizes:
        if (left := int(evaluate(a, values))) != (right := int(evaluate(b, values))):
            raise ModelError(span, f"the sizes here do not agree: with these data, {a} is {left} and {b} is {right}")
    for param in model.params:
        shape = [int(evaluate(size, values)) for size in param.shape]
        if np.prod(shape, dtype=float) > limits.MAX_ENTRIES:
            raise ModelError(
                param.span, f"with these data {param.name} is {shape}, past the limit of {limits.MAX_ENTRIES:,} entries"
            )
    return {size.name: values[size] for size in model.free_sizes}


def _set_size(encoder: Encoder, sizes: dict[Any, int], variable: Variable, size: Any, count: int) -> None:
    wanted = encoder.model.known_size(size) or sizes.setdefault(size, count)
    if wanted != count:
        names = listing(encoder.names[position] for position in encoder.positions[variable.name])
        raise DataError(
            f"{variable.name} needs {plural(wanted, 'column')}, but reads {count}: {names}. Choose them with --columns."
        )


def _propagate(model: Model, sizes: dict[Any, int]) -> None:
    for a, b, _ in model.equal_sizes * len(model.equal_sizes):
        for size, other in ((a, b), (b, a)):
            if (
                isinstance(size, Ref)
                and size.array.role == "size"
                and (known := model.known_size(other) or sizes.get(other))
            ):
                sizes.setdefault(size, known)
