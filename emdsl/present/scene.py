"""Some rows under one set of values: which pictures suit them, and the numbers that those show. Nothing is drawn."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from emdsl.algebra.evaluate import evaluate, tabulate
from emdsl.algebra.indices import holds
from emdsl.derive.implied import NoClosedForm, conditional_mean
from emdsl.errors import printable
from emdsl.language.laws import Categorical, Tensor
from emdsl.language.model.ir import Variable
from emdsl.language.model.sampling import as_given, can_be_drawn, draw, known_values, totals_key
from emdsl.language.model.windows import times_counted
from emdsl.predict import forecast
from emdsl.predict.labels import class_names
from emdsl.predict.posteriors import responsibilities
from emdsl.predict.prediction import Predictor
from emdsl.predict.reading import observed_classes
from emdsl.rows.blocks import Arrays, Block
from emdsl.rows.datasets import Dataset
from emdsl.rows.handling import by_row, take
from emdsl.rows.independence import Independence

MAX_SCATTERED = 4  # columns, past which scatter plots alone no longer show how the classes differ
DRAWS, CELLS_PER_DRAW = 60_000, 50  # wider rows than this are drawn fewer times
FEWEST_OUTLINED = 30  # draws of a class


class View(Enum):
    ANSWERS = auto()
    PROFILES = auto()
    LINES = auto()
    HISTOGRAM = auto()
    SCATTER = auto()
    SERIES = auto()
    SMOOTHED = auto()
    SURVIVAL = auto()
    BINNED = auto()
    CURVES = auto()


@dataclass(frozen=True)
class Bins:
    edges: np.ndarray
    span: tuple[float, float]  # of the data, without the most extreme of many
    by_value: bool  # each holds one whole number

    @property
    def width(self) -> float:
        return self.edges[1] - self.edges[0]

    @property
    def centres(self) -> np.ndarray:
        return (self.edges[1:] + self.edges[:-1]) / 2


def short(text: str) -> str:
    return printable(text if len(text) <= 28 else text[:27] + "…")


def pictured_rows(data: Dataset, count: int, independence: Independence) -> Block:
    """Of a chain, the first steps among those that are at hand."""
    is_ordered = independence.is_ordered
    rows = data.sample(data.count if is_ordered else count, np.random.default_rng(0), independence).rows
    return rows.changed(lambda array: array[..., :count]) if is_ordered else rows


class Scene:
    """`rows` are some of the data, with each group's rows together."""

    def __init__(self, predictor: Predictor, rows: Block, draws: int = DRAWS) -> None:
        self.predictor, self.rows, self.draws = predictor, rows, draws
        self.model, self.record = predictor.model, predictor.record
        self.known = known_values(self.model, self.record.params, self.record.sizes)
        candidates = [v for v in (*self.model.latents, *observed_classes(self.model)) if v.states and not v.axis]
        self.latent = next(
            (v for v in candidates if any(c in self.model.children(v) for c in self.model.observed)), None
        )
        self.first = self.latent.states[0] if self.latent and self.latent.states else 1
        self.posteriors = predictor.posteriors(rows)
        self.r = self._responsibilities(self.posteriors)
        self.classes = range(len(self.r))
        self.names = class_names(self.latent, len(self.r), self.record) if self.latent else ["the fit"]

    def under(self, params: Arrays) -> "Scene":
        return Scene(Predictor(self.predictor.compiler, replace(self.record, params=params)), self.rows, self.draws)

    def _responsibilities(self, posteriors: dict[str, np.ndarray]) -> np.ndarray:
        if self.latent:
            return responsibilities(posteriors, self.latent.name, self.first)
        return np.ones((1, len(posteriors["loglik"])))

    @property
    def variables(self) -> list[Variable]:
        return [variable for variable in self.model.observed if variable is not self.latent]

    def views(self, variable: Variable) -> Iterator[View]:
        """First what each class expects of the variable, and then its rows."""
        count = 1 if variable.ends else len(self.record.columns[variable.name])
        if any(state.array in variable.parents for state in self.model.evolving):
            yield View.SMOOTHED  # its values wander, so their histogram says nothing
            return
        if can_be_drawn(self.model, variable):
            yield from self._views_of_values(variable, count)
        if self.model.is_series and count == 1:
            yield View.SERIES

    def _views_of_values(self, variable: Variable, count: int) -> Iterator[View]:
        law = variable.law
        assert law
        yield from [View.CURVES] if self.trait(variable) else []
        if variable.censoring:
            yield View.BINNED if self._is_binned(variable) else View.SURVIVAL
            yield from [View.LINES] if count == 1 and variable.is_clipped and self.covariates(variable) else []
        elif isinstance(law, Categorical):
            yield View.ANSWERS
        elif count > 1 and (law.support.whole or count > MAX_SCATTERED):
            yield View.PROFILES
        elif count == 1:
            yield View.LINES if self.covariates(variable) else View.HISTOGRAM
        if count > 1 and not law.support.whole:
            yield View.SCATTER

    @property
    def integrated(self) -> list[Variable]:
        """The latents that have nodes."""
        derivation = self.predictor.compiler.given(self.record.data["missing"]).derivation
        return [unknown.variable for nodes in derivation.nodes for unknown in nodes.values]

    @property
    def with_deviations(self) -> list[Variable]:
        """The continuous latents whose posterior deviations are at hand."""
        continuous = (latent for latent in self.model.latents if not latent.states)
        return [own for own in continuous if f"{own.name}{'_1' if own.axis else ''}_sd" in self.posteriors]

    @cached_property
    def continued(self) -> dict[str, np.ndarray]:
        """The columns of a prediction with fitted values; with a forecast, if these rows are all of one series."""
        model, rows = self.model, self.rows
        is_whole = not model.group and not forecast.obstacle(model) and len(rows) == self.record.data["rows"]
        rows = forecast.continued(model, rows, is_whole * max(3, len(rows) // 8))[0]
        return self.predictor.with_values(
            replace(rows, first=np.r_[self.rows.first, np.zeros(len(rows) - len(self.rows), bool)])
        )

    def trait(self, variable: Variable) -> Variable | None:
        """The one number that a variable's items measure, if they do."""
        parents = [latent for latent in self.integrated if latent.array in variable.parents]
        return parents[0] if variable.axis and variable.states and len(parents) == 1 and not parents[0].axis else None

    def curves(self, variable: Variable, k: int, points: int = 60) -> tuple[np.ndarray, np.ndarray]:
        """A grid over the trait, and on it each item's mean in one class. Labels count as their levels' numbers."""
        trait = self.trait(variable)
        assert trait
        low, high = np.quantile(self.drawn[trait.name], [0.001, 0.999])
        grid = np.linspace(low, high, points)
        means = self.expected(variable, k, {trait.name: grid})
        return grid, means if means.ndim == 2 else np.einsum("dcp,c->dp", means, np.arange(means.shape[1]) + 1)

    def effects(self, latent: Variable) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """For each of its entries: a name, and the posterior means and deviations of its groups or its steps."""
        count = int(evaluate(latent.axis.size, self.known)) if latent.axis else 1
        columns = self.continued if latent.is_chain else self.posteriors
        units = slice(None) if latent.is_chain else self.rows.per(latent.group).starts
        for name in (f"{latent.name}_{d + 1}" if latent.axis else latent.name for d in range(count)):
            yield name, columns[name][units], columns[f"{name}_sd"][units]

    def titles(self, variable: Variable) -> list[str]:
        """For the axis of each of its columns."""
        return list(map(short, [variable.name] if variable.ends else self.record.columns[variable.name]))

    def _is_binned(self, variable: Variable) -> bool:
        """Whether the rows' intervals are the bins of one histogram."""
        if not variable.ends:
            return False
        ends = np.array([self.rows[end.name] for end in variable.ends])[:, ~np.isnan(self.rows[variable.name])]
        low, high = np.unique(ends, axis=1)
        return bool((low < high).all() and (high[:-1] <= low[1:]).all() and np.isfinite(high - low).any())

    def covariates(self, variable: Variable) -> list[tuple[Variable, int]]:
        """The columns of numbers that it depends on, each with its place in its variable."""
        assert variable.law
        bounds = {ref.array for ref in variable.law.support.high.free_symbols}  # a number of trials is no covariate
        bounds |= {own.array for own in self.model.bounds}
        numeric = [v for v in self.model.read if v.levels is None and v.array not in bounds]
        parents = [v for v in numeric if variable in self.model.children(v)]
        with suppress(NoClosedForm):  # nor is a known standard error
            parents = [v for v in parents if holds(conditional_mean(variable), v.array)]
        columns = ((v, at, name) for v in parents for at, name in enumerate(self.record.columns[v.name]))
        return [(v, at) for v, at, name in columns if name in self.record.sources(v.name)]  # no indicator or product

    @cached_property
    def drawn(self) -> Arrays:
        """Draws from the fit at the data's covariates, with a row for each class's value."""
        columns = sum(map(len, self.record.columns.values()))
        repeats = max(1, min(self.draws, self.draws * CELLS_PER_DRAW // columns) // len(self.rows))
        places, rng = np.tile(np.arange(len(self.rows)), repeats), np.random.default_rng(0)
        if self.rows.first is None:
            weight = self.rows.weight
            places = rng.choice(len(weight), len(places), p=weight / weight.sum())
        given = take(as_given(self.model, self.rows), places)
        drawn = draw(self.model, self.known, given, rng)
        return {own.name: by_row(given, drawn[own.name], own.held_by.of) for own in self.model.variables}

    def in_class(self, k: int) -> np.ndarray:
        """Marks its draws."""
        if self.latent:
            return self.drawn[self.latent.name] == k + self.first
        return np.ones(self.drawn[self.model.observed[0].name].shape[-1], bool)

    def expected(self, variable: Variable, k: int, changed: Arrays | None = None) -> np.ndarray:
        """Its mean, or its levels' probabilities, in one class: [column, ..., one for each value in `changed`].

        Whatever else it depends on is averaged over the class's draws.
        """
        law, members = variable.law, np.argsort(~self.in_class(k), kind="stable")[: self.in_class(k).sum() or 1][:500]
        count = max((value.shape[-1] for value in (changed or {}).values()), default=1)
        rows = np.arange(count * len(members))
        given = {name: np.tile(drawn[..., members], count) for name, drawn in self.drawn.items()}
        given |= {self.latent.name: np.full(len(rows), k + self.first)} if self.latent else {}
        given |= {name: np.repeat(value, len(members), -1) for name, value in (changed or {}).items()}
        values = self.known | {own.array: given[own.name] for own in self.model.variables}
        try:
            mean = law["p"] if isinstance(law, Categorical) else Tensor(conditional_mean(variable))
            axes = [*filter(None, [variable.axis]), *mean.axes]
            table = tabulate(mean.body, axes, values, dict.fromkeys(self.model.units, rows + 1))
        except NoClosedForm:
            given[totals_key(variable)] = np.atleast_2d(given.pop(variable.name)).sum(0)
            block = Block(cells=given, weight=np.ones(len(rows)))
            table = draw(self.model, self.known, block, np.random.default_rng(0))[variable.name]
        table = table.reshape(*table.shape[:-1], count, -1).mean(-1)
        return table if variable.axis else table[None]

    def bins(self, variable: Variable) -> Bins:
        x = np.ravel(self.rows[variable.name])
        x, weight = x[~np.isnan(x)], times_counted(variable, self.rows)[~np.isnan(x)]
        low, high = np.quantile(x, [0.002, 0.998]) if len(x) > 1000 else (x.min(), x.max())
        return self.bins_over(variable, low, high, int(np.clip(2.5 * weight.sum() ** 0.4, 8, 60)))

    @staticmethod
    def bins_over(variable: Variable, low: float, high: float, count: int) -> Bins:
        assert variable.law
        if variable.law.support.whole and high - low <= 150:
            return Bins(np.arange(np.ceil(low - 0.1) - 0.5, high + 0.9), (low, high), by_value=True)
        low, high = (low, high) if low < high else (low - 1, high + 1)
        return Bins(np.linspace(low, high, count), (low, high), by_value=False)

    def densities(self, variable: Variable, bins: Bins, points: int = 400) -> tuple[np.ndarray, np.ndarray]:
        """A grid, and on it each class's share of the density."""
        assert variable.law
        if len(self.model.read) > 1 or self.rows.first is not None:
            drawn = np.ravel(self.drawn[variable.name])  # it depends on other columns or rows, so they are averaged
            counts = np.array([np.histogram(drawn[self.in_class(k)], bins.edges)[0] for k in self.classes])
            return bins.centres, counts / len(drawn) / bins.width
        grid = bins.centres if bins.by_value else np.linspace(*bins.span, points)
        grid = np.unique(grid.round()) if variable.law.support.whole else grid
        cells = {variable.name: grid[None] if variable.axis else grid} | {end.name: grid for end in variable.ends}
        found = self.predictor.posteriors(Block(cells=cells, weight=np.ones(len(grid))))
        return grid, self._responsibilities(found) * np.exp(found["loglik"])

    def outline(self, variable: Variable, pair: tuple[int, int], k: int, points: int = 100) -> np.ndarray:
        """The ellipse that holds 95% of a class in two columns, as [2, points]. A class of hardly any rows has none."""
        drawn = core = self.drawn[variable.name][list(pair)][:, self.in_class(k)]
        if drawn.shape[1] <= FEWEST_OUTLINED:
            return np.empty((2, 0))
        try:
            for _ in range(4):  # heavy tails would decide the shape
                centre, root = core.mean(1, keepdims=True), np.linalg.cholesky(np.cov(core) * (1 + 1e-9 * np.eye(2)))
                distance = np.hypot(*np.linalg.solve(root, drawn - centre))
                core = drawn[:, distance <= np.quantile(distance, 0.95)]
        except np.linalg.LinAlgError:  # it has collapsed
            return np.empty((2, 0))
        circle = np.exp(1j * np.linspace(0, 2 * np.pi, points))
        return centre + np.quantile(distance, 0.95) * root @ [circle.real, circle.imag]

    def regressions(
        self, variable: Variable, covariate: Variable, at: int, points: int = 60
    ) -> tuple[np.ndarray, np.ndarray]:
        """A grid along one column of a covariate, and on it each class's mean, with the other columns at theirs."""
        table = np.atleast_2d(self.rows[covariate.name])
        grid = np.repeat(np.nanmean(table, 1, keepdims=True), points, 1)
        grid[at] = np.linspace(np.nanmin(table[at]), np.nanmax(table[at]), points)
        changed = {covariate.name: grid if covariate.axis else grid[0]}
        return grid[at], np.array([self.expected(variable, k, changed)[0] for k in self.classes])
