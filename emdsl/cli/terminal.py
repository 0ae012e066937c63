"""Writing to standard output, and a line of progress on standard error."""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from emdsl.errors import Error, UsageError, printable, quote
from emdsl.files import write_text


@contextmanager
def progress() -> Iterator[Callable[[str], None] | None]:
    """Only on a terminal, and only once a job has turned out to be long."""
    began = due = time.monotonic() + 1

    def show(status: str) -> None:
        nonlocal due
        if (now := time.monotonic()) > due:
            due = now + 0.2
            line = f"{now - began + 1:.0f} s: {status}"[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)

    try:
        yield show if sys.stderr.isatty() else None
    finally:
        if due > began:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def check_output(output: str | None, *inputs: str | None) -> None:
    """Before the work is done, rather than after."""
    if output is None:
        return
    path = Path(output)
    if path.is_file() and any(name and Path(name).is_file() and path.samefile(name) for name in inputs):
        raise UsageError(f"{quote(output)} is an input of this command, and would be overwritten")
    if path.is_dir() or not path.parent.is_dir():
        raise Error(
            f"cannot write {quote(output)}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}"
        )


def emit(text: str | Iterable[str], output: str | None = None) -> None:
    """All of it, or nothing if making it fails half-way."""
    if output is not None:
        write_text(output, text)
        return
    with tempfile.SpooledTemporaryFile(2**24, "w+", encoding="utf-8", newline="") as whole:
        whole.writelines([text] if isinstance(text, str) else text)
        whole.seek(0)
        sys.stdout.writelines(
            printable(line.rstrip("\n")) + "\n" for line in whole
        ) if sys.stdout.isatty() else shutil.copyfileobj(whole, sys.stdout)
