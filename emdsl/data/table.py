"""What every source of rows looks like, and sources that are already in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emdsl.errors import DataError, listing, quote

Column = Any  # a NumPy array of numbers, or an Arrow array of anything


@dataclass(frozen=True)
class Batch:
    """Some rows of some columns, which are keyed by their positions in the table."""

    columns: Mapping[int, Column]
    place: Callable[[int], str]  # where a row of the batch is, in words
    matrix: Callable[[Sequence[int]], np.ndarray | None] = lambda positions: None  # numeric columns without a copy

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))


@dataclass
class Table:
    title: str
    names: list[str]  # "" for a column that has none
    batches: Callable[[Sequence[int]], Iterator[Batch]]
    cells: float = 0  # about how many it holds, if it is on disk
    decimal: str = "."
    notes: list[str] = field(default_factory=list)  # what was taken to be other than data
    has_header: bool = True
    owners: dict[str, list[int]] = field(default_factory=dict)  # of columns that came as one array under one name
    first_rows: Batch | None = None

    @property
    def head(self) -> Batch:
        self.first_rows = self.first_rows or next(self.batches(range(len(self.names))), None)
        if not self.first_rows:
            raise DataError(f"{self.title} has no rows")
        return self.first_rows


def _as_column(values: Any, name: str) -> Column:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values
    import pyarrow as pa  # not needed for arrays of numbers

    try:
        column = values.to_arrow() if hasattr(values, "to_arrow") else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers and text together
        column = pa.array([None if cell is None or str(cell) == "<NA>" else str(cell) for cell in values], pa.string())
    return plain(column, name)


def plain(column: Any, name: str) -> Column:
    """One Arrow array, with its categories written out."""
    import pyarrow as pa

    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(pa.int64(), pa.large_string())) if "view" in str(column.type) else column
        column = column.dictionary_decode()
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _in_memory(title: str, names: list[str], column: Callable[[int], Any], matrix: Callable = Batch.matrix) -> Table:
    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        batch = Batch({p: _as_column(column(p), names[p]) for p in positions}, lambda row: f"row {row + 1}", matrix)
        yield from [batch] * bool(len(batch))

    if not names:
        raise DataError(f"{title} has no columns")
    return Table(title, names, batches)


def from_frame(frame: Any) -> Table:
    """Of pandas, Polars or Arrow."""
    labels = frame.column_names if hasattr(frame, "column_names") else frame.columns
    names = [str(name) for name in labels]
    if hasattr(frame, "iloc"):
        numeric = [isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in frame.dtypes]
        return _in_memory("the frame", names, lambda p: frame.iloc[:, p].to_numpy() if numeric[p] else frame.iloc[:, p])
    return _in_memory("the frame", names, lambda position: frame[names[position]])


def from_arrays(arrays: Mapping[str, Any]) -> Table:
    """A matrix gives one column for each of its own. Under the name "" they are called c1, c2, ..."""
    names: list[str] = []
    sources: list[tuple[np.ndarray, int]] = []
    owners = {}
    for key, values in arrays.items():
        name, array = str(key), _as_array(values, str(key))
        start, width = len(names), array.shape[1] if array.ndim == 2 else 1
        names += [name] if array.ndim == 1 and name else [f"{name or 'c'}{j + 1}" for j in range(width)]
        sources += [(array.reshape(len(array), width), j) for j in range(width)]
        owners[name] = list(range(start, len(names)))
    if len({len(array) for array, _ in sources}) > 1:
        lengths = listing(f"{name} has {len(sources[own[0]][0])}" for name, own in owners.items())
        raise DataError(f"the arrays differ in their number of rows: {lengths}")

    def matrix(positions: Sequence[int]) -> np.ndarray | None:
        array = sources[positions[0]][0]
        return array.T if list(positions) in owners.values() and array.dtype.kind in "biuf" else None

    table = _in_memory("the data", names, lambda position: sources[position][0][:, sources[position][1]], matrix)
    table.owners, table.has_header = owners, "" not in owners
    return table


def with_column(table: Table, name: str, values: Any) -> Table:
    column, last = _as_array(values, name), len(table.names)

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        done = 0
        for batch in table.batches([position for position in positions if position != last]):
            own, done = column[done : done + len(batch)], done + len(batch)
            if len(own) == len(batch):
                added = {last: _as_column(own.ravel(), name)} if last in positions else {}
                yield replace(batch, columns={**batch.columns, **added})
        if done != column.size:
            raise DataError(f"there are {done:,} rows, but {column.size:,} values in {name}")

    return replace(table, names=[*table.names, name], batches=batches, first_rows=None)


def _as_array(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
        if np.ma.isMaskedArray(values):
            array = array.astype(float if array.dtype.kind in "biuf" else object)
            array[np.ma.getmaskarray(values)] = np.nan
    except ValueError:
        array = np.empty(())
    if array.ndim not in (1, 2):
        what = f"{quote(name)} is not" if name else "the data are neither a path, a frame, a dict, nor"
        raise DataError(f"{what} an array with one row for each observation")
    return array
