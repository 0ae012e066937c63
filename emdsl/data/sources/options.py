"""What the user has said about a file's layout."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FileOptions:
    """The layout of a file. None leaves an option to be worked out."""

    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    subheader: int | None = None
    footer: int | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    na: tuple[str, ...] = ()  # codes and words for a missing cell
