"""The E-step for one block of rows: its posteriors, and then its statistics."""

from collections.abc import Callable, Collection
from typing import assert_never

from sympy import Add, Expr, Mul

from emdsl.algebra.guards import with_bounded_logs, with_weights
from emdsl.algebra.indices import arrays, free, total
from emdsl.algebra.nodes import LogSumExp, Masked, Over, Rows
from emdsl.algebra.plates import LATER
from emdsl.algebra.separate import combine, separate
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import ROW, Index, Ref
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.builder import Value
from emdsl.codegen.tensor.lowering import normals
from emdsl.codegen.tensor.lowering.expressions import Lowering
from emdsl.codegen.tensor.lowering.scope import HANDED_ON, PATTERN, Scope, shape_of
from emdsl.codegen.tensor.program import Function, Tensor
from emdsl.derive.definitions import Definition
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.operations import (
    CHAIN,
    Factorise,
    ForwardBackward,
    Kalman,
    Normalise,
    Patterns,
    Substitute,
)
from emdsl.derive.statistics import Moments
from emdsl.derive.updates import Update

Describe = Callable[[Definition | Moments | Update], str]  # as the lesson prints it, for a comment


class EStepLowering:
    def __init__(self, derivation: Derivation, describe: Describe) -> None:
        self.derivation, self.describe, self.scope = derivation, describe, Scope(derivation)
        self.build, self.lower = self.scope.build, Lowering(self.scope)

    def function(self, wanted: Collection[str]) -> Function:
        """Returns the E-step as a function. `wanted` names the posteriors that other functions read."""
        posterior, expectation, scope = self.derivation.e_step, self.derivation.expectation, self.scope
        self.run_operations()
        self._define(posterior.loglik, _by_feature)
        for definition in posterior.joints.values():
            self._define(definition)
        known = {array.name: tensor for array, tensor in scope.arrays.items() if array.role == "posterior"}
        known |= {
            key: scope.array(param.array) for param in scope.model.params if (key := HANDED_ON + param.name) in wanted
        }
        posteriors = {name: tensor for name, tensor in (known | scope.records).items() if name in wanted}

        stats = {statistic.ref.array.name: self._define(statistic, with_weights) for statistic in expectation.sums}
        stats |= {moments.name: self._moments(moments) for moments in expectation.moments}
        loglik = posterior.loglik.ref
        stats["loglik"] = self.lower(Rows(loglik) if ROW in loglik.indices else total(loglik, *loglik.indices)).tensor
        return self.build.function(posteriors, stats)

    def run_operations(self) -> None:
        for operation in self.derivation.e_step.operations:
            match operation:
                case Normalise():
                    self._normalise(operation)
                case ForwardBackward():
                    self._forward_backward(operation)
                case Patterns():
                    self._patterns(operation)
                case Kalman():
                    normals.kalman(self.scope, operation, list(map(self._define, operation.inputs)))
                case Factorise():
                    normals.factorise(self.scope, operation, [self._define(link.precision) for link in operation.links])
                case Substitute():
                    normals.substitute(self.scope, operation, list(map(self._define, operation.parts)))
                case Definition():
                    self._define(operation)
                case _:
                    assert_never(operation)

    def _define(self, definition: Definition, rewritten: Callable[[Expr], Expr] = lambda value: value) -> Tensor:
        ref = definition.ref
        value = self.lower.at(with_bounded_logs(stable(rewritten(definition.value))), ref.indices)
        self.scope.arrays[ref.array] = self.build.named(value.tensor, ref.array.name, comment=self.describe(definition))
        return self.scope.arrays[ref.array]

    def _assigned(self, conditional: Ref) -> Tensor:
        return self.scope.read(op.Source.ASSIGNED, conditional.array.name, type=op.Type.RECORD)

    def _normalise(self, step: Normalise) -> None:
        build, outputs = self.build, (step.conditional, step.evidence)
        log_joint = self._define(step.log_joint, _by_feature)
        both = build.apply(op.Normalise(len(step.classes)), log_joint, self._assigned(step.conditional))
        named = build.named(both.tensor, *(ref.array.name for ref in outputs))
        for at, ref in enumerate(outputs):
            self.scope.arrays[ref.array] = build.part(named, op.Item(at), shape_of(ref))

    def _forward_backward(self, step: ForwardBackward) -> None:
        build, scope = self.build, self.scope
        logs = self._define(step.log_joint, _by_feature), self._define(step.log_transition)
        operation = op.ForwardBackward(is_constant=ROW not in step.log_transition.ref.indices)
        if step.state.variable.name in self.derivation.model.looked_back_at:
            logs = self._levelled(step)
        chain = build.apply(operation, *logs, scope.first, self._assigned(step.conditional))
        scope.records[CHAIN] = build.named(chain.tensor, "chain", comment="Forward-backward.")
        for ref, field in ((step.conditional, "states"), (step.evidence, "evidence")):
            scope.arrays[ref.array] = build.named(scope.of_chain(field, shape_of(ref)), ref.array.name)

    def _levelled(self, step: ForwardBackward) -> tuple[Tensor, Tensor]:
        """Returns the logs of the states and of the moves, with what a row's moves have in common given to the state.

        Where a row's density is part of its moves, an outlier would otherwise look like a move that cannot happen.
        """
        moves = step.log_transition.ref
        common = LogSumExp(LogSumExp(moves, moves.indices[0]), moves.indices[1])
        joint = self.lower.at(step.log_joint.ref + Masked(LATER, common), step.log_joint.ref.indices)
        return joint.tensor, self.lower.at(moves - common, moves.indices).tensor

    def _patterns(self, step: Patterns) -> None:
        """Finds the patterns of missing cells, for all variables at once."""
        build, scope = self.build, self.scope
        if PATTERN in scope.records:
            return
        steps = [operation for operation in self.derivation.e_step.operations if isinstance(operation, Patterns)]
        cells, lacks = zip(*(pair for patterns in steps for pair in patterns.lacks))
        patterns = build.apply(op.Patterns(), *map(scope.array, cells))
        comment = "Rows that lack the same cells share their matrices."
        named = build.named(patterns.tensor, "pattern", *(ref.array.name for ref in lacks), comment=comment)
        scope.records[PATTERN] = build.part(named, op.Item(0), [ROW.size], op.Type.POSITION)
        for at, ref in enumerate(lacks, 1):
            scope.arrays[ref.array] = build.part(named, op.Item(at), shape_of(ref))

    def _moments(self, moments: Moments) -> Tensor:
        weight = self.lower.product(moments.weight, (), [self.scope.weight] if moments.unit == ROW else [])
        values = [self.lower(stable(feature.value)) for feature in moments.features]
        record = self._of_columns(moments, weight, values) or self._of_features(moments, weight, values)
        return self.build.named(record.tensor, moments.name, comment=self.describe(moments))

    def _of_columns(self, moments: Moments, weight: Value, values: list[Value]) -> Value | None:
        """Returns moments by column. A feature that is the same for all classes has its products formed once."""
        (value, *others), axis = values, moments.features[0].axis
        columns = [index for index in value.axes if index != ROW]
        if others or moments.levels or ROW not in value.axes or set(columns) & set(weight.axes):
            return None
        classes = [index for index in moments.rest if index not in columns]
        is_by_column = not axis and len(columns) == 1 and moments.rest == [*classes, *columns]
        if not is_by_column and columns != ([axis] if axis else []):
            return None
        table = self.lower.columns(value, crossed=not is_by_column)
        return self.build.apply(op.ColumnMoments(), table, self.build.at(weight, (*classes, ROW)))

    def _of_features(self, moments: Moments, weight: Value, values: list[Value]) -> Value:
        build, batch, unit = self.build, moments.rest, moments.unit

        def laid_out(value: Value, axis: Index | None) -> Value:
            value = build.by_unit(value, unit)
            return build.at(value, (*(index for index in batch if index in value.axes), *filter(None, [axis]), unit))

        features = [laid_out(value, feature.axis) for value, feature in zip(values, moments.features)]
        operation, levels = (
            op.Moments(levels=len(moments.levels), batch=len(batch)),
            self.scope.level_pairs(moments.levels),
        )
        return build.apply(operation, *levels, laid_out(weight, None), *features, inner=(*batch, unit))


def _by_feature(log_joint: Expr) -> Expr:
    """Collects the terms by what the data contribute, so that each sum over columns is one matrix product."""

    def on_rows(expr: Expr) -> bool:
        return ROW in free(expr)

    terms = Add.make_args(log_joint)
    sums = [term for term in terms if on_rows(term) and any(isinstance(f, Over) for f in Mul.make_args(term))]
    pieces = separate(Add(*sums), on_rows, lambda expr: bool(arrays(expr, "param")), taken=free(log_joint))
    return Add(log_joint, *(-term for term in sums), *(piece.value for piece in combine(pieces)))
