"""Pictures of the estimates: by iteration, and beside their true values."""

from collections.abc import Sequence

import numpy as np

from emdsl.fit.record import Record
from emdsl.present.charts import COLOURS, Axis, Chart, Layer, Panel, around, end_to_end, nth_colour, short
from emdsl.present.estimates import Estimate, Truth

MAX_PARAMETERS, MAX_ENTRIES = 7, 40
MAX_NAMED = 6  # lines in a small chart's legend
LEAST_GAIN = 1e-4  # in the objective, below which a run has not moved
ITERATION = Axis("iteration", scale="whole")

ByParameter = Sequence[Sequence[Estimate]]


def _shown(estimates: ByParameter, names: Sequence[str]) -> ByParameter:
    return [rows[:MAX_ENTRIES] for rows in estimates if rows and rows[0].param.name in names][:MAX_PARAMETERS]


def convergence(record: Record, estimates: ByParameter, objective: str, truth: Truth) -> list[Panel]:
    """Returns the trace of the winning start, unless that never moved."""
    if not record.trace or np.ptp(record.trace) < LEAST_GAIN:
        return []
    trace = Layer("line", np.arange(len(record.trace)) + 1, record.trace, style="thin marked")
    charts = [Chart(ITERATION, Axis(), [trace], title=objective)]
    if len(record.iterates) > 1:
        charts += [_paths(record, rows, truth) for rows in _shown(estimates, list(record.params))]
    title = "The winning start, by iteration" + (", with the true values dotted" if truth.params else "")
    return [Panel(title, charts, height=2.3, shares_legend=False)]


def _paths(record: Record, rows: Sequence[Estimate], truth: Truth) -> Chart:
    """Where the entries are too many to name, those with the same first label, such as a class, share a colour."""
    name, layers, notes = rows[0].param.name, [], []
    paths = np.array([[params[name][row.entry] for params in record.iterates] for row in rows])
    labels = [short(", ".join(row.labels if len(rows) <= MAX_NAMED else row.labels[:1])) for row in rows]
    distinct = list(dict.fromkeys(labels))
    for row, path, label in zip(rows, paths, labels):
        colour, key = (nth_colour(distinct.index(label)), label) if len(distinct) <= MAX_NAMED else (COLOURS[0], "")
        layers.append(Layer("line", np.arange(len(path)), path, colour=colour, style="thin", label=key))
        if name in truth.params:
            layers.append(Layer("rule", y=[truth.params[name][row.entry]], colour=colour, style="thin dotted"))
    if len(rows) > MAX_NAMED:
        notes.append("Where a parameter has many entries, several lines share a colour.")
    is_wide = 0 < 1e4 * paths.min() < paths.max() > 1
    return Chart(ITERATION, Axis(scale="log" if is_wide else "linear"), layers, title=short(name), notes=notes)


def recovery(estimates: ByParameter, truth: Truth) -> Panel:
    shown, charts = _shown(estimates, list(truth.params)), []
    for rows in shown:
        name, places = rows[0].param.name, np.arange(len(rows))
        intervals = end_to_end([row.interval, [at, at]] for at, row in enumerate(rows))
        layers = [
            Layer("line", *intervals, colour=COLOURS[0], style="thin"),
            Layer("dots", [row.value for row in rows], places, colour=COLOURS[0], label="estimate"),
            Layer("cross", [truth.params[name][row.entry] for row in rows], places, label="true"),
        ]
        x = Axis("", around(np.concatenate([layer.x for layer in layers]), 0.2))
        y = Axis("", (len(rows) - 0.5, -0.5), [(at, short(", ".join(row.labels))) for at, row in enumerate(rows)])
        notes = ["A line is a 95% interval."] * bool(np.isfinite(intervals[0]).any()) + truth.notes
        charts.append(Chart(x, y, layers, title=short(name), notes=notes))
    return Panel("The estimates and the true values", charts, height=1.1 + 0.17 * max(map(len, shown)))
