"""The functions of Q: its maximum, its gradient, and its terms for Newton's method."""

import math
from collections.abc import Sequence

from sympy import Expr

from emdsl.algebra.guards import with_bounded_logs, with_limits, with_limits_in_sums, with_weights
from emdsl.algebra.indices import arrays
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import Index
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.builder import Value
from emdsl.codegen.tensor.lowering.e_step import Describe
from emdsl.codegen.tensor.lowering.expressions import Lowering
from emdsl.codegen.tensor.lowering.scope import Scope
from emdsl.codegen.tensor.operations import Arithmetic
from emdsl.codegen.tensor.program import Function, Objective, Tensor
from emdsl.derive import updates
from emdsl.derive.definitions import Definition
from emdsl.derive.derivation import Derivation
from emdsl.language.domains import Domain


def m_step(derivation: Derivation, describe: Describe) -> Function:
    scope, model = Scope(derivation), derivation.model
    build, lower = scope.build, Lowering(scope)
    for update in derivation.updates:
        if isinstance(update, updates.Redundant):
            continue
        if isinstance(update, updates.Newton | updates.Ascent):
            scope.arrays |= dict(zip(update.arrays, _newton(scope, update, describe(update))))
        else:
            (array,) = update.arrays
            new = _formula(lower, update) if isinstance(update, updates.Formula) else _rotation(lower, update)
            scope.arrays[array] = build.named(new, array.name, comment=describe(update), is_param=True)
        lower.known.clear()
    return build.function({param.name: scope.array(param.array) for param in model.params})


def gradient(derivation: Derivation, slopes: Sequence[Definition]) -> Function:
    lower = Lowering(Scope(derivation))
    tables = {slope.ref.array.name: lower.at(with_limits(slope.value), slope.ref.indices) for slope in slopes}
    return lower.build.function({name: lower.build.named(table.tensor, f"by_{name}") for name, table in tables.items()})


def objective(derivation: Derivation, system: updates.Newton) -> Objective:
    def function(part: updates.Derivatives) -> Function:
        lower = Lowering(Scope(derivation, system))

        def named(name: str, expr: Expr, *axes: Index) -> dict[str, Tensor]:
            return {name: lower.build.named(lower.at(expr, (*system.batch, *axes)).tensor, name)}

        value = named("value", with_weights(with_bounded_logs(part.value)))
        slope = named("slope", with_limits(part.slope), system.axes[0])
        curvature = named("curvature", with_limits(part.curvature), *system.axes)
        return lower.build.function(value, slope, value | slope | curvature)

    return Objective(
        unknowns=tuple(array.name for array in system.arrays),
        on_statistics=function(system.on_statistics) if system.on_statistics.value != 0 or not system.on_rows else None,
        on_rows=function(system.on_rows) if system.on_rows else None,
    )


def _newton(scope: Scope, system: updates.System, comment: str) -> list[Tensor]:
    """Returns the unknowns' new values."""
    build, model, names = scope.build, scope.model, tuple(array.name for array in system.arrays)
    is_ascent = isinstance(system, updates.Ascent)
    read = [param.array for param in model.params] if is_ascent else arrays(system.terms, "param")
    newton = op.Newton(
        unknowns=names,
        given=tuple(dict.fromkeys(array.name for array in (*system.arrays, *read))),
        batch=len(system.batch),
        domains=tuple(model.param(name).domain for name in names),
        is_one_step=is_ascent or bool(system.on_rows),
    )
    solved = build.apply(newton, *(scope.array(model.param(name).array) for name in newton.given))
    named = build.named(solved.tensor, *names, comment=comment, is_param=True)
    return [build.part(named, op.Item(at), scope.shapes[array]) for at, array in enumerate(system.arrays)]


def _formula(lower: Lowering, update: updates.Formula) -> Tensor:
    build, target = lower.build, update.target
    whole = lower.scope.array(target.array)
    old = lower.indexed(whole, target.indices)
    if isinstance(update, updates.Proportions):
        return build.apply(op.Proportions(), lower.at(update.counts, old.axes), old, axes=old.axes).tensor
    domain = lower.scope.model.param(target.array.name).domain
    edges = [build.number(edge) for edge in _edges(domain)]
    new = _solution(lower, update, old, domain)
    if isinstance(update, updates.Rescaled):  # where it is undefined there is no maximum, which the fit must notice
        return lower.build.at(new, old.axes).tensor
    if isinstance(update, updates.Root) and update.may_escape:
        slope = lower(with_limits(stable(update.slope)))
        new = build.apply(op.Map(Arithmetic.UPHILL), new, old, slope, *edges, axes=old.axes)
    new = build.apply(op.Map(Arithmetic.SETTLE), new, old, *edges, axes=old.axes)
    if len(old.axes) == len(target.indices):
        return new.tensor
    at = tuple(None if isinstance(index, Index) else int(index) - 1 for index in target.indices)
    axes = lower.scope.model.param(target.array.name).entry.indices
    kept = tuple(axis for axis, position in zip(axes, at) if position is None)
    return build.apply(op.Replace(at), Value(whole, axes), Value(new.tensor, kept), axes=axes).tensor


def _rotation(lower: Lowering, update: updates.System) -> Tensor:
    assert isinstance(update, updates.Rotation)
    (target,), batch = update.entries, update.batch
    old, column = lower.indexed(lower.scope.array(target.array), target.indices), target.indices[-1]
    if update.weights is None:
        matrices = lower.at(update.matrix, (*batch, column, *update.rows))
        return lower.build.apply(op.TurnPairs(), old, matrices, axes=old.axes).tensor
    weights, matrix = lower.at(update.weights, (*batch, column)), lower.at(update.matrix, (*batch, *update.rows))
    return lower.build.apply(op.Eigenvectors(), old, weights, matrix, axes=old.axes).tensor


def _edges(domain: Domain) -> list[float]:
    """Returns the ends of the domain, without those that go without saying because they are infinite."""
    if domain.high < math.inf:
        return [domain.low, domain.high]
    return [domain.low] if domain.low > -math.inf else []


def _solution(lower: Lowering, update: updates.Formula, old: Value, domain: Domain) -> Value:
    """Returns the update's value, which may lie outside the domain."""
    build = lower.build
    match update:
        case updates.Linear():
            axes = (*(axis for axis in old.axes if axis != update.axis), update.axis)
            matrix = lower.at(update.matrix, (*axes, update.other))
            return build.apply(op.Solve(), build.at(old, axes), matrix, lower.at(update.vector, axes), axes=axes)
        case updates.Root() if update.coefficients:
            return lower.map(Arithmetic.FALLING_ROOT, *map(with_limits_in_sums, update.coefficients))
        case updates.Covariance():
            # Q sees only the symmetric part of the scatter, so that is what a precision inverts.
            value = lower.at(with_limits_in_sums(update.scatter / update.count), old.axes)
            for function in ("symmetric", "inverse", "symmetric") if update.is_precision else ("symmetric",):
                value = build.apply(op.Matrix(function), value, axes=old.axes)
            return value
        case updates.Rescaled() if domain.is_symmetric:
            return build.apply(op.Matrix("symmetric"), lower.at(update.value, old.axes), axes=old.axes)
        case updates.Angle() if domain.low > -math.pi or domain.high < math.pi:
            start = build.number(domain.low if domain.low > -math.inf else domain.high - math.tau)
            beyond = build.map(Arithmetic.SUBTRACT, lower(with_limits_in_sums(update.value)), start)
            return build.map(Arithmetic.ADD, build.map(Arithmetic.MODULO, beyond, build.number(math.tau)), start)
    return lower(with_limits_in_sums(update.value))
