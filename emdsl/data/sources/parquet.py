"""A Parquet file."""

from base64 import b64decode
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from emdsl.data.sources.arrays import declared_orders, merged_codebooks, plain, stored_index
from emdsl.data.sources.stream import Stream
from emdsl.data.tables.table import Batch, Codebook, Table, counted_from
from emdsl.errors import DataError, quote

BATCH_CELLS = 1_000_000


def read(stream: Stream, constants: Mapping[str, str | None]) -> Table:
    """Opens a Parquet file. `constants` are columns that the names of its folders hold, as in year=2024."""
    stream = stream.seekable()
    with stream.open() as binary:
        _teach_arrow_periods(ParquetFile(binary).schema_arrow)
        file = ParquetFile(binary, buffer_size=2**20, pre_buffer=False)
        schema, stored, count = file.schema_arrow, file.schema_arrow.names, file.metadata.num_rows
        if repeated := [name for name, times in Counter(stored).items() if times > 1]:
            raise DataError(f"{stream.title} has several columns called {quote(repeated[0])}. Rename them.")
        names = [*stored, *(name for name in constants if name not in stored)]
        orders = _orders(file, names)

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
        codebooks=orders,
    )


def _orders(file: ParquetFile, names: list[str]) -> dict[int, Codebook]:
    """Returns the orders of categoricals, which survive only in the dictionary pages of text from Arrow or Polars."""
    schema, about = file.schema_arrow, file.metadata
    saved = (about.metadata or {}).get(b"ARROW:schema")
    fields = pa.ipc.read_schema(pa.py_buffer(b64decode(saved))) if saved else schema
    of_pandas = (schema.pandas_metadata or {}).get("columns", [])
    ordered = {field.name for field in fields if getattr(field.type, "ordered", False)}
    ordered |= {column["name"] for column in of_pandas if (column.get("metadata") or {}).get("ordered")}
    is_faithful = (about.created_by or "").startswith(("parquet-cpp", "Polars"))  # others list labels as they come
    leaves = {leaf.path: at for at, leaf in enumerate(file.schema) if leaf.physical_type == "BYTE_ARRAY"}

    def order_in(group: int, name: str) -> Codebook:
        if not (is_faithful and name in leaves and about.row_group(group).column(leaves[name]).has_dictionary_page):
            return {}
        # After the first row, Arrow would add the labels of any pages that have no dictionary, as they come.
        return declared_orders([(0, next(file.iter_batches(1, [group], [name], use_threads=False))[0])]).get(0, {})

    groups = (group for group in range(file.num_row_groups) if about.row_group(group).num_rows)
    return merged_codebooks([{names.index(n): order_in(group, n) for n in ordered & {*names}} for group in groups])


def _teach_arrow_periods(schema: Any) -> None:
    """Registers pandas' periods. Until pandas has once handed it one, Arrow reads them as whole numbers."""
    if any((field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period" for field in schema):
        with suppress(ImportError):
            import pandas

            pa.array(pandas.PeriodIndex([], freq="D").array)
