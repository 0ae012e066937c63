"""The operations on linked normal latents. Their kernels know only matrices, so a number gets axes of length one."""

from collections.abc import Sequence

from sympy import S

from emdsl.algebra.symbols import ROW, Index, Ref
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.builder import Value
from emdsl.codegen.tensor.lowering.scope import Scope
from emdsl.codegen.tensor.program import Tensor
from emdsl.derive.elimination.operations import SYSTEM, Factorise, Kalman, Substitute

Axes = Sequence[Index | None]


def _padded(scope: Scope, tensor: Tensor, ref: Ref, axes: Axes) -> Tensor:
    full = [axis if axis is not None else Index(f"#one{at}", 1) for at, axis in enumerate(axes)]
    return scope.build.at(Value(tensor, ref.indices), full).tensor


def _weighted(scope: Scope, tensor: Tensor, ref: Ref, axes: Axes) -> Tensor:
    if ROW in axes:
        tensor = scope.build.map(op.Arithmetic.MULTIPLY, Value(tensor, ref.indices), scope.weight).tensor
    return _padded(scope, tensor, ref, axes)


def _keep(scope: Scope, ref: Ref, whole: Tensor, part: op.Field | op.Item, axes: Axes) -> None:
    build = scope.build
    table = build.part(whole, part, [S.One if axis is None else axis.size for axis in axes])
    scope.arrays[ref.array] = build.named(
        build.sliced(table, [0 if axis is None else None for axis in axes]), ref.array.name
    )


def kalman(scope: Scope, step: Kalman, inputs: Sequence[Tensor]) -> None:
    def axes(ref: Ref) -> Axes:
        return *step.cases, *(axis if axis in ref.indices else None for axis in (*(step.axes or (None, None)), ROW))

    matrices = (_padded(scope, tensor, given.ref, axes(given.ref)) for tensor, given in zip(inputs, step.inputs))
    filtered = scope.build.apply(op.Kalman(), scope.first, *matrices)
    record = scope.build.named(filtered.tensor, "kalman", comment="The Kalman filter and smoother.")
    for name, ref in step.results.items():
        _keep(scope, ref, record, op.Field(name), axes(ref))


def factorise(scope: Scope, step: Factorise, precisions: Sequence[Tensor]) -> None:
    build, operands = scope.build, [scope.read(op.Source.ROWS, "memory", type=op.Type.RECORD)]
    for link, tensor in zip(step.links, precisions):
        operands.append(_weighted(scope, tensor, link.precision.ref, (*link.axes, link.unit)))
        for at, lag in link.sides:
            operands.append((scope.before(lag) if lag else scope.level(step.groupings[at], link.unit)).tensor)
    factorised = build.apply(op.Factorise(tuple(link.sides for link in step.links)), *operands)
    record = scope.records[SYSTEM] = build.named(factorised.tensor, "system", comment="The sparse factorisation.")
    _keep(scope, step.log_det, record, op.Field("log_det"), ())
    names = (f"{link.covariance.array.name}_blocks" for link in step.links)
    covariances = build.named(build.part(record, op.Field("covariances"), type=op.Type.TUPLE), *names)
    for at, link in enumerate(step.links):
        _keep(scope, link.covariance, covariances, op.Item(at), (*link.axes, link.unit))


def substitute(scope: Scope, step: Substitute, parts: Sequence[Tensor]) -> None:
    axes = [(link.axes[0], link.unit) for link in step.system.links]
    vectors = (_weighted(scope, tensor, part.ref, along) for tensor, part, along in zip(parts, step.parts, axes))
    solved = scope.build.apply(op.Substitute(), scope.records[SYSTEM], *vectors).tensor
    for at, (ref, solution_axes) in enumerate(zip(step.solutions, axes)):
        _keep(scope, ref, solved, op.Item(at), solution_axes)
