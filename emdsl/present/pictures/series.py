"""Pictures of a series: its outcomes with their forecast, and its continuous states."""

import numpy as np

from emdsl.language.model.ir import Variable
from emdsl.present.charts import ACCENT, COLOURS, GREY, Axis, Chart, Curve, Layer, Panel, nth_colour, short
from emdsl.present.pictures.view import View
from emdsl.present.scene import Scene

MAX_STEPS, MAX_STACKED = 1500, 4
BLUE = COLOURS[0]


def _shown(scene: Scene) -> np.ndarray:
    """Returns the last steps if there is a forecast, and else the first."""
    steps = np.arange(len(scene.continued["loglik"]))
    return steps[-MAX_STEPS:] if len(steps) > len(scene.rows) else steps[:MAX_STEPS]


def _broken(scene: Scene, steps: np.ndarray, values: np.ndarray) -> Curve:
    """Returns a line that does not join one series to the next."""
    breaks = np.flatnonzero(np.isin(steps, scene.rows.per(scene.model.series).starts))
    return np.insert(np.array([steps + 1.0, values[steps]]), breaks, np.nan, axis=1)


def _forecast(scene: Scene, variable: Variable, column: int) -> list[Layer]:
    ahead = _shown(scene)[_shown(scene) >= len(scene.rows)]
    mean, low, high = scene.fitted_series(variable, column)
    if mean is None or low is None or high is None or not len(ahead):
        return []
    return [
        Layer("line", ahead + 1, mean[ahead], colour=ACCENT, label="forecast"),
        Layer("band", ahead + 1, high[ahead], base=low[ahead], colour=ACCENT, label="its 95% interval"),
    ]


def _outcome(view: View, variable: Variable, column: int) -> Chart:
    scene, chain, name = view.scene, view.scene.model.chain, view.columns(variable)[column]
    y, steps = np.atleast_2d(scene.rows[variable.name])[column], np.arange(len(scene.rows))
    line, keys, tints = Layer("line", *_broken(scene, steps, y), colour=GREY, style="faint"), view.class_keys(), []
    forecast, notes = [], [*view.dot_notes(y), "They are smoothed over the steps shown."]
    if not view.is_frame:
        steps = np.intersect1d(steps, _shown(scene))
        line = Layer("line", *_broken(scene, steps, y), colour=GREY, style="faint")
        forecast, notes = _forecast(scene, variable, column), []
        if chain:
            tints = [nth_colour(state - 1) for state in scene.posteriors[chain.name]]
            keys = keys if chain is scene.latent else _state_keys(chain, scene.posteriors[chain.name])
        elif not scene.latent:
            tints, keys = ["#6b7380"] * len(y), [Layer("dots", colour="#6b7380", label="the data")]
        if scene.model.evolving and (mean := next(scene.fitted_series(variable, column))) is not None:
            line = Layer("line", *_broken(scene, steps, mean), colour=BLUE, label="smoothed mean")
    levels = scene.record.levels[variable.name][column] if variable.levels is not None else []
    up = Axis(name, ticks=[(number, short(level)) for number, level in enumerate(levels, 1)])
    layers = [*keys, line, view.dots(steps + 1.0, y[steps], steps, tints), *forecast]
    return Chart(Axis("row"), up, layers, subject=f"{name} in order", notes=notes)


def _state_keys(chain: Variable, path: np.ndarray) -> list[Layer]:
    return [Layer("dots", colour=nth_colour(state - 1), label=f"{chain.name}={state}") for state in np.unique(path)]


def in_order(view: View, variable: Variable) -> Panel:
    model, count = view.scene.model, min(len(view.columns(variable)), 2 if view.is_frame else MAX_STACKED)
    title = f"{variable.name} in order"
    title += ", and its smoothed mean" if model.evolving else ", coloured by the most probable path" * bool(model.chain)
    charts = [_outcome(view, variable, column) for column in range(count)]
    return Panel(title, charts, height=1.9 + 0.6 / count, across=1)


def states(scene: Scene, state: Variable) -> Panel:
    steps, charts = _shown(scene), []
    for name in scene.entries(state)[:MAX_STACKED]:
        x, mean = _broken(scene, steps, scene.continued[name])
        reach = 1.96 * _broken(scene, steps, scene.continued[f"{name}_sd"])[1]
        layers = [Layer("band", x, mean + reach, base=mean - reach, colour=BLUE), Layer("line", x, mean, colour=BLUE)]
        notes = []
        if steps[-1] >= len(scene.rows):
            layers.append(Layer("rule", [len(scene.rows) + 0.5], colour=GREY, style="thin dashed"))
            notes.append("Beyond the dashed line it is a forecast.")
        charts.append(Chart(Axis("row"), Axis(short(name)), layers, notes=notes))
    title = f"The smoothed {state.name}, and 1.96 deviations to each side"
    return Panel(title, charts, height=1.7 + 0.6 / len(charts), across=1)
