"""The page's table: each estimate at each iteration that is shown."""

from dataclasses import dataclass

import numpy as np

from emdsl.fit.engine.problem import Point
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.labels import entry_name, objective_name
from emdsl.present import summary
from emdsl.present.charts import nth_colour, short
from emdsl.present.estimates import Truth
from emdsl.present.scene import Scene
from emdsl.teach.steps.entries import Entry

MAX_LINES = 80


@dataclass(frozen=True, kw_only=True)
class Line:
    name: str
    values: list[str]  # one for each frame
    true: str
    colour: str = ""  # of its class


class Table:
    def __init__(self, fitted: FittedModel, truth: Truth) -> None:
        self.model, self.truth = fitted.model, truth
        self.by_parameter = [param.rows for param in summary.estimates(fitted)]
        self.rows = {(row.param.name, row.entry): row for rows in self.by_parameter for row in rows}
        self.count = len(self.rows)

    def name(self, entry: Entry) -> str:
        row = self.rows.get((entry.parameter.name, entry.place))
        return _name(row) if row else entry_name(entry.parameter.name, entry.place)

    def estimates(self, points: list[Point], charted: list[Entry], scene: Scene) -> list[Line]:
        """Returns a line for each; or, of too many, for each parameter's first and for those that a chart follows."""
        most = self.count if self.count <= MAX_LINES else max(1, MAX_LINES // len(self.by_parameter))
        kept = {(row.param.name, row.entry) for rows in self.by_parameter for row in rows[:most]}
        kept |= {(entry.parameter.name, entry.place) for entry in charted}
        colours = {name: nth_colour(k) for k, name in enumerate(scene.names)}
        return [self._line(row, points, colours) for key, row in self.rows.items() if key in kept]

    def _line(self, row: summary.Estimate, points: list[Point], colours: dict[str, str]) -> Line:
        name = row.param.name
        values = [float(point.params[name][row.entry]) for point in points]
        spread = float(np.ptp(values))
        return Line(
            name=_name(row),
            values=[row.shown(value, spread) for value in values],
            true=row.shown(self.truth.params[name][row.entry], spread) if name in self.truth.params else "",
            colour=next((colours[label] for label in row.labels if label in colours), ""),
        )

    def heights(self, points: list[Point], true: Point | None) -> list[Line]:
        """Returns lines for the objective, and for the log-likelihood if that is not the same."""
        figures = {objective_name(self.model): lambda point: point.objective}
        figures.setdefault("log-likelihood", lambda point: point.loglik)
        return [
            Line(
                name=name,
                values=[f"{figure(point):.4f}" for point in points],
                true=f"{figure(true):.2f}" if true and true.is_valid else "",
            )
            for name, figure in figures.items()
        ]


def _name(row: summary.Estimate) -> str:
    return f"{row.param.name}[{', '.join(map(short, row.labels))}]" if row.labels else row.param.name
