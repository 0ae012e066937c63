"""All that the page shows of one run, and what it has to leave out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from emdsl.codegen.compiler import Compiler
from emdsl.data.binding import Bound
from emdsl.errors import FitError, listing, printable
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking import link
from emdsl.fit.record import Record
from emdsl.fit.search.driver import Settings
from emdsl.infer.recording import unjudged
from emdsl.infer.truth import matched, true_values
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.labels import objective_name
from emdsl.present import summary
from emdsl.present.charts import COLOURS, short
from emdsl.present.estimates import Truth
from emdsl.present.pictures.choice import pictures_of
from emdsl.present.pictures.view import View
from emdsl.present.scene import Scene, pictured_rows
from emdsl.rows.threads import computing
from emdsl.teach.steps import entries
from emdsl.teach.steps.ascent import Ascent, affordable, ascend, thinned
from emdsl.teach.steps.bound import Slice, sliced
from emdsl.teach.steps.entries import Entry
from emdsl.teach.steps.frames import Frames, Json, animated
from emdsl.teach.steps.likelihood import Likelihood
from emdsl.teach.steps.table import Line, Table

# Work is in nanoseconds of a typical machine. A slow model gets fewer frames, fewer slices and a coarser map.
SLICES_WORK, MAP_WORK = 3e9, 1e9
LINKED_COST = 3  # times the work that the meter counts, for a pass through a series or crossed groups and back
FEWEST_FRAMES, MOST_FRAMES, MOST_SLICES = 8, 40, 3
COARSEST_MAP, FINEST_MAP = 19, 51  # points to a side
PICTURED_ROWS, FEWEST_PICTURED, PICTURED_CELLS = 1000, 100, 100_000
MAX_VARIABLES = 4  # that are pictured
DRAWS = 12_000  # from each iteration's fit, for what has no formula


@dataclass(frozen=True, kw_only=True)
class Story:
    title: str
    subtitle: str
    iterations: list[int]  # of each frame
    panels: dict[str, list[Json]]  # of several, the reader chooses one
    estimates: list[Line]
    heights: list[Line]
    ending: str
    notes: list[str]
    warnings: list[str]


def story(
    compiler: Compiler, bound: Bound, init: Mapping[str, Any], truth: Mapping[str, Any], settings: Settings
) -> Story:
    model, encoder = compiler.model, bound.encoder
    true = true_values(model, encoder.sizes, truth)
    program = link(compiler.given(bound.tally.missing), encoder.sizes, encoder.levels, init)
    with computing():
        ascent = ascend(affordable(Problem(program, bound.data), settings.seed, model.is_crossed), settings)
        return _Teller(compiler, bound, ascent, matched(ascent.problem, true, ascent.iterates[-1])).story()


class _Teller:
    def __init__(self, compiler: Compiler, bound: Bound, ascent: Ascent, truth: Truth) -> None:
        self.compiler, self.model, self.bound, self.ascent, self.truth = compiler, compiler.model, bound, ascent, truth
        self.problem, self.meter = ascent.problem, ascent.problem.meter
        self.record = self._record(ascent.last)
        self.table = Table(FittedModel(compiler, self.record), truth)
        self.cost = LINKED_COST if self.model.is_series or self.model.is_crossed else 1
        self.is_exact = not (self.model.latents or bound.tally.missing)

        movable = entries.movable(ascent)
        self.mapped, sliceable = entries.worth_mapping(movable, ascent), entries.worth_slicing(movable, ascent)
        self.spans = {e: entries.span(e, ascent, truth.params) for e in [*sliceable[:MOST_SLICES], *self.mapped]}

        slices = self._affordable_slices()
        self.shown = thinned(ascent.last, int(np.clip(slices, FEWEST_FRAMES, MOST_FRAMES)))
        self.sliced = list(self.spans)[: int(np.clip(slices / len(self.shown), 1, MOST_SLICES))]
        count = np.clip(PICTURED_CELLS // self.problem.program.columns, FEWEST_PICTURED, PICTURED_ROWS)
        self.rows = pictured_rows(self.problem.data, int(count), self.model.independence)

    def _record(self, iteration: int) -> Record:
        return unjudged(self.model, self.bound, self.problem.program, self.ascent.point(iteration))

    def _slice(self, entry: Entry, iteration: int) -> Slice:
        following = entry.of(self.ascent.iterates[min(iteration + 1, self.ascent.last)])
        return sliced(self.problem, self.ascent.point(iteration), entry, self.spans[entry], following, self.is_exact)

    def _affordable_slices(self) -> float:
        before = self.meter.work
        for entry in list(self.spans)[:1]:
            self._slice(entry, min(1, self.ascent.last))
        return SLICES_WORK / self.cost / max(self.meter.work - before, 1)

    def _affordable_side(self) -> int:
        before = self.meter.work
        self.ascent.point(0)
        return int(np.clip(np.sqrt(MAP_WORK / self.cost / (self.meter.work - before)), COARSEST_MAP, FINEST_MAP))

    def story(self) -> Story:
        ascent, objective = self.ascent, objective_name(self.model)
        scenes = [Scene(FittedModel(self.compiler, self._record(t)), self.rows, DRAWS) for t in self.shown]
        true = scenes[-1].under(self.truth.params) if self.truth.is_complete else None
        likelihood = Likelihood(
            ascent=ascent, shown=self.shown, objective=objective, truth=self.truth, name=self.table.name
        )
        pictures, unseen = _pictures(scenes, true)
        panels = {
            "data": pictures,
            "bound": [
                likelihood.bound(entry, self.spans[entry], [self._slice(entry, t) for t in self.shown], self.is_exact)
                for entry in self.sliced
            ],
            "trace": [likelihood.trace()],
            "map": self._map(likelihood),
        }
        points = [ascent.point(t) for t in self.shown]
        estimates = self.table.estimates(points, list(self.spans), scenes[-1])
        return Story(
            title=f"EM for {printable(self.model.name)}",
            subtitle=printable(summary.heading(self.model, self.record)),
            iterations=self.shown,
            panels={name: list(map(animated, charts)) for name, charts in panels.items()},
            estimates=estimates,
            heights=self.table.heights(points, self.problem.at(self.truth.params) if true else None),
            ending=ascent.ending,
            notes=list(map(printable, [*unseen, *self._omissions(scenes[-1], len(estimates))])),
            warnings=list(map(printable, self._warnings())),
        )

    def _map(self, likelihood: Likelihood) -> list[Frames]:
        if len(self.mapped) < 2:
            return [likelihood.course(entry) for entry in self.mapped]
        return [likelihood.map({entry: self.spans[entry] for entry in self.mapped}, self._affordable_side())]

    def _warnings(self) -> Iterator[str]:
        if (share := self.problem.data.count / self.bound.data.count) < 1:
            unit = "stretches" if self.model.is_series else "groups" if self.model.group else "rows"
            yield f"every number on the page is for a random sample of {unit}, {_percent(share)} of the data."
        if self.ascent.has_collapsed:
            yield self.ascent.ending
        yield from self.bound.warnings

    def _omissions(self, scene: Scene, listed: int) -> Iterator[str]:
        if (share := len(self.rows) / self.problem.data.count) < 1:
            which = "the first" if self.model.is_series else "a random"
            yield f"The picture of the data has {which} {_percent(share)} of the rows that EM ran on."
        if len(self.shown) <= self.ascent.last:
            whole = next(at for at, iteration in enumerate(self.shown) if iteration != at) - 1
            yield f"The slider skips {self.ascent.last + 1 - len(self.shown):,} of the iterations after number {whole}."
        if listed < self.table.count:
            yield f"The table has {listed} of the {self.table.count:,} estimates."
        if not self.spans:
            yield "No parameter can move by itself, so there is no slice of the bound, and no map."
        if len(self.model.latents) > 1 and scene.latent:
            others = [variable.name for variable in self.model.latents if variable is not scene.latent]
            yield f"The colours do not show {listing(others)}."
        if len(scene.r) > len(COLOURS):
            yield f"Colours repeat after {len(COLOURS)} classes."
        yield from self.truth.notes
        read = {name: list(map(short, columns)) for name, columns in self.record.columns.items()}
        yield "; ".join(map(str.strip, summary.reading(self.record.data, read))) + "."


def _pictures(scenes: list[Scene], true: Scene | None) -> tuple[list[Frames], list[str]]:
    """Returns the charts of the data, and notes on those that are left out."""
    last, charts, notes = scenes[-1], list[Frames](), []
    views = [View(scene, true if scene is last else None, last) for scene in scenes]
    for variable in last.outcomes[:MAX_VARIABLES]:
        # The rows themselves come before what is expected of them.
        for picture in list(pictures_of(views[-1], variable))[::-1]:
            try:
                with np.errstate(all="ignore"):
                    charts += map(list, zip(*(picture(view, variable).charts for view in views)))
            except FitError as error:
                notes.append(f"A picture of the data is left out: {error}.")
    if unseen := [variable.name for variable in last.outcomes[MAX_VARIABLES:]]:
        notes.append(f"Not pictured: {listing(unseen)}.")
    return charts, notes


def _percent(share: float) -> str:
    return f"{min(100 * share, 99):.2g}%"
