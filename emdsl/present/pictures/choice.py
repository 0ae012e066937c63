"""Which pictures suit a fit. That is read from the model's structure."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from emdsl.algebra.symbols import ROW
from emdsl.errors import UsageError
from emdsl.language.model.variables import Variable
from emdsl.present.charts import Panel
from emdsl.present.estimates import Truth
from emdsl.present.pictures import columns, distributions, series, survival, trends
from emdsl.present.pictures.effects import effects
from emdsl.present.pictures.view import View
from emdsl.present.scene import Scene

MAX_VARIABLES = 6  # that are pictured
MAX_SCATTERED = 4  # columns, past which scatter plots alone no longer show how the classes differ

Picture = Callable[[View, Variable], Panel]


def fit_panels(scene: Scene, shape: tuple[int, int] | None, truth: Truth) -> list[Panel]:
    """Returns the pictures of the outcomes and the latents. A variable with `shape` is shown as images."""
    outcomes = scene.outcomes[:MAX_VARIABLES]
    imaged = [v for v in outcomes if shape and len(scene.record.columns[v.name]) == math.prod(shape)]
    if shape and not imaged:
        raise UsageError(f"no observed variable has {shape[0]} x {shape[1]} columns")
    view, panels = View(scene, scene.under(truth.params) if truth.is_complete else None), list[Panel]()
    with np.errstate(all="ignore"):
        for variable in outcomes:
            panels += (
                [columns.images(view, variable, shape)] if shape and variable in imaged else _of_outcome(view, variable)
            )
        return panels + list(_of_latents(view))


def _of_outcome(view: View, variable: Variable) -> Iterator[Panel]:
    for picture in pictures_of(view, variable):
        yield picture(view, variable)
        if picture is trends.trends:
            yield from trends.subjects(view, variable)
    yield from trends.probabilities(view, variable)


def _of_latents(view: View) -> Iterator[Panel]:
    scene = view.scene
    if scene.latent:
        yield from trends.probabilities(view, scene.latent)
    for state in scene.model.evolving[:MAX_VARIABLES]:
        yield series.states(scene, state)
    for latent in scene.model.latents:
        if latent.unit != ROW and not latent.states and (latent.group or latent.axes):
            yield effects(scene, latent)


def pictures_of(view: View, variable: Variable) -> Iterator[Picture]:
    """Yields first what each class expects of the outcome, and then its rows."""
    scene = view.scene
    if np.isnan(scene.rows[variable.name]).all():
        return
    if any(state.array in variable.parents for state in scene.model.evolving):
        yield series.in_order  # its values wander, so their histogram says nothing
        return
    if scene.can_draw(variable):
        if not view.is_frame and scene.trait(variable):
            yield columns.item_curves
        yield from _of_censored(view, variable) if variable.censoring else _of_exact(view, variable)
        if len(view.columns(variable)) > 1 and variable.law and not variable.law.support.whole:
            yield columns.scatter
    if scene.model.is_series and (len(view.columns(variable)) == 1 or variable.lagged and not view.is_frame):
        yield series.in_order


def _of_censored(view: View, variable: Variable) -> Iterator[Picture]:
    yield survival.binned if survival.is_binned(view.scene, variable) else survival.survival
    if len(view.columns(variable)) == 1 and variable.is_clipped and trends.numeric_covariates(view.scene, variable):
        yield trends.trends


def _of_exact(view: View, variable: Variable) -> Iterator[Picture]:
    assert variable.law
    scene, count = view.scene, len(view.columns(variable))
    if variable.levels is not None:
        is_simple = not scene.latent and sum(map(len, scene.record.levels[variable.name])) <= distributions.MAX_BARS
        yield distributions.answer_shares if view.is_frame or is_simple else distributions.answer_probabilities
    elif count == 1:
        yield trends.trends if trends.numeric_covariates(scene, variable) else distributions.histogram
    elif variable.law.support.whole or count > MAX_SCATTERED or count > 2 and _is_growth(scene, variable):
        yield columns.profiles


def _is_growth(scene: Scene, variable: Variable) -> bool:
    """Whether the class reaches the columns only through other latents, as it does the waves of a growth curve."""
    return scene.latent in scene.causes(variable) and variable not in scene.model.children(scene.latent)
