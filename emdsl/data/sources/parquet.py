"""A Parquet file."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from emdsl.data.sources.arrays import declared_order, plain, stored_index
from emdsl.data.sources.stream import Stream
from emdsl.data.table import Batch, Table, counted_from
from emdsl.errors import DataError, quote

BATCH_CELLS = 1_000_000


def read(stream: Stream, constants: Mapping[str, str | None]) -> Table:
    """`constants` are columns that the names of its folders hold, as in year=2024."""
    stream = stream.seekable()
    with stream.open() as binary:
        _teach_arrow_periods(ParquetFile(binary).schema_arrow)
    with stream.open() as binary:
        file = ParquetFile(binary)
        schema, count = file.schema_arrow, file.metadata.num_rows
        ordered = [field.name for field in schema if pa.types.is_dictionary(field.type) and field.type.ordered]
        first = next(file.iter_batches(1, columns=ordered), None) if ordered else None
    stored: list[str] = schema.names
    if repeated := [name for name, times in Counter(stored).items() if times > 1]:
        raise DataError(f"{stream.title} has several columns called {quote(repeated[0])}. Rename them.")
    names = [*stored, *(name for name in constants if name not in stored)]

    def column(batch: Any, name: str) -> Any:
        if name in batch.schema.names:
            return plain(batch.column(name))
        return pa.repeat(pa.scalar(constants[name], pa.string()), len(batch))

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        done, wanted = 0, [stored[position] for position in positions if position < len(stored)]
        with stream.reading(), stream.open() as binary:
            file = ParquetFile(binary, buffer_size=2**20, pre_buffer=False)
            size = max(1024, BATCH_CELLS // len(positions))
            for batch in filter(len, file.iter_batches(size, columns=wanted, use_threads=False)):
                yield Batch({at: column(batch, names[at]) for at in positions}, counted_from(done))
                done += len(batch)

    return Table(
        title=stream.title,
        names=["" if name.startswith(("__index_level_", "__null_dask_index")) else name for name in names],
        batches=batches,
        cells=count * len(names),
        aside=stored_index(schema),
        codebooks={stored.index(name): declared_order(first.column(name)) for name in ordered} if first else {},
    )


def _teach_arrow_periods(schema: Any) -> None:
    """Until pandas has once handed it a period, Arrow reads one as a whole number."""
    if any((field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period" for field in schema):
        with suppress(ImportError):
            import pandas

            pa.array(pandas.PeriodIndex([], freq="D").array)
