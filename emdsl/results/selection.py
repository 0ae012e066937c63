"""Fits over a range of consts, compared."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emdsl.compiler import Compiler
from emdsl.data.binding import Bound
from emdsl.engine.datasets import InMemory, merged, take
from emdsl.engine.search import AllCollapsed, search
from emdsl.errors import UsageError
from emdsl.model.sampling import draw, known_values
from emdsl.results.fitting import Options, problem_for
from emdsl.results.record import Record
from emdsl.results.summary import reading
from emdsl.results.tables import Grid, Screen

Row = dict[str, Any]
MAX_REPLICATE = 2_000_000  # rows


@dataclass(frozen=True)
class Candidate:
    consts: dict[str, Any]
    compiler: Compiler
    bound: Bound
    record: Record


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


def bootstrap_p(null: Candidate, other: Candidate, options: Options, replicates: int) -> float:
    """The share of data sets drawn from the smaller fit on which the larger model gains at least as much."""
    model, bound = null.compiler.model, null.bound
    rows = bound.data.rows if isinstance(bound.data, InMemory) else None
    if rows is None or (rows["#weight"] % 1).any() or rows["#weight"].sum() > MAX_REPLICATE:
        raise UsageError(f"the bootstrap test needs whole-number weights, and at most {MAX_REPLICATE:,} rows in memory")
    places = np.repeat(np.arange(len(rows["#weight"])), rows["#weight"].astype(int))
    rows = take(rows, places) | {"#weight": np.ones(len(places))}
    rows |= {"#first": rows["#first"] & (np.diff(places, prepend=-1) > 0)} if "#first" in rows else {}
    given = {name: array for name, array in rows.items() if name not in {variable.name for variable in model.observed}}
    known, gains = known_values(model, null.record.params, null.record.sizes), []
    settings = replace(options.settings, restarts=options.settings.restarts or 8, tol=max(options.settings.tol, 1e-4))
    for replicate in range(replicates):
        drawn = draw(model, known, given, np.random.default_rng([settings.seed, replicate]))
        fake = given | {v.name: np.where(np.isnan(rows[v.name]), np.nan, drawn[v.name]) for v in model.observed}
        data = InMemory(fake if "#first" in fake else merged(fake))
        if options.progress:
            options.progress(f"bootstrap replicate {replicate + 1} of {replicates}")
        try:
            outcomes = [
                search(problem_for(c.compiler, c.bound, replace(options, progress=None)).on(data), settings)
                for c in (null, other)
            ]
        except AllCollapsed:
            continue
        if any(outcome.interrupted for outcome in outcomes):
            raise KeyboardInterrupt
        gains.append(outcomes[1].loglik - outcomes[0].loglik)
    return (1 + sum(gain >= other.record.loglik - null.record.loglik - 1e-3 for gain in gains)) / (1 + len(gains))


def notes(rows: list[Row], best: Row) -> Iterator[str]:
    for name, value in best["consts"].items():
        values = [row["consts"][name] for row in rows]
        if len(set(values)) > 1 and (value == max(values) or value == min(values) and value != 1):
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
        own = [str(value) for value in row["consts"].values()]
        if "error" in row:
            return [*own, "no fit", *[""] * (8 + tested)]
        shares = [
            "-" if row[key] is None else f"{row[key]:{style}}"
            for key, style in (("entropy", ".3f"), ("smallest_class", ".1%"))
        ]
        test = [f"{row['lrt_p']:.3f}" if "lrt_p" in row else ""] * tested
        numbers = [f"{row['loglik']:.2f}", str(row["n_params"]), *(f"{row[key]:.1f}" for key in ("aic", "bic", "icl"))]
        return [*own, *numbers, *shares, f"{row['agreed']}/{row['tried']}", *test, "*" * (row is best)]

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
        *["LRT p"] * tested,
        "",
    ]
    chosen = ", ".join(f"{name} = {value}" for name, value in best["consts"].items())
    legend = ["LRT p tests each line against the one above it, by a parametric bootstrap."] * tested
    return Screen([
        [(
f"{record.model} fitted to {record.data['title']}, n = "
f"{record.n:,.10g}"
), *reading(record.data, record.columns)],
        Grid(header, list(map(line, rows)), 0),
        [f"* {chosen} has the lowest BIC.", *legend],
        [f"Note: {note}" for note in notes(rows, best)],
    ])  # fmt: skip
