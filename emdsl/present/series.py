"""Pictures of a series: its outcomes with their forecast, and its continuous states."""

from typing import Any

import numpy as np

from emdsl.language.model.ir import Variable
from emdsl.predict.fitted import stems
from emdsl.present.scene import MAX_SCATTERED, Scene, short

MOST_STEPS = 1500


def outcomes(scene: Scene, variable: Variable, figure: Any) -> None:
    model, columns, count = scene.model, scene.continued, len(scene.rows)
    names, shown = stems(scene.record, variable)[:MAX_SCATTERED], _shown(scene)
    colours = [f"C{state - 1}" for state in scene.posteriors[model.chain.name]] if model.chain else ["0.45"] * count
    axes = figure.subplots(len(names), squeeze=False, sharex=True)[:, 0]
    for axis, stem, title, cells in zip(axes, names, scene.titles(variable), np.atleast_2d(scene.rows[variable.name])):
        seen, ahead = shown[shown < count], shown[shown >= count]
        axis.scatter(seen + 1, cells[seen], s=np.clip(4000 / len(seen), 3, 9), c=np.array(colours)[seen], linewidths=0)
        if model.evolving:
            axis.plot(*_broken(scene, seen, columns[f"{stem}_mean"]), color="C0", linewidth=1.3)
        else:
            axis.plot(*_broken(scene, seen, cells), color="0.8", linewidth=0.7, zorder=0)
        if len(ahead) and f"{stem}_lower" in columns:
            low, high = (columns[f"{stem}_{end}"][ahead] for end in ("lower", "upper"))
            axis.fill_between(ahead + 1, low, high, color="C3", alpha=0.15, linewidth=0, label="its 95% interval")
            axis.plot(ahead + 1, columns[f"{stem}_mean"][ahead], color="C3", linewidth=1.3, label="forecast")
        axis.set(ylabel=title)
    axes[-1].set(xlabel="row")
    if axes[0].get_legend_handles_labels()[0]:
        figure.legend(*(own[::-1] for own in axes[0].get_legend_handles_labels()), loc="outside right upper")


def states(scene: Scene, state: Variable, figure: Any) -> None:
    entries, shown = list(scene.effects(state))[:MAX_SCATTERED], _shown(scene)
    axes = figure.subplots(len(entries), squeeze=False, sharex=True)[:, 0]
    for axis, (name, means, deviations) in zip(axes, entries):
        (x, mean), (_, reach) = (_broken(scene, shown, own) for own in (means, 1.96 * deviations))
        axis.fill_between(x, mean - reach, mean + reach, color="C0", alpha=0.2, linewidth=0)
        axis.plot(x, mean, color="C0", linewidth=1.3)
        if shown[-1] >= len(scene.rows):
            axis.axvline(len(scene.rows) + 0.5, color="0.4", linewidth=0.7, linestyle=":")
        axis.set(ylabel=short(name))
    axes[-1].set(xlabel="row")


def _shown(scene: Scene) -> np.ndarray:
    """The last steps if there is a forecast, and else the first."""
    steps = np.arange(len(scene.continued["loglik"]))
    return steps[-MOST_STEPS:] if len(steps) > len(scene.rows) else steps[:MOST_STEPS]


def _broken(scene: Scene, steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A line that does not join one series to the next."""
    breaks = np.flatnonzero(np.isin(steps, scene.rows.per(scene.model.series).starts))
    return np.insert(steps + 1.0, breaks, np.nan), np.insert(1.0 * values[steps], breaks, np.nan)
