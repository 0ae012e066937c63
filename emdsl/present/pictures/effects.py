"""Pictures of the latents that rows share: the effect of each group, or each entry of a vector that is drawn once."""

import math
from dataclasses import replace

import numpy as np

from emdsl.language.model.variables import Variable
from emdsl.present.charts import COLOURS, GREY, Axis, Chart, Layer, Panel, end_to_end, short
from emdsl.present.scene import Scene

MAX_CHARTS, MAX_POINTS, MAX_LABELS = 6, 200, 40  # the last across a panel


def effects(scene: Scene, latent: Variable) -> Panel:
    means, deviations = scene.with_deviations.means(latent), scene.with_deviations.deviations(latent)
    assert deviations is not None
    names = list(map(short, scene.entry_names(latent)))
    title = f"The posterior {'mode' if 'method' in scene.record.integration else 'mean'} of {latent.name}"
    if not latent.group:
        charts = [_ranked(latent, "entry", latent.name, names, means[:, 0], deviations[:, 0])]
        return Panel(f"{title}, ± 1.96 standard deviations", charts, height=3)
    starts, labels = scene.rows.per(latent.group).starts, scene.group_names(latent.group)
    labels = labels if len(labels) * min(len(names), 2) <= MAX_LABELS else []
    entries = zip(names[:MAX_CHARTS], means[:, starts], deviations[:, starts])
    charts = [_ranked(latent, latent.group, name, labels, *moments) for name, *moments in entries]
    if scene.is_sample:
        charts = [replace(chart, notes=[*chart.notes, "They rest on a sample of the rows."]) for chart in charts]
    return Panel(f"{title} for each {latent.group}, ± 1.96 standard deviations", charts, height=3, across=2)


def _ranked(
    latent: Variable, across: str, up: str, labels: list[str], means: np.ndarray, deviations: np.ndarray
) -> Chart:
    order = np.argsort(means)[:: math.ceil(len(means) / MAX_POINTS)]
    ends = np.clip(means[order, None] + deviations[order, None] * [-1.96, 1.96], latent.array.low, latent.array.high)
    layers = [
        Layer("line", *end_to_end([[x, x], y] for x, y in enumerate(ends, 1)), colour=GREY, style="thin"),
        Layer("rule", y=[means.mean()], colour=GREY, style="thin dashed"),
        Layer("dots", np.arange(len(order)) + 1, means[order], size=np.full(len(order), 1.4), colour=COLOURS[0]),
    ]
    ticks = [(rank, labels[at]) for rank, at in enumerate(order, 1)] if 0 < len(labels) <= MAX_LABELS else []
    x = Axis(f"{across}, by rank" + " among some" * (len(order) < len(means)), ticks=ticks, scale="whole")
    return Chart(x, Axis(up), layers, notes=["The dashed line is their average."])
