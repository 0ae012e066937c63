"""What a user should be told about a fit, or about why there is none."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
from sympy import Mul

from emdsl.algebra.indices import arrays, holds
from emdsl.algebra.symbols import Ref
from emdsl.data.binding import Bound
from emdsl.data.encoding.censored import EXACT, gaps_between_bins
from emdsl.errors import FitError, listing, plural, quote
from emdsl.fit.engine.collapse import parameters_per_class
from emdsl.fit.engine.integration import Laplace, Quadrature
from emdsl.fit.engine.program import Parameter, Program
from emdsl.fit.search.driver import AllCollapsed, Maximum
from emdsl.infer.edges import Kind
from emdsl.infer.verdict import COINCIDE, EMPTY, Verdict
from emdsl.language.laws import Categorical
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.numerics.tolerances import NOTICEABLE
from emdsl.predict.labels import entry_name
from emdsl.rows.blocks import Block
from emdsl.rows.independence import Independence
from emdsl.rows.threads import computing

LAPLACE_ERROR = 0.05  # of a corrected log-likelihood, beyond which it gets a warning
CERTAIN = 1e-3  # a log-probability this near to zero


def warnings(model: Model, bound: Bound, maximum: Maximum, verdict: Verdict) -> Iterator[str]:
    """Yields the warnings. Each says what was found at this fit, and none what a longer search could not find."""
    program = maximum.context.program
    yield from bound.warnings
    yield from _about_the_search(model, maximum, verdict)
    if isinstance(rule := maximum.integration, Quadrature) and maximum.error > rule.accuracy:
        yield (
            f"the numerical integral is not as accurate as it should be: with {rule.nodes:,} nodes the log-likelihood "
            f"may still be off by {maximum.error:.1g}, and the estimates with it."
        )
    if isinstance(rule, Laplace) and maximum.error > LAPLACE_ERROR:
        off = f"by {maximum.error:.1g} or more" if maximum.error < np.inf else "by any amount"
        yield (
            "importance sampling could not fully correct Laplace's approximation, as the posterior is too far from "
            f"normal. The log-likelihood may still be off {off}, and the variances of the latents may be too small."
        )
    yield from _about_products(model) if isinstance(program.integration, Laplace) else ()
    yield from _about_edges(program, verdict)
    yield from _about_classes(program, bound, verdict)
    yield from _about_mirror_images(maximum)
    yield from _about_simplexes(model, verdict)
    yield from _about_levels(model, bound)
    yield from _about_angles(model, bound)
    yield from _about_intervals(model, bound, maximum)
    yield from _about_trade_offs(model, program, bound, verdict)


def _some_rows(bound: Bound) -> Block:
    return bound.data.sample(5000, np.random.default_rng(0), Independence()).rows


def _about_the_search(model: Model, maximum: Maximum, verdict: Verdict) -> Iterator[str]:
    effort, iterations = maximum.effort, plural(len(maximum.run.trace), "iteration")
    program = maximum.context.program
    is_searched = program.joint_classes or program.nonlinear or not effort.sample  # else a sample's starts say little
    if maximum.interrupted:
        yield "the fit was interrupted. These are the best values so far, not the maximum."
    elif maximum.is_drifting and not verdict.is_stationary:
        yield f"not converged: after {iterations} the estimates still drift along a ridge, and gain next to nothing."
    elif not verdict.is_stationary:
        yield f"not converged: stopped at the limit of {iterations}."
    elif effort.agreed == 1 and effort.tried - effort.collapsed > 2 and is_searched:
        yield f"only one start led to this maximum, so there may be a higher one. Try --restarts {5 * effort.tried}."
    if effort.collapsed * 2 > effort.tried:
        remedy = _remedy(model, program)
        yield f"{effort.collapsed} of {effort.tried} starts collapsed and were dropped. {remedy}"


def _about_edges(program: Program, verdict: Verdict) -> Iterator[str]:
    def named(kind: Kind) -> list[str]:
        entries = (entry for edge in verdict.edges if edge.kind is kind for entry in verdict.entries(edge))
        return [entry_name(*entry) for entry in dict.fromkeys(entries)]

    for name in named(Kind.HIGH):
        yield f"{name} runs to infinity: at this fit the likelihood rises to a limit, which the value shown stands for."
    for name in named(Kind.LOW):
        parameter = program.parameter(name.partition("[")[0])
        if parameter.domain.at_edge:
            yield parameter.domain.at_edge.format(name)
        else:
            end = _finite_end(parameter)
            yield f"{name} has its maximum at {end}, on the boundary; the value shown only stands for that."
    yield from _about_runaways(verdict)
    if names := named(Kind.IDLE):
        advice = "" if verdict.converged else " The fit has not converged; try other values with --init."
        yield f"at this fit the likelihood does not depend on {listing(names)}, whose values mean nothing.{advice}"


def _about_runaways(verdict: Verdict) -> Iterator[str]:
    courses = []
    for edge in (edge for edge in verdict.edges if edge.kind is Kind.RUNAWAY):
        for coordinate in sorted(edge.coordinates):
            parameter, entry = verdict.coords.entry(coordinate)
            end = _finite_end(parameter) if coordinate in edge.shrinking else "infinity"
            what = parameter.domain.log_of if verdict.coords.is_log[coordinate] else "{}"
            courses.append(f"{what.format(entry_name(parameter.name, entry))} runs to {end}")
    if courses:
        yield (
            f"not converged: {listing(courses, 6)}. The likelihood does not fall that way, "
            "so the values shown only mark where the fit stopped."
        )


def _finite_end(parameter: Parameter) -> str:
    domain = parameter.domain
    if domain.axes:
        return "its boundary"
    end = domain.low if domain.is_boundary(-1) else domain.high
    return f"{end:g}" if end else "zero"


def _about_trade_offs(model: Model, program: Program, bound: Bound, verdict: Verdict) -> Iterator[str]:
    freedom, names = verdict.freedom, []
    if not freedom.spare:
        return
    for parameter in program.parameters:
        traded = np.asarray(freedom.traded[parameter.name])
        if traded[parameter.slots].all() or traded.sum() > 6:
            names.append(parameter.name)
        else:
            names += [entry_name(parameter.name, tuple(entry)) for entry in np.argwhere(traded)]
    if sum(marks.sum() for marks in freedom.traded.values()) == 1:
        effect = f"{names[0]} has no effect on the likelihood, so its value means nothing"
    else:
        effect = f"the values of {listing(names) or 'some parameters'} can trade off with no change in the likelihood"
    counts = [ref.array for v in model.observed if v.law for ref in v.law.support.high.atoms(Ref)]
    covariates = [v for v in model.read if v.name in program.covariates and v.array not in counts]
    cause = _degenerate(covariates, bound, False) if covariates else ""
    yield (
        f"the model is not identified{f', as {cause}' if cause else ''}: {effect}. "
        f"The data can determine {freedom.n_params} of its {freedom.n_params + freedom.spare} parameters."
    )


def _about_classes(program: Program, bound: Bound, verdict: Verdict) -> Iterator[str]:
    for latent in program.classes:
        membership = verdict.classes[latent.name]
        if all(program.parameter(name).is_mixing for name, _ in latent.axes) and not latent.has_own_spread:
            continue
        for j, k in np.argwhere(np.triu(membership.overlap, 1) > COINCIDE)[:3] if latent.axes else ():
            yield f"classes {j + 1} and {k + 1} of {latent.name} coincide in this fit, so fewer classes fit as well."
        few = max(EMPTY, 2 * parameters_per_class(program, latent) / program.columns)
        for k in np.flatnonzero(membership.sizes < few)[:3] if bound.n > 10 * latent.size else ():
            size, unit = f"{membership.sizes[k]:.2g}", "group" if latent.grouping else "row"
            held = f"contains only about {size} {unit}{'s' * (size != '1')}, so it may be spurious"
            state = "is empty" if membership.sizes[k] < EMPTY else held
            yield f"class {k + 1} of {latent.name} {state}."


def _about_mirror_images(maximum: Maximum) -> Iterator[str]:
    """A yes-or-no latent that stands in formulas, as a disease does in a test's errors, may fit as well upside down.

    Classes that are indices have no meaning of their own, and are simply sorted.
    """
    context, params = maximum.context, maximum.run.point.params
    has_start = any(parameter.init is not None for parameter in context.program.parameters)
    for joint in () if has_start or maximum.interrupted else context.program.joint_classes:
        if joint.states == 2 and not joint.classes[0].axes:
            with computing():
                shares = context.shares(params)
                sides = (context.fitted_to(shares | {joint.key: shares[joint.key][::by]}, params) for by in (1, -1))
                upright, mirrored = (context.problem.settled(context.problem.at(side), 3) for side in sides)
            is_other = not all(np.allclose(upright.params[name], mirrored.params[name], 0.05) for name in params)
            if is_other and abs(upright.objective - mirrored.objective) < NOTICEABLE:
                yield (
                    f"the two values of {joint.classes[0].name} can change places, with other estimates and the same "
                    "likelihood. Check that these are the right way round. To choose, give starting values with --init."
                )


def _about_products(model: Model) -> Iterator[str]:
    """Warns of products of crossed latents. Where a curvature nears zero, Laplace's approximation has no bound."""
    products = (node for outcome in model.observed for _, value in outcome.arguments for node in value.body.atoms(Mul))
    if any(sum(bool(arrays(factor, "latent")) for factor in node.args) > 1 for node in products):
        yield (
            "crossed latents multiply each other here. Laplace's approximation can then be far too high and have false "
            "maxima, which more starts do not cure. Make one of the factors a parameter."
        )


def _about_simplexes(model: Model, verdict: Verdict) -> Iterator[str]:
    chain = model.chain
    moves = chain.law["A"].body if chain and chain.law else None
    name = moves.array.name if isinstance(moves, Ref) and moves.array.role == "param" else None
    stays = verdict.params[name].diagonal(0, -2, -1) if name else np.empty(0)
    stuck = np.argwhere((stays > 1 - 1e-9) & (stays.shape[-1] > 1))
    unused = [entry for param, entry in verdict.unused if param == name]
    for entry in dict.fromkeys([*map(tuple, stuck), *unused]):
        assert name
        yield (
            f"state {entry[-1] + 1} is never left, so the data say nothing about the moves out of it in "
            f"{entry_name(name, entry)}."
        )
    if others := [entry_name(param, entry) for param, entry in verdict.unused if param != name]:
        yield f"no row bears on {listing(others, 6)}, so the values there mean nothing."


def _about_angles(model: Model, bound: Bound) -> Iterator[str]:
    """Warns of angles in degrees. Any turn is allowed, so they give a fit: that of a law with no direction."""
    for variable in (v for v in model.observed if any(law.name == "VonMises" for law in v.branches)):
        largest = np.nanmax(np.abs(_some_rows(bound)[variable.name]))
        if 45 < largest <= 360:
            yield f"{variable.name} reaches {largest:g}, as degrees would, but VonMises takes radians."


def _about_intervals(model: Model, bound: Bound, maximum: Maximum) -> Iterator[str]:
    has_exact = any(count for (_, kind), count in bound.tally.censored.items() if kind == EXACT)
    if model.censored and not has_exact and abs(maximum.run.point.loglik) < CERTAIN:
        yield (
            "the fit gives every row a probability of 1, as any distribution within all the intervals would. "
            "So the data give only bounds, and the values shown mark where the fit stopped."
        )
    if binned := [variable for variable in model.censored if variable.ends]:
        rows = _some_rows(bound)
        yield from (doubt for variable in binned for doubt in gaps_between_bins(variable, rows))


def _about_levels(model: Model, bound: Bound) -> Iterator[str]:
    levels = bound.encoder.levels
    for variable in (v for v in model.observed if v.name in levels and v.axis and isinstance(v.law, Categorical)):
        labels, columns = levels[variable.name], bound.columns[variable.name]
        is_shared = not any(variable.axis in ref.indices for ref in variable.inputs)
        if is_shared and any(other != labels[0] for other in labels):
            yield (
                f"the columns of {variable.name} share their probabilities but differ in their levels, "
                "which were matched by position."
            )
        if many := [name for name, column in zip(columns, labels) if len(column) > max(20, bound.tally.rows / 2)]:
            yield (
                f"nearly every row has its own level in {listing(many)}. If that is an id or a measurement, "
                "leave it out with --columns."
            )


def _degenerate(variables: list[Variable], bound: Bound, constants: bool) -> str:
    """Names the columns that are constant, or exact combinations of others. Rank is judged after standardising."""
    rows = _some_rows(bound)
    table = np.vstack([rows[variable.name] for variable in variables])
    names = [name for variable in variables for name in bound.columns[variable.name]]
    varies = np.fmax.reduce(table, 1) > np.fmin.reduce(table, 1)
    if constants and not varies.all():
        flat = list(map(quote, compress(names, ~varies)))
        return f"the column {flat[0]} is constant" if len(flat) == 1 else f"the columns {listing(flat)} are constant"
    table, names = table[varies][:, ~np.isnan(table).any(0)], list(compress(names, varies))
    if table.shape[1] <= len(table):
        return f"there are no more complete rows ({table.shape[1]}) than columns ({len(table)})" if constants else ""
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
    scales = [p for p in program.parameters if p.domain.is_scale and not p.has_prior]
    if not scales:
        return "Try fewer classes." if program.classes else "Try a model with fewer parameters."
    parameter = min(scales, key=lambda scale: scale.is_mixing)
    param = model.param(parameter.name)
    axes = f"[{', '.join(map(str, param.shape))}]" if param.shape else ""
    declared = f"param {param.name}{axes} : {param.domain.name} ~ {_prior_for(model, parameter)}"
    fewer = "Fewer classes may help. " if program.classes else ""
    return f"{fewer}A prior prevents a collapse: {declared}."


def _prior_for(model: Model, parameter: Parameter) -> str:
    """Suggests a prior that keeps a spread from zero, or a precision or a shape from infinity."""
    param = model.param(parameter.name)
    if parameter.domain.is_symmetric:
        return f"InverseWishart({param.shape[-1]} + 2, scale=s), with s a small variance in the data's units"
    arguments = [(formal.name, value) for formal, value in model.arguments]
    is_spread = any(name in ("sd", "var", "scale") and holds(value.body, param.array) for name, value in arguments)
    has_precision = any(name in ("precision", "rate") for name, _ in arguments)
    if is_spread or not (parameter.is_numeric or has_precision):
        return "InverseGamma(2, scale=s), with s a small value in the parameter's units"
    return "Gamma(2, scale=s), with s a large value in the parameter's units"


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
