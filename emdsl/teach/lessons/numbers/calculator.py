"""The lesson's own formulas, worked out on a few rows."""

from collections.abc import Mapping, Sequence

import numpy as np
from sympy import Expr

from emdsl.algebra.indices import array_set, free, rewrite
from emdsl.algebra.nodes import Delta, Inside, Masked, MatrixFunction, Rows
from emdsl.algebra.plates import EARLIER
from emdsl.algebra.symbols import ROW, Index, Ref, independent, ordered
from emdsl.derive.definitions import Definition
from emdsl.derive.derivation import slots
from emdsl.derive.elimination.operations import Kalman
from emdsl.derive.reading import Reading
from emdsl.numerics import kalman
from emdsl.rows.blocks import Block
from emdsl.teach.lessons.numbers.logs import Logs, log_of
from emdsl.teach.lessons.posteriors import Solution, definitions_of
from emdsl.teach.lessons.writer import Writer
from emdsl.typeset.forms import exp_of, running_indices
from emdsl.typeset.formulas.phrases import LAST, old_array


def axes_of(*exprs: Expr) -> tuple[Index, ...]:
    """Returns the axes of a table of the expressions' values. A row fixes its own group and levels."""
    return ordered(independent(index for expr in exprs for index in free(expr)))


def _within_bounds(place: Expr, size: Expr | int) -> Expr:
    """Reads the row after the last, or a missing label, as the first. A condition around it discards that."""
    return place if isinstance(place, Index) or place.is_Integer else 1 + Masked(Inside(place, 1, size, 0), place - 1)


class Calculator(Reading):
    """Evaluates a lesson's formulas. It begins with `params` as both the current and the old values."""

    def __init__(self, writer: Writer, params: Mapping[str, np.ndarray], sizes: Mapping, rows: Block) -> None:
        super().__init__(writer.derivation, params, sizes, rows)
        self.posteriors, self.logs = writer.posteriors, Logs(writer.posteriors)
        self.values[LAST.array] = 1.0 * np.roll(self.first, -1)
        self.values[EARLIER.array] = 1 - self.values[LAST.array]
        self.nodes = [nodes.index for nodes in writer.derivation.nodes]
        for nodes in writer.derivation.nodes:
            self.values[exp_of(nodes.log_weight).array] = np.exp(self.values[nodes.log_weight.array])
        for param in writer.model.params:
            self.values[old_array(param.array)] = params[param.name]
            self.values[slots(param).array] = sizes.get(slots(param).array.name, np.ones_like(params[param.name]))

    def formula(self, expr: Expr) -> Expr:
        def rule(node: Expr) -> Expr:
            if node == ROW.size:  # a row counts as often as its weight says
                return Rows(1)
            if isinstance(node, MatrixFunction):
                places = (_within_bounds(place, node.bound[0].size) for place in node.position)
                return node.func(*node.matrices, *node.bound, *places)
            if isinstance(node, Ref):
                ref = self.by_group(node)
                return ref.array[list(map(_within_bounds, ref.indices, np.shape(self.values[ref.array])))]
            return node

        return rewrite(self.posteriors.formula(expr), rule)

    def table(self, expr: Expr, axes: Sequence[Index] = ()) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.array(self.interpreter.table(self.formula(expr), axes, {}))

    def define(self, *definitions: Definition) -> None:
        """Evaluates the definitions in order. Recursive ones are repeated until every row has been reached."""
        later = [{definition.ref.array for definition in definitions[at:]} for at in range(len(definitions))]
        is_recursive = any(
            definition.ref.array.role != "param" and array_set(definition.value) & unknown
            for definition, unknown in zip(definitions, later)
        )
        if is_recursive:
            for ref in (definition.ref for definition in definitions):
                pair = (1, 1) if ref.array.mirrored is None else ref.indices[ref.array.mirrored :][:2]
                self.values[ref.array] = self.table(Delta(*pair), ref.indices)  # a matrix may be inverted
        for _ in range(2 * len(self.first) if is_recursive else 1):
            for definition in definitions:
                self.assign(definition.ref, self.table(definition.value, running_indices(definition.ref)))

    def e_step(self) -> float:
        """Runs the E-step in logs, which hold any density, and returns the log-likelihood."""
        for step in self.posteriors.steps:
            self.define(*map(self.logs.definition, definitions_of(step)))
            if isinstance(step, Solution):
                if isinstance(step.operation, Kalman):
                    self._smooth(step.operation)
                else:
                    self.solve(step.operation)
                logs = (ref for ref in step.results if not ref.indices)
                self.values |= {exp_of(log).array: np.exp(self.values[log.array]) for log in logs}
        with np.errstate(over="ignore"):
            self.values |= {ref.array: np.exp(self.values[log_of(ref).array]) for ref in self.logs.densities}
        return float(self.table(self.logs.value(self.posteriors.total_loglik)))

    def _smooth(self, step: Kalman) -> None:
        """Takes the results from the kernel, since no variance is both large enough and safe from rounding."""
        smoother = kalman.Kalman(self.first, *(np.moveaxis(table, -3, -1) for table in self.inputs_of(step)))
        for name, ref in step.results.items():
            self.values[ref.array] = getattr(smoother, name).reshape(list(map(self.interpreter.size, ref.indices)))

    @property
    def largest_log(self) -> float:
        """The largest absolute value of the log of a density in the E-step."""
        logs = (self.values[log_of(ref).array] for ref in self.logs.densities)
        return max((np.abs(log[np.isfinite(log)]).max(initial=0) for log in logs), default=0)

    def assign(self, ref: Ref, value: np.ndarray) -> None:
        if any(place.is_Integer for place in ref.indices):
            whole = np.array(self.values[ref.array])
            whole[tuple(int(place) - 1 if place.is_Integer else slice(None) for place in ref.indices)] = value
            value = whole
        self.values[ref.array] = value
