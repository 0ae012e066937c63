"""How surely rows are placed in their classes, and how an outside variable differs between those."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, entr

from emdsl.algebra.symbols import ROW
from emdsl.errors import DataError, UsageError, plural, quote
from emdsl.infer.adequacy.outside import Outside
from emdsl.infer.adequacy.section import Section
from emdsl.language.model.variables import Variable
from emdsl.predict.conditioning import marginals_of
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.labels import class_names
from emdsl.rows.blocks import CLUSTER, SAMPLING, Block
from emdsl.typeset.blocks import Table
from emdsl.typeset.document import p_is

WORST_CONDITION = 1e4  # of the table of errors, which the correction inverts


@dataclass(frozen=True, kw_only=True)
class Placing:
    """The rows or the groups that a latent puts into classes."""

    latent: Variable
    names: list[str]
    units: np.ndarray  # a row for each
    weight: np.ndarray
    r: np.ndarray  # [class, unit]

    @property
    def modal(self) -> np.ndarray:
        return self.r.argmax(0)

    @property
    def counts(self) -> np.ndarray:
        """The expected numbers of units, as [most probable class, true class]."""
        return (np.arange(len(self.r))[:, None] == self.modal) * self.weight @ self.r.T


def placings(fitted: FittedModel, rows: Block) -> Iterator[Placing]:
    latents = [latent for latent in fitted.model.latents if latent.states and not latent.axis]
    tables = marginals_of(fitted, rows).tables if latents else {}
    for latent in latents:
        units = np.arange(len(rows)) if latent.unit == ROW else rows.per(latent.group).starts
        r = tables[latent.name][:, units]
        weight = rows.weight if latent.unit == ROW else np.ones(len(units))
        if len(r) > 1:
            yield Placing(
                latent=latent, names=class_names(latent, len(r), fitted.record), units=units, weight=weight, r=r
            )


def average_posteriors(placing: Placing) -> Section:
    counts, names, total = placing.counts, placing.names, placing.weight.sum()
    sizes = counts.sum(1)
    averages = counts / np.where(sizes > 0, sizes, np.nan)[:, None]
    entropy = 1 - entr(placing.r).sum(0) @ placing.weight / total / np.log(len(names))
    what = "rows" if placing.latent.unit == ROW else "groups"
    lines = [
        [name, f"{size:,.6g}", *(f"{average:.3f}" if size else "-" for average in line)]
        for name, size, line in zip(names, sizes, averages)
    ]
    return Section(
        key="classes",
        rows=[
            {"most_probable": name, "count": size, **dict(zip(names, line))}
            for name, size, line in zip(names, sizes, averages)
        ],
        parts=[
            [f"The average posterior of each class, among the {what} whose most probable class is:"],
            Table(["", what, *names], lines),
            [f"The entropy is {entropy:.3f}. About {1 - np.trace(counts) / total:.1%} of the {what} are misplaced."],
        ],
    )


def distal(placing: Placing, rows: Block, outside: Outside) -> Section:
    """Compares an outside column between the classes. Bolck, Croon and Hagenaars's weights undo misclassification."""
    if placing.latent.is_chain:
        raise UsageError("--distal needs classes of independent rows or groups, and these are the states of a chain")
    errors = placing.counts.T / placing.counts.sum(0)[:, None]  # [true, most probable]
    if not np.isfinite(errors).all() or np.linalg.cond(errors) > WORST_CONDITION:
        raise DataError("the classes are too alike for --distal: one is hardly ever the most probable")
    table = outside.of_units(rows, placing.units)
    known = ~np.isnan(table[0])
    table, weight, units = table[:, known], placing.weight[known], placing.units[known]
    shares = np.linalg.inv(errors)[placing.modal[known]].T
    shares /= (shares @ weight)[:, None]
    means = shares * weight @ table.T  # [class, value]
    influence = (shares[:, None] * (table - means[..., None])).reshape(means.size, -1)
    covariance = _scatter(influence, weight, rows, units, is_by_row=placing.latent.unit == ROW)
    se = np.sqrt(covariance.diagonal()).reshape(means.shape)

    tested = np.eye(len(table))[len(table) > 1 :]  # shares add up to one
    contrasts = np.kron(np.diff(np.eye(len(means)), axis=0), tested)
    gaps, spread = contrasts @ means.ravel(), contrasts @ covariance @ contrasts.T
    wald, df = float(gaps @ np.linalg.pinv(spread) @ gaps), int(np.linalg.matrix_rank(spread))
    p, names = float(chdtrc(df, wald)) if df else 1.0, placing.names
    shown = "{:z.3f} ({:.3f})" if len(table) > 1 else "{:.4g} ({:.2g})"
    estimates = [
        {"column": outside.name, "value": value, "class": name, "mean": means[k, at], "se": se[k, at]}
        for at, value in enumerate(outside.values)
        for k, name in enumerate(names)
    ]
    lines = [
        [value, *(shown.format(m, s) for m, s in zip(means[:, at], se[:, at]))]
        for at, value in enumerate(outside.values)
    ]
    remarks = [f"{plural(placing.weight[~known].sum(), 'case')} had no value."] if not known.all() else []
    if len(table) > 1 and means.min() * weight.sum() < 1:
        remarks.append("A class has next to none of some label, which makes that test unreliable.")
    return Section(
        key="distal",
        rows=[*estimates, {"column": outside.name, "value": "test", "wald": wald, "df": df, "p": p}],
        parts=[
            [f"{quote(outside.name)} by class, corrected for misclassification (BCH), with robust standard errors:"],
            Table(["", *names], lines),
            [f"Wald's test of no difference: {wald:.6g} on {plural(df, 'degree')} of freedom, {p_is(p)}.", *remarks],
        ],
    )


def _scatter(influence: np.ndarray, weight: np.ndarray, rows: Block, units: np.ndarray, is_by_row: bool) -> np.ndarray:
    """Returns the sum of the influences' outer products, taken over clusters or groups where there are any."""
    if CLUSTER not in rows.cells and not (is_by_row and rows.first is not None):
        return influence * weight * rows.cells.get(SAMPLING, np.ones(len(rows)))[units] @ influence.T
    which = np.unique(rows.cells.get(CLUSTER, rows.group)[units], return_inverse=True)[1]
    sums = np.array([np.bincount(which, line * weight) for line in influence])
    return sums @ sums.T * sums.shape[1] / max(sums.shape[1] - 1, 1)
