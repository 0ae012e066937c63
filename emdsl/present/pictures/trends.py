"""Pictures of an outcome against its covariates: each class's mean, each label's chance, each subject's curve."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from emdsl.language.model.variables import Variable
from emdsl.present.charts import DASHES, INK, Axis, Chart, Curve, Layer, Panel, nth_colour, nth_line, short
from emdsl.present.covariates import Covariate
from emdsl.present.pictures.view import View
from emdsl.present.scene import Scene, Setting

MAX_COLOURED = 8  # levels of a factor. Where the colours are taken, dashes tell fewer apart
MAX_COVARIATES, MAX_SUBJECTS = 3, 12
FEWEST_POINTS = 3  # different values of a covariate within a subject, for it to have a curve


@dataclass(frozen=True)
class Trend:
    """One line: the mean in a class, or in all, with at most one factor held at a level."""

    k: int | None
    level: Setting
    colour: str
    style: str
    label: str


def _distinct(scene: Scene, covariate: Covariate) -> np.ndarray:
    values = scene.covariates.values[covariate]
    return np.unique(values[np.isfinite(values)])


def numeric_covariates(scene: Scene, variable: Variable) -> list[Covariate]:
    """Returns the numbers that the outcome's mean depends on. Those with two values come last.

    An outcome that looks back gets none, since a line would have to hold its past still as the present moves.
    """
    if variable.lagged:
        return []
    numeric = [covariate for covariate in scene.covariates_of(variable, of_mean=True) if not covariate.levels]
    counts = {covariate: len(_distinct(scene, covariate)) for covariate in numeric}
    return sorted((covariate for covariate in numeric if counts[covariate] > 1), key=lambda c: counts[c] == 2)


def _factor_beside(view: View, variable: Variable, along: Covariate) -> Covariate | None:
    """Returns the first other covariate with a few labels, or with two values."""
    most = len(DASHES) if view.scene.latent or view.shaded else MAX_COLOURED
    for covariate in view.scene.covariates_of(variable, of_mean=True):
        if covariate != along and 1 < len(_distinct(view.scene, covariate)) <= (most if covariate.levels else 2):
            return covariate
    return None


def _trends(view: View, along: Covariate, factor: Covariate | None) -> list[Trend]:
    scene = view.scene
    classes: list[tuple[int | None, str, str]] = [(k, view.colour(k), view.names[k]) for k in scene.classes]
    if scene.latent and not scene.latent.is_chain and {along, factor} & {*scene.covariates_of(scene.latent)}:
        classes.append((None, INK, "all classes"))  # their shares change, which no class's line shows
    if not factor:
        return [Trend(k, {}, colour, "", name) for k, colour, name in classes]
    levels = [(n, {factor: value}, short(factor.at(value))) for n, value in enumerate(_distinct(scene, factor))]
    if not (scene.latent or view.shaded):
        return [Trend(0, level, nth_colour(n), "", label) for n, level, label in levels]
    return [
        Trend(k, level, colour, DASHES[n], f"{name}, {label}" if scene.latent else label)
        for (k, colour, name), (n, level, label) in itertools.product(classes, levels)
    ]


def _grid(view: View, values: np.ndarray) -> np.ndarray:
    return np.linspace(np.nanmin(values), np.nanmax(values), 30 if view.is_frame else 60)


def _against(view: View, variable: Variable, along: Covariate, factor: Covariate | None) -> Chart:
    scene, trends = view.scene, _trends(view, along, factor)
    x, y = scene.covariates.values[along], np.ravel(scene.rows[variable.name])
    grid = _grid(view, x)

    def curve(scene: Scene, trend: Trend) -> Curve:
        return np.array([grid, scene.expected(variable, trend.k, [{along: at, **trend.level} for at in grid])[0]])

    tints = []
    if factor and not (scene.latent or view.shaded):
        tints = list(map(nth_colour, np.searchsorted(_distinct(scene, factor), scene.covariates.values[factor])))
    layers = [
        view.dots(x, y, tints=tints),
        *(Layer("line", *curve(scene, t), colour=t.colour, style=f"cased {t.style}", label=t.label) for t in trends),
        *view.true_line(lambda true: (curve(true, trend) for trend in trends)),
    ]
    notes = [
        *view.dot_notes(x + y),
        f"A line is the mean{' before censoring' * variable.is_clipped}{view.in_each_class}.",
    ]
    if {*scene.covariates_of(variable, of_mean=True)} - {along, factor}:
        notes.append("Other covariates are averaged over.")
    across, up = Axis(short(along.name)), Axis(view.columns(variable)[0])
    return Chart(across, up, layers, subject=f"{up.label} against {across.label}", notes=notes)


def trends(view: View, variable: Variable) -> Panel:
    covariates = numeric_covariates(view.scene, variable)
    factor = _factor_beside(view, variable, covariates[0])
    shown = [covariate for covariate in covariates if covariate != factor][: 2 if view.is_frame else MAX_COVARIATES]
    charts = [_against(view, variable, along, factor) for along in shown]
    return Panel(f"The mean of {variable.name}{view.in_each_class}", charts, height=3.4, shares_y=True)


def probabilities(view: View, variable: Variable) -> list[Panel]:
    """Shows the probability of each label of an outcome, or of each class, along the covariates that it depends on."""
    scene = view.scene
    if variable.levels is None or variable.axis or variable.is_in_time:
        return []
    names = view.names if variable is scene.latent else list(map(short, scene.record.levels[variable.name][0]))
    notes = ["Other covariates are averaged over."] * (len(scene.covariates_of(variable)) > 1)

    def chart(along: Covariate) -> Chart:
        grid = _grid(view, scene.covariates.values[along])

        def curves(scene: Scene) -> list[Curve]:
            return [np.array([grid, y]) for y in scene.expected(variable, None, [{along: at} for at in grid])[0]]

        lines = [nth_line(number, x, y, name) for number, ((x, y), name) in enumerate(zip(curves(scene), names))]
        return Chart(Axis(short(along.name)), Axis("probability", (0, 1)), lines + view.true_line(curves), notes=notes)

    charts = [chart(along) for along in numeric_covariates(scene, variable)[:MAX_COVARIATES]]
    return [Panel(f"The probability of each value of {variable.name}", charts, shares_y=True)] if charts else []


def subjects(view: View, variable: Variable) -> list[Panel]:
    """Shows some groups' own curves, if they have continuous latents and several values of a covariate."""
    scene = view.scene
    latents = [v for v in scene.causes(variable, of_mean=True) if v.kind == "latent" and not v.states]
    groupings = [g.name for g in scene.model.groupings if any(v.unit == g.plate for v in latents)]
    if not groupings or variable.array.high == 1:  # a few yeses and noes say nothing about a curve
        return []
    groups = scene.rows.per(groupings[-1])
    by_class = np.argsort(scene.r[:, groups.starts].argmax(0), kind="stable")
    chosen = by_class[np.unique(np.linspace(0, len(by_class) - 1, MAX_SUBJECTS).round().astype(int))]
    members = [np.flatnonzero(groups.group == group) for group in chosen]
    for along in numeric_covariates(scene, variable):
        x = scene.covariates.values[along]
        if np.median([len(np.unique(x[rows])) for rows in members]) >= FEWEST_POINTS:
            charts = [_subject(view, variable, along, rows) for rows in members]
            if labels := scene.group_names(groupings[-1]):
                charts = [replace(chart, title=labels[group]) for chart, group in zip(charts, chosen)]
            title = f"The curve of {variable.name} for each {groupings[-1]}"
            title += f": {len(chosen)} of them" if len(chosen) < len(groups.starts) else ""
            return [Panel(title, charts, height=1.6, shares_y=True)]
    return []


def _subject(view: View, variable: Variable, along: Covariate, rows: np.ndarray) -> Chart:
    scene = view.scene
    x, y = scene.covariates.values[along], np.ravel(scene.rows[variable.name])
    grid = _grid(view, x)
    means = scene.expected_of_rows(variable, rows, [{along: at} for at in grid])[0]
    notes = ["Each curve is averaged over the posterior of the group's latents."]
    if len(scene.covariates_of(variable, of_mean=True)) > 1:
        notes.append("Other covariates are averaged over the group's rows.")
    layers = [*view.class_keys(), view.dots(x[rows], y[rows], rows), Layer("line", grid, means)]
    return Chart(Axis(short(along.name)), Axis(view.columns(variable)[0]), layers, notes=notes)
