"""Some rows under one set of parameters, and what the model says of them: posteriors, draws and means.

The pictures ask nothing of the sampler or the posterior except through a `Scene`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from emdsl.algebra.evaluate import tabulate
from emdsl.algebra.indices import holds
from emdsl.data.binding import Bound
from emdsl.data.columns.design import SOURCES
from emdsl.data.tables.cells import text_of
from emdsl.data.times.dates import DAY
from emdsl.derive.implied import NoFormula, conditional_mean
from emdsl.language.laws import Categorical, Tensor
from emdsl.language.model.ir import Model
from emdsl.language.model.sampling import as_given, can_be_drawn, draw, openings, totals_key
from emdsl.language.model.variables import Variable
from emdsl.language.model.windows import times_counted
from emdsl.predict import forecast
from emdsl.predict.columns import entry_names, stems
from emdsl.predict.conditioning import Marginals, in_blocks, marginals_of, outcome_means
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.labels import class_names
from emdsl.predict.prediction import Notices, value_columns
from emdsl.predict.slots import table_slot
from emdsl.present.charts import Axis, short
from emdsl.present.covariates import Covariate, Covariates
from emdsl.rows.blocks import Arrays, Block
from emdsl.rows.datasets import Dataset
from emdsl.rows.handling import by_row, end_to_end, take, with_cells
from emdsl.rows.independence import Independence

DRAWS, CELLS_PER_DRAW = 60_000, 50  # wider rows than this are drawn fewer times
AVERAGED_SHARE, FEWEST_AVERAGED = 1 / 30, 50  # of the draws, that a mean is taken over
POSTERIOR_DRAWS = 100
AVERAGED_CELLS = 2_000_000  # over all the points of a curve

Setting = Mapping[Covariate, float]


def pictured_rows(data: Dataset, count: int, independence: Independence) -> Block:
    """Returns a sample of the rows; or, of a chain, the first steps among those that are at hand."""
    is_ordered = independence.is_ordered
    rows = data.sample(data.count if is_ordered else count, np.random.default_rng(0), independence).rows
    return rows.changed(lambda array: array[..., :count]) if is_ordered else rows


def _pictured_class(model: Model) -> Variable | None:
    """Returns the class that colours the pictures: the first that is an outcome's parent, or else the first."""

    def is_indirect(latent: Variable) -> bool:
        return all(child.kind == "latent" for child in model.children(latent))

    candidates = (variable for variable in model.inferred if not variable.is_once)
    return min((v for v in candidates if v.states and not v.axis and model.children(v)), key=is_indirect, default=None)


@lru_cache(64)
def _mean_formula(variable: Variable) -> Tensor | None:
    """Returns its mean given its parents, or its levels' probabilities, if there is a formula."""
    if isinstance(variable.law, Categorical):
        return variable.law["p"]
    try:
        return Tensor(conditional_mean(variable)) if variable.levels is None else None
    except NoFormula:
        return None


class Scene:
    """`rows` are some of the data, with each group's rows together. The `table` has their times and their labels."""

    def __init__(self, fitted: FittedModel, rows: Block, draws: int = DRAWS, table: Bound | None = None) -> None:
        self.is_sample = table is not None and table.data.count > len(rows)
        rows = with_cells(rows, table_slot(fitted.record, rows)) if self.is_sample else rows
        self._fitted, self.rows, self.draws, self._table = fitted, rows, draws, table
        self.model, self.record, self.known = fitted.model, fitted.record, fitted.known
        self.latent = _pictured_class(self.model)
        self.first_class = self.latent.states[0] if self.latent and self.latent.states else 1
        self.marginals = marginals_of(fitted, rows)
        self.r = self._responsibilities(self.marginals)
        self.classes = range(len(self.r))
        self.names = class_names(self.latent, len(self.r), self.record) if self.latent else ["the fit"]

    def under(self, params: Arrays) -> "Scene":
        return Scene(self._fitted.under(params), self.rows, self.draws)

    # The table

    @cached_property
    def time_axis(self) -> tuple[Axis, np.ndarray]:
        """The axis along which a series runs, and the place on it of each step and of each that is forecast."""
        steps, clock = np.arange(len(self.continued)), self._table.clock if self._table else None
        if not clock or self.model.group or len(known := np.flatnonzero(np.isfinite(clock.times))) < 2:
            return Axis("row"), steps + 1.0
        usual, name = np.ptp(clock.times[known]) / np.ptp(known), short(clock.name)
        places = np.interp(steps, known, clock.times[known]) + usual * (steps - known[-1]).clip(0)
        return (Axis(name, scale="dates"), places / DAY) if clock.has_dates else (Axis(name), places)

    def group_names(self, grouping: str) -> list[str]:
        """Returns the labels of a grouping's groups, or none if the rows are only a sample."""
        if not self._table or self.is_sample:
            return []
        labels = np.hstack(self._table.tally.labels[grouping])
        return [short(", ".join(map(text_of, group))) for group in labels.T.tolist()]

    # The model's structure

    @property
    def outcomes(self) -> list[Variable]:
        return [variable for variable in self.model.observed if variable is not self.latent]

    def can_draw(self, variable: Variable) -> bool:
        return can_be_drawn(self.model, variable)

    def trait(self, variable: Variable) -> Variable | None:
        """Returns the one number that a variable's items measure, if they do."""
        derivation = self._fitted.compiler.given(self.record.data["missing"]).derivation
        integrated = [unknown.variable for nodes in derivation.nodes for unknown in nodes.values]
        parents = [latent for latent in integrated if latent.array in variable.parents]
        return parents[0] if variable.axis and variable.states and len(parents) == 1 and not parents[0].axis else None

    def causes(self, variable: Variable, of_mean: bool = False) -> list[Variable]:
        """Returns what the variable, or its mean, depends on, directly or not. The search stops at a chain.

        Limits and numbers of trials do not count.
        """
        assert variable.law
        formula = _mean_formula(variable) if of_mean else None
        parents = [array for array in variable.parents if not formula or holds(formula.body, array)]
        arrays = self.model.with_causes(parents, through=lambda parent: not parent.is_in_time)
        arrays -= {ref.array for ref in variable.law.support.high.free_symbols}
        return [other for other in self.model.variables if other.array in arrays and other not in self.model.bounds]

    @cached_property
    def covariates(self) -> Covariates:
        return Covariates(self.model, self.record, self.rows.cells)

    def covariates_of(self, variable: Variable, of_mean: bool = False) -> list[Covariate]:
        return self.covariates.of([cause for cause in self.causes(variable, of_mean) if cause is not self.latent])

    # The posterior

    def _responsibilities(self, marginals: Marginals) -> np.ndarray:
        """Returns the pictured class's probabilities [class, row]."""
        return marginals.tables[self.latent.name] if self.latent else np.ones((1, len(marginals.rows)))

    @cached_property
    def with_deviations(self) -> Marginals:
        """The marginals with the deviation of every continuous latent, which takes longer."""
        return marginals_of(self._fitted, self.rows, all_deviations=True)

    def chances(self, variable: Variable) -> np.ndarray:
        """Returns the fitted probability of each label in each row, as [level, column, row]."""
        return outcome_means(self._fitted, self.rows, variable)

    def entry_names(self, latent: Variable) -> list[str]:
        return entry_names(self.model, latent, self.known, self.record.levels)

    def densities(self, variable: Variable, grid: np.ndarray) -> np.ndarray:
        """Returns each class's share of the density [class, point], where the model has no other column."""
        cells = {variable.name: grid[None] if variable.axis else grid} | {end.name: grid for end in variable.ends}
        marginals = marginals_of(self._fitted, Block(cells=cells, weight=np.ones(len(grid))))
        return self._responsibilities(marginals) * np.exp(marginals.logliks)

    @cached_property
    def continued(self) -> Block:
        """The rows, with steps to forecast if they are all of one series."""
        model, rows = self.model, self.rows
        is_whole = not model.group and not forecast.obstacle(model) and len(rows) == self.record.data["rows"]
        rows = forecast.continued(model, rows, is_whole * max(3, len(rows) // 8))[0]
        first = np.r_[self.rows.first, np.zeros(len(rows) - len(self.rows), bool)]
        return replace(rows, first=first)

    @cached_property
    def continued_marginals(self) -> Marginals:
        return marginals_of(self._fitted, self.continued)

    @cached_property
    def _fitted_values(self) -> Arrays:
        return value_columns(self._fitted, self.continued, True, Notices())

    def fitted_series(self, variable: Variable, column: int) -> list[np.ndarray | None]:
        """Returns one column's fitted mean, and the lower and upper end of its interval, as far as they are known."""
        stem = stems(self.record, variable)[column]
        return [self._fitted_values.get(f"{stem}_{figure}") for figure in ("mean", "lower", "upper")]

    # Draws

    def _draw(self, given: Block, begun: Arrays | None = None) -> Arrays:
        """Returns every variable by row, with those drawn that `given` lacks.

        The seed is always the same, so that a curve through several such draws is smooth.
        """
        drawn = draw(self.model, self.known, given, np.random.default_rng(0), begun=begun)
        sources = {name: cells for name, cells in given.cells.items() if name.startswith(SOURCES)}
        return sources | {v.name: by_row(given, drawn[v.name], v.held_by.of) for v in self.model.variables}

    @cached_property
    def _repeated(self) -> Block:
        """The rows, as many times over as there are to be draws."""
        repeats = max(1, min(self.draws, self.draws * CELLS_PER_DRAW // self._width) // len(self.rows))
        places, weight = np.tile(np.arange(len(self.rows)), repeats), self.rows.weight
        if self.rows.first is None:
            places = np.random.default_rng(1).choice(len(weight), len(places), p=weight / weight.sum())
        return take(self.rows, places)

    @cached_property
    def drawn(self) -> Arrays:
        """Uncensored draws from the fit at the data's covariates and first values. Once latents are as fitted."""
        rows = self._repeated
        once = [latent.name for latent in self.model.latents if latent.is_once]
        draws = self._posterior_draws(np.arange(1)) if once else {}
        turns = np.arange(len(rows.starts)) % POSTERIOR_DRAWS
        given = with_cells(as_given(self.model, rows), {name: draws[name][..., turns, 0] for name in once})
        return self._draw(given, openings(self.model, rows))

    def _posterior_draws(self, places: np.ndarray | None = None) -> Arrays:
        """Returns joint draws from the posterior of the rows, or of some places in each block, as [..., draw, row]."""
        rng, blocks = np.random.default_rng(0), in_blocks(self._fitted, self.rows, to_draw=True)
        return end_to_end([posterior.draw(rng, POSTERIOR_DRAWS, places) for posterior in blocks])

    @cached_property
    def _latent_draws(self) -> Arrays:
        return self._posterior_draws()

    @property
    def _width(self) -> int:
        return sum(map(len, self.record.columns.values()))

    def counted(self, variable: Variable, k: int | None = None) -> np.ndarray:
        """Marks the draws in one class, or in all. An outcome of a group counts in one of the group's rows."""
        marks = times_counted(variable, self._repeated) > 0
        if self.latent and k is not None:
            marks &= self.drawn[self.latent.name] == k + self.first_class
        return marks

    def members(self, variable: Variable, k: int | None, points: int = 1) -> Arrays:
        """Returns some draws of one class, or of all: as many as a curve with so many points can average over."""
        most = int(np.clip(AVERAGED_CELLS / points / self._width, FEWEST_AVERAGED, self.draws * AVERAGED_SHARE))
        places = np.flatnonzero(self.counted(variable, k))
        if self.latent and k is not None and not len(places):
            rows = self.members(variable, None, points)
            return self._changed(rows, {self.latent.name: np.full(_count(rows), k + self.first_class)})
        places = np.random.default_rng(2).permutation(places)[:most]
        return {name: cells[..., places] for name, cells in self.drawn.items()}

    def _changed(self, rows: Arrays, change: Arrays, held: Variable | None = None) -> Arrays:
        """Returns the rows with some values changed, and what stands between those and the outcomes drawn again."""
        moved, stale = {self.model.variable(name).array for name in change}, set()
        for variable in self.model.variables:
            is_free = variable.name not in change and variable is not held and not variable.is_in_time
            if is_free and variable.parents & moved and self.model.children(variable):
                moved.add(variable.array)
                stale.add(variable.name)
        return self._drawn_again(rows | change, stale) if stale else rows | change

    def _drawn_again(self, rows: Arrays, names: set[str]) -> Arrays:
        """Draws these variables given the others, with each row as a group by itself."""
        totals = {totals_key(v): rows[v.name].sum(0) for v in self.model.observed if v.has_total}
        kept = {name: cells for name, cells in rows.items() if name not in names}
        return self._draw(Block(cells=kept | totals, weight=np.ones(_count(rows))))

    # Means

    def mean_given(self, variable: Variable, tables: Sequence[Arrays]) -> np.ndarray:
        """Returns the outcome's mean given its parents, averaged over the rows of each table: [column, table].

        For labels it is their probabilities: [column, level, table].
        """
        if not variable.lagged and (formula := _mean_formula(variable)):
            values = {v.array: np.concatenate([rows[v.name] for rows in tables], -1) for v in self.model.variables}
            places = dict.fromkeys(self.model.units, np.arange(len(tables) * _count(tables[0])) + 1)
            axes = [*filter(None, [variable.axis]), *formula.axes]
            means = tabulate(formula.body, axes, self.known | values, places)
        else:
            # The rows have left their series, so an outcome that needs its past stays as it was drawn.
            tables = tables if variable.lagged else [self._drawn_again(rows, {variable.name}) for rows in tables]
            means = np.concatenate([rows[variable.name] for rows in tables], -1)
            if variable.levels is not None:
                means = means[..., None, :] == np.array(variable.state_range(self.known))[:, None]
        means = np.nanmean(means.reshape(*means.shape[:-1], len(tables), -1), -1)
        return means if variable.axis else means[None]

    def expected(self, variable: Variable, k: int | None, settings: Sequence[Setting] = ({},)) -> np.ndarray:
        """Returns the outcome's mean in one class, or in all, under each setting of some covariates.

        Whatever else it depends on is averaged over the class's draws. The shape is that of `mean_given`.
        """
        rows, held = self.members(variable, k, len(settings)), None if k is None else self.latent
        covariates = Covariates(self.model, self.record, rows)
        return self.mean_given(variable, [self._changed(rows, covariates.set_to(at), held) for at in settings])

    def expected_of_rows(self, variable: Variable, places: np.ndarray, settings: Sequence[Setting]) -> np.ndarray:
        """Returns the outcome's mean in some rows, such as a subject's, over the posterior of their latents."""
        rows = {name: np.tile(cells[..., places], POSTERIOR_DRAWS) for name, cells in self.rows.cells.items()}
        rows |= {name: draws[..., places].reshape(*draws.shape[:-2], -1) for name, draws in self._latent_draws.items()}
        covariates = Covariates(self.model, self.record, rows)
        return self.mean_given(variable, [rows | covariates.set_to(at) for at in settings])


def _count(rows: Arrays) -> int:
    return next(iter(rows.values())).shape[-1]
