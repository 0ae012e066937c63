"""The whole program: a function for each part of the derivation."""

from collections.abc import Callable
from functools import partial

from sympy import Expr, S

from emdsl.algebra.functions import Log
from emdsl.algebra.guards import with_bounded_logs
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import ROW
from emdsl.codegen.tensor.builder import Value
from emdsl.codegen.tensor.lowering.e_step import Describe, EStepLowering
from emdsl.codegen.tensor.lowering.expressions import Lowering
from emdsl.codegen.tensor.lowering.m_step import gradient, m_step, objective
from emdsl.codegen.tensor.lowering.scope import HANDED_ON, Scope, shape_of
from emdsl.codegen.tensor.operations import Arithmetic, Read, Source
from emdsl.codegen.tensor.products import Factor, contracted
from emdsl.codegen.tensor.program import Function, Program
from emdsl.codegen.tensor.schedule import live
from emdsl.derive import marginals
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.normal.laplace import DRAW
from emdsl.derive.elimination.operations import CHAIN, PATTERNS, SYSTEM
from emdsl.derive.elimination.quadrature import Quadrature
from emdsl.derive.updates import Newton


def lowered(derivation: Derivation, describe: Describe, returns_all: bool = False) -> Program:
    """Returns the tensor program. Its E-step gives the tables that other functions read, or with `returns_all` all."""
    objectives = tuple(objective(derivation, update) for update in derivation.updates if isinstance(update, Newton))
    latents, memberships = _latents(derivation), _memberships(derivation)
    integrands = _at_nodes(derivation, lambda step: S.Zero if step.nodes.is_shared else step.bayes.log_joint.ref)
    score_on_rows = gradient(derivation, derivation.score_on_rows)
    readers = [latents, memberships, integrands, score_on_rows]
    readers += [system.on_rows for system in objectives if system.on_rows]
    reads = (tensor.operation for function in readers for tensor in live(function))
    wanted = {read.name for read in reads if isinstance(read, Read) and read.source is Source.POSTERIOR}
    if returns_all:
        wanted |= {CHAIN, SYSTEM, PATTERNS.of, *(ref.array.name for ref in derivation.e_step.tables)}
    return Program(
        e_step=EStepLowering(derivation, describe).function(wanted),
        m_step=m_step(derivation, describe),
        objectives=objectives,
        log_prior=_log_prior(derivation),
        score=gradient(derivation, derivation.score),
        score_on_rows=score_on_rows,
        latents=latents,
        memberships=memberships,
        integrands=integrands,
        priors=_at_nodes(derivation, lambda step: step.log_prior),
        about_the_mode=_about_the_mode(derivation, describe),
    )


def _about_the_mode(derivation: Derivation, describe: Describe) -> dict[str, Function]:
    """Returns the functions by which the mode of Laplace's method is found, and its error is measured."""
    if not (step := derivation.e_step.laplace):
        return {}
    e_step = EStepLowering(derivation, describe)
    for offset in step.offsets.values():
        e_step.scope.arrays[offset.array] = e_step.scope.read(Source.SIZE, offset.array.name, shape_of(offset))
    e_step.run_operations()
    lower, names = e_step.lower, [mode.array.name for mode in step.modes.values()]
    moves = {name: lower(move).tensor for name, move in zip(names, step.solution.solutions)}
    skews = {name: lower(skew).tensor for name, skew in zip(names, step.skew.solutions)}
    height, remainders = lower(with_bounded_logs(step.height)).tensor, step.remainders(derivation.model).items()
    results = {
        "ascent": {"height": height, "promise": lower(step.promise).tensor} | moves,
        "expansion": skews | {SYSTEM: e_step.scope.records[SYSTEM]},
        "remainders": {unit.of: lower.at(with_bounded_logs(rest), (DRAW, unit)).tensor for unit, rest in remainders},
    }
    return {name: e_step.build.function(tensors) for name, tensors in results.items()}


def _log_prior(derivation: Derivation) -> Function:
    lower = Lowering(Scope(derivation))
    return lower.build.function({"log_prior": lower(with_bounded_logs(stable(derivation.log_prior))).tensor})


def _latents(derivation: Derivation) -> Function:
    lower = Lowering(scope := Scope(derivation))
    for param in derivation.model.params:  # it is given no parameters, so the E-step hands on those that it needs
        scope.readers[param.array] = partial(scope.read, Source.POSTERIOR, HANDED_ON + param.name, param.shape)
    return lower.build.function(
        {key: lower.at(marginal.value, marginal.ref.indices).tensor for key, marginal in derivation.marginals}
    )


def _at_nodes(derivation: Derivation, of: Callable[[Quadrature], Expr]) -> Function:
    lower, steps = Lowering(Scope(derivation)), derivation.e_step.quadratures
    tables = {step.nodes.name: lower.at(stable(of(step)), step.nodes.log_weight.indices).tensor for step in steps}
    return lower.build.function(tables)


def _memberships(derivation: Derivation) -> Function:
    lower, totals = Lowering(Scope(derivation)), {}
    build = lower.build
    for key in map(marginals.key, derivation.joint.classes):
        marginal = dict(derivation.marginals)[key]
        k, *rest = axes = marginal.ref.indices
        r, other = lower.at(marginal.value, axes), k.fresh(axes)
        weighted = build.map(Arithmetic.MULTIPLY, r, lower.scope.weight) if ROW in axes else r
        products = contracted(build, [Factor(weighted), Factor(Value(r.tensor, (other, *rest)))], rest)
        minus_entropy = contracted(build, [Factor(weighted), Factor(build.map(Log, r))], axes)
        totals[f"sizes of {key}"] = build.summed(weighted, rest).tensor
        totals[f"products of {key}"] = build.at(products, (k, other)).tensor
        totals[f"entropy of {key}"] = build.map(Arithmetic.NEGATE, minus_entropy).tensor
    return build.function(totals)
