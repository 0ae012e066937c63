"""Columns by their names."""

from emdsl.data.tables import cells, labels
from emdsl.data.tables.table import Table
from emdsl.errors import DataError, did_you_mean, listing, quote


def _simplified(name: str) -> str:
    """NumPy writes its header as a comment, and `sample` guards a name that begins like a formula."""
    return labels.folded(cells.unguarded(name.strip()).removeprefix("# "))


def find(table: Table, name: str) -> int | None:
    """Returns the position of the column that has this name exactly, or else of one that has it but for its typing."""
    for simplify in (str, str.strip, _simplified):
        matches = [at for at, other in enumerate(table.names) if other and simplify(other) == simplify(name)]
        if len(matches) > 1:
            raise DataError(f"{table.title} has {len(matches)} columns called {quote(name)}. Rename one.")
        if matches:
            return matches[0]
    return None


def require(table: Table, name: str, purpose: str, fix: str = "") -> int:
    position = find(table, name)
    if position is None:
        hints = [did_you_mean(name, table.names), f"Its columns: {listing(filter(None, table.names))}.", fix]
        raise DataError(f"{table.title} has no column {quote(name)} for {purpose}. {' '.join(filter(None, hints))}")
    return position


def run_of(table: Table, first: str, last: str | None, purpose: str) -> list[int]:
    """Returns the positions from `first` to `last`. `first` may also be a run such as q1..q9, or name a matrix."""
    if last is None and first in table.owners:
        return table.owners[first]
    if last is None and ".." in first and find(table, first) is None:
        first, last = first.split("..", 1)
    start, end = require(table, first, purpose), require(table, last or first, purpose)
    if end < start:
        raise DataError(f"in {table.title}, the column {quote(last)} comes before {quote(first)}")
    return list(range(start, end + 1))
