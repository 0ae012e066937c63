"""Two fits to one table: their criteria, the likelihood ratio, and Vuong's test."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from emdsl.algebra.evaluate import evaluate
from emdsl.compiler import Compiler
from emdsl.engine.problem import Problem
from emdsl.engine.program import Params
from emdsl.engine.rows import shared_out, take
from emdsl.errors import DataError, listing, plural
from emdsl.inference.nesting import Nesting, nesting
from emdsl.results.estimates import estimates
from emdsl.results.prediction import Predictor
from emdsl.results.reading import used_rows
from emdsl.results.record import Record
from emdsl.results.tables import Grid, Screen, p_is
from emdsl.runtime.blocks import SAMPLING, Block

TRIAL_ROWS = 1500  # on which nesting is tried
APART = "so they seem not to be nested."
SLACK = 1e-3  # of a log-likelihood, between two maxima that are one


class Side:
    """One of the fits, with the rows that it uses."""

    def __init__(self, title: str, compiler: Compiler, record: Record, data: Any) -> None:
        self.title, self.compiler, self.model, self.record = title, compiler, compiler.model, record
        table, self.rows = used_rows(self.model, record, data)
        self.problem: Problem = Predictor(compiler, record).problem(self.rows)
        self.logliks = self.terms(record.params, self.rows)
        if not abs(self.logliks.sum() - record.loglik) < SLACK + 1e-9 * abs(record.loglik):
            raise DataError(
                f"{title} was not fitted to {table.title}: its log-likelihood there is {self.logliks.sum():.4f}, "
                f"and its own is {record.loglik:.4f}. Only fits to the same data can be compared."
            )

    def terms(self, params: Params, rows: Block) -> np.ndarray:
        """Each row's share of the log-likelihood."""
        with np.errstate(all="ignore"):
            logliks = self.problem.latents(params, rows).logliks
        return logliks * rows.weight if len(logliks) == len(rows) and rows.first is None else shared_out(rows, logliks)

    @property
    def places(self) -> np.ndarray:
        assert self.rows.place is not None
        return self.rows.place

    @property
    def outcomes(self) -> dict[str, bool]:
        """Its columns, and whether each has a probability and not a density."""
        pairs = ((name, v) for v in self.model.observed for name in self.record.sources(v.name))
        return {name.casefold(): bool(v.law and v.law.support.whole) for name, v in pairs}

    @property
    def weights(self) -> dict[int, float]:
        """Of the rows with something observed, by their places."""
        seen = ~np.all([np.isnan(np.atleast_2d(self.rows[v.name])).all(0) for v in self.model.observed], 0)
        return dict(zip(self.places[seen].tolist(), self.rows.weight[seen].round(10).tolist()))

    @property
    def classes(self) -> int:
        return math.prod(len(own["shares"]) for own in self.record.classes.values())

    @property
    def dimensions(self) -> int:
        """Of its continuous latents."""
        known, continuous = self.model.known(self.record.sizes), (v for v in self.model.latents if not v.states)
        return sum(int(evaluate(v.axis.size, known)) if v.axis else 1 for v in continuous)


@dataclass(frozen=True, kw_only=True)
class Findings:
    fits: list[dict[str, Any]]
    lr: float | None
    df: int
    p: float | None
    vuong: float | None  # above zero where the first fit is the closer
    vuong_p: float | None
    vuong_aic: float | None
    vuong_bic: float | None
    notes: list[str]


def compared(a: Side, b: Side) -> Findings:
    _check_alike(a, b)
    units, notes = _units(a, b), list[str]()
    n = a.record.bic_n if a.record.bic_n == b.record.bic_n else sum(a.weights.values())
    if a.record.bic_n != b.record.bic_n:
        notes.append(f"the two count their data differently, so here BIC has the {n:,.10g} rows as its n for both.")
    small, large = sorted((a, b), key=lambda side: side.record.n_params)
    df, lr = large.record.n_params - small.record.n_params, 2 * (large.record.loglik - small.record.loglik)
    objections = list(_objections(small, large, units, lr)) if df else ["neither has more parameters than the other."]
    notes += [f"the likelihood ratio has no p value: {objection}" for objection in objections[:1]]
    vuong = _vuong(a, b, units, n)
    return Findings(
        fits=[_criteria(side, n) for side in (a, b)],
        lr=lr if df else None,
        df=df,
        p=None if objections else float(chdtrc(df, max(lr, 0))),
        vuong=vuong and vuong[0],
        vuong_p=vuong and math.erfc(abs(vuong[0]) / math.sqrt(2)),
        vuong_aic=vuong and vuong[1],
        vuong_bic=vuong and vuong[2],
        notes=[*notes, *_cautions(a, b, may_be_nested=bool(df and objections) and APART not in objections[0])],
    )


def _criteria(side: Side, n: float) -> dict[str, Any]:
    record = side.record
    figures = {"loglik": record.loglik, "n_params": record.n_params, "aic": record.aic}
    return {
        "fit": side.title,
        "model": record.model,
        **figures,
        "bic": record.n_params * math.log(n) - 2 * record.loglik,
    }


def _check_alike(a: Side, b: Side) -> None:
    refusal = f"{a.title} and {b.title} cannot be compared"
    if a.outcomes.keys() != b.outcomes.keys():
        raise DataError(f"{refusal}: one explains {listing(a.outcomes)}, and the other {listing(b.outcomes)}")
    if unlike := [name for name, is_whole in a.outcomes.items() if b.outcomes[name] != is_whole]:
        raise DataError(f"{refusal}: one gives {listing(unlike)} a probability, and the other a density")
    if (first := a.weights).keys() != (second := b.weights).keys():
        raise DataError(
            f"{refusal}: they use different rows, {len(first):,} and {len(second):,}. "
            "Where a covariate has gaps, fit both to a table without those rows."
        )
    if first != second:
        raise DataError(f"{refusal}: their rows have different weights")


def _units(a: Side, b: Side) -> np.ndarray:
    """For each place in the table, the smallest set of rows that both fits take as independent of the others."""
    from scipy import sparse

    count, ties = 1 + max(a.places.max(), b.places.max()), []
    for side in (a, b):
        ties.append([side.places, side.places[side.rows.starts[side.rows.group]] if side.model.group else side.places])
    ends = np.concatenate(ties, 1)
    return sparse.csgraph.connected_components(sparse.coo_array((np.ones(ends.shape[1]), ends), (count, count)))[1]


def _objections(small: Side, large: Side, units: np.ndarray, lr: float) -> Iterator[str]:
    if SAMPLING in small.rows.cells:
        yield "with sampling weights it is not chi-square. Use the coefficients' own tests."
    if any(param.prior for side in (small, large) for param in side.model.params):
        yield "with a prior, an estimate is not the maximum of the likelihood."
    if large.classes > small.classes and lr < -SLACK:
        yield f"{large.title} has more parameters and a lower likelihood, {APART}"
    elif large.classes > small.classes:
        yield (
            "the fits differ in their number of classes, and there the chi-square law does not hold. "
            "Go by BIC, or by the bootstrap test of select --lrt."
        )
    elif (found := _nesting(small, large, units)) is Nesting.APART:
        yield f"no values were found at which {large.title} comes down to {small.title}, {APART}"
    elif large.dimensions > small.dimensions:
        yield f"it tests a variance at zero, where the chi-square law does not hold.{_mixture(small, large, lr)}"
    elif found is Nesting.ON_AN_EDGE:
        yield f"{small.title} lies on an edge of {large.title}, where the chi-square law does not hold."
    elif lr < -SLACK:
        yield f"{large.title} has the lower likelihood, so it has missed its maximum. Fit it with more --restarts."


def _mixture(small: Side, large: Side, lr: float) -> str:
    """Stram and Lee's law, for one more random effect. Loadings that vanish have no such law."""
    has_loadings = any(not v.states and not any(a.role == "param" for a in v.parents) for v in large.model.latents)
    if large.dimensions > small.dimensions + 1 or has_loadings:
        return ""
    df, lr = large.record.n_params - small.record.n_params, max(lr, 0)
    p = (chdtrc(df, lr) + (chdtrc(df - 1, lr) if df > 1 else lr < SLACK)) / 2
    return f" An even mixture of chi-square laws with {df - 1} and {df} degrees of freedom gives {p_is(p)}."


def _nesting(small: Side, large: Side, units: np.ndarray) -> Nesting:
    sizes, order = np.bincount(units), np.random.default_rng(0).permutation(units.max() + 1)
    chosen = order[: max(np.searchsorted(np.cumsum(sizes[order]), TRIAL_ROWS), 3 * large.record.n_params)]
    if any(side.model.chain and not side.model.group for side in (small, large)):
        chosen = units[: small.places[0] + TRIAL_ROWS]  # a step's term needs all those before it

    def by_unit(side: Side, params: Params, rows: Block) -> np.ndarray:
        assert rows.place is not None
        return np.bincount(units[rows.place], side.terms(params, rows), len(sizes))[chosen]

    few, own = (take(side.rows, np.flatnonzero(np.isin(units[side.places], chosen))) for side in (small, large))
    target, estimate = by_unit(small, small.record.params, few), large.record.params
    scale = np.maximum(np.bincount(units[small.places], small.rows.weight, len(sizes))[chosen] / sizes[chosen], 1)
    with np.errstate(all="ignore"):
        return nesting(
            large.problem.program,
            lambda params: (by_unit(large, params, own) - target) / scale,
            estimate,
            [_embedded(small, large)],
        )


def _embedded(small: Side, large: Side) -> Params:
    """The usual way in which one model holds another: the same names and labels, and the other coefficients at zero."""

    def entries(side: Side) -> Iterator[Any]:
        found = estimates(side.model, side.compiler.usual.derivation.joint, side.record)
        return (row for _, _, rows in found for row in rows)

    known = {(row.param.name, *row.labels): row.value for row in entries(small)}
    params = {name: np.array(value) for name, value in large.record.params.items()}
    for row in (row for row in entries(large) if row.param.domain.is_real):
        params[row.param.name][row.entry] = known.get((row.param.name, *row.labels), 0)
    domains = {param.name: param.domain for param in small.model.params}
    alike = (p.name for p in large.model.params if not p.domain.is_real and domains.get(p.name) == p.domain)
    return params | {name: own for name in alike if (own := small.record.params[name]).shape == params[name].shape}


def _vuong(a: Side, b: Side, units: np.ndarray, n: float) -> tuple[float, float, float] | None:
    """Plain, and with AIC's and BIC's penalties. None where the two give every row the same likelihood."""
    count = units.max() + 1
    gains = np.bincount(units[a.places], a.logliks, count) - np.bincount(units[b.places], b.logliks, count)
    times = np.bincount(units[a.places], a.rows.weight / a.rows.cells.get(SAMPLING, 1), count)
    times = np.sign(times) if a.model.group or b.model.group else times
    gains, times = gains[times > 0] / times[times > 0], times[times > 0]
    mean, total = np.average(gains, weights=times), times.sum()
    deviation = math.sqrt(times @ (gains - mean) ** 2 / (total - 1)) if total > 1 else 0
    if deviation < 1e-6:
        return None
    more = a.record.n_params - b.record.n_params
    plain, aic, bic = ((mean * total - more * cost) / math.sqrt(total) / deviation for cost in (0, 1, math.log(n) / 2))
    return float(plain), float(aic), float(bic)


def _cautions(a: Side, b: Side, may_be_nested: bool) -> Iterator[str]:
    if may_be_nested:
        yield "Vuong's test holds only if neither model is a special case of the other."
    if any(side.record.data.get("cluster") for side in (a, b)):
        yield "these tests take the rows as independent, and know nothing of the clusters."
    yield from (f"{side.title} has not converged." for side in (a, b) if not side.record.converged)


def screen(found: Findings) -> Screen:
    rows = [
        [own["fit"], f"{own['loglik']:.3f}", str(own["n_params"]), f"{own['aic']:.2f}", f"{own['bic']:.2f}"]
        for own in found.fits
    ]
    tests = []
    if found.lr is not None:
        p = "" if found.p is None else f", {p_is(found.p)}"
        tests.append(f"Likelihood ratio: {found.lr:.3f} on {plural(found.df, 'degree')} of freedom{p}.")
    if found.p is None and found.vuong is not None and found.vuong_p is not None:
        tests.append(
            f"Vuong's z: {found.vuong:.3f}, two-sided {p_is(found.vuong_p)}; with AIC's penalty {found.vuong_aic:.3f}, "
            f"and with BIC's {found.vuong_bic:.3f}. Above zero favours {found.fits[0]['fit']}."
        )
    grid = Grid(["", "log-likelihood", "parameters", "AIC", "BIC"], rows)
    return Screen([grid, tests, [f"Note: {note}" for note in found.notes]])
