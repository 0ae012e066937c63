"""Columns and arrays that are already in memory. Arrow is imported only for those that are not plain numbers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np

from emdsl.data.tables.cells import EXACT, is_numeric, text_of
from emdsl.data.tables.labels import in_order
from emdsl.data.tables.table import Batch, Codebook, Column, Table, counted_from
from emdsl.errors import DataError, listing, quote


def as_column(values: Any) -> Column:
    """Returns a NumPy array, a pandas series or an Arrow array as a column."""
    if is_numeric(values):
        return values
    import pyarrow as pa

    try:
        column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        has_objects = getattr(values, "dtype", None) == np.dtype(object)
        is_guessed = has_objects and (pa.types.is_temporal(kind) or kind.num_fields)
        if column is values or not (is_guessed or isinstance(kind, pa.BaseExtensionType)):
            return plain(column)
    except (pa.ArrowException, OverflowError, TypeError):  # numbers and text together, or objects of any kind
        pass
    return _objects(values)


def _objects(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter((None if type(cell).__name__ in ("NAType", "NaTType") else cell for cell in values), object)


def plain(column: Any) -> Column:
    """Returns a column as one Arrow array, of a type that Arrow can compute with."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        kind = column.type.value_type
        kind = pa.large_string() if pa.types.is_string_view(kind) else kind
        column = column.cast(pa.dictionary(pa.int64(), kind)).cast(kind)
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    if pa.types.is_decimal(column.type) and column.type.bit_width < 128:
        column = column.cast(pa.decimal128(column.type.precision, column.type.scale))
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if isinstance(column.type, pa.BaseExtensionType):
        return _objects(column.to_pandas() if column.type.extension_name.startswith("pandas.") else column.to_pylist())
    return _objects(column.to_pylist()) if column.type == pa.struct([]) else column


def in_this_order(labels: Iterable[Any]) -> Codebook:
    return {text: text for text in map(text_of, labels)}


def declared_orders(columns: Iterable[tuple[int, Any]]) -> dict[int, Codebook]:
    """Returns the order of each ordered categorical of pandas or Arrow, from pairs of a position and a column."""
    parts: list[tuple[int, Any]] = []
    for position, values in columns:
        if getattr(getattr(values, "dtype", None), "ordered", False):
            parts.append((position, values.dtype.categories))
        elif getattr(getattr(values, "type", None), "ordered", False):
            parts += [(position, chunk.dictionary.to_pylist()) for chunk in getattr(values, "chunks", [values])]
    return merged_codebooks([{position: in_this_order(labels)} for position, labels in parts if len(labels)])


def _merged(books: Sequence[Codebook]) -> Codebook:
    """Joins the codebooks of a column's parts, which may lack labels. It is empty unless just one order suits all."""
    names = {code: label for book in books for code, label in book.items()}
    if any(code != label for code, label in names.items()):  # value labels, which go by their codes
        return {code: names[code] for code in in_order(names)}
    steps = {step for book in books for step in pairwise(book)}
    sorter = TopologicalSorter[str](dict.fromkeys(names, ()))
    for lower, higher in steps:
        sorter.add(higher, lower)
    with suppress(CycleError):
        if all(books) and steps.issuperset(pairwise(order := list(sorter.static_order()))):
            return in_this_order(order)
    return {}


def merged_codebooks(parts: Sequence[Mapping[int, Codebook]]) -> dict[int, Codebook]:
    return {at: _merged([part[at] for part in parts if at in part]) for at in set().union(*parts)}


def stored_index(schema: Any) -> dict[int, str]:
    """Returns the columns of an Arrow table that were the index of a pandas frame."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return {position: "row names" for position, name in enumerate(schema.names) if name in index}


def in_memory(title: str, names: list[str], values: Callable[[int], Any], matrix: Callable = Batch.matrix) -> Table:
    column = cache(lambda position: as_column(values(position)))

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        batch = Batch({position: column(position) for position in positions}, counted_from(0), matrix)
        if len(batch):
            yield batch

    if not names:
        raise DataError(f"{title} has no columns")
    return Table(title=title, names=names, batches=batches)


def from_arrays(arrays: Mapping[str, Any]) -> Table:
    """Returns a table of vectors and NumPy matrices. Under the name "" the columns are called c1, c2, ..."""
    names: list[str] = []
    columns: list[Any] = []
    owners = {}
    for name, array in arrays.items():
        is_matrix = isinstance(array, np.ndarray) and array.ndim == 2
        vectors = list(array.T) if is_matrix else [array]
        owners[name] = list(range(len(names), len(names) + len(vectors)))
        names += [name] if name and not is_matrix else [f"{name or 'c'}{at + 1}" for at in range(len(vectors))]
        columns += vectors
    if len(set(map(len, arrays.values()))) > 1:
        lengths = listing(f"{name} has {len(array)}" for name, array in arrays.items())
        raise DataError(f"the arrays differ in their number of rows: {lengths}")

    def matrix(positions: Sequence[int]) -> np.ndarray | None:
        whole = (arrays[name] for name, owned in owners.items() if owned == list(positions))
        return next((np.atleast_2d(array.T) for array in whole if is_numeric(array)), None)

    table = in_memory("the data", names, columns.__getitem__, matrix)
    return replace(table, owners=owners, has_header="" not in owners)


def as_array(values: Any, name: str) -> np.ndarray:
    """Returns a list, or anything else that NumPy takes, as an array. Gaps do not turn large integers into floats."""
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.empty(())
    if array.ndim not in (1, 2):
        what = f"{quote(name)} is not" if name else "the data are neither a path, a frame, a dict, nor"
        raise DataError(f"{what} an array with one row for each observation")
    is_masked = np.ma.is_masked(values)
    if is_masked or isinstance(values, list | tuple) and array.dtype.kind == "f":
        is_exact = is_numeric(array) and not (np.abs(array) >= EXACT).any()
        array = array.astype(float) if is_exact else np.array(values, object)
    if is_masked:
        array[np.ma.getmaskarray(values)] = np.nan
    return array


def with_column(table: Table, name: str, values: Any) -> Table:
    column, last = as_array(values, name), len(table.names)

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        done = 0
        for batch in table.batches([position for position in positions if position != last] or [0]):
            piece, done = column[done : done + len(batch)], done + len(batch)
            if len(piece) == len(batch):
                yield replace(batch, columns={**batch.columns, last: as_column(piece.ravel())})
        if done != column.size:
            raise DataError(f"there are {done:,} rows, but {column.size:,} values in {name}")

    return replace(table, names=[*table.names, name], batches=batches, preview=None)
