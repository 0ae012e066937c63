"""Fits over a range of consts, compared."""

import math
from collections.abc import Iterator
from typing import Any

from emdsl.results.record import Record
from emdsl.results.summary import reading
from emdsl.results.tables import Grid, Screen

Row = dict[str, Any]
CLOSE = 10  # in BIC. A wider gap is very strong evidence, by the usual scale


def figures(record: Record) -> Row:
    """Entropy is relative: 1 where every row's class is certain, and 0 where the data say nothing."""
    classes = [own for own in record.classes.values() if len(own["shares"]) > 1]
    entropy = sum(own["entropy"] for own in classes)
    most = sum(own["count"] * math.log(len(own["shares"])) for own in classes)
    return {
        **{key: getattr(record, key) for key in ("loglik", "n_params", "aic", "bic")},
        "icl": record.bic + 2 * entropy,
        "entropy": 1 - entropy / most if most else None,
        "smallest_class": min((min(own["shares"]) for own in record.classes.values()), default=None),
        "agreed": record.starts["agreed"],
        "tried": record.starts["tried"],
        "converged": record.converged,
    }


def notes(rows: list[Row], best: Row) -> Iterator[str]:
    for name, value in best["consts"].items():
        values = [row["consts"][name] for row in rows if row["consts"][name] is not None]
        if (
            isinstance(value, int | float)
            and len(set(values)) > 1
            and (value == max(values) or value == min(values) and value != 1)
        ):
            yield (
                f"the best {name} is at the end of the range, so try "
                f"{'larger' if value == max(values) else 'smaller'} values too."
            )
    for row in rows:
        where = ", ".join(f"{name} = {value}" for name, value in row["consts"].items())
        yield from (f"with {where}: {text}" for text in ([row["error"]] if "error" in row else row["warnings"]))


def screen(record: Record, rows: list[Row], best: Row) -> Screen:
    tested = any("lrt_p" in row for row in rows)

    def line(row: Row) -> list[str]:
        own = ["-" if value is None else str(value) for value in row["consts"].values()]
        if "error" in row:
            return [*own, "no fit", *[""] * (len(header) - len(own) - 1)]
        shares = [
            "-" if row[key] is None else f"{row[key]:{style}}"
            for key, style in (("entropy", ".3f"), ("smallest_class", ".1%"))
        ]
        test = [f"{row['lrt_p']:.3f}" if "lrt_p" in row else ""] if tested else []
        numbers = [f"{row['loglik']:.2f}", str(row["n_params"]), *(f"{row[key]:.1f}" for key in ("aic", "bic", "icl"))]
        return [*own, *numbers, *shares, f"{row['agreed']}/{row['tried']}", *test, "*" if row is best else ""]

    header = [
        *best["consts"],
        "loglik",
        "params",
        "AIC",
        "BIC",
        "ICL",
        "entropy",
        "smallest",
        "agreed",
        *(["LRT p"] if tested else []),
        "",
    ]
    chosen = ", ".join(f"{name} = {value}" for name, value in best["consts"].items())
    legend = ["LRT p tests each line against the one above it, by a parametric bootstrap."] if tested else []
    title = f"{record.model} fitted to {record.data['title']}, n = {record.n:,.10g}"
    return Screen([
        [title, *reading(record.data, record.columns)],
        Grid(header, list(map(line, rows)), 0),
        [f"* {chosen} has the lowest BIC.", *legend],
        [f"Note: {note}" for note in notes(rows, best)],
    ])  # fmt: skip
