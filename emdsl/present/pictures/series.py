"""Pictures of a series: its outcomes with their forecast, and its continuous states."""

import numpy as np

from emdsl.language.model.variables import Variable
from emdsl.present.charts import COLOURS, GREY, Axis, Chart, Curve, Layer, Panel, nth_colour, short
from emdsl.present.pictures.view import View, some_columns
from emdsl.present.scene import Scene

MAX_STEPS, MAX_STACKED = 1500, 4
BLUE, DARK_GREY = COLOURS[0], "#6b7380"


def _shown(scene: Scene) -> np.ndarray:
    """Returns the last steps if there is a forecast, and else the first."""
    steps = np.arange(len(scene.continued))
    return steps[-MAX_STEPS:] if len(steps) > len(scene.rows) else steps[:MAX_STEPS]


def _broken(scene: Scene, steps: np.ndarray, values: np.ndarray) -> Curve:
    """Returns a line that does not join one series to the next."""
    breaks = np.flatnonzero(np.isin(steps, scene.rows.per(scene.model.series).starts))
    return np.insert(np.array([scene.time_axis[1][steps], values[steps]]), breaks, np.nan, axis=1)


def _in_frame(view: View, y: np.ndarray) -> list[Layer]:
    steps = np.arange(len(y))
    thread = Layer("line", *_broken(view.scene, steps, y), colour=GREY, style="faint")
    return [*view.class_keys(), thread, view.dots(steps + 1.0, y)]


def _with_fit(view: View, variable: Variable, column: int, y: np.ndarray) -> list[Layer]:
    scene, chain = view.scene, view.scene.model.chain
    steps, ahead = np.split(_shown(scene), [np.searchsorted(_shown(scene), len(y))])
    layers, tints, times = view.class_keys(), [], scene.time_axis[1]
    if chain:
        path = scene.marginals.path
        tints = [nth_colour(state) for state in path]
        if chain is not scene.latent:
            layers = [Layer("dots", colour=nth_colour(s), label=f"{chain.name}={s + 1}") for s in np.unique(path)]
    elif not scene.latent:
        layers, tints = [Layer("dots", colour=DARK_GREY, label="the data")], [DARK_GREY] * len(y)
    layers.append(view.dots(times[steps], y[steps], steps, tints))
    mean, low, high = scene.fitted_series(variable, column)
    if scene.model.evolving and mean is not None:
        layers.append(Layer("line", *_broken(scene, steps, mean), colour=BLUE, label="smoothed mean"))
    elif variable.lagged and not scene.latent and mean is not None:
        layers.append(Layer("line", *_broken(scene, steps, mean), colour=BLUE, label="mean, given the past"))
    else:
        layers.append(Layer("line", *_broken(scene, steps, y), colour=GREY, style="faint"))
    if mean is not None and low is not None and high is not None and np.isfinite(mean[ahead]).any():
        layers.append(Layer("line", times[ahead], mean[ahead], label="forecast"))
        layers.append(Layer("band", times[ahead], high[ahead], base=low[ahead], label="its 95% interval"))
    return layers


def _outcome(view: View, variable: Variable, column: int, count: int) -> Chart:
    scene, names = view.scene, view.columns(variable)
    y = np.atleast_2d(scene.rows[variable.name])[column]
    if view.is_frame:
        layers, notes = _in_frame(view, y), [*view.dot_notes(y), "They are smoothed over the steps shown."]
    else:
        layers, notes = _with_fit(view, variable, column, y), some_columns(count, len(names))
    levels = scene.record.levels[variable.name][column] if variable.levels is not None else []
    up = Axis(names[column], ticks=[(number, short(level)) for number, level in enumerate(levels, 1)])
    return Chart(scene.time_axis[0], up, layers, subject=f"{names[column]} in order", notes=notes)


def in_order(view: View, variable: Variable) -> Panel:
    model, count = view.scene.model, min(len(view.columns(variable)), 2 if view.is_frame else MAX_STACKED)
    title = f"{variable.name} in order"
    title += ", and its smoothed mean" if model.evolving else ", coloured by the most probable path" * bool(model.chain)
    charts = [_outcome(view, variable, column, count) for column in range(count)]
    return Panel(title, charts, height=1.9 + 0.6 / count, across=1)


def states(scene: Scene, state: Variable) -> Panel:
    steps, charts = _shown(scene), []
    means, deviations = scene.continued_marginals.means(state), scene.continued_marginals.deviations(state)
    assert deviations is not None
    for entry, name in enumerate(scene.entry_names(state)[:MAX_STACKED]):
        x, mean = _broken(scene, steps, means[entry])
        reach = 1.96 * _broken(scene, steps, deviations[entry])[1]
        layers = [Layer("band", x, mean + reach, base=mean - reach, colour=BLUE), Layer("line", x, mean, colour=BLUE)]
        notes = []
        if steps[-1] >= len(scene.rows):
            last, following = scene.time_axis[1][len(scene.rows) - 1 : len(scene.rows) + 1]
            layers.append(Layer("rule", [(last + following) / 2], colour=GREY, style="thin dashed"))
            notes.append("Beyond the dashed line it is a forecast.")
        charts.append(Chart(scene.time_axis[0], Axis(short(name)), layers, notes=notes))
    title = f"The smoothed {state.name}, ± 1.96 standard deviations"
    return Panel(title, charts, height=1.7 + 0.6 / len(charts), across=1)
