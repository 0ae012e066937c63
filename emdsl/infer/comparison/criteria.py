"""The picture of a selection."""

import itertools
import math
from functools import partial
from typing import Any

from emdsl.infer.comparison.selection import Row, by_model, crossed_const
from emdsl.present.plots import Panel

# Seven colours that most colour-blind readers tell apart. Five marks and two dashes keep the later lines distinct.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#333333")
MARKS, DASHES = "os^Dv", ("-", "--")


def criteria(rows: list[Row]) -> Panel:
    if const := crossed_const(rows):
        return Panel(f"BIC by model and {const}", 4.2, partial(_line_for_each_model, rows, const))
    return Panel(f"BIC by {next(iter(rows[0]['consts']))}", 2.8, partial(_one_line, rows))


def _one_line(rows: list[Row], figure: Any) -> None:
    fitted = [row for row in rows if "bic" in row]
    axis, places = figure.subplots(), [", ".join(map(str, row["consts"].values())) for row in fitted]
    for key, style in (("bic", "o-"), ("aic", ".--")):
        axis.plot(places, [row[key] for row in fitted], style, label=key.upper())
    axis.set(xlabel=", ".join(rows[0]["consts"]), ylabel="lower is better")
    axis.legend()


def _line_for_each_model(rows: list[Row], const: str, figure: Any) -> None:
    """All fits on the left, and on the right the better half, which the worst would otherwise flatten."""
    values = list(dict.fromkeys(str(row["consts"][const]) for row in rows if row["consts"][const] is not None))
    bics = sorted(row["bic"] for row in rows if "bic" in row)
    whole, near = figure.subplots(1, 2)
    looks = zip(itertools.cycle(COLOURS), itertools.cycle(MARKS), itertools.cycle(d for d in DASHES for _ in COLOURS))
    for (name, own), (colour, mark, dash) in zip(by_model(rows).items(), looks):
        found = {str(row["consts"][const]): row.get("bic", math.nan) for row in own}
        line = [found.get(value, found.get("None", math.nan)) for value in values]  # level if it lacks the const
        for axis in (whole, near):
            axis.plot(values, line, color=colour, marker=mark, ls=dash, lw=1, ms=3.5, label=name)
            if bics[0] in line:
                axis.plot(values[line.index(bics[0])], bics[0], "o", ms=11, mfc="none", color="black")
    span = bics[len(bics) // 2] - bics[0] or 1
    whole.set(xlabel=const, ylabel="BIC; lower is better", title="all fits")
    near.set(xlabel=const, ylim=(bics[0] - span / 15, bics[0] + span), title="the better half, with the best circled")
    near.legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=3)
