"""What only censored columns can get wrong, and how many of their values are censored."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from emdsl.algebra.evaluate import Values
from emdsl.algebra.indices import arrays, holds
from emdsl.algebra.symbols import Ref
from emdsl.errors import DataError, listing, quote
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.language.model.windows import by_cell, cell_values, times_counted, windows_of
from emdsl.rows.blocks import Arrays, Block

Counts = Counter[tuple[str, str]]  # of each variable's values of each kind, with their weights
Misfit = tuple[str, np.ndarray, str]  # a variable, the cells [column, row] that are at fault, and why
EXACT, RIGHT, LEFT, BETWEEN = KINDS = "exact", "right-censored", "left-censored", "in intervals"
NEAR, NEAR_LIMIT = "exact, but next to a limit", 1e-5  # as a share of that


def idle_events(model: Model, read: Arrays) -> Arrays:
    """Returns the marks of events with 1 for a gap beside a missing value, where the mark does not matter."""
    filled = {}
    for mark in (variable for variable in model.events if variable.name in read):
        cells, is_idle = read[mark.name], np.isnan(read[mark.name])
        for outcome in (v for v in model.censored if mark.array in v.marks and v.name in read):
            gaps = np.isnan(read[outcome.name])
            is_idle = is_idle & (gaps.all(0) if gaps.ndim > cells.ndim else gaps)
        filled[mark.name] = np.where(is_idle if is_idle.shape == cells.shape else False, 1, cells)
    return filled


def blanks_beside_limits(model: Model, rows: Block) -> Iterator[tuple[Variable, np.ndarray]]:
    """Yields each variable that has limits in the table, with its cells [column, row] that have one and no value."""
    for variable in model.censored:
        for limit in variable.limits:
            is_blank = np.isnan(np.atleast_2d(rows[variable.name]))
            if any(holds(limit, bound.array) for bound in model.bounds) and is_blank.any():
                yield variable, is_blank & np.isfinite(by_cell(limit, variable, cell_values(model, rows)))


def misfits(variable: Variable, values: Values) -> Iterator[Misfit]:
    """Yields the marks of events that are neither 0 nor 1, and the limits that leave no room between them."""
    censoring, is_seen = variable.censoring, ~np.isnan(np.atleast_2d(values[variable.array]))
    assert censoring
    for mark in variable.marks[:1]:
        event = by_cell(censoring.event, variable, values)
        bad = is_seen & (event != 0) & (event != 1) & ~np.isnan(event)
        cause = f" marks no event: that must be 1 where {variable.name} was seen, and 0 where it was censored"
        if isinstance(censoring.event, Ref) and (event[bad][:1] == 2).any():
            cause += (
                f". If 1 is a censored row and 2 an event, as in R, say --levels {mark.name}=1,2, "
                f"or write event={mark.name} == 2 in the model."
            )
        yield mark.name, bad if np.ndim(values[mark]) == 2 else bad.any(0)[None], cause
    for limit in arrays(censoring.limits, "data")[:1]:
        bad = is_seen & (by_cell(censoring.lower, variable, values) >= by_cell(censoring.upper, variable, values))
        yield limit.name, bad.any(0)[None], f" leaves no room: in {censoring.span.text} lower must be below upper"


def counted(model: Model, rows: Block) -> Counts:
    counts, values = Counts(), cell_values(model, rows)
    for variable in model.censored:
        windows, weight = windows_of(variable, values), times_counted(variable, rows)
        is_first, is_last = windows.low <= variable.array.low, windows.high >= variable.array.high
        if variable.law and variable.law.support.whole:
            is_first = windows.low < variable.array.low
        sides = (is_last & ~is_first, is_first & ~is_last, ~is_first & ~is_last)
        for kind, marks in zip(KINDS, (windows.is_exact, *(windows.is_censored & side for side in sides))):
            counts[variable.name, kind] += marks.sum(0) @ weight
        spread = np.ptp(windows.low[windows.is_exact]) if windows.is_exact.any() else 0
        for limit in variable.limits:
            at = by_cell(limit, variable, values)
            # Far from zero, any value has the first digits of its limit.
            is_near = np.isclose(windows.low, at, NEAR_LIMIT, 0) & np.isclose(windows.low, at, 0, spread / 1000)
            counts[variable.name, NEAR] += (windows.is_exact & is_near).sum(0) @ weight
    return counts


def described(model: Model, counts: Counts) -> Iterator[str]:
    for name in (variable.name for variable in model.censored):
        kinds = [f"{counts[name, kind]:,.10g} {kind}" for kind in KINDS if counts[name, kind]]
        yield f"the values of {name} are {listing(kinds)}" if kinds else f"no row says anything of {name}"


def rounded_limits(model: Model, counts: Counts) -> Iterator[str]:
    for name in (variable.name for variable in model.censored):
        if (near := counts[name, NEAR]) > max(1, counts[name, EXACT] / 100):
            yield (
                f"{near:,.10g} values of {name} lie just inside a limit, and were taken as exact. "
                "If they stand for the limit, write that with the digits that they have."
            )


def gaps_between_bins(variable: Variable, rows: Block) -> Iterator[str]:
    """Warns of bins such as 20 to 29 and 30 to 39, since a bin has to begin at the end of the last."""
    ends = np.array([rows[end.name] for end in variable.ends])[:, ~np.isnan(rows[variable.name])]
    low, high = np.unique(ends, axis=1)
    gaps = low[1:] - high[:-1]
    if len(gaps) > 1 and (low < high).sum() > 1 and gaps[0] > 0 and np.allclose(gaps, gaps[0]):
        yield (
            f"the bins of {variable.name} do not meet: one ends at {high[0]:g} and the next begins at {low[1]:g}. "
            "A bin was taken to contain the values above its lower end and up to its upper end. "
            "If none are meant to be left out, let each begin where the one before it ends."
        )


def one_sided(model: Model, counts: Counts, columns: Mapping[str, list[str]], title: str) -> Iterator[str]:
    """Warns of values that are all censored on one side, as they are likeliest when their law moves away without end.

    That is an error, unless another outcome or a prior may hold the law in place.
    """
    for variable in model.censored:
        kinds = [kind for kind in KINDS if counts[variable.name, kind]]
        if kinds not in ([], [LEFT], [RIGHT]):
            continue
        where = listing(map(quote, columns[variable.name]))
        cause = f"every value of {where} is {(kinds or ['censored'])[0]}, so the data only bound its distribution"
        if len(model.observed) == 1 and not any(param.prior for param in model.params):
            hint = " An event is marked by 1, and a censored row by 0." if variable.marks else ""
            raise DataError(f"{title}: {cause}, and the likelihood has no maximum.{hint}")
        yield f"{cause}. Its parameters are not estimated from it, but bounded."
