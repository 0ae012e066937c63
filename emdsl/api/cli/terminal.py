"""Writing to standard output, and a line of progress on standard error."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from emdsl.errors import Error, printable
from emdsl.files import SPOOLED, bundled_models, check_no_input, check_writable, write_text, writing

if TYPE_CHECKING:
    from emdsl.data.output.parts import Part


@contextmanager
def progress() -> Iterator[Callable[[str], None] | None]:
    """Gives a function that shows a status line, but only on a terminal and once a job has turned out to be long."""
    began = due = time.monotonic() + 1

    def show(status: str) -> None:
        nonlocal due
        if (now := time.monotonic()) > due:
            due = now + 0.2
            line = f"{now - began + 1:.0f} s: {status}"[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line}\x1b[K\r", end="", file=sys.stderr, flush=True)

    try:
        yield show if sys.stderr and sys.stderr.isatty() else None
    finally:
        if due > began:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def check_output(output: str | None, *inputs: str, data: str | None = None) -> None:
    """Refuses an output that is an input or cannot be written. `data` may be a pattern, a folder or standard input."""
    if output is None:
        return
    if os.path.isfile(output):
        from emdsl.data.sources.files import expand

        bundled = [str(bundled_models().get(name.removesuffix(".em"), name)) for name in inputs]
        check_no_input(output, [*inputs, *bundled, *(expand(data) if data else ())])
    check_writable(output)


def emit(text: str | Iterable[str], output: str | None = None) -> None:
    """Writes all of the text, or nothing if making it fails half-way."""
    pieces = [text] if isinstance(text, str) else text
    if output is not None:
        write_text(output, "".join(pieces))
        return
    if sys.stdout is None:
        raise Error("cannot write to standard output: it is closed")
    try:
        with tempfile.SpooledTemporaryFile(
            SPOOLED, "w+", encoding="utf-8", errors="backslashreplace", newline=""
        ) as whole:
            for piece in pieces:
                whole.write(piece)
            whole.seek(0)
            if sys.stdout.isatty():
                sys.stdout.writelines(printable(line.rstrip("\n")) + "\n" for line in whole)
            else:
                shutil.copyfileobj(whole, sys.stdout)
            sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        sys.stdout = None  # or Python would try again as it ends, and fail with a traceback
        raise Error(f"cannot write to standard output: {error.strerror}") from None


def emit_rows(parts: Iterable["Part"], output: str | None) -> None:
    from emdsl.data.output.csv import as_csv
    from emdsl.data.output.export import writer_for

    if output is None:
        emit(as_csv(parts))
        return
    write = writer_for(output)
    with writing(output) as file:
        write(parts, file)
