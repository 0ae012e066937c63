"""The summary of a fit."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from emdsl.errors import listing, plural
from emdsl.fit.record import Record
from emdsl.language.model.ir import Model
from emdsl.predict import labels
from emdsl.predict.fitted_model import FittedModel
from emdsl.present.estimates import Estimate, Estimates, all_rows, derived_estimates, estimates
from emdsl.present.nesting import as_observed
from emdsl.typeset.blocks import Table
from emdsl.typeset.document import Document, shown_p

MAX_LINES = 200  # that one parameter may take
MAX_INTERVALS = 40  # estimates that fit a screen at one to a line
MAX_SIZES = 20  # classes whose sizes are listed. A latent with more values is a count
MAX_CLASSES_ACROSS, MAX_OTHERS_ACROSS = 10, 6  # columns; classes are worth a wider grid, as they are compared


def _tables(parameters: list[Estimates], record: Record) -> list[Table | list[str]]:
    """Returns the estimates as tables.

    With errors, each gets a line of its own if they are few; failing that, those do that are tested against zero.
    """
    tested = [parameter for parameter in parameters if parameter.param.domain.is_real]
    choices = (parameters, tested) if record.se else ()
    listed = next((chosen for chosen in choices if len(all_rows(chosen)) <= MAX_INTERVALS), [])
    rows, others = all_rows(listed), [parameter for parameter in parameters if parameter not in listed]
    legend = [_legend(all_rows(others))] if record.se and others else []
    return [_with_intervals(rows) if rows else [], *_side_by_side(others, bool(record.se)), legend]


def _side_by_side(parameters: list[Estimates], with_errors: bool) -> list[Table]:
    """Returns tables whose columns are the classes, if there are any. Parameters with the same columns share one."""
    grids: dict[tuple[str, ...], list[list[str]]] = {}
    for _, axes, rows in parameters:
        across = _axis_across(axes)
        header = ("estimate",) if across is None else tuple(axes[across].names[0])
        grids.setdefault(header, []).extend(_lines(rows, across, len(header), with_errors))
    return [Table(["", "", "", *header], lines, 3) for header, lines in grids.items()]


def _axis_across(axes: list[labels.AxisLabels]) -> int | None:
    """Returns the axis of a parameter that runs across the page: its classes, or else a short axis of a matrix."""
    widths = {at: len(axis.names[0]) for at, axis in enumerate(axes) if axis.by is None}
    narrow = [at for at, width in widths.items() if width <= MAX_CLASSES_ACROSS]
    if classes := [at for at in narrow if axes[at].is_class]:
        return classes[-1]
    return narrow[-1] if len(axes) > 1 and narrow and widths[narrow[-1]] <= MAX_OTHERS_ACROSS else None


def _lines(rows: list[Estimate], across: int | None, width: int, with_errors: bool) -> Iterator[list[str]]:
    """Yields one parameter's lines: its name, the outer labels where they change, the innermost, and the estimates."""
    lines: dict[tuple[int, ...], list[Estimate]] = {}
    for row in rows:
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


def _with_intervals(rows: list[Estimate]) -> Table:
    lines, tests = [], ["t", "df", "p"] if any(row.df < math.inf for row in rows) else ["z", "p"]
    tests = [] if all(math.isnan(row.z) for row in rows) else tests
    for at, row in enumerate(rows):
        name = "" if at and rows[at - 1].param is row.param else row.param.name
        is_open = math.isnan(row.interval[0])
        interval = row.note if is_open else " to ".join(row.shown(end, row.se) for end in row.interval)
        cells = {"z": f"{row.z:.2f}", "t": f"{row.z:.2f}", "df": f"{row.df:.{int(row.df < 100)}f}", "p": shown_p(row.p)}
        line = [name, ", ".join(row.labels), row.shown(row.value, row.se), row.shown_error(3), interval]
        lines.append(line + ["" if math.isnan(row.z) else cells[key] for key in tests])
    return Table(["", "", "estimate", "std. error", "95% interval", *tests], lines, 2)


def _method(record: Record) -> Iterator[str]:
    method = record.se_method
    if record.reml:
        yield f"Fitted by REML, with {plural(record.reml['coefficients'], 'coefficient')} integrated out."
    if record.small_sample:
        yield "Intervals and p-values use REML's estimates and standard errors, with Satterthwaite's df."
    elif record.se and method in ({}, {"kind": "information"}):
        yield "Intervals and p-values are Wald's, from the normal distribution."
    for likelihood, names in record.profiled.items():
        yield f"For {listing(names, 10)}, the profile of the {likelihood} gives the intervals instead."
    if method.get("kind") == "sandwich":
        clusters = f", over {plural(method['clusters'], 'cluster')}" if "clusters" in method else ""
        yield f"Standard errors are robust (sandwich{clusters})."
    if "replicates" in method:
        both = "Standard errors and percentile intervals" if method["kind"] == "bootstrap" else "Percentile intervals"
        yield f"{both} come from {plural(method['replicates'], 'bootstrap replicate')}."


def reading(data: Mapping[str, Any], columns: dict[str, list[str]]) -> list[str]:
    """Returns lines that say which columns were read, and whatever else was decided about the file."""
    lines = []
    for variable, names in columns.items():
        names = list(dict.fromkeys(names))  # one column may give both ends of an interval
        count = f"{plural(len(names), 'column')}:" if len(names) > 1 else "the column"
        lines.append(f"{variable} read {count} {listing(names, 20)}")
    roles = {"groups": "groups", "weights": "weights", "sampling_weights": "sampling weights", "cluster": "clusters"}
    for key, role in roles.items():
        if named := data.get(key):
            place = f"column {named}" if isinstance(named, str) else f"columns {listing(named)}"
            lines.append(f"the {role} are in the {place}")
    lines += as_observed(data.get("groupings", ()))
    if data["set_aside"]:
        lines.append(f"set aside: {listing(data['set_aside'], 20)}")
    return [f"  {line}" for line in (*lines, *data["notes"])]


def _search(record: Record) -> Iterator[str]:
    starts = record.starts
    tried, moves, spurious = plural(starts["tried"], "start"), starts.get("moves", 0), starts.get("spurious", 0)
    course = f"{'Converged' if record.converged else 'NOT CONVERGED'} after {plural(record.iterations, 'iteration')}; "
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


def _integration(record: Record) -> Iterator[str]:
    if "correction" in (rule := record.integration):
        yield (
            f"Integrated by Laplace's approximation, which importance sampling corrected by {rule['correction']:+.3f}; "
            f"the log-likelihood's error is about {rule['error']:.1g}."
        )
    elif "method" in rule:
        yield "Integrated by Laplace's approximation, whose error is not known. It is rough where groups have few rows."
    elif rule:
        error = f"about {rule['error']:.0e}" if (rule["error"] or 0) > 1e-9 else "under 1e-09"
        yield f"Integrated numerically with {rule['nodes']:,} nodes; the log-likelihood's error is {error}."


def _references(record: Record) -> Iterator[str]:
    names = [labels.entry_name(name, tuple(entry)) for name, entries in record.fixed.items() for entry in entries]
    if names:
        yield f"Set to zero as the reference, since only differences matter: {listing(names)}."


def _class_sizes(model: Model, record: Record) -> Iterator[Table | list[str]]:
    """Yields the sizes of classes that have predictors, since no parameter shows those."""
    for latent in (latent for latent in model.latents if latent.name in record.classes):
        shares, count = record.classes[latent.name]["shares"], record.classes[latent.name]["count"]
        if len(shares) <= MAX_SIZES and any(array.role in ("data", "latent") for array in latent.parents):
            named = zip(labels.class_names(latent, len(shares), record), shares)
            yield [f"The classes of {latent.name}, as the sums of their posterior probabilities:"]
            yield Table(["", "size", "share"], [[name, f"{s * count:,.1f}", f"{s:.3f}"] for name, s in named])


def heading(model: Model, record: Record) -> str:
    data = record.data
    consts = ", ".join(f"{name} = {value:g}" for name, value in record.consts.items() if not isinstance(value, list))
    name, rows = f"{record.model} ({consts})" if consts else record.model, plural(data["rows"], "row")
    if model.group and not model.is_one_unit:
        rows += f" in {plural(record.n, 'group')}"
    elif data["weights"]:
        rows += f" with a total weight of {record.n:,.10g}"
    return f"{name} fitted to {rows} of {data['title']}"


def summary(fitted: FittedModel) -> Document:
    record = fitted.record
    figures = [
        ["restricted log-likelihood" if record.reml else "log-likelihood", f"{record.loglik:.4f}"],
        ["parameters", str(record.n_params)],
        ["AIC", f"{record.aic:.2f}"],
        ["BIC", f"{record.bic:.2f}"],
    ]
    if any(param.prior for param in fitted.model.params):
        figures.insert(1, ["log posterior", f"{record.trace[-1]:.4f}"])
    numeric = [name for name, kind in record.updates.items() if kind == "numeric"]
    kinds = f"Updated numerically: {listing(numeric)}." if numeric else "All updates are in closed form."
    derived = derived_estimates(fitted)
    left_out = [quantity.param.name for quantity in derived if len(quantity.rows) > MAX_LINES]
    derived = [quantity for quantity in derived if quantity.param.name not in left_out]
    return Document([
        [heading(fitted.model, record), *reading(record.data, record.columns)],
        *_tables(estimates(fitted), record),
        *([["Derived from these:"], *_tables(derived, record)] if derived else []),
        [f"The derived quantity {name} is too large to show, and is in --json." for name in left_out],
        *_class_sizes(fitted.model, record),
        Table([], figures),
        [*_search(record), *_references(record), *_method(record), *_integration(record), kinds],
        [f"Warning: {warning}" for warning in record.warnings],
    ])  # fmt: skip
