"""Pictures of an outcome with several columns."""

from dataclasses import replace
from functools import partial

import numpy as np

from emdsl.language.model.variables import Variable
from emdsl.present.charts import COLOURS, Axis, Chart, Curve, Layer, Panel, around, nth_line, short
from emdsl.present.pictures.view import View, off_the_axis, some_columns
from emdsl.present.scene import Scene

FEWEST_OUTLINED = 30  # draws of a class
MAX_DOTTED, MAX_MARKED = 24, 40  # columns side by side
MAX_DOTS = 2400  # in a chart that has one for each cell
CURVE_POINTS = 60
PROBABILITY = Axis("probability", (-0.02, 1.02))


def _by_separation(scene: Scene, variable: Variable) -> list[int]:
    """Returns its columns, by the share of their variance that lies between the classes."""
    table, r = scene.rows[variable.name], np.nan_to_num(scene.r) * scene.rows.weight
    weight = ~np.isnan(table) * scene.rows.weight
    centred = np.nan_to_num(table - (np.nansum(table * weight, 1) / weight.sum(1))[:, None])
    between = ((centred @ r.T) ** 2 / (r.sum(1) + 1e-300)).sum(1) / (centred**2 * weight).sum(1)
    return np.argsort(-between.round(6), kind="stable").tolist()


def _outline(variable: Variable, pair: list[int], scene: Scene, k: int) -> Curve:
    """Returns the ellipse that holds 95% of a class in two columns. A class of hardly any rows has none."""
    drawn = core = scene.drawn[variable.name][pair][:, scene.counted(variable, k)]
    if drawn.shape[1] <= FEWEST_OUTLINED:
        return np.empty((2, 0))
    try:
        for _ in range(4):  # heavy tails would decide the shape
            centre, root = core.mean(1, keepdims=True), np.linalg.cholesky(np.cov(core) * (1 + 1e-9 * np.eye(2)))
            distance = np.hypot(*np.linalg.solve(root, drawn - centre))
            core = drawn[:, distance <= np.quantile(distance, 0.95)]
    except np.linalg.LinAlgError:  # it has collapsed
        return np.empty((2, 0))
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, CURVE_POINTS))
    return centre + np.quantile(distance, 0.95) * root @ [circle.real, circle.imag]


def scatter(view: View, variable: Variable) -> Panel:
    """Shows pairs of the columns that tell the classes apart best."""
    table, names = view.scene.rows[variable.name], view.columns(variable)
    columns = sorted(_by_separation(view.final, variable)[: 2 if view.is_frame else 4])
    pairs = {2: [(0, 1)], 3: [(0, 1), (0, 2), (1, 2)], 4: [(0, 1), (0, 2), (2, 3)]}[len(columns)]
    whose = "each class" if view.scene.latent else "the fit"
    notes = view.dot_notes(table[columns].sum(0) if len(pairs) == 1 else np.empty(0))
    notes += [f"An ellipse contains 95% of {whose}."] * view.is_frame + some_columns(len(columns), len(table))

    strays = {column: view.is_stray(table[column]) for column in columns}
    notes += off_the_axis(np.any(list(strays.values()), 0).sum())

    def axis(column: int) -> Axis:
        is_stray = strays[column]
        return Axis(names[column], around(table[column, ~is_stray]) if is_stray.any() else None)

    def chart(i: int, j: int) -> Chart:
        layers = [view.dots(table[i], table[j]), *view.lines(partial(_outline, variable, [i, j]))]
        return Chart(axis(i), axis(j), layers, subject=f"{names[j]} and {names[i]}", notes=notes)

    charts = [chart(columns[i], columns[j]) for i, j in pairs]
    return Panel(f"The rows, and the region that contains 95% of {whose}", charts, height=3 if pairs[1:] else 3.8)


def profiles(view: View, variable: Variable) -> Panel:
    names = view.columns(variable)
    columns = sorted(_by_separation(view.final, variable)[: MAX_DOTTED if view.is_frame else None])
    places = np.arange(len(columns))
    layers = view.lines(
        lambda scene, k: np.array([places, scene.expected(variable, k)[columns, 0]]),
        "marked" if len(columns) <= MAX_MARKED else "",
    )
    notes, y = some_columns(len(columns), len(names)), PROBABILITY if variable.array.high == 1 else Axis("mean")
    if view.is_frame:
        dots, about_dots = _cells(view, variable, columns)
        layers, notes, y = [dots, *layers], about_dots + notes, Axis(variable.name)
    elif not view.scene.latent:
        table, weight = view.scene.rows[variable.name], view.scene.rows.weight
        means = np.nansum(table * weight, 1) / (~np.isnan(table) @ weight)
        layers.insert(0, Layer("cross", places, means, colour=COLOURS[0], label="the data"))
    x = Axis("", (-0.5, len(columns) - 0.5), [(place, names[column]) for place, column in enumerate(columns)])
    chart = Chart(x, y, layers, subject=f"each column of {variable.name}", notes=notes)
    return Panel(f"The mean of {variable.name}{view.in_each_class}, by column", [chart])


def _cells(view: View, variable: Variable, columns: list[int]) -> tuple[Layer, list[str]]:
    """Returns a dot for each cell of some rows, with notes. In a column they stand in order of final colour."""
    assert variable.law
    final, rng = view.final, np.random.default_rng(0)
    rows = rng.permutation(len(final.rows))[: MAX_DOTS // len(columns)]
    ending = final.marginals.means(view.shaded)[0] if view.shaded else np.array(final.classes) @ final.r
    rows = rows[np.argsort(ending[rows], kind="stable")]
    x = np.arange(len(columns))[:, None] + np.linspace(-0.33, 0.33, len(rows))
    y = final.rows[variable.name][columns][:, rows]
    if variable.law.support.whole:
        y = y + rng.uniform(-0.1, 0.1, y.shape)
    notes = [*view.dot_notes(np.empty(0)), f"A dot is a cell, nudged aside; a line has the means{view.in_each_class}."]
    notes += [f"Dots are of {len(rows)} rows."] if len(rows) < len(final.rows) else []
    return view.dots(x.ravel(), y.ravel(), np.tile(rows, len(columns))), notes


def item_curves(view: View, variable: Variable) -> Panel:
    """Shows each item's mean along the trait. Labels count as their levels' numbers."""
    scene, trait = view.scene, view.scene.trait(variable)
    assert trait
    low, high = np.quantile(scene.drawn[trait.name], [0.001, 0.999])
    grid = np.linspace(low, high, CURVE_POINTS)
    x, y = Axis(short(trait.name)), PROBABILITY if variable.array.high == 1 else Axis("expected answer")

    def chart(k: int) -> Chart:
        rows = scene.members(variable, k, len(grid))
        means = scene.mean_given(variable, [rows | {trait.name: np.full_like(rows[trait.name], at)} for at in grid])
        if means.ndim == 3:
            means = np.einsum("dcp,c->dp", means, np.arange(means.shape[1]) + 1)
        lines = [nth_line(item, grid, means[item], name) for item, name in enumerate(view.columns(variable))]
        return Chart(x, y, lines, title=view.names[k] if scene.latent else "")

    return Panel(f"The item curves of {variable.name}", [chart(k) for k in scene.classes], shares_y=True)


def images(view: View, variable: Variable, shape: tuple[int, int]) -> Panel:
    means = np.array([view.scene.expected(variable, k).reshape(shape) for k in view.scene.classes])
    shades = (means - means.min()) / (np.ptp(means) or 1)
    blank = Chart(Axis(), Axis(), [], notes=[f"White is {means.min():.3g}, and black is {means.max():.3g}."])
    charts = [replace(blank, layers=[Layer("image", y=image)], title=name) for image, name in zip(shades, view.names)]
    return Panel(f"The mean of {variable.name}{view.in_each_class}", charts, height=2, across=5)
