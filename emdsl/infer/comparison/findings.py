"""Two fits' criteria, the likelihood ratio, and Vuong's test."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from emdsl.data.output.columns import Columns
from emdsl.errors import DataError, listing, plural
from emdsl.fit.record import LAPLACE, Restriction, plain
from emdsl.infer.comparison.nested import Nesting, nesting
from emdsl.infer.comparison.openings import about_flat_once, differ_in_flat_states, score_after_openings
from emdsl.infer.comparison.side import Side
from emdsl.language.model.ties import LOOK_AS_FAR
from emdsl.numerics.tolerances import NEGLIGIBLE
from emdsl.rows.blocks import SAMPLING
from emdsl.typeset.blocks import Table
from emdsl.typeset.document import Document, Summarised, p_is

NOTABLE_ERROR = 0.05  # of an integrated log-likelihood
APART = "so they seem not to be nested."


@dataclass(kw_only=True, repr=False, eq=False)
class Comparison(Summarised):
    """Two fits, compared. `p` is None where the chi-square law does not hold, and `notes` then says why."""

    fits: list[dict[str, Any]]
    lr: float | None
    df: int
    p: float | None
    vuong: float | None  # above zero where the first fit is the closer
    vuong_p: float | None
    vuong_aic: float | None
    vuong_bic: float | None
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return plain(asdict(self))

    def table(self) -> Columns:
        """Returns a row for each fit. The tests stand in the second."""
        columns = {key: np.array([fit[key] for fit in self.fits]) for key in self.fits[0]}
        tests = {key: value for key, value in asdict(self).items() if key not in ("fits", "notes")}
        return Columns(columns | {key: np.array([None, value], float) for key, value in tests.items()})

    def summary(self) -> Document:
        rows = [
            [fit["fit"], f"{fit['loglik']:.3f}", str(fit["n_params"]), f"{fit['aic']:.2f}", f"{fit['bic']:.2f}"]
            for fit in self.fits
        ]
        tests = []
        if self.lr is not None:
            p = "" if self.p is None else f", {p_is(self.p)}"
            tests.append(f"Likelihood ratio: {self.lr:z.3f} on {plural(self.df, 'degree')} of freedom{p}.")
        if self.p is None and self.vuong is not None and self.vuong_p is not None:
            tests.append(
                f"Vuong's z: {self.vuong:.3f}, two-sided {p_is(self.vuong_p)}; "
                f"with AIC's penalty {self.vuong_aic:.3f}, "
                f"and with BIC's {self.vuong_bic:.3f}. Above zero favours {self.fits[0]['fit']}."
            )
        grid = Table(["", "log-likelihood", "parameters", "AIC", "BIC"], rows)
        return Document([grid, tests, [f"Note: {note}" for note in self.notes]])


def compared(a: Side, b: Side) -> Comparison:
    _check_alike(a, b)
    units, notes = _units(a, b), [*_about_errors(a), *_about_errors(b), *about_flat_once([a.fitted, b.fitted])]
    if differ_in_flat_states([a.fitted, b.fitted]):
        notes.append(score_after_openings([a, b]))
    n = a.record.bic_n if a.record.bic_n == b.record.bic_n else sum(a.weights.values())
    if a.record.bic_n != b.record.bic_n:
        notes.append(f"the two count their data differently, so here BIC has the {n:,.10g} rows as its n for both.")
    small, large = sorted((a, b), key=lambda side: side.record.n_params)
    df, lr = large.record.n_params - small.record.n_params, 2 * (large.record.loglik - small.record.loglik)
    objection = next(_objections(small, large, units, lr), "") if df else "neither has more parameters than the other."
    notes += [f"the likelihood ratio has no p value: {objection}"] if objection else []
    vuong = _vuong(a, b, units, n)
    return Comparison(
        fits=[_criteria(side, n) for side in (a, b)],
        lr=lr if df else None,
        df=df,
        p=None if objection else float(chdtrc(df, max(lr, 0))),
        vuong=vuong and vuong[0],
        vuong_p=vuong and math.erfc(abs(vuong[0]) / math.sqrt(2)),
        vuong_aic=vuong and vuong[1],
        vuong_bic=vuong and vuong[2],
        notes=[*notes, *_cautions(a, b, may_be_nested=bool(df and objection) and APART not in objection)],
    )


def _about_errors(side: Side) -> Iterator[str]:
    if (error := side.record.integration.get("error") or 0) > NOTABLE_ERROR:
        yield f"the log-likelihood of {side.title} may be off by {error:.1g}, and the ratio by twice that."


def _criteria(side: Side, n: float) -> dict[str, Any]:
    record = side.record
    figures = {"loglik": record.loglik, "n_params": record.n_params, "aic": record.aic}
    return {"fit": side.title, "model": record.model, **figures, "bic": replace(record, bic_n=n).bic}


def _check_alike(a: Side, b: Side) -> None:
    refusal = f"{a.title} and {b.title} cannot be compared"
    for side, other in ((a, b), (b, a)):
        if side.record.integration == LAPLACE and other.record.integration not in ({}, LAPLACE):
            raise DataError(f"{refusal}: the likelihood of {side.title} is Laplace's, uncorrected. Fit it again.")
    if objection := about_restrictions(a.record.reml, b.record.reml):
        raise DataError(f"{refusal}: {objection}")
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
    by_a, by_b = (side.model.taken_as_given(side.record.data["missing"], side.n_series) for side in (a, b))
    if by_a != by_b:
        raise DataError(f"{refusal}: one explains the rows{by_a}, and the other the rows{by_b}. {LOOK_AS_FAR}")
    if a.censored != b.censored:
        counts = f"{len(a.censored):,} and {len(b.censored):,}"
        raise DataError(f"{refusal}: they take different values as censored, {counts}")


def about_restrictions(a: Restriction, b: Restriction) -> str:
    """Returns why two likelihoods differ in what they integrate out, or nothing if they do not."""
    if bool(a) != bool(b):
        return "one was fitted by REML and the other was not. Fit both alike."
    if a and (a["coefficients"], a["terms"]) != (b["coefficients"], b["terms"]):
        first, second = (
            plural(side["coefficients"], "coefficient") + (f" (for {listing(side['terms'])})" if side["terms"] else "")
            for side in (a, b)
        )
        return f"REML integrates the coefficients out, and one has {first} and the other {second}. Leave out --reml."
    return ""


def _units(a: Side, b: Side) -> np.ndarray:
    """Returns each row's unit: the smallest set of rows that both fits take as independent of the others."""
    from scipy import sparse

    count, ties = 1 + max(a.places.max(), b.places.max()), []
    for side in (a, b):
        ties.append(
            [side.places, side.places[side.rows.starts[side.rows.group]] if side.model.shared_plates else side.places]
        )
    ends = np.concatenate(ties, 1)
    return sparse.csgraph.connected_components(sparse.coo_array((np.ones(ends.shape[1]), ends), (count, count)))[1]


def _objections(small: Side, large: Side, units: np.ndarray, lr: float) -> Iterator[str]:
    """Yields the reasons why the likelihood ratio is not chi-square, the cheapest to find first."""
    if SAMPLING in small.rows.cells or any(side.record.data.get("cluster") for side in (small, large)):
        yield "in a weighted or clustered sample it is not chi-square. Use the coefficients' own tests."
    if differ_in_flat_states([small.fitted, large.fitted]):
        yield "a flat state is no parameter that one model could set to zero."
    if any(param.prior for side in (small, large) for param in side.model.params):
        yield "with a prior, an estimate is not the maximum of the likelihood."
    if large.n_classes > small.n_classes and lr < -NEGLIGIBLE:
        yield f"{large.title} has more parameters and a lower likelihood, {APART}"
    if large.n_classes > small.n_classes:
        yield (
            "the fits differ in their number of classes, and there the chi-square test is not valid. "
            "Go by BIC, or by the bootstrap test that the command select offers."
        )
    with np.errstate(all="ignore"):
        relation = nesting(small, large, units)
    if relation is Nesting.APART:
        yield f"no values were found at which {large.title} comes down to {small.title}, {APART}"
    if large.dimensions > small.dimensions:
        yield f"it tests a variance at zero, where the chi-square test is not valid.{_mixture(small, large, lr)}"
    if large.n_initial != small.n_initial:
        yield "it tests a chain's start, which rests on one row, and there the chi-square test is not valid."
    if relation is Nesting.ON_AN_EDGE:
        yield f"{small.title} lies on the boundary of {large.title}, where the chi-square test is not valid."
    if relation is Nesting.UNKNOWN:
        p = chdtrc(large.record.n_params - small.record.n_params, max(lr, 0))
        yield f"it could not be found out whether the models are nested. If you know that they are, {p_is(p)}."
    if lr < -NEGLIGIBLE:
        yield f"{large.title} has the lower likelihood, so it has missed its maximum. Fit it again from more starts."


def _mixture(small: Side, large: Side, lr: float) -> str:
    """Returns the p value by Stram and Lee's law, for one more random effect. Loadings that vanish have no such law."""
    has_loadings = any(not v.states and not any(a.role == "param" for a in v.parents) for v in large.model.latents)
    if large.dimensions > small.dimensions + 1 or has_loadings:
        return ""
    df, lr = large.record.n_params - small.record.n_params, max(lr, 0)
    p = (chdtrc(df, lr) + (chdtrc(df - 1, lr) if df > 1 else lr < NEGLIGIBLE)) / 2
    return f" An even mixture of chi-square distributions with {df - 1} and {df} degrees of freedom gives {p_is(p)}."


def _vuong(a: Side, b: Side, units: np.ndarray, n: float) -> tuple[float, float, float] | None:
    """Returns Vuong's z: plain, and with AIC's and BIC's penalties. None if the fits agree on every row."""
    count = units.max() + 1
    gains = np.bincount(units[a.places], a.logliks, count) - np.bincount(units[b.places], b.logliks, count)
    times = np.bincount(units[a.places], a.rows.weight / a.rows.cells.get(SAMPLING, 1), count)
    times = np.sign(times) if a.model.shared_plates or b.model.shared_plates else times
    gains, times = gains[times > 0] / times[times > 0], times[times > 0]
    mean, total = np.average(gains, weights=times), times.sum()
    deviation = math.sqrt(times @ (gains - mean) ** 2 / (total - 1)) if total > 1 else 0
    if deviation < 1e-6:
        return None
    more = a.record.n_params - b.record.n_params
    z, aic, bic = ((mean * total - more * cost) / math.sqrt(total) / deviation for cost in (0, 1, math.log(n) / 2))
    return float(z), float(aic), float(bic)


def _cautions(a: Side, b: Side, may_be_nested: bool) -> Iterator[str]:
    if may_be_nested:
        yield "Vuong's test is valid only if neither model is a special case of the other."
    if any(side.record.data.get("cluster") for side in (a, b)):
        yield "Vuong's test takes the rows as independent, and knows nothing of the clusters."
    elif any(side.record.se_method.get("kind") == "sandwich" for side in (a, b)):
        yield "the likelihood ratio is not robust: unlike a coefficient's robust z, it takes the model to be right."
    yield from (f"{side.title} has not converged." for side in (a, b) if not side.record.converged)
