"""Fits over a range of consts, compared."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

from emdsl.errors import plural, width
from emdsl.fit.record import Record
from emdsl.present.summary import reading
from emdsl.typeset.blocks import Table
from emdsl.typeset.document import Document

Row = dict[str, Any]  # a `FittedRow` or a `FailedRow`
CLOSE = 10  # in BIC. A wider gap is very strong evidence, by the usual scale
BEST_FEW = 5  # the fits that are listed below a table of BICs
WIDTH = 100  # the characters across such a table


def figures(record: Record) -> Row:
    """Returns a fit's row. Its entropy is 1 where every row's class is certain, and 0 where the data say nothing."""
    classes = [latent for latent in record.classes.values() if len(latent["shares"]) > 1]
    entropy = sum(latent["entropy"] for latent in classes)
    most = sum(latent["count"] * math.log(len(latent["shares"])) for latent in classes)
    return {
        **{key: getattr(record, key) for key in ("loglik", "n_params", "aic", "bic")},
        "icl": record.bic + 2 * entropy,
        "entropy": 1 - entropy / most if most else None,
        "smallest_class": min((min(latent["shares"]) for latent in record.classes.values()), default=None),
        "agreed": record.starts["agreed"],
        "tried": record.starts["tried"],
        "converged": record.converged,
    }


def best_of(rows: list[Row]) -> Row:
    return min((row for row in rows if "error" not in row), key=lambda row: row["bic"])


def crossed_const(rows: list[Row]) -> str | None:
    """Returns the one const that was varied across several models, if any. Then the fits make a two-way table."""
    first, *consts = rows[0]["consts"]
    if first != "model" or len(consts) != 1:
        return None
    has_several = all(len({str(row["consts"][name]) for row in rows}) > 1 for name in (first, *consts))
    return consts[0] if has_several else None


def by_model(rows: list[Row]) -> dict[str, list[Row]]:
    """Returns each model's rows, under its name less any prefix that all share, such as "clusters_"."""
    names = list(dict.fromkeys(row["consts"]["model"] for row in rows))
    shared = os.path.commonprefix(names).rfind("_") + 1
    return {name[shared:]: [row for row in rows if row["consts"]["model"] == name] for name in names}


def _listed(rows: list[Row]) -> list[Row]:
    """Returns the rows that get a line of their own."""
    if not crossed_const(rows):
        return rows
    return sorted((row for row in rows if "error" not in row), key=lambda row: row["bic"])[:BEST_FEW]


def _where(row: Row) -> str:
    return ", ".join(f"{name} = {value}" for name, value in row["consts"].items())


def _value(value: Any) -> str:
    return "-" if value is None else str(value)


def notes(rows: list[Row], best: Row) -> Iterator[str]:
    for name, value in best["consts"].items():
        values = [row["consts"][name] for row in rows if row["consts"][name] is not None]
        if not isinstance(value, int | float) or len(set(values)) < 2:
            continue
        if value == max(values) or value == min(values) and value != 1:
            way = "larger" if value == max(values) else "smaller"
            yield f"the best {name} is at the end of the range, so try {way} values too."
    if count := sum(row.get("screened", False) for row in rows):
        yield (
            f"{count} of the {len(rows)} fits were only screened, by a shorter search than that of `fit`, so their "
            f"BICs may be too high. Those within {CLOSE} of the best had the full search. --restarts 10 screens none."
        )
    yield from _grouped_warnings(rows) if crossed_const(rows) else _warnings(rows)


def _warnings(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        yield from (f"with {_where(row)}: {text}" for text in ([row["error"]] if "error" in row else row["warnings"]))


def _grouped_warnings(rows: list[Row]) -> Iterator[str]:
    """Yields the warnings of the best few fits, each once, and counts those of the others."""
    listed, failed = _listed(rows), [row for row in rows if "error" in row]
    said = dict.fromkeys(text for row in listed for text in row["warnings"])
    for text in said:
        if all(text in row.get("warnings", [text]) for row in rows):
            yield text
        else:
            yield f"with {' and with '.join(_where(row) for row in listed if text in row['warnings'])}: {text}"
    if others := sum(row not in listed and not said.keys() >= set(row.get("warnings", ())) for row in rows):
        yield f"{plural(others, 'other fit')} had warnings, which --json lists."
    if failed:
        which = f"{len(failed)} fits failed, as " if failed[1:] else "one fit failed, "
        yield f"{which}with {_where(failed[0])}: {failed[0]['error']}"


def _lines(rows: list[Row], best: Row) -> Table:
    tested = any("lrt_p" in row for row in rows)
    criteria = ["loglik", "params", "AIC", "BIC", "ICL", "entropy", "smallest", "agreed"]
    header = [*best["consts"], *criteria, *(["LRT p"] if tested else []), ""]

    def line(row: Row) -> list[str]:
        choice = list(map(_value, row["consts"].values()))
        if "error" in row:
            return [*choice, "no fit", *[""] * (len(header) - len(choice) - 1)]
        shares = [
            "-" if row[key] is None else f"{row[key]:{style}}"
            for key, style in (("entropy", ".3f"), ("smallest_class", ".1%"))
        ]
        agreed = "screened" if row.get("screened") else f"{row['agreed']}/{row['tried']}"
        test = [f"{row['lrt_p']:.3f}" if "lrt_p" in row else ""] if tested else []
        numbers = [f"{row['loglik']:.2f}", str(row["n_params"]), *(f"{row[key]:.1f}" for key in ("aic", "bic", "icl"))]
        return [*choice, *numbers, *shares, agreed, *test, "*" if row is best else ""]

    return Table(header, list(map(line, rows)), 0)


def _crossed(rows: list[Row], best: Row, const: str) -> list[Table]:
    """Returns BIC with the const down and the models across, in as few equal blocks as fit on a screen."""
    values = list(dict.fromkeys(_value(row["consts"][const]) for row in rows))

    def cell(row: Row) -> str:
        return "no fit " if "error" in row else f"{row['bic']:.1f}{'*' if row is best else ' '}"

    columns = []
    for name, fits in by_model(rows).items():
        cells = {_value(row["consts"][const]): cell(row) for row in fits}
        columns.append([f"{name} ", *(cells.get(value, "") for value in values)])

    def block(chosen: list[list[str]]) -> Table:
        header, *lines = map(list, zip([const, *values], *chosen))
        return Table(header, lines, 0)

    for count in range(1, len(columns) + 1):
        size = math.ceil(len(columns) / count)
        blocks = [block(columns[start : start + size]) for start in range(0, len(columns), size)]
        if all(width(line) <= WIDTH for table in blocks for line in str(Document([table])).splitlines()):
            break
    return blocks


def summary(record: Record, rows: list[Row], best: Row, said: Sequence[str] = ()) -> Document:
    const, count = crossed_const(rows), len({row["consts"].get("model") for row in rows})
    names = plural(count, "model") if const or count > 1 else record.model
    parts: list[Table | list[str]] = []
    if const:
        parts = [["BIC; lower is better. (mclust's BIC is its negative.)"], *_crossed(rows, best, const), ["The best:"]]
    is_tested = any("lrt_p" in row for row in rows)
    legend = ["LRT p tests each line against the one above it, by a parametric bootstrap."] if is_tested else []
    title = f"{names} fitted to {record.data['title']}, n = {record.n:,.10g}"
    return Document([
        [title, *reading(record.data, record.columns)],
        *parts,
        _lines(_listed(rows), best),
        [f"* {_where(best)} has the lowest BIC.", *legend],
        [f"Note: {note}" for note in (*said, *notes(rows, best))],
    ])  # fmt: skip
