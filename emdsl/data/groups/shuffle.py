"""Rows dealt into buckets, so that each holds whole groups, with their rows in the order of the table."""

import math
import pickle
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import IO

import numpy as np

from emdsl.data.tables import labels
from emdsl.data.tables.cells import numbered
from emdsl.rows.blocks import Block
from emdsl.rows.handling import joined, take, width, with_cells

KEY = "#key"  # the cell that decides a row's bucket
MAX_BUCKETS = 32  # of one deal. More would make tiny pieces, so a bucket that is too large is dealt again
BUCKET_CELLS = 1_000_000
WHOLE = re.compile(r"-?[0-9]{1,18}")
SCATTER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, so that ids in steps of 32 still spread evenly


def _number(label: str) -> int:
    """Returns a label's hash. Two typings of one label get the same, and so meet in a bucket.

    Python's own hash of a text would differ from process to process.
    """
    form = labels.shortest(labels.folded(label))
    return int(form) if WHOLE.fullmatch(form) else zlib.crc32(form.encode(errors="replace"))


def keyed(rows: Block, start: int) -> Block:
    """Returns the rows with their keys, and with their places in the table, counted from `start`."""
    numbers = np.empty(0, int) if rows.labels is None else rows.labels  # a partition may have no rows
    if numbers.dtype == object:
        names, codes = numbered(numbers)
        numbers = np.array(list(map(_number, names)), np.int64)[codes]
    keys = (numbers.astype(np.uint64) * SCATTER >> np.uint64(32)).astype(np.uint32)
    return replace(with_cells(rows, {KEY: keys}), place=start + np.arange(len(rows)))


def dealt(rows: Block, count: int) -> list[Block]:
    """Returns a piece for each bucket. What is left of the key decides the next deal."""
    rest, bucket = np.divmod(rows[KEY], count)
    rows, bucket = with_cells(rows, {KEY: rest}), bucket.astype(np.uint8)
    return [take(rows, np.flatnonzero(bucket == at)) for at in range(count)]


class _Bucket:
    """The pieces of one bucket, in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.pieces, self.cells, self.keys = file, 0, 0, set[int]()

    def add(self, piece: Block) -> None:
        if len(piece):
            pickle.dump(piece, self.file, pickle.HIGHEST_PROTOCOL)
            self.pieces, self.cells = self.pieces + 1, self.cells + len(piece) * width(piece)
            if len(self.keys) < 2:  # one key is one group, as a rule, which no deal can part
                self.keys |= {piece[KEY].min(), piece[KEY].max()}

    def emptied(self) -> Iterator[Block]:
        with self.file:
            self.file.seek(0)
            for _ in range(self.pieces):
                yield pickle.load(self.file)


def through_disk(batches: Iterable[Block]) -> Iterator[Block]:
    """Yields each bucket in turn. None has over `BUCKET_CELLS` unless a single group has."""

    def with_keys() -> Iterator[Block]:
        done = 0
        for batch in batches:
            yield keyed(batch, done)
            done += len(batch)

    return _buckets(with_keys(), MAX_BUCKETS)


def _buckets(batches: Iterable[Block], count: int) -> Iterator[Block]:
    with ExitStack() as files:
        buckets = [_Bucket(files.enter_context(tempfile.TemporaryFile())) for _ in range(count)]
        for batch in batches:
            for bucket, piece in zip(buckets, dealt(batch, count)):
                bucket.add(piece)
        for bucket in buckets:
            if bucket.cells > BUCKET_CELLS and len(bucket.keys) > 1:
                again = min(MAX_BUCKETS, math.ceil(1.5 * bucket.cells / BUCKET_CELLS))
                yield from _buckets(_gathered(bucket.emptied()), again)
            elif bucket.pieces:
                yield joined(list(bucket.emptied()))


def _gathered(pieces: Iterable[Block]) -> Iterator[Block]:
    """Yields the pieces joined into batches that are worth a deal."""
    held, cells = list[Block](), 0
    for piece in pieces:
        held.append(piece)
        if (cells := cells + len(piece) * width(piece)) >= BUCKET_CELLS / 2:
            yield joined(held)
            held, cells = [], 0
    if held:
        yield joined(held)
