"""Outcomes that the latents separate completely, as where all the answers in each group are alike.

The latents' spread then has no finite estimate. The likelihood cannot show that, since neither quadrature nor Laplace's
approximation holds at such a spread, and both have false maxima there. So the outcomes are looked at instead.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from sympy import Expr, Mul

from emdsl.algebra.evaluate import tabulate
from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import arrays, walk
from emdsl.algebra.stability import stable
from emdsl.codegen.compiler import Compiled
from emdsl.fit.search.driver import Maximum
from emdsl.infer.edges import Edge, Kind
from emdsl.infer.verdict import Verdict
from emdsl.language.model.ir import Model
from emdsl.language.model.sampling import known_values
from emdsl.language.model.variables import Variable
from emdsl.predict.marginals import by_rows, likeliest_values

CERTAIN = np.log(0.9)  # a finite spread leaves some outcome less likely than this, even given the latents


def with_separation(compiled: Compiled, sizes: Mapping[str, int], maximum: Maximum, verdict: Verdict) -> Verdict:
    """Returns the verdict, in which the spreads and coefficients run to infinity if the outcomes are separated."""
    model, program, coords = compiled.model, maximum.problem.program, verdict.coords
    outcomes = _separable(model) if verdict.is_stationary and not program.integration.is_exact else []
    if not outcomes or not _are_certain(outcomes, compiled, sizes, maximum):
        return verdict
    used = {array.name for variable in (*outcomes, *model.latents) for array in variable.parents}
    running = coords.marking(p for p in program.parameters if p.name in used and not p.domain.is_bounded)
    running &= coords.free(verdict.params)
    running[[*verdict.freedom.held, *(at for edge in verdict.edges for at in edge.coordinates)]] = False
    runaway = Edge(kind=Kind.RUNAWAY, coordinates=tuple(np.flatnonzero(running).tolist()))
    return replace(verdict, edges=[*verdict.edges, runaway], converged=False) if running.any() else verdict


def _separable(model: Model) -> list[Variable]:
    """Returns the outcomes of the latents, if all are answers, and no prior or class can hold the estimates back."""
    outcomes = [v for v in model.observed if any(latent.array in v.parents for latent in model.latents)]
    is_held = any(param.prior for param in model.params) or any(latent.states for latent in model.latents)
    is_held = is_held or not _has_free_spread(model, outcomes)
    return [] if is_held or any(v.lagged or v.censoring or not v.states for v in outcomes) else outcomes


def _has_free_spread(model: Model, outcomes: list[Variable]) -> bool:
    """Tells whether a parameter sets the spread of a latent, or multiplies one."""

    def is_loading(node: Expr) -> bool:
        factors = node.args if isinstance(node, Mul) and arrays(node, "latent") else ()
        return any(arrays(factor, "param") and not arrays(factor, "latent") for factor in factors)

    spreads = (value.body for latent in model.latents for formal, value in latent.arguments if formal.name != "mean")
    nodes = (node for v in (*outcomes, *model.latents) for _, value in v.arguments for node in walk(value.body))
    return any(arrays(spread, "param") for spread in spreads) or any(map(is_loading, nodes))


def _are_certain(outcomes: list[Variable], compiled: Compiled, sizes: Mapping[str, int], maximum: Maximum) -> bool:
    """Tells whether each outcome is all but certain, with the latents at their posterior means."""
    model, problem, rows = compiled.model, maximum.problem, maximum.context.sample.rows
    params = maximum.run.point.params
    with np.errstate(all="ignore"):
        means = by_rows(compiled.derivation, rows, problem.latents(params, rows).posteriors)
    values = known_values(model, params, sizes)
    values |= likeliest_values(model, rows, means)
    places = dict.fromkeys(model.units, np.arange(len(rows)) + 1)
    for outcome in outcomes:
        assert outcome.law
        logs = tabulate(stable(tidy(outcome.law.log_density(outcome.draw))), outcome.entry.indices[:-1], values, places)
        if (~(logs > CERTAIN) & ~np.isnan(rows[outcome.name])).any():
            return False
    return True
