"""Frames and series of any library. Their type says what they are, since a column may be called anything."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emdsl.data.sources import arrays
from emdsl.data.sources.arrays import as_array, declared_orders, from_arrays, in_memory, in_this_order, stored_index
from emdsl.data.tables.table import Batch, Table, counted_from

PREVIEW_ROWS = 1000
PLAIN = np.ndarray | list | tuple | range


def read(data: Any) -> Table:
    """Returns the table of any data but a path."""
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping):
        return _from_columns({str(name): values for name, values in data.items()})
    if isinstance(data, PLAIN):
        return _from_columns({"": data})
    if is_on_dask(data):
        return _from_dask(as_frame(data))
    import narwhals

    frame = narwhals.from_native(data, pass_through=True, allow_series=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, narwhals.Series):
        index = data.index if frame.implementation.is_pandas() else None
        return replace(_from_columns({str(frame.name or ""): data}), index=index)
    if isinstance(frame, narwhals.DataFrame):
        if frame.implementation.is_pandas():
            return _from_pandas(frame.to_native())
        return _from_polars(frame.to_native()) if frame.implementation.is_polars() else _from_arrow(frame.to_arrow())
    return _from_arrow(data) if hasattr(type(data), "__arrow_c_stream__") else _from_columns({"": data})


def _is_of(library: str, data: Any, *kinds: str) -> bool:
    """Whether the data are of one of a library's types. A library that the user has not imported is not imported."""
    module = sys.modules.get(library)
    return module is not None and isinstance(data, tuple(getattr(module, kind) for kind in kinds))


def is_on_dask(data: Any) -> bool:
    return _is_of("dask.dataframe", data, "DataFrame", "Series")


def is_reordered(values: Any, table: Table) -> bool:
    """Whether a series has the rows of a pandas frame in another order, so that index and position disagree."""
    if table.index is None or not _is_of("pandas", values, "Series") or values.index.equals(table.index):
        return False
    return len(values) == len(table.index) and bool(values.index.isin(table.index).all())


def as_frame(data: Any) -> Any:
    return data.to_frame() if data.ndim == 1 else data


def _from_columns(given: Mapping[str, Any]) -> Table:
    columns = {name: _values(values, name) for name, values in given.items()}
    table = from_arrays(columns)
    orders = declared_orders((at, columns[name]) for name in columns for at in table.owners[name][:1])
    return replace(table, codebooks=orders)


def _values(values: Any, name: str) -> Any:
    """Returns a column's values. A series keeps its type: through NumPy, integers with a gap would become floats."""
    if _is_of("pandas", values, "Series"):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf" else values
    if _is_of("polars", values, "Series") and not values.dtype.is_nested():
        return _polars_values(values)
    return values if _is_of("pyarrow", values, "Array", "ChunkedArray") else as_array(values, name)


def _from_pandas(frame: Any) -> Table:
    table = in_memory("the frame", list(map(str, frame.columns)), lambda at: _values(frame.iloc[:, at], ""))
    orders = declared_orders((at, frame.iloc[:, at]) for at in _ordered(frame))
    return replace(table, codebooks=orders, index=frame.index)


def _ordered(frame: Any) -> list[int]:
    return [at for at, kind in enumerate(frame.dtypes) if getattr(kind, "ordered", False)]


def _polars_values(series: Any) -> Any:
    has_no_match = str(series.dtype) in ("Int128", "UInt128", "Object")  # among Arrow's types
    return np.fromiter(series, object, len(series)) if has_no_match else series.to_arrow()


def _from_polars(frame: Any) -> Table:
    table = in_memory("the frame", frame.columns, lambda at: _polars_values(frame[:, at]))
    enums = {at: kind for at, kind in enumerate(frame.dtypes) if type(kind).__name__ == "Enum"}
    return replace(table, codebooks={at: in_this_order(kind.categories) for at, kind in enums.items()})


def _from_arrow(data: Any) -> Table:
    import pyarrow as pa

    frame = pa.table(data)
    table = in_memory("the frame", frame.column_names, frame.column)
    return replace(table, codebooks=declared_orders(enumerate(frame.columns)), aside=stored_index(frame.schema))


def _from_dask(frame: Any) -> Table:
    """Returns a table that fetches one partition at a time, and only the columns that are asked for."""
    from dask import compute, delayed

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        done = 0
        for partition in frame.iloc[:, list(positions)].to_delayed():
            for batch in _from_pandas(partition.compute()).batches(range(len(positions))):
                yield Batch(dict(zip(positions, batch.columns.values())), counted_from(done))
                done += len(batch)

    head = frame.partitions[0].map_partitions(lambda part: part.head(PREVIEW_ROWS)).compute()
    preview, ordered = _from_pandas(head), sorted({*_ordered(head), *_ordered(frame)})
    parts = frame.iloc[:, ordered].to_delayed() if ordered else []  # each may have categories of its own
    orders_in = delayed(lambda part: declared_orders(zip(ordered, (column for _, column in part.items()))))
    orders = arrays.merged_codebooks(compute(*map(orders_in, parts)))
    return replace(preview, batches=batches, preview=preview, index=None, codebooks=orders)
