"""The fit indices of structural equation modelling, as lavaan defines them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import chdtrc, chndtr, chndtrinc

from emdsl.infer.adequacy.section import Section
from emdsl.infer.moments import Group, may_be_normal, normal_groups
from emdsl.predict.fitted_model import FittedModel
from emdsl.rows.blocks import SAMPLING, Block
from emdsl.typeset.blocks import Table
from emdsl.typeset.document import shown_p

KEY = "fit_indices"
FITTED_MEAN = 1e-3  # a residual in standard scores, below which a mean is taken to be free


def index_sections(fitted: FittedModel, rows: Block) -> Iterator[Section]:
    if not may_be_normal(fitted):
        return
    groups = normal_groups(fitted, rows)
    if objection := groups if isinstance(groups, str) else next(_objections(fitted, groups), ""):
        yield Section(key=KEY, rows=[], parts=[[f"There are no fit indices, since {objection}."]])
        return
    assert not isinstance(groups, str)
    figures, notes = _indices(groups, fitted.record.n_params), []
    interval = "{rmsea_low:.3f} to {rmsea_high:.3f}".format(**figures)
    if SAMPLING in rows.cells or "cluster" in fitted.record.data:
        figures, interval = figures | dict.fromkeys(("p", "rmsea_low", "rmsea_high")), ""
        notes.append("The rows are a weighted or clustered sample, so χ² has no p value, and the indices are rough.")
    lines = [
        ["χ²", f"{figures['chi2']:.3f}", ""],
        ["df", str(figures["df"]), ""],
        ["p", "-" if figures["p"] is None else shown_p(figures["p"]), ""],
        *([key.upper(), f"{figures[key]:.3f}", interval * (key == "rmsea")] for key in ("cfi", "tli", "rmsea", "srmr")),
    ]
    within = f" in each of {len(groups)} groups" * (len(groups) > 1)
    heading = f"The fit indices, against free means and covariances{within}:"
    yield Section(key=KEY, rows=[figures], parts=[[heading], Table(["", "value", "90% interval"], lines), notes])


def _objections(fitted: FittedModel, groups: list[Group]) -> Iterator[str]:
    if not fitted.has_loglik(sum(group.loglik for group in groups)):
        yield "these are not the very rows that were fitted"
    if any(param.prior for param in fitted.model.params):
        yield "with a prior, an estimate is not the maximum of the likelihood"
    if fitted.record.n_params > sum(group.dimension for group in groups):
        yield "the model has more parameters than the outcomes have means and covariances"
    if not all(group.saturated for group in groups):
        yield f"the rows{' of a group' * (len(groups) > 1)} are too few or too alike to determine all the covariances"


def _indices(groups: list[Group], n_params: int) -> dict[str, Any]:
    n, df = sum(group.n for group in groups), sum(group.dimension for group in groups) - n_params
    highest = sum(group.saturated.loglik for group in groups if group.saturated)
    chi2 = max(0, 2 * (highest - sum(group.implied.loglik for group in groups)))
    baseline = 2 * (highest - sum(group.independent.loglik for group in groups))
    baseline_df = sum(group.dimension - 2 * len(group.scores[group.y]) for group in groups)

    def rmsea(noncentrality: float) -> float:
        return math.sqrt(noncentrality / df / n * len(groups)) if df else 0

    excess = max(chi2 - df, 0)
    low, high = (chndtrinc(chi2, df, share) if chndtr(chi2, df, 0) > share else 0 for share in (0.95, 0.05))
    return {
        "chi2": chi2,
        "df": df,
        "p": float(chdtrc(df, chi2)) if df else None,
        "cfi": 1 - (excess and excess / max(excess, baseline - baseline_df)),
        "tli": 1 - (chi2 / df - 1) / (baseline / baseline_df - 1) if df else 1,
        "rmsea": rmsea(excess),
        "rmsea_low": rmsea(low),
        "rmsea_high": rmsea(high),
        "srmr": sum(group.n * _srmr(group, len(groups) > 1) for group in groups) / n,
    }


def _srmr(group: Group, has_others: bool) -> float:
    """Counts the means where lavaan has a mean structure: with groups, with gaps, or where they are restricted."""
    assert group.saturated
    free, implied = group.saturated.params, group.implied.params
    deviations = np.sqrt(free["Sigma"].diagonal())
    of_means = (free["mu"] - implied["mu"]) / deviations
    of_pairs = ((free["Sigma"] - implied["Sigma"]) / np.outer(deviations, deviations))[np.triu_indices(len(of_means))]
    has_means = has_others or np.isnan(group.scores).any() or np.abs(of_means).max() > FITTED_MEAN
    return math.sqrt(np.mean(np.r_[of_pairs, of_means if has_means else []] ** 2))
