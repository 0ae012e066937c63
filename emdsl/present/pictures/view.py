"""A scene as it is to be pictured, and the layers that all its pictures share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emdsl.errors import plural
from emdsl.language.model.variables import Variable
from emdsl.present.charts import COLOURS, INK, TRUE, Curve, Layer, blended, end_to_end, nth_colour, ramped, short
from emdsl.present.scene import Scene

FENCE = 3  # times the range of a class's middle 90%: rows farther outside that are left off an axis
PALE = "#8fb0d0"  # for the data, where there are no classes


@dataclass(frozen=True)
class View:
    """A frame is one iteration of a run. It leaves out what is slow to work out, and pictures without the data.

    The run's `last` scene makes the choices that all its frames must agree on.
    """

    scene: Scene
    true: Scene | None = None
    last: Scene | None = None  # only a frame has one

    @property
    def is_frame(self) -> bool:
        return self.last is not None

    @property
    def final(self) -> Scene:
        return self.last or self.scene

    @property
    def in_each_class(self) -> str:
        return " in each class" if self.scene.latent else ""

    @cached_property
    def names(self) -> list[str]:
        """The classes' names, with their shares unless those change from frame to frame."""
        scene, weight = self.scene, self.scene.rows.weight
        if self.is_frame or not scene.latent:
            return list(map(short, scene.names))
        recorded = scene.record.classes.get(scene.latent.name)
        shares = np.array(recorded["shares"]) if recorded else scene.r @ weight / weight.sum()
        return [f"{short(name)} ({share:.0%})" for name, share in zip(scene.names, shares)]

    def colour(self, k: int) -> str:
        return nth_colour(k) if self.scene.latent else INK

    def columns(self, variable: Variable) -> list[str]:
        """Returns a label for each of its columns."""
        return list(map(short, [variable.name] if variable.ends else self.scene.record.columns[variable.name]))

    @cached_property
    def shaded(self) -> Variable | None:
        """The continuous latent whose first posterior mean colours the rows of a frame that has no classes."""
        continuous = (latent for latent in self.scene.model.latents if not latent.states)
        return next(continuous, None) if self.is_frame and not self.scene.latent else None

    @cached_property
    def _tints(self) -> list[str]:
        if self.shaded:
            low, high = np.nanquantile(self.final.marginals.means(self.shaded)[0], [0.02, 0.98])
            return ramped((self.scene.marginals.means(self.shaded)[0] - low) / (high - low))
        return blended(self.scene.r, [nth_colour(k) for k in self.scene.classes])

    def dots(self, x: np.ndarray, y: np.ndarray, rows: np.ndarray | None = None, tints: Sequence[str] = ()) -> Layer:
        """Returns a dot for each row, or for each of `rows`. Its area is its weight, and its colour its posterior."""
        is_seen, weight, tints = np.isfinite(x) & np.isfinite(y), self.scene.rows.weight, tints or self._tints
        rows = (np.arange(len(x)) if rows is None else rows)[is_seen]
        size = np.clip(22 / np.sqrt(len(rows) + 1), 0.55, 1.6) * np.sqrt(weight[rows] / weight.mean()).clip(0.6, 3)
        return Layer("dots", x[is_seen], y[is_seen], size=size, colours=[tints[row] for row in rows])

    def dot_notes(self, values: np.ndarray) -> list[str]:
        """Returns what the dots' colours and sizes mean, and how many of these values have no dot."""
        notes = []
        if self.scene.latent:
            notes.append(f"Colours mix as the responsibilities for {self.scene.latent.name} do.")
        elif self.shaded:
            name = self.scene.entry_names(self.shaded)[0]
            notes.append(f"Colour is the posterior mean of {name}, from low (purple) to high (yellow).")
        elif self.is_frame and self.scene.model.latents:
            notes.append("No class belongs to a whole row, so there is one colour.")
        if np.ptp(self.scene.rows.weight):
            notes.append("A larger dot counts for more rows.")
        if gaps := np.isnan(values).sum():
            notes.append(f"Not drawn: {plural(gaps, 'row')} with a missing value.")
        return notes

    def is_stray(self, values: np.ndarray) -> np.ndarray:
        """Marks the rows that lie so far from the rest of their class that they would flatten the picture."""
        likeliest, is_stray = self.final.r.argmax(0), np.zeros(len(values), bool)
        for k in np.unique(likeliest[np.isfinite(values)]):
            low, high = np.nanquantile(values[likeliest == k], [0.05, 0.95])
            if room := FENCE * (high - low):
                is_stray |= (likeliest == k) & ((values < low - room) | (values > high + room))
        return is_stray & ((values < np.nanmin(values[~is_stray])) | (values > np.nanmax(values[~is_stray])))

    def class_keys(self) -> list[Layer]:
        """Returns empty layers that name the classes' colours, for a chart that has no line for each."""
        names = self.names[: len(COLOURS)] if self.scene.latent else []
        return [Layer("dots", colour=nth_colour(k), label=name) for k, name in enumerate(names)]

    def stacked(self, x: np.ndarray, width: np.ndarray, members: np.ndarray, style: str = "") -> list[Layer]:
        """Returns bars that are split among the classes. `members` [bar, row] is what each row adds to each bar."""
        tops = np.cumsum(np.nan_to_num(self.scene.r) @ members.T, 0)
        if not self.scene.latent:
            return [Layer("bars", x, tops[0], base=0 * x, size=width, colour=PALE, style=style, label="the data")]
        return [
            Layer("bars", x, top, base=base, size=width, colour=nth_colour(k), style=style)
            for k, (top, base) in enumerate(zip(tops, [0 * x, *tops]))
        ]

    def class_lines(self, curves: Iterable[Curve], style: str = "") -> list[Layer]:
        return [
            Layer("line", *curve, colour=self.colour(k), style=f"cased {style}", label=self.names[k])
            for k, curve in enumerate(curves)
        ]

    def true_line(self, curves: Callable[[Scene], Iterable[Curve]]) -> list[Layer]:
        """Returns the curves under the true values as one layer, if those are known. It must be the chart's last."""
        if not self.true:
            return []
        return [Layer("line", *end_to_end(curves(self.true))[:, :-1], colour=TRUE, style="dotted", label="true")]

    def lines(self, curve: Callable[[Scene, int], Curve], style: str = "") -> list[Layer]:
        """Returns the curve of each class, and then the true ones."""
        fitted = self.class_lines((curve(self.scene, k) for k in self.scene.classes), style)
        return fitted + self.true_line(lambda true: (curve(true, k) for k in true.classes))

    def whole_fit(self, curve: Curve, style: str = "") -> Layer:
        """Returns the line of all classes together."""
        return Layer("line", *curve, style=f"{style} thin dashed" if self.scene.latent else style, label="the fit")


def some_columns(shown: int, count: int) -> list[str]:
    return [f"These are {shown} of the {count:,} columns."] if shown < count else []


def off_the_axis(count: int) -> list[str]:
    return [f"Off the axis: {plural(count, 'row')}."] if count else []
