"""The picture of a selection."""

import math

from emdsl.infer.comparison.selection import Row, by_model, crossed_const
from emdsl.present.charts import Axis, Chart, Layer, Panel, nth_line


def criteria(rows: list[Row]) -> Panel:
    const = crossed_const(rows)
    return _line_for_each_model(rows, const) if const else _one_line(rows)


def _one_line(rows: list[Row]) -> Panel:
    fitted, consts = [row for row in rows if "bic" in row], list(rows[0]["consts"])
    places = range(len(fitted))
    lines = [
        nth_line(0, places, [row["bic"] for row in fitted], "BIC", "marked"),
        nth_line(1, places, [row["aic"] for row in fitted], "AIC", "marked dashed"),
    ]
    x = Axis(
        ", ".join(consts), ticks=[(at, ", ".join(map(str, row["consts"].values()))) for at, row in enumerate(fitted)]
    )
    return Panel(f"BIC by {consts[0]}", [Chart(x, Axis("lower is better"), lines)], height=2.8)


def _line_for_each_model(rows: list[Row], const: str) -> Panel:
    """Shows all fits on the left, and on the right the better half, which the worst would otherwise flatten."""
    values = list(dict.fromkeys(str(row["consts"][const]) for row in rows if row["consts"][const] is not None))
    bics, layers = sorted(row["bic"] for row in rows if "bic" in row), []
    for number, (name, fits) in enumerate(by_model(rows).items()):
        by_value = {str(row["consts"][const]): row.get("bic", math.nan) for row in fits}
        line = [by_value.get(value, by_value.get("None", math.nan)) for value in values]  # level if it lacks the const
        layers.append(nth_line(number, range(len(values)), line, name, "thin marked"))
        if bics[0] in line:
            layers.append(Layer("dots", [line.index(bics[0])], bics[:1], style="ring"))
    x, span = Axis(const, ticks=list(enumerate(values))), bics[len(bics) // 2] - bics[0] or 1
    near = Axis(span=(bics[0] - span / 15, bics[0] + span))
    charts = [
        Chart(x, Axis("BIC; lower is better"), layers, title="all fits"),
        Chart(x, near, layers, title="the better half, with the best circled"),
    ]
    return Panel(f"BIC by model and {const}", charts, height=4.2)
