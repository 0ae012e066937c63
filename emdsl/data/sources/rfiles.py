"""R's own files. They are parsed as data, and none of R's code is run."""

import lzma
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from emdsl.data.sources.arrays import as_array, in_this_order
from emdsl.data.sources.statistical import NAME_THE_ENCODING, Coded, by_library, codebook_of, table_of
from emdsl.data.sources.stream import Stream
from emdsl.data.tables.table import Flaw, Table
from emdsl.errors import DataError, listing, quote

ATOMIC = ("REAL", "INT", "LGL", "STR", "CPLX")
RAW, PACKAGE, NAMESPACE, BASE_NAMESPACE, UNBOUND = 24, 248, 249, 250, 252  # as R's serialize.c numbers them


def read(stream: Stream, is_workspace: bool, name: str | None, encoding: str | None) -> Table:
    """Opens an .rds file, which holds one object; or a workspace, among whose objects `name` chooses."""
    with by_library(stream, "an R file"):
        from rdata.conversion import convert_char

        parsed = _parsed(stream.read())
        declared = (parsed.extra.encoding or "utf-8").replace("ANSI_X3.4-1968", "utf-8")  # R's name for no locale
        root = _Object(parsed.object, partial(convert_char, default_encoding=encoding or declared))
        objects = dict(root.pairs(root.node)) if is_workspace else {"": root}
        frames = {key: frame for key in objects if name in (None, key) and (frame := _frame(objects[key]))}
    if not frames:
        wanted = f"table {quote(name)}. It contains {listing(objects)}." if name else "data frame, matrix or vector"
        raise DataError(f"{stream.title} contains no {wanted}")
    if len(frames) > 1:
        raise DataError(f"{stream.title} contains {listing(frames)}. Choose one with --sheet.")
    (frame,) = frames.values()
    undecoded = (at for at, c in enumerate(frame.values()) if c.values.dtype == object and bytes in map(type, c.values))
    return replace(table_of(stream.title, frame), flaws=[Flaw(at, NAME_THE_ENCODING) for at in undecoded])


def _parsed(content: bytes) -> Any:
    from rdata.parser import DEFAULT_ALTREP_MAP, RObject
    from rdata.parser._parser import BYTECODE_SPECIAL_SET, parse_r_object_info
    from rdata.parser._xdr import ParserXDR

    of_bytecode, nothing = {kind.value for kind in BYTECODE_SPECIAL_SET}, RObject(parse_r_object_info(0), *[None] * 3)

    class Parser(ParserXDR):
        """A parser that steps over the parts of a fitted model that the library does not know."""

        def parse_R_object(self, references: Any = None, repeats: Any = None, info_int: int | None = None) -> Any:
            if info_int in of_bytecode:
                return super().parse_R_object(references, repeats, info_int)
            flags = self.parse_int()
            if flags in (PACKAGE, NAMESPACE):
                self.parse_int()
                for _ in range(self.parse_int()):
                    self.parse_R_object(references)
                references.append(nothing)
            elif flags & 0xFF == RAW:
                self.parse_string(self.parse_int())
                if parse_r_object_info(flags).attributes:
                    self.parse_R_object(references)
            elif flags not in (BASE_NAMESPACE, UNBOUND):
                self.file.seek(-4, 1)
                return super().parse_R_object(references)
            return nothing

    data = memoryview((lzma.decompress(content) if content.startswith(b"\xfd7zXZ") else content).partition(b"X\n")[2])
    parser = Parser(data, expand_altrep=True, altrep_constructor_dict=DEFAULT_ALTREP_MAP)
    parsed = parser.parse_all()
    parser.check_complete()
    return parsed


@dataclass(frozen=True)
class _Object:
    """An R object. Only the parts that are asked for are converted, so nothing else in a file can get in the way."""

    node: Any
    text: Callable[[Any], str | bytes | None]  # of one of R's strings; bytes if they are not in the encoding

    def pairs(self, node: Any) -> Iterator[tuple[str, "_Object"]]:
        """Yields the names and values of a linked list, as a workspace is, and as attributes are."""
        while node and node.info.type.name == "LIST":
            (value, rest), symbol = node.value, node.tag.referenced_object or node.tag
            yield _word(self.text(symbol.value)), replace(self, node=value)
            node = rest

    @cached_property
    def attributes(self) -> dict[str, "_Object"]:
        return dict(self.pairs(self.node.attributes))

    @property
    def items(self) -> list["_Object"]:
        return [replace(self, node=node) for node in self.node.value]

    @property
    def values(self) -> np.ndarray:
        """A vector's elements. R's NA is a kind of NaN that makes every sum warn, so it becomes a plain one."""
        if self.node.info.type.name == "STR":
            return np.fromiter(map(self.text, self.node.value), object)
        array = as_array(self.node.value if self.node.info.type.name in ATOMIC else [], "")
        return np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array

    def __getitem__(self, attribute: str) -> list[Any]:
        return self.attributes[attribute].values.tolist() if attribute in self.attributes else []


def _word(text: str | bytes | None) -> str:
    return text.decode("ascii", "backslashreplace") if isinstance(text, bytes) else text or ""


def _frame(table: _Object) -> dict[str, Coded]:
    if "data.frame" not in table["class"]:
        return dict(_columns(table, "c" if len(table["dim"]) == 2 else "c1", ""))
    names, rows = list(map(_word, table["names"])), table["row.names"]
    if len(set(names)) < len(names):
        raise ValueError("several of its columns have the same name. Rename them.")
    frame = {"": Coded(np.array(rows, object))} if rows and isinstance(rows[0], str) else {}
    return frame | dict(pair for name, column in zip(names, table.items) for pair in _columns(column, name, f"{name}."))


def _columns(vector: _Object, name: str, prefix: str) -> Iterator[tuple[str, Coded]]:
    """Yields a vector, or the columns of a matrix as R names them. A list, a frame or a fitted model has none."""
    shape, margins = vector["dim"], vector.attributes.get("dimnames")
    if vector.node.info.type.name in ATOMIC and len(shape) < 2:
        yield name, _coded(vector)
    elif vector.node.info.type.name in ATOMIC and len(shape) == 2:
        coded, headings = _coded(vector), margins.items[1].values if margins else ()
        for at, line in enumerate(coded.values.reshape(shape[::-1])):
            yield prefix + _word(headings[at]) if len(headings) else f"{name}{at + 1}", replace(coded, values=line)


def _coded(vector: _Object) -> Coded:
    classes, values = vector["class"], vector.values
    if "factor" in classes:  # its labels are the values: the codes behind a factor of numbers would be wrong ones
        labels = np.array([None, *vector["levels"]], object)[np.nan_to_num(values).astype(int)]
        return Coded(labels, in_this_order(vector["levels"]))
    if "haven_labelled" in classes:
        return _labelled(vector)
    if "integer64" in classes:  # the package bit64 keeps them in the bits of floats, and the lowest stands for a gap
        return Coded(as_array(np.ma.masked_equal(vector.node.value.view(np.int64), np.iinfo(np.int64).min), ""))
    if "Date" in classes or "POSIXct" in classes:  # else a date would pass for a measurement
        return Coded(values.astype("datetime64[D]" if "Date" in classes else "datetime64[s]"))
    return Coded(values)


def _labelled(vector: _Object) -> Coded:
    """Returns a column that the package haven has kept from SPSS or Stata."""
    codes, span, kept = vector["na_values"], vector["na_range"], vector.values.astype(object)
    kept[[cell in codes or bool(span) and cell is not None and span[0] <= cell <= span[1] for cell in kept]] = None
    names = vector.attributes["labels"]["names"] if vector["labels"] else []
    return Coded(kept, codebook_of(dict(zip(vector["labels"], map(_word, names)))), bool(codes or span))
