"""The picture of a selection."""

from typing import Any

from emdsl.results.plots import Panel


def criteria(rows: list[dict[str, Any]]) -> Panel:
    fitted, name = [row for row in rows if "bic" in row], next(iter(rows[0]["consts"]))

    def on(figure: Any) -> None:
        axis, places = figure.subplots(), [", ".join(map(str, row["consts"].values())) for row in fitted]
        for key, style in (("bic", "o-"), ("aic", ".--")):
            axis.plot(places, [row[key] for row in fitted], style, label=key.upper())
        axis.set(xlabel=", ".join(rows[0]["consts"]), ylabel="lower is better")
        axis.legend()

    return Panel(f"BIC by {name}", 2.8, on)
