"""The files that ship with the package, and writing users' files safely."""

import os
import re
import secrets
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from emdsl.errors import Error, UsageError, printable, quote

SPOOLED = 2**24  # bytes of output that wait in memory; more wait on disk


def shipped(folder: str) -> Path:
    """Returns the folder `grammars` or `models`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def bundled_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("models").glob("*.em"))}


def opening_comment(model: str) -> tuple[str, str]:
    """Returns the comment that opens a model's text, and the rest."""
    lines = model.strip().splitlines()
    end = next((at for at, line in enumerate(lines) if not line.startswith("#")), len(lines))
    return " ".join(line.lstrip("#").strip() for line in lines[:end]), "\n".join(lines[end:]).strip("\n")


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise Error(f"cannot read {printable(str(path))}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Error(f"{printable(str(path))} is not UTF-8 text. Save it as UTF-8.") from None


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with writing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def check_no_input(path: str | os.PathLike[str], inputs: Iterable[str]) -> None:
    """Refuses a path that is one of these files under any name. `-` is standard input."""
    for name in inputs if os.path.isfile(path) else ():
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.stat(0 if name == "-" else name)):
                raise UsageError(f"{quote(os.fspath(path))} is an input, and would be overwritten")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuses a path that cannot be written, so that this is known before the work is done."""
    target = Path(os.path.realpath(path))
    with _reported(path):
        if _descriptor(path) is not None:
            return
        if target.is_dir():
            raise OSError(0, "it is a folder")
        if not target.parent.is_dir():
            raise OSError(0, "its folder does not exist")
        # The mode is checked by hand: replacing a file needs no permission on it, and root needs none at all.
        if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
            raise OSError(0, "it is read-only")


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Opens a file that gets all that is written to it, or, if anything goes wrong, stays as it was."""
    check_writable(path)
    with _reported(path):
        descriptor = _descriptor(path)
        if descriptor is None and (Path(path).is_file() or not Path(path).exists()):
            with _replacing(Path(os.path.realpath(path))) as file:
                yield file
            return
        with tempfile.SpooledTemporaryFile(SPOOLED) as whole:  # a pipe or a device must not be replaced
            yield whole
            whole.seek(0)
            with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
                shutil.copyfileobj(whole, stream)


@contextmanager
def _reported(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"cannot write {printable(os.fspath(path))}: {error.strerror or error}") from None


def _descriptor(path: str | os.PathLike[str]) -> int | None:
    """Returns the stream that a name such as /dev/stdout stands for. Opened anew, a log behind it would be erased."""
    name = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", name)
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


@contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    draft, old = target.with_name(f".emdsl-{secrets.token_hex(8)}.tmp"), target.stat() if target.exists() else None
    with _removed_at_the_end(draft):
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old:
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no owners
                    os.chown(draft, *owner)
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(target)


@contextmanager
def _removed_at_the_end(draft: Path) -> Iterator[None]:
    """Removes the draft after the block, and also on a signal that would end the process inside it."""

    def end(number: int, frame: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    endings = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")] if is_main else []
    caught = [number for number in endings if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in caught:
            signal.signal(number, end)
        yield
    finally:
        draft.unlink(missing_ok=True)
        for number in caught:
            signal.signal(number, signal.SIG_DFL)
