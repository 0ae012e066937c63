"""All that the page shows of each run, and what it has to leave out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from emdsl.codegen.compiler import Compiler
from emdsl.data.binding import Bound
from emdsl.derive import updates
from emdsl.errors import FitError, listing, printable
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking import link
from emdsl.fit.search.driver import Settings
from emdsl.infer.recording import unjudged
from emdsl.infer.truth import matched, true_values
from emdsl.language.model.ir import Model
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.labels import objective_name
from emdsl.present import summary
from emdsl.present.charts import COLOURS, short
from emdsl.present.pictures.choice import pictures_of
from emdsl.present.pictures.view import View
from emdsl.present.scene import Scene, pictured_rows
from emdsl.rows.backend import Params
from emdsl.rows.threads import computing
from emdsl.teach.steps import entries
from emdsl.teach.steps.ascent import Ascent, Step, affordable, thinned
from emdsl.teach.steps.bound import Slice, along_entry, along_m_step, sliced
from emdsl.teach.steps.entries import Entry
from emdsl.teach.steps.formulas import Formulas
from emdsl.teach.steps.frames import Frames, Json, animated, halfway
from emdsl.teach.steps.likelihood import Likelihood
from emdsl.teach.steps.starts import ascents, summit_above
from emdsl.teach.steps.table import Line, Table

# Work is in nanoseconds of a typical machine. A slow model gets fewer frames, fewer slices and a coarser map.
SLICES_WORK, MAP_WORK = 1.5e9, 5e8
LINKED_COST = 3  # times the work that the meter counts, for a pass through a series or crossed groups and back
FEWEST_FRAMES, MOST_FRAMES, MOST_SLICES = 8, 25, 3  # the frames count iterations
FURTHER_SHARE = 1 / 3  # of the work and the frames of the first start, that a further one has
COARSEST_MAP, FINEST_MAP = 19, 37  # points to a side
PICTURED_ROWS, FEWEST_PICTURED, PICTURED_CELLS = 1000, 100, 100_000
MAX_VARIABLES = 4  # that are pictured
DRAWS = 12_000  # from each iteration's fit, for what has no formula
ENDS_LOWER = " It is at a local maximum or a saddle point, {:,.2f} below the end of the best start."


@dataclass(frozen=True, kw_only=True)
class Run:
    label: str
    steps: list[Step]  # one for each frame
    numbers: dict[int, Json]  # of the formulas, by the iterate that they begin from
    panels: dict[str, list[Json]]  # of several, the reader chooses one
    estimates: list[Line]
    heights: list[Line]
    ending: str
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class Story:
    title: str
    subtitle: str
    formulas: dict[str, list[Json]]
    runs: list[Run]  # one for each start
    note: str  # on the starts
    warnings: list[str]


def story(
    compiler: Compiler, bound: Bound, init: Mapping[str, Any], truth: Mapping[str, Any], settings: Settings
) -> Story:
    model, encoder, compiled = compiler.model, bound.encoder, compiler.given(bound.tally.missing)
    true = true_values(model, encoder.sizes, truth)
    program = link(compiled, encoder.sizes, encoder.levels, init)
    with computing():
        problem = affordable(Problem(program, bound.data), settings.seed, model.is_crossed)
        runs, note = ascents(problem, settings, _cost(model))
        tellers = [_Teller(compiler, bound, run, true, 1 if run is runs[0] else FURTHER_SHARE) for run in runs]
        rows = problem.sample(problem.data.count).rows
        formulas = Formulas(compiled.derivation, tellers[0].fitted(0), rows)
        return Story(
            title=printable(formulas.writer.title),
            subtitle=printable(summary.heading(model, tellers[0].fitted(0).record)),
            formulas=formulas.lines(),
            runs=[teller.run(formulas, runs) for teller in tellers],
            note=note,
            warnings=list(map(printable, _warnings(model, bound, runs[0]))),
        )


def _cost(model: Model) -> int:
    return LINKED_COST if model.is_series or model.is_crossed else 1


def _warnings(model: Model, bound: Bound, first: Ascent) -> Iterator[str]:
    if (share := first.problem.data.count / bound.data.count) < 1:
        unit = "stretches" if model.is_series else "groups" if model.group else "rows"
        yield f"every number on the page is for a random sample of {unit}, {_percent(share)} of the data."
    if first.has_collapsed:
        yield first.ending
    yield from bound.warnings


class _Teller:
    """Makes the charts and the table of one run, with a `share` of the work that a page's first run may take."""

    def __init__(self, compiler: Compiler, bound: Bound, ascent: Ascent, true: Params, share: float) -> None:
        self.compiler, self.model, self.bound, self.ascent, self.share = compiler, compiler.model, bound, ascent, share
        self.problem, self.meter = ascent.problem, ascent.problem.meter
        self.point, self.slice = cache(ascent.point), cache(self._slice)
        self.truth = matched(self.problem, true, ascent.iterates[-1])
        self.table = Table(self.fitted(ascent.last), self.truth)
        self.cost = _cost(self.model)
        derivation = compiler.given(bound.tally.missing).derivation
        self.is_exact = not derivation.e_step.steps
        self.unbounded = [a.name for u in derivation.updates if isinstance(u, updates.Ascent) for a in u.arrays]

        movable = entries.movable(ascent)
        self.mapped = entries.worth_mapping(movable, ascent)
        courses = self._courses([entry for entry in movable if entry.parameter.name not in self.unbounded])
        self.spans = {e: entries.span(e, ascent, self.truth.params) for e in [*courses, *self.mapped] if e}

        before = self.meter.work
        for course in courses[:1]:
            self.slice(course, min(1, ascent.last))
        slices = share * SLICES_WORK / self.cost / max(self.meter.work - before, 1)
        self.shown = thinned(ascent.last - 1, int(np.clip(slices, FEWEST_FRAMES, share * MOST_FRAMES)))
        self.sliced = courses[: max(1, int(slices / max(len(self.shown), 1)))]
        halves = (step for t in self.shown for step in (Step("E", t, t), Step("M", t, t + 1)))
        self.steps = [Step("start", 0, 0), *(step for step in halves if step.kind == "M" or not self.is_exact)]
        count = np.clip(PICTURED_CELLS // self.problem.program.columns, FEWEST_PICTURED, PICTURED_ROWS)
        self.rows = pictured_rows(self.problem.data, int(count), self.model.independence)

    def fitted(self, iterate: int) -> FittedModel:
        return FittedModel(self.compiler, unjudged(self.model, self.bound, self.problem.program, self.point(iterate)))

    def _courses(self, movable: list[Entry]) -> list[Entry | None]:
        """Returns the entries to draw the bound along. None is the whole M-step, the one line that it surely climbs."""
        ascent, count = self.ascent, max(1, round(self.share * MOST_SLICES))
        midway = along_m_step(ascent.iterates[0], ascent.iterates[-1]).at(ascent.iterates[0], 0.5)
        is_straight = np.isfinite(entries.height_at(self.problem, midway, midway))  # rotations have no such line
        whole = [None] if ascent.last and is_straight and not self.unbounded else []
        if len(whole) == count:
            return list(whole)
        mapped = [entry for entry in self.mapped if entry in movable]
        return list(dict.fromkeys([*whole, *entries.worth_slicing(movable, ascent), *mapped]))[:count]

    def _slice(self, entry: Entry | None, iterate: int) -> Slice:
        before, after = (self.ascent.iterates[min(t, self.ascent.last)] for t in (iterate, iterate + 1))
        course = along_entry(before, after, entry, self.spans[entry]) if entry else along_m_step(before, after)
        return sliced(self.problem, self.point(iterate), course, self.is_exact)

    def run(self, formulas: Formulas, runs: list[Ascent]) -> Run:
        ascent, steps, summit = self.ascent, self.steps, summit_above(self.ascent, runs)
        iterates = sorted({*self.shown, *(step.now for step in steps)})
        scenes = {t: Scene(self.fitted(t), self.rows, DRAWS) for t in iterates}
        last = scenes[ascent.last]
        true = last.under(self.truth.params) if self.truth.is_complete else None
        likelihood = Likelihood(
            ascent=ascent,
            steps=steps,
            summit=summit,
            objective=objective_name(self.model),
            truth=self.truth,
            name=self.table.name,
        )
        pictures, unseen = _pictures(scenes, steps, true)
        panels = {
            "data": pictures,
            "bound": [likelihood.bound(entry, partial(self.slice, entry), self.is_exact) for entry in self.sliced],
            "trace": [likelihood.trace()],
            "map": self._map(likelihood),
        }
        points = [self.point(step.now) for step in steps]
        estimates = self.table.estimates(points, list(self.spans), last)
        fate = ": collapses" if ascent.has_collapsed else "" if summit is None else ": ends lower"
        lower = "" if summit is None else ENDS_LOWER.format(summit - ascent.heights[-1])
        return Run(
            label=f"Start {runs.index(ascent) + 1}{fate}",
            steps=steps,
            numbers={t: formulas.numbers(*ascent.iterates[t : t + 2]) for t in self.shown},
            panels={name: list(map(animated, charts)) for name, charts in panels.items()},
            estimates=estimates,
            heights=self.table.heights(points, self.problem.at(self.truth.params) if true else None),
            ending=ascent.ending + lower,
            notes=list(map(printable, [*unseen, *self._omissions(last, len(estimates))])),
        )

    def _map(self, likelihood: Likelihood) -> list[Frames]:
        if len(self.mapped) < 2:
            return [likelihood.course(entry) for entry in self.mapped]
        points = self.share * min(MAP_WORK / self.cost / self.problem.pass_work, FINEST_MAP**2)
        spans = {entry: self.spans[entry] for entry in self.mapped}
        return [likelihood.map(spans, max(COARSEST_MAP, int(points**0.5)))]

    def _omissions(self, scene: Scene, listed: int) -> Iterator[str]:
        if (share := len(self.rows) / self.problem.data.count) < 1:
            which = "the first" if self.model.is_series else "a random"
            yield f"The picture of the data has {which} {_percent(share)} of the rows that EM ran on."
        if len(self.shown) < self.ascent.last:
            whole = next(at for at, iteration in enumerate(self.shown) if iteration != at)
            yield f"The slider skips {self.ascent.last - len(self.shown):,} of the iterations after number {whole}."
        if listed < self.table.count:
            yield f"The table has {listed} of the {self.table.count:,} estimates."
        if self.unbounded:
            yield f"There is no lower bound along {listing(self.unbounded)}: the M-step climbs the likelihood itself."
        if not self.mapped:
            yield "No parameter can move by itself, so there is no map."
        if len(self.model.latents) > 1 and scene.latent:
            others = [variable.name for variable in self.model.latents if variable is not scene.latent]
            yield f"The colours do not show {listing(others)}."
        if len(scene.r) > len(COLOURS):
            yield f"Colours repeat after {len(COLOURS)} classes."
        yield from self.truth.notes
        read = {name: list(map(short, columns)) for name, columns in scene.record.columns.items()}
        yield "; ".join(map(str.strip, summary.reading(scene.record.data, read))) + "."


def _pictures(scenes: Mapping[int, Scene], steps: list[Step], true: Scene | None) -> tuple[list[Frames], list[str]]:
    """Returns the charts of the data, and notes on those that are left out."""
    last, charts, notes = scenes[steps[-1].now], list[Frames](), []
    views = [View(scene, true if scene is last else None, last) for scene in scenes.values()]
    for variable in last.outcomes[:MAX_VARIABLES]:
        # The rows themselves come before what is expected of them.
        for picture in list(pictures_of(views[-1], variable))[::-1]:
            try:
                with np.errstate(all="ignore"):
                    for track in zip(*(picture(view, variable).charts for view in views)):
                        chart_at = dict(zip(scenes, track))
                        charts.append([halfway(chart_at[step.old], chart_at[step.now]) for step in steps])
            except FitError as error:
                notes.append(f"A picture of the data is left out: {error}.")
    if unseen := [variable.name for variable in last.outcomes[MAX_VARIABLES:]]:
        notes.append(f"Not pictured: {listing(unseen)}.")
    return charts, notes


def _percent(share: float) -> str:
    return f"{min(100 * share, 99):.2g}%"
