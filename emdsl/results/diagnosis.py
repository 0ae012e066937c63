"""What a user should be told about a fit, or about why there is none."""

import math
from collections.abc import Iterator

import numpy as np

from emdsl.algebra.symbols import Ref
from emdsl.data.binding import Bound
from emdsl.engine.program import Program
from emdsl.engine.search import AllCollapsed, Outcome, Settings
from emdsl.errors import FitError, listing, plural, quote
from emdsl.model.ir import Model, Variable
from emdsl.model.laws import Categorical
from emdsl.results.labels import entry_name


def warnings(model: Model, program: Program, bound: Bound, outcome: Outcome, settings: Settings) -> Iterator[str]:
    if outcome.interrupted:
        yield "the fit was interrupted. These are the best values so far, not the maximum."
    elif not outcome.converged:
        yield f"not converged: stopped at the limit of {plural(settings.max_iter, 'iteration')}."
    elif outcome.agreed == 1 and outcome.starts - outcome.collapsed > 2:
        yield f"only one start reached this maximum, so there may be a higher one. Try --restarts {5 * outcome.starts}."
    if outcome.collapsed * 2 > outcome.starts:
        yield f"{outcome.collapsed} of {outcome.starts} starts collapsed and were dropped. {_remedy(model, program)}"
    for edge in outcome.edges:
        name = entry_name(edge.name, edge.entry)
        if edge.is_infinite:
            yield (
                f"{name} runs to infinity: the likelihood is highest in the limit, "
                "and the value shown only stands for that."
            )
        elif program.unknown(edge.name).kind == "covariance":
            yield f"{name} is singular at the maximum: a variance is zero, or a correlation is 1 or -1."
        else:
            yield f"{name} has its maximum at zero, on the boundary; the value shown only stands for that."
    yield from _about_classes(program, bound, outcome)
    yield from _about_simplexes(model, outcome)
    yield from _about_levels(model, bound, outcome)
    covariates = [
        v for v in model.read if v.name in program.covariates and not any(v.array == a for a in _counts(model))
    ]
    if covariates and any(u.is_real for u in program.unknowns) and (cause := _degenerate(covariates, bound, False)):
        yield f"{cause}, so coefficients on them cannot be told apart."


def _counts(model: Model) -> list:
    """Data that bound a support, such as numbers of trials."""
    return [ref.array for v in model.observed if v.law for ref in v.law.support.high.atoms(Ref)]


def _about_classes(program: Program, bound: Bound, outcome: Outcome) -> Iterator[str]:
    for latent in program.classes:
        membership = outcome.classes[latent.name]
        own = {name for name, _ in latent.axes if not program.unknown(name).is_mixing}
        for j, k in np.argwhere(np.triu(membership.overlap, 1) > 0.9995)[:3] if own else ():
            yield (
                f"classes {j + 1} and {k + 1} of {latent.name} coincide: the data do not support {latent.size} classes."
            )
        each = (
            sum(program.unknown(name).count for name in own if program.unknown(name).high > 1)
            / latent.size
            / sum(len(bound.columns[name]) for name in program.observed)
        )
        for k in np.flatnonzero(membership.sizes < max(1e-2, 2 * each) * bool(own) * (bound.n > 10 * latent.size))[:3]:
            units = "groups" if latent.per_group else "rows"
            size = membership.sizes[k]
            yield f"class {k + 1} of {latent.name} " + (
                "is empty." if size < 1e-2 else f"holds only about {size:.2g} {units}, so it may be spurious."
            )


def _about_simplexes(model: Model, outcome: Outcome) -> Iterator[str]:
    chain = model.chain
    moves = chain.law["A"].body if chain and chain.law else None
    name = moves.array.name if isinstance(moves, Ref) and moves.array.role == "param" else None
    stays = outcome.params[name].diagonal(0, -2, -1) if name else np.empty(0)
    stuck = np.argwhere((stays > 1 - 1e-9) & (stays.shape[-1] > 1))
    unused = [entry for param, entry in outcome.unused if param == name]
    for entry in dict.fromkeys([*map(tuple, stuck), *unused]):
        assert name
        yield (
            f"state {entry[-1] + 1} is never left, so the data say nothing about the moves out of it in "
            f"{entry_name(name, entry)}."
        )
    if others := [entry_name(param, entry) for param, entry in outcome.unused if param != name]:
        yield f"no row bears on {listing(others, 6)}, so the values there mean nothing."


def _about_levels(model: Model, bound: Bound, outcome: Outcome) -> Iterator[str]:
    levels = bound.encoder.levels
    for variable in (v for v in model.observed if v.name in levels and v.axis and isinstance(v.law, Categorical)):
        own, columns = levels[variable.name], bound.columns[variable.name]
        if not any(variable.axis in ref.indices for ref in variable.inputs) and any(other != own[0] for other in own):
            yield (
                f"the columns of {variable.name} share their probabilities but differ in their levels, "
                "which were matched by position."
            )
        if many := [name for name, found in zip(columns, own) if len(found) > max(20, bound.tally.rows / 2)]:
            yield (
                f"nearly every row has its own level in {listing(many)}. If that is an id or a measurement, "
                "leave it out with --columns."
            )
    if len(model.observed) == len(model.read) and not (model.group or model.chain):
        patterns = 1.0
        for variable in model.observed:
            counts = [len(own) for own in levels.get(variable.name, [])]
            size = model.known_size(variable.states[1]) if variable.states else None
            patterns *= (
                math.prod(counts[:60])
                if counts
                else float(size or math.inf) ** min(len(bound.columns[variable.name]), 60)
            )
        if outcome.n_params > patterns - 1 and not any(param.prior for param in model.params):
            yield (
                f"the model is not identified: it has {outcome.n_params} parameters, "
                f"but the data can determine only {patterns - 1:.0f}."
            )


def _degenerate(variables: list[Variable], bound: Bound, constants: bool) -> str:
    """Columns that are constant, or exact combinations of others. Rank is judged on the standardised rows."""
    rows = bound.data.sample(5000, np.random.default_rng(0), False).rows
    table = np.vstack([rows[variable.name] for variable in variables])
    names = [name for variable in variables for name in bound.columns[variable.name]]
    varies = np.fmax.reduce(table, 1) > np.fmin.reduce(table, 1)
    if constants and not varies.all():
        flat = [quote(name) for name, own in zip(names, varies) if not own]
        return f"the column {flat[0]} is constant" if len(flat) == 1 else f"the columns {listing(flat)} are constant"
    table, names = table[varies][:, ~np.isnan(table).any(0)], [name for name, own in zip(names, varies) if own]
    if table.shape[1] <= len(table):
        return f"there are no more complete rows ({table.shape[1]}) than columns ({len(table)})" * constants
    centred = table - table.mean(1, keepdims=True)
    spread = centred.std(1, keepdims=True) + 1e-300
    vectors, values, _ = np.linalg.svd(centred / spread / np.sqrt(table.shape[1]), full_matrices=False)
    if len(table) < 2 or values[-1] > (1e-5 if constants else 1e-7):
        return ""
    return (
        f"the columns {listing(quote(name) for name, weight in zip(names, vectors[:, -1]) if abs(weight) > 1e-4)} "
        "are linearly dependent"
    )


def _remedy(model: Model, program: Program) -> str:
    for unknown in sorted((u for u in program.unknowns if u.is_scale), key=lambda u: u.is_mixing):
        param = model.param(unknown.name)
        declared = (
            f"param {param.name}{'[' + ', '.join(map(str, param.shape)) + ']' if param.shape else ''} : {param.domain}"
        )
        laws = [branch for variable in model.variables if variable.law for branch in variable.law.branches]
        shrinks = any(
            f.name in ("sd", "var", "scale") and param.array in (r.array for r in v.body.atoms(Ref))
            for law in laws
            for f, v in law.arguments
        )
        if unknown.kind == "covariance":
            prior = f"InverseWishart({param.shape[-1]} + 2, scale=s), with s a small variance in the data's units"
        elif (
            shrinks
            or not unknown.is_numeric
            and not any(f.name in ("precision", "rate") for law in laws for f, _ in law.arguments)
        ):
            prior = "InverseGamma(2, scale=s), with s a small value in the parameter's units"
        else:
            prior = "Gamma(2, scale=s), with s a large value in the parameter's units"
        if not param.prior:
            return (
                f"{'Fewer classes may help. ' * bool(program.classes)}A prior prevents a collapse: "
                f"{declared} ~ {prior}."
            )
    return "Try fewer classes."


def collapsed(model: Model, program: Program, bound: Bound, failure: AllCollapsed) -> FitError:
    continuous = [variable for variable in model.observed if variable.law and not variable.law.support.whole]
    covariates = [variable for variable in model.read if variable.name in program.covariates]
    cause = _degenerate(continuous, bound, True) if continuous else ""
    cause = cause or (_degenerate(continuous + covariates, bound, False) if continuous else "")
    which = "the fit collapsed" if failure.starts == 1 else f"all {failure.starts} starts collapsed"
    if cause:
        return FitError(
            f"{which}: {cause}, so the likelihood has no maximum. Choose other columns with "
            f"--columns.\n{_remedy(model, program)}"
        )
    return FitError(
        f"{which}: a spread shrank to zero on a few equal or aligned rows, "
        f"where the likelihood has no bound.\n{_remedy(model, program)}"
    )
