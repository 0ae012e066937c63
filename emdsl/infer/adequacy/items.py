"""Answers with a few levels: the counts of their patterns and of their pairs, against those that the fit expects."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from emdsl.errors import ModelError
from emdsl.infer.adequacy.section import Section
from emdsl.language.model.variables import Variable
from emdsl.predict.fitted_model import FittedModel
from emdsl.rows.blocks import SAMPLING, Block
from emdsl.typeset.blocks import Table
from emdsl.typeset.document import shown_p

MAX_WORK = 3_000_000  # patterns times rows of covariates, beyond which some of those rows stand for all
AT_A_TIME = 100_000
MAX_PAIRED, MAX_PAIRED_CELLS = 60, 200_000  # items, and cells of all their tables
SHOWN_PAIRS = 10
SPARSE = 5  # rows for each possible pattern, below which the chi-square law is a poor guide


@dataclass(frozen=True, kw_only=True)
class Item:
    name: str
    variable: Variable
    column: int
    values: range


def item_sections(fitted: FittedModel, rows: Block) -> Iterator[Section]:
    items = list(_items(fitted))
    has_covariates = len(fitted.model.read) > len(fitted.model.observed)
    if fitted.model.ties_rows or len(items) < 1 + has_covariates:
        return
    answers = _Answers(fitted, rows, items)
    try:
        yield from answers.patterns()
        yield from answers.pairs()
    except ModelError:
        note = "The answers' tables are left out, since this model cannot sum over an answer that is not given."
        yield Section(key="pairs", rows=[], parts=[[note]])


def _items(fitted: FittedModel) -> Iterator[Item]:
    model, record = fitted.model, fitted.record
    for variable in (variable for variable in model.observed if variable.states and not variable.censoring):
        assert variable.states
        values = variable.state_range(model.known(record.sizes))
        for at, name in enumerate(record.sources(variable.name)):
            is_short = variable.name in record.levels and variable.axis and not model.known_size(variable.states[1])
            count = len(record.levels[variable.name][at]) if is_short else None
            yield Item(name=name, variable=variable, column=at, values=values[:count])


class _Answers:
    def __init__(self, fitted: FittedModel, rows: Block, items: list[Item]) -> None:
        self.fitted, self.model, self.rows, self.items = fitted, fitted.model, rows, items
        self.table = np.array([np.atleast_2d(rows[item.variable.name])[item.column] for item in items])
        self.covariates = [variable for variable in self.model.read if variable.kind == "data"]
        self.is_thinned = False

    def _expected(self, patterns: np.ndarray) -> np.ndarray:
        """Returns the probability of each pattern in [item, pattern], averaged over the rows' covariates."""
        places, shares = self._typical(max(50, MAX_WORK // patterns.shape[1]))
        probabilities, step = [], max(1, AT_A_TIME // len(places))
        for some in (patterns[:, start : start + step] for start in range(0, patterns.shape[1], step)):
            count = some.shape[1] * len(places)
            cells = {v.name: self.rows[v.name][..., np.tile(places, some.shape[1])] for v in self.covariates}
            cells |= {v.name: np.full((*self.rows[v.name].shape[:-1], count), np.nan) for v in self.model.observed}
            cells |= {end.name: np.full(count, np.nan) for v in self.model.censored for end in v.ends}
            for item, line in zip(self.items, some):
                np.atleast_2d(cells[item.variable.name])[item.column] = np.repeat(line, len(places))
            block = Block(cells=cells, weight=np.ones(count))
            with np.errstate(all="ignore"):
                logliks = self.fitted.problem(block).latents(self.fitted.record.params, block).logliks
            probabilities.append(np.exp(logliks).reshape(-1, len(places)) @ shares)
        return np.concatenate(probabilities)

    def _typical(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns a row for each different set of covariates, and its share; or `most` of those, evenly spaced."""
        table = np.vstack([np.zeros(len(self.rows)), *(self.rows[v.name] for v in self.covariates)])
        _, places, which = np.unique(table, axis=1, return_index=True, return_inverse=True)
        shares = np.bincount(which.ravel(), self.rows.weight)
        if len(places) > most:
            self.is_thinned = True
            places = places[np.searchsorted(np.cumsum(shares), (np.arange(most) + 0.5) / most * shares.sum())]
            shares = np.ones_like(shares[:most])
        return places, shares / shares.sum()

    def patterns(self) -> Iterator[Section]:
        is_complete = ~np.isnan(self.table).any(0)
        if not is_complete.any():
            return
        patterns, which = np.unique(self.table[:, is_complete], axis=1, return_inverse=True)
        seen = np.bincount(which.ravel(), self.rows.weight[is_complete])
        n, expected = seen.sum(), seen.sum() * self._expected(patterns)
        with np.errstate(all="ignore"):
            g2, x2 = 2 * seen @ np.log(seen / expected), ((seen - expected) ** 2 / expected).sum() + n - expected.sum()
        possible = math.prod(len(item.values) for item in self.items)
        df = int(min(round(self.rows.weight.sum()), possible - 1)) - self.fitted.record.n_params
        objection = next(self._objections(is_complete, n / min(possible, 1e300), df), "")
        p_g2, p_x2 = (None if objection else float(chdtrc(df, max(value, 0))) for value in (g2, x2))
        lines = [
            [name, f"{statistic:.6g}", str(df), "-" if p is None else shown_p(p)]
            for name, statistic, p in (("G²", g2, p_g2), ("X²", x2, p_x2))
        ]
        yield Section(
            key="patterns",
            rows=[{"n": n, "g2": g2, "x2": x2, "df": df, "p_g2": p_g2, "p_x2": p_x2}],
            parts=[
                [f"The patterns of answers in {n:,.10g} complete rows, against those that the fit expects:"],
                Table(["", "value", "df", "p"], lines),
                [f"There is no p value, since {objection}."] if objection else [],
                ["The expected counts are averaged over a share of the covariates' rows."] if self.is_thinned else [],
            ],
        )

    def _objections(self, is_complete: np.ndarray, density: float, df: int) -> Iterator[str]:
        objections = {
            "no degree of freedom is left": df < 1,
            "the fit has covariates": self.covariates,
            "the fit has other outcomes too": any(not variable.states for variable in self.model.observed),
            "the rows are a weighted or clustered sample": SAMPLING in self.rows.cells
            or "cluster" in self.fitted.record.data,
            "some rows lack an answer": not is_complete.all(),
            f"there are fewer than {SPARSE} rows for each possible pattern": density < SPARSE,
        }
        return (words for words, holds in objections.items() if holds)

    def pairs(self) -> Iterator[Section]:
        pairs = list(itertools.combinations(range(min(len(self.items), MAX_PAIRED)), 2))
        shapes = [(len(self.items[i].values), len(self.items[j].values)) for i, j in pairs]
        if not 0 < sum(map(math.prod, shapes)) <= MAX_PAIRED_CELLS:
            return
        tables = [np.full((len(self.items), math.prod(shape)), np.nan) for shape in shapes]
        for (i, j), table in zip(pairs, tables):
            table[[i, j]] = np.transpose(list(itertools.product(self.items[i].values, self.items[j].values)))
        shares = self._expected(np.hstack(tables))
        by_pair = np.split(shares, np.cumsum(list(map(math.prod, shapes)))[:-1])
        residuals = (self._pair(i, j, cells.reshape(shape)) for (i, j), cells, shape in zip(pairs, by_pair, shapes))
        rows = sorted(filter(None, residuals), key=lambda row: -row["bvr"])
        lines = [
            [r["first"], r["second"], f"{r['x2']:.2f}", str(r["df"]), f"{r['bvr']:.2f}"] for r in rows[:SHOWN_PAIRS]
        ]
        which = f"The {SHOWN_PAIRS} largest bivariate residuals" if rows[SHOWN_PAIRS:] else "Bivariate residuals"
        among = f", among the first {MAX_PAIRED} items" if len(self.items) > MAX_PAIRED else ""
        advice = "One well above 3 or 4 marks a pair whose association the model misses."
        parts: list[Table | list[str]] = [
            [f"{which}{among}:"],
            Table(["", "", "X²", "df", "X²/df"], lines, 2),
            [advice],
        ]
        yield Section(key="pairs", rows=rows, parts=parts if rows else [])

    def _pair(self, i: int, j: int, shares: np.ndarray) -> dict | None:
        both, seen = ~np.isnan(self.table[[i, j]]).any(0), np.zeros(shares.shape)
        cells = tuple(self.table[at, both].astype(int) - self.items[at].values[0] for at in (i, j))
        np.add.at(seen, cells, self.rows.weight[both])
        expected, df = seen.sum() * shares, (shares.shape[0] - 1) * (shares.shape[1] - 1)
        if not df or not seen.sum():
            return None
        x2 = ((seen - expected) ** 2 / np.maximum(expected, 1e-300)).sum()
        return {"first": self.items[i].name, "second": self.items[j].name, "x2": x2, "df": df, "bvr": x2 / df}
