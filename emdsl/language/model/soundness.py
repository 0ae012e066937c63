"""Checks that need the whole model: that every part is used, and that every law is a probability distribution."""

import math
from dataclasses import replace

import numpy as np

from emdsl.algebra.evaluate import Values, evaluate
from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import arrays
from emdsl.algebra.nodes import Expm
from emdsl.errors import ModelError, Span
from emdsl.language import laws
from emdsl.language.laws.grids import as_function, mass
from emdsl.language.model import limits
from emdsl.language.model.ir import Model
from emdsl.language.model.trials import Trial
from emdsl.language.model.variables import Variable
from emdsl.numerics.matrices import UNDETERMINED, spectrum

TRIALS = 4
SUM_TOLERANCE = 1e-9  # of probabilities, which only rounding may keep from adding up to one
MASS_TOLERANCE = 2e-4  # of a density, which is integrated on a grid
CHECKED_SHARES = (0.02, 0.2, 0.5, 0.8, 0.98)  # the quantiles at which a cdf is compared with it


def with_singular_laws(model: Model) -> Model:
    """Marks as noiseless each normal law of a state, or of an outcome of states, whose variance is zero in part."""
    states = {state.array for state in model.evolving}
    trials = [Trial(model, seed) for seed in range(TRIALS if states else 0)]
    measured = {variable.array for variable in model.read if not variable.states}

    def marked(law: laws.Law, variable: Variable) -> laws.Law:
        if isinstance(law, laws.Evolving):
            return replace(law, first=marked(law.first, variable), later=marked(law.later, variable))
        is_normal = isinstance(law, laws.Density) and law.distribution.built_in and law.name == "Normal"
        if not (is_normal or isinstance(law, laws.MvNormal) and variable.is_chain):
            return law
        formal, spread = law.arguments[1]
        tables = [trial.table(spread.body, *spread.axes, *variable.axes[: variable.independent]) for trial in trials]
        if np.isposinf(tables).all(-1).any() and not arrays(spread.body, "data"):
            fix = "Give a flat state a line of its own, with the first distribution Normal(0, sd=inf)."
            raise ModelError(law.span, "a variance cannot be infinite here", fix)
        is_singular = _is_singular(np.concatenate(tables, -1), len(spread.axes))
        # A variance that the data make zero in some steps, as q * dt, keeps its density in the others.
        is_always = is_singular.all() if measured & set(arrays(spread.body)) else is_singular.any()
        return laws.Noiseless(law.name, law.arguments, law.span) if is_always and formal.name != "precision" else law

    variables = (
        replace(v, law=marked(v.law, v)) if v.law and states & {v.array, *v.parents} and not v.censoring else v
        for v in model.variables
    )
    return replace(model, variables=tuple(variables))


def _is_singular(table: np.ndarray, axes: int) -> np.ndarray:
    """Marks the made-up rows in which a matrix [i, j, row] lacks a direction, or in which any variance is zero."""
    if not axes:
        return np.atleast_2d(table == 0).max(0)
    matrices = np.nan_to_num(np.moveaxis(table, -1, 0))
    return (np.abs(spectrum(matrices)[0][:, 0]) < UNDETERMINED) & np.allclose(matrices, matrices.mT)


def check_soundness(model: Model) -> None:
    _check_complete(model)
    _check_use(model)
    _check_sizes(model)
    _check_states(model)
    trials = [Trial(model, seed) for seed in range(TRIALS)]
    variables = (*model.variables, *model.behind)
    used = [variable.law for variable in variables if variable.law] + [p.prior for p in model.params if p.prior]
    for law in (branch.untruncated for whole in used for branch in whole.branches):
        if isinstance(law, laws.Density) and not law.distribution.built_in:
            _check_density(law, trials)
        if isinstance(law, laws.Density | laws.Limit):
            continue
        for formal, value in law.arguments:
            if formal.name in ("p", "start", "A"):
                _check_probabilities(law, value, trials)
            elif len(value.axes) == 2:
                _check_matrix(law, formal.name, value, trials)
            elif formal.name == "cuts":
                _check_cuts(law, value, trials)
            elif formal.name == "b":
                _check_corners(law, trials[0])


def _check_complete(model: Model) -> None:
    end = len(model.source.text.rstrip())
    span = Span(model.source, max(end - 1, 0), end)
    if not model.observed:
        raise ModelError(span, "the model has no observed variable", "Add a line: observed x ~ ...")
    if not model.params:
        raise ModelError(span, "the model has no parameter", "Add a line: param mu : real")


def _check_use(model: Model) -> None:
    used = {variable.array for variable in model.observed}
    for variable in reversed(model.variables):
        if variable.array in used:
            used |= {ref.array for ref in variable.inputs}
    in_priors = {ref.array for param in model.params if param.prior for ref in param.prior.inputs}
    for array, span in [(v.array, v.span) for v in model.latents] + [(p.array, p.span) for p in model.params]:
        if array not in used:
            cause = f"nothing that is observed depends on {array.name}, so the data say nothing about it"
            fix = "A prior's arguments are not estimated; for a random effect, declare a latent with per."
            raise ModelError(span, cause, fix if array in in_priors else "Use it, or remove it.")


def _check_sizes(model: Model) -> None:
    set_by_data = {v.axis.size for v in model.read if v.axis}
    set_by_data |= {v.levels.as_coeff_Add()[1] for v in model.read if v.levels is not None}
    for _ in model.equal_sizes:  # enough rounds for the longest chain of equalities
        for a, b, _ in model.equal_sizes:
            if any(size in set_by_data or not arrays(size, "size") for size in (a, b)):
                set_by_data |= {a, b}
    for size, span in model.free_sizes.items():
        if size[()] not in set_by_data:
            cause = f"nothing sets the size {size.name}: it is no const, and no number of columns or levels"
            raise ModelError(span, cause, f"Add a line above: const {size.name} = 2")


def _check_states(model: Model) -> None:
    states = 1.0
    for variable in model.latents:
        if variable.states and not arrays(variable.states[1], "size"):
            states *= float(evaluate(variable.states[1], model.consts))
            if states > limits.MAX_STATES:
                latent = f"{variable.name}, of size {variable.states[1]}"
                cause = f"with {latent}, the discrete latents have {states:,.0f} joint values"
                raise ModelError(variable.span, f"{cause}; the limit is {limits.MAX_STATES:,}")


def _check_probabilities(law: laws.Law, value: laws.Tensor, trials: list[Trial]) -> None:
    for trial in trials:
        table = trial.table(value.body, *value.axes)
        sums = table.sum(len(value.axes) - 1)
        if (off := np.abs(sums - 1) > SUM_TOLERANCE * np.abs(table).sum(len(value.axes) - 1)).any():
            if value.body.has(Expm):
                cause, fix = "do not always sum to 1", "Each row of a matrix of rates must add up to 0."
            elif arrays(value.body, "param"):
                cause, fix = "do not always sum to 1", "Declare them as a simplex, or pass them through softmax."
            else:
                cause, fix = f"sum to {sums[off][0]:.10g}, not 1", "Fractions such as 1/3 are exact."
            raise ModelError(law.span, f"the probabilities of this {law.name} {cause}", fix)
        if table.min() < 0 and not arrays(value.body, "param", "data", "latent"):
            raise ModelError(law.span, f"a probability of this {law.name} is negative")


def _check_cuts(law: laws.Law, cuts: laws.Tensor, trials: list[Trial]) -> None:
    if any((np.diff(trial.table(cuts.body, *cuts.axes), axis=0) <= 0).any() for trial in trials):
        raise ModelError(law.span, f"the cuts of this {law.name} do not always increase", "Declare them as ordered.")


def _check_corners(law: laws.Law, trial: Trial) -> None:
    sides = law["b"].at(*law["a"].axes) - law["a"].body
    if not arrays(sides, "data") and not (((table := trial.table(sides, *law["a"].axes)) > 0) & (table < np.inf)).all():
        raise ModelError(law.span, "each lower bound must be below its upper bound, and both finite")


def _check_matrix(law: laws.Law, name: str, value: laws.Tensor, trials: list[Trial]) -> None:
    matrices = np.concatenate([np.moveaxis(trial.table(value.body, *value.axes), -1, 0)[:2] for trial in trials])
    matrices = matrices[np.isfinite(matrices).all((1, 2))]
    if len(matrices) and not (np.allclose(matrices, matrices.mT) and (np.linalg.eigvalsh(matrices)[:, 0] > 0).any()):
        cause = f"{name} of {law.name} is not symmetric and positive definite"
        raise ModelError(law.span, cause, "Declare a matrix to be estimated as a covariance.")


def _check_density(law: laws.Density, trials: list[Trial]) -> None:
    """Checks that it integrates to one in most trials. Some may fall where the density is not meant to hold."""
    distribution = law.distribution
    given = {
        formal.symbol.array: np.concatenate([trial.table(value.body)[:3] for trial in trials])
        for formal, value in law.arguments
    }
    known = {**trials[0].values, **given}
    edges = (distribution.support.low, distribution.support.high)
    low, high = (np.broadcast_to(evaluate(edge, known), 3 * len(trials)) for edge in edges)

    expanded = tidy(distribution.log_density)  # a narrow density underflows, and its log does not

    log_density = as_function(expanded, distribution.x.symbol.array, known)
    points, shares = mass(log_density, low, high, distribution.support.whole, 8000)
    totals = shares.sum(0)
    defined = ~np.isnan(totals)
    off = defined & ~(np.abs(totals - 1) < MASS_TOLERANCE)
    if off.sum() * 2 < defined.sum():
        _check_cdf(law, known, points[1:] - distribution.support.whole, np.cumsum(shares, 0), defined & ~off)
        return
    verb = "sum" if distribution.support.whole else "integrate"
    if not defined.any():
        raise ModelError(distribution.span, f"the density of {law.name} is negative or undefined on its support")
    worst = int(np.argmax(off))
    at = ", ".join(f"{formal.name} = {given[formal.symbol.array][worst]:.4g}" for formal, _ in law.arguments)
    gives = f"{totals[worst]:.6g}" if math.isfinite(totals[worst]) and totals[worst] < 1e30 else "infinity"
    evidence = f"at {at} it gives {gives}" if at else f"it gives {gives}"
    cause = f"the density of {law.name} does not {verb} to one: {evidence}"
    raise ModelError(distribution.span, cause, "Check its normalising constant and its support.")


def _check_cdf(law: laws.Density, known: Values, points: np.ndarray, sums: np.ndarray, is_sound: np.ndarray) -> None:
    """Compares the stated cdf with `sums`, those of the density up to `points`, as [point, trial]."""
    distribution = law.distribution
    if distribution.cdf is None:
        return
    at = np.array([(sums >= share).argmax(0) for share in CHECKED_SHARES]), np.arange(sums.shape[1])
    points, sums = points[at], sums[at]
    stated = as_function(distribution.cdf, distribution.x.symbol.array, known)(points)
    off = is_sound & ~(np.abs(stated - sums) < MASS_TOLERANCE)
    if off.any(0).sum() * 2 >= is_sound.sum():
        place = np.unravel_index(np.where(off, np.nan_to_num(np.abs(stated - sums), nan=2), 0).argmax(), off.shape)
        given = [f"{formal.name} = {known[formal.symbol.array][place[1]]:.4g}" for formal in distribution.formals]
        where = ", ".join([f"{distribution.x.name} = {points[place]:.4g}", *given])
        cause = f"the cdf of {law.name} does not agree with its density: at {where} it gives {stated[place]:.4g}"
        fix = "It must be the probability of a value up to and including this one. It can also be left out."
        raise ModelError(distribution.span, f"{cause}, and the density {sums[place]:.4g}", fix)
