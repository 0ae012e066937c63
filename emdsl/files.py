"""The files that ship with the package, and writing users' files safely."""

import os
from collections.abc import Iterable
from pathlib import Path

from emdsl.errors import Error, printable


def shipped(folder: str) -> Path:
    """`grammars` or `models`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def bundled_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("models").glob("*.em"))}


def opening_comment(model: str) -> tuple[str, str]:
    """The comment that opens a model's text, and the rest."""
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


def write_text(path: str | os.PathLike[str], text: str | Iterable[str]) -> None:
    """Write all of the text, or leave the old file as it was."""
    target, parts = Path(path), [text] if isinstance(text, str) else text
    try:
        if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
            target.write_text("".join(parts), "utf-8")
            return
        target = target.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines(parts)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {printable(str(path))}: {error.strerror}") from None
