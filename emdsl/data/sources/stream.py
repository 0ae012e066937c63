"""The bytes of a file or of a pipe, which can be read again and again, and without their compression."""

import csv
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from emdsl.errors import DataError, printable

COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
COMPRESSIONS |= {b"BZh%d1AY" % level: "bz2" for level in range(1, 10)}


@dataclass(frozen=True)
class Stream:
    title: str
    source: str | bytes  # a path, or all that a pipe held
    compression: str | None = None

    def open(self) -> Any:
        source = pa.py_buffer(self.source) if isinstance(self.source, bytes) else self.source
        return pa.input_stream(source, self.compression)

    def read(self, count: int | None = None) -> bytes:
        with self.open() as binary:
            return binary.read(count)

    def seekable(self) -> "Stream":
        return Stream(self.title, self.read()) if self.compression else self

    @property
    def size(self) -> int:
        return len(self.source) if isinstance(self.source, bytes) else Path(self.source).stat().st_size

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, OSError, pa.ArrowException, csv.Error) as error:
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise DataError(
                    f"{self.title} is not UTF-8 text. Save it as UTF-8, or name its encoding, "
                    "as in --encoding cp1252 or --encoding utf-16."
                ) from None
            raise self.unreadable(error) from None

    def unreadable(self, error: Exception, kind: str = "") -> DataError:
        cause = printable(str(getattr(error, "strerror", None) or error)[:200]) or "it is damaged"
        return DataError(f"cannot read {self.title}{kind and ' as '}{kind}: {cause}")


@functools.lru_cache(maxsize=4)
def _piped(path: str, identity: object) -> bytes:
    """Returns all that a pipe holds. It can be read only once, so it is cached until the path names another pipe."""
    if path != "-":
        return Path(path).read_bytes()
    if sys.stdin is None:
        raise DataError("standard input is closed")
    return sys.stdin.buffer.read()


def stream_of(path: str) -> Stream:
    """Opens a file or a pipe. Its first bytes tell whether it is compressed, as its name may not."""
    stream = Stream("standard input" if path == "-" else printable(path), path)
    with stream.reading():
        if path == "-" or not Path(path).is_file():
            stream = replace(stream, source=_piped(path, sys.stdin if path == "-" else Path(path).stat().st_ino))
        start = stream.read(8)
    compression = next((name for magic, name in COMPRESSIONS.items() if start.startswith(magic)), None)
    return replace(stream, compression=compression)
