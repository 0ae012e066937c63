"""The summary of a fit, and its estimates as a tidy table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from emdsl.derive.joint import Joint
from emdsl.errors import listing, plural
from emdsl.model.ir import Model, Parameter
from emdsl.results import labels
from emdsl.results.record import Record
from emdsl.results.tables import Columns, Grid, Screen

MAX_LINES = 200  # of one parameter
MAX_INTERVALS = 40  # estimates that fit a screen at one to a line
MAX_CLASSES_ACROSS, MAX_OTHERS_ACROSS = 10, 6  # columns; classes are worth a wider grid, as they are compared
Z = 1.959963984540054  # the normal quantile of 0.975


@dataclass(frozen=True, kw_only=True)
class Estimate:
    param: Parameter
    entry: tuple[int, ...]
    labels: list[str]
    value: float
    se: float
    note: str

    @property
    def interval(self) -> tuple[float, float]:
        """95%, symmetric on the log or logit scale, so that it stays inside the domain."""
        (low, high), x = self.param.domain.ends(self.entry), self.value
        if math.isnan(self.se) or (low, high) == (-math.inf, math.inf):
            return x - Z * self.se, x + Z * self.se
        below, above = x - low, high - x
        factor = math.exp(min(Z * self.se * (1 / below + 1 / above), 200))
        if math.isinf(above):
            return low + below / factor, low + below * factor
        if math.isinf(below):
            return high - above * factor, high - above / factor
        lower, upper = (low + (below + above) / (1 + above / below * f) for f in (factor, 1 / factor))
        return lower, upper

    def shown(self, value: float, spread: float = math.inf) -> str:
        if math.isnan(value):
            return ""
        if (self.param.domain.low, self.param.domain.high) == (0, 1):
            return f"{value:.4f}" if 5e-5 <= value < 1 - 5e-5 else f"{value:.2g}" if value < 0.5 else f"{value:.10g}"
        more = math.ceil(math.log10(abs(value) / spread)) + 3 if value and 0 < spread < math.inf else 0
        return f"{value:.{min(max(5, more, min(len(f'{abs(value):.0f}'), 7)), 15)}g}"

    def shown_error(self, digits: int) -> str:
        return "-" if math.isnan(self.se) else f"{self.se:.{digits}g}"


def estimates(
    model: Model, joint: Joint, record: Record
) -> Iterator[tuple[Parameter, list[labels.Axis], list[Estimate]]]:
    for param in model.params:
        value, axes = np.asarray(record.params[param.name]), labels.axes_of(model, joint, param, record)
        se = record.se.get(param.name, np.full(value.shape, np.nan))
        notes = record.se_notes.get(param.name, np.full(value.shape, ""))
        own = [
            Estimate(param=param, entry=at, labels=names, value=float(value[at]), se=float(se[at]), note=str(notes[at]))
            for at, names in labels.entries(param, axes, value.shape)
        ]
        yield param, axes, own


def tidy(model: Model, joint: Joint, record: Record) -> Columns:
    rows = [row for _, _, own in estimates(model, joint, record) for row in own]
    columns = {
        "parameter": [row.param.name for row in rows],
        "index": [",".join(str(at + 1) for at in row.entry) for row in rows],
        "label": [", ".join(row.labels) for row in rows],
        "estimate": [row.value for row in rows],
    }
    if record.se:
        low, high = zip(*(row.interval for row in rows))
        columns |= {
            "se": [row.se for row in rows],
            "low": list(low),
            "high": list(high),
            "note": [row.note for row in rows],
        }
    return Columns({name: np.array(values) for name, values in columns.items()})


def estimate_grids(model: Model, joint: Joint, record: Record) -> list[Grid | list[str]]:
    """Classes side by side where there are any. Parameters with the same columns share a grid."""
    found = list(estimates(model, joint, record))
    rows = [row for _, _, own in found for row in own]
    if record.se and len(rows) <= MAX_INTERVALS:
        return [_with_intervals(rows)]
    grids: dict[tuple[str, ...], list[list[str]]] = {}
    for _, axes, own in found:
        across = _axis_across(axes)
        header = ("estimate",) if across is None else tuple(axes[across].names[0])
        grids.setdefault(header, []).extend(_lines(own, across, len(header), with_errors=bool(record.se)))
    legend = [_legend(rows)] if record.se else []
    return [*(Grid(["", "", "", *header], lines, 3) for header, lines in grids.items()), legend]


def _axis_across(axes: list[labels.Axis]) -> int | None:
    """The axis of a parameter that runs across the page: its classes, or else a short axis of a matrix."""
    widths = {at: len(axis.names[0]) for at, axis in enumerate(axes) if axis.by is None}
    narrow = [at for at, width in widths.items() if width <= MAX_CLASSES_ACROSS]
    if classes := [at for at in narrow if axes[at].is_class]:
        return classes[-1]
    return narrow[-1] if len(axes) > 1 and narrow and widths[narrow[-1]] <= MAX_OTHERS_ACROSS else None


def _lines(own: list[Estimate], across: int | None, width: int, with_errors: bool) -> Iterator[list[str]]:
    """One parameter: its name, the outer labels where they change, the innermost label, and the estimates."""
    lines: dict[tuple[int, ...], list[Estimate]] = {}
    for row in own:
        lines.setdefault(tuple(at for axis, at in enumerate(row.entry) if axis != across), []).append(row)
    previous = None
    for line in list(lines.values())[:MAX_LINES]:
        names = [name for axis, name in enumerate(line[0].labels) if axis != across]
        inner = names.pop() if len(names) > 1 else ""
        outer = ", ".join(names)
        cells, spread = [""] * width, float(np.ptp([row.value for row in line]))
        for row in line:
            error = f" ({row.shown_error(2)})" if with_errors else ""
            cells[0 if across is None else row.entry[across]] = row.shown(row.value, spread) + error
        name = line[0].param.name if previous is None else ""
        yield [name, "" if inner and outer == previous else outer, inner, *cells]
        previous = outer
    if len(lines) > MAX_LINES:
        yield ["", f"and {len(lines) - MAX_LINES:,} more, in --json", "", *[""] * width]


def _legend(rows: list[Estimate]) -> str:
    notes = "; ".join(dict.fromkeys(f"{row.param.name}: {row.note}" for row in rows if row.note))
    return "Standard errors are in brackets." + (f" There is none (-) for {notes}." if notes else "")


def _with_intervals(rows: list[Estimate]) -> Grid:
    lines = []
    for at, row in enumerate(rows):
        name = "" if at and rows[at - 1].param is row.param else row.param.name
        interval = row.note if math.isnan(row.se) else " to ".join(row.shown(end, row.se) for end in row.interval)
        lines.append([name, ", ".join(row.labels), row.shown(row.value, row.se), row.shown_error(3), interval])
    return Grid(["", "", "estimate", "std. error", "95% interval"], lines, 2)


def reading(record_data: dict, columns: dict[str, list[str]]) -> list[str]:
    """Which columns were read, and whatever else was decided about the file."""
    lines = [
        f"{name} read {plural(len(own), 'column') + ':' if len(own) > 1 else 'the column'} {listing(own, 20)}"
        for name, own in columns.items()
    ]
    lines += [
        f"the {what} are in the column {record_data[what]}" for what in ("groups", "weights") if record_data.get(what)
    ]
    if record_data["set_aside"]:
        lines.append(f"set aside: {listing(record_data['set_aside'], 20)}")
    return [f"  {line}" for line in (*lines, *record_data["notes"])]


def _search(record: Record) -> Iterator[str]:
    starts = record.starts
    tried, moves, spurious = plural(starts["tried"], "start"), starts.get("moves", 0), starts.get("spurious", 0)
    course = f"{'Converged' if record.converged else 'NOT CONVERGED'} after {plural(len(record.trace), 'iteration')}; "
    if starts.get("found_by"):
        course += f"best reached by a move ({starts['found_by']}) from one of {tried}"
    else:
        course += f"best reached by {starts['agreed']} of {tried}"
    if starts["collapsed"]:
        course += f" ({starts['collapsed']} collapsed)"
    if starts["sample"]:
        course += f", which began on a sample of {starts['sample']:,} rows"
    yield f"{course}."
    if moves:
        yield f"It is the highest maximum met in those and {plural(moves, 'move')}; a higher one cannot be ruled out."
    if spurious:
        yield f"Passed over: {plural(spurious, 'higher maximum', 'higher maxima')} with a class of only a few rows."


def _references(record: Record) -> Iterator[str]:
    names = [labels.entry_name(name, tuple(entry)) for name, entries in record.fixed.items() for entry in entries]
    if names:
        yield f"Set to zero as the reference, since only differences matter: {listing(names)}."


def heading(model: Model, record: Record) -> str:
    data = record.data
    consts = ", ".join(f"{name} = {value:g}" for name, value in record.consts.items() if not isinstance(value, list))
    name, rows = f"{record.model} ({consts})" if consts else record.model, plural(data["rows"], "row")
    if model.group:
        rows += f" in {plural(record.n, 'group')}"
    elif data["weights"]:
        rows += f" with a total weight of {record.n:,.10g}"
    return f"{name} fitted to {rows} of {data['title']}"


def summary(model: Model, joint: Joint, record: Record) -> Screen:
    figures = [
        ["log-likelihood", f"{record.loglik:.4f}"],
        ["parameters", str(record.n_params)],
        ["AIC", f"{record.aic:.2f}"],
        ["BIC", f"{record.bic:.2f}"],
    ]
    if any(param.prior for param in model.params):
        figures.insert(1, ["log posterior", f"{record.trace[-1]:.4f}"])
    numeric = [name for name, kind in record.updates.items() if kind == "numeric"]
    kinds = f"Updated numerically: {listing(numeric)}." if numeric else "All updates are in closed form."
    return Screen([
        [heading(model, record), *reading(record.data, record.columns)],
        *estimate_grids(model, joint, record),
        Grid([], figures),
        [*_search(record), *_references(record), kinds],
        [f"Warning: {warning}" for warning in record.warnings],
    ])  # fmt: skip
