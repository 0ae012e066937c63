"""Residuals, beside those of tables drawn from the fit.

A mixture's or a count's residuals have no known law. But whatever it is, the drawn tables have it too, since theirs are
worked out in the same way.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from emdsl.errors import FitError
from emdsl.infer.adequacy.section import Section
from emdsl.language.laws import Density, Noiseless
from emdsl.language.model.variables import Variable
from emdsl.language.model.windows import times_counted
from emdsl.predict.conditioning import in_blocks, outcome_means
from emdsl.predict.filtering import predicted_moments
from emdsl.predict.fitted import true_mean
from emdsl.predict.fitted_model import FittedModel
from emdsl.present.charts import COLOURS, GREY, Axis, Chart, Layer, Panel, short
from emdsl.present.scene import pictured_rows
from emdsl.rows.blocks import Block
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import joined, take, width
from emdsl.typeset.blocks import Table

MAX_ROWS, FEW_ROWS, MAX_CELLS = 2000, 150, 50_000  # of one table
MAX_COLUMNS, MAX_PICTURED = 12, 4
TABLES = 39  # the data lie outside so many, by chance, one time in twenty


@dataclass(frozen=True, kw_only=True)
class Residuals:
    """One column's values and fitted means, as [table, row]. The data are the first table."""

    name: str
    cells: np.ndarray
    true: np.ndarray  # the same, but where a cell is censored the mean of its true value
    means: np.ndarray
    is_count: bool
    follows: np.ndarray  # the rows of a series that have one before them

    def figures(self) -> Iterator[tuple[str, np.ndarray]]:
        centred = (residuals := self.true - self.means) - np.nanmean(residuals, 1, keepdims=True)
        deviation = np.nanstd(centred, 1)
        scores = centred / deviation[:, None]
        yield from (
            ("deviation", deviation),
            ("skewness", np.nanmean(scores**3, 1)),
            ("kurtosis", np.nanmean(scores**4, 1)),
        )
        if self.is_count:
            yield "share of zeros", (self.cells == 0).sum(1) / np.isfinite(self.cells).sum(1)
        if np.isfinite(products := scores[:, self.follows] * scores[:, self.follows - 1]).any():
            yield "autocorrelation", np.nanmean(products, 1)


def residual_sections(fitted: FittedModel, rows: Block) -> Iterator[Section]:
    few = _some(fitted, rows)
    with np.errstate(all="ignore"):
        columns = list(_residuals(fitted, few))
        figures = [(column.name, kind, line) for column in columns[:MAX_COLUMNS] for kind, line in column.figures()]
    if not figures:
        return
    ranges = [
        {"column": name, "figure": kind, "value": line[0], "low": line[1:].min(), "high": line[1:].max()}
        for name, kind, line in figures
    ]
    lines = [
        [
            "" if at and ranges[at - 1]["column"] == row["column"] else row["column"],
            row["figure"].replace("deviation", "standard deviation"),  # the JSON keeps the short name
            f"{row['value']:.3g}",
            f"{row['low']:.3g} to {row['high']:.3g}",
            "" if row["low"] <= row["value"] <= row["high"] else "*",
        ]
        for at, row in enumerate(ranges)
    ]
    some = f" of {len(few):,} rows" if len(few) < rows.weight.sum() - 0.5 else ""
    first = f" in the first {MAX_COLUMNS} columns" if columns[MAX_COLUMNS:] else ""
    yield Section(
        key="residuals",
        rows=ranges,
        parts=[
            [f"The residuals{some}{first}, and their range in {TABLES} tables drawn from the fit:"],
            Table(["", "", "data", "drawn", ""], lines, 2),
            ["* marks a figure outside that range. If the model is right, one in twenty is."],
        ],
        panels=[_panel(column) for column in columns[:MAX_PICTURED]],
    )


def _some(fitted: FittedModel, rows: Block) -> Block:
    """Returns as many rows as can be afforded, each with a weight of one."""
    model = fitted.model
    laws = (law.untruncated for variable in model.observed for law in variable.branches)
    is_users = any(isinstance(law, Density) and not law.distribution.built_in for law in laws)
    # The mean of a user's law, over a continuous latent, is an integral for each row of each table.
    is_costly = is_users and any(not latent.states for latent in model.latents)
    most = FEW_ROWS if is_costly else min(MAX_ROWS, max(FEW_ROWS, MAX_CELLS // width(rows)))
    if (rows.weight != 1).any():
        total = min(rows.weight.sum(), most) if rows.first is None else rows.weight.sum()
        places = np.searchsorted(
            np.cumsum(rows.weight), (np.arange(round(total)) + 0.5) * rows.weight.sum() / round(total)
        )
        first = None if rows.first is None else np.diff(rows.group[places], prepend=-1) > 0
        rows = replace(take(rows, places), weight=np.ones(len(places)), first=first)
    return pictured_rows(InMemory(rows), most, model.independence)


def _residuals(fitted: FittedModel, rows: Block) -> Iterator[Residuals]:
    model, record, rng = fitted.model, fitted.record, np.random.default_rng(0)
    variables = [
        v for v in model.observed if v.levels is None and (v.array.low, v.array.high, bool(v.states)) != (0, 1, True)
    ]
    if not variables:
        return
    try:
        every = joined([rows, fitted.problem(rows).program.model.simulate(record.params, joined([rows] * TABLES), rng)])
    except FitError:
        return
    follows = np.flatnonzero(rows.steps(model.series) > 1) if model.is_series else np.empty(0, int)
    for variable in variables:
        assert variable.law
        tables = every[variable.name], _true_values(fitted, every, variable), _means(fitted, every, variable)
        is_counted, shape = times_counted(variable, every) > 0, (-1, 1 + TABLES, len(rows))
        names = record.sources(variable.name)
        if variable.ends or not variable.axis and [record.sources(v.name) for v in variables].count(names) > 1:
            names = [variable.name]  # competing risks share their column
        for name, cells, true, means in zip(names, *(np.where(is_counted, t, np.nan).reshape(shape) for t in tables)):
            is_count = variable.law.support.whole or bool((cells[1:] == 0).any())
            if np.isinf(means).any():  # as where some rows never have their event
                continue
            residuals, rounding = true - means, 1e-12 * np.fmax.reduce(np.abs(means), None)
            if np.isfinite(residuals).any(1).all() and np.nanstd(residuals, 1).min() > rounding:
                yield Residuals(name=name, cells=cells, true=true, means=means, is_count=is_count, follows=follows)


def _true_values(fitted: FittedModel, rows: Block, outcome: Variable) -> np.ndarray:
    if not outcome.censoring:
        return rows[outcome.name]
    return np.hstack([true_mean(posterior, outcome) for posterior in in_blocks(fitted, rows)])


def _means(fitted: FittedModel, rows: Block, outcome: Variable) -> np.ndarray:
    """Returns the fitted values. An outcome with no noise is its own, so it is predicted from the rows before."""
    if not isinstance(outcome.law, Noiseless):
        return outcome_means(fitted, rows, outcome)
    parts = [predicted_moments(posterior, outcome) for posterior in in_blocks(fitted, rows)]
    return np.hstack([part[0] for part in parts if part]) if all(parts) else np.nan * rows[outcome.name]


def _panel(column: Residuals) -> Panel:
    residuals = column.true - column.means
    size = np.full(residuals.shape[1], np.clip(22 / np.sqrt(residuals.shape[1]), 0.55, 1.3))
    by_fitted = [
        Layer("rule", y=[0], colour=GREY, style="thin"),
        # A fitted value rests on the row's own outcome, so a pattern may appear even when the model is right.
        Layer("dots", column.means[1], residuals[1], size=size, colour=GREY, label="a drawn table"),
        Layer("dots", column.means[0], residuals[0], size=size, colour=COLOURS[0], label="the data"),
    ]
    data, *drawn = np.sort(residuals[:, np.isfinite(residuals).all(0)], 1)
    usual = np.median(drawn, 0)
    by_quantile = [
        Layer("band", usual, np.max(drawn, 0), base=np.min(drawn, 0), label=f"{TABLES} drawn tables"),
        Layer("dots", usual, data, size=size[: len(data)], colour=COLOURS[0], label="the data"),
    ]
    charts = [
        Chart(Axis("fitted value"), Axis("residual"), by_fitted),
        Chart(Axis("quantile under the fit"), Axis("quantile in the data"), by_quantile),
    ]
    return Panel(f"The residuals of {short(column.name)}", charts, shares_legend=False)
