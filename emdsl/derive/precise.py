"""The log-likelihood of a few rows, worked out from the E-step's formulas with 50 digits.

It shares no code with the emitted module, but for the kernels of tails that have no formula. So a maximum that exists
only in that module's rounding shows up here.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from sympy import Add, Expr, Mul

from emdsl.algebra import nodes
from emdsl.algebra.arithmetic import DIGITS
from emdsl.algebra.functions import LogAddExp, numerics_of
from emdsl.algebra.indices import array_set, free, opened, rewrite, walk
from emdsl.algebra.precision import mp, room_for
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import ROW, independent
from emdsl.derive.definitions import Definition
from emdsl.derive.derivation import Derivation
from emdsl.derive.e_step import EStep
from emdsl.derive.elimination.operations import (
    Factorise,
    ForwardBackward,
    Kalman,
    Normalise,
    Operation,
    Patterns,
    Substitute,
    definitions_in,
    results_of,
)
from emdsl.derive.reading import Reading
from emdsl.rows.blocks import Block

MAX_WORK = 60_000  # multiplications in mpmath, which take about 0.2 s
FUNCTION_WORK = 10  # multiplications that take as long as a log
HUGE, SPARE_DIGITS = 1e50, 220  # the variance that stands for a flat one, as its inverse does for zero
RIDGE = 1e-14  # of a singular variance's diagonal, so that its rounding leaves it positive
MATRIX_WORK = 100  # products of matrices that take as long as a function of one


def logliks(
    derivation: Derivation, params: Mapping[str, np.ndarray], sizes: Mapping[str, int], rows: Block
) -> np.ndarray:
    """Returns the log-likelihood of each independent unit, without the priors. It is NaN where undefined.

    The block must hold whole groups, and open a chain with its first row. Large arrays are worked in floats.
    """
    loglik = derivation.e_step.loglik
    largest = max((np.abs(value).max(initial=0) for value in params.values()), default=0)
    with np.errstate(all="ignore"), room_for(float(largest), 2):
        reader = _Reader(derivation, params, sizes, rows)
        try:
            for operation in reader.operations:
                reader.run(operation)
            return np.array(reader.define(loglik), float, ndmin=1)
        except np.linalg.LinAlgError:
            return np.full(list(map(reader.interpreter.size, loglik.ref.indices)) or 1, np.nan)


class _Reader(Reading):
    def __init__(
        self, derivation: Derivation, params: Mapping[str, np.ndarray], sizes: Mapping[str, int], rows: Block
    ) -> None:
        super().__init__(derivation, params, sizes, rows)
        self.operations = _needed(derivation.e_step)
        for patterns in (operation for operation in self.operations if isinstance(operation, Patterns)):
            self._find(patterns)

        definitions = [definition for operation in self.operations for definition in definitions_in(operation)]
        if sum(map(self._work, [*definitions, derivation.e_step.loglik])) <= MAX_WORK:
            self.interpreter = replace(self.interpreter, arithmetic=DIGITS)
        self.log_sum = self.interpreter.arithmetic.function(LogAddExp)

    def _find(self, patterns: Patterns) -> None:
        """Makes each row its own pattern of missing cells."""
        count = len(self.first)
        self.values[patterns.index.size.array] = np.array(count)
        self.levels[patterns.index] = np.arange(count) + 1
        self.values |= {lacks.array: 1.0 * np.isnan(self.values[cells]) for cells, lacks in patterns.lacks}

    def _work(self, definition: Definition) -> int:
        def entries(expr: Expr) -> int:
            return math.prod(map(self.interpreter.size, independent(free(expr))))

        work = FUNCTION_WORK * entries(definition.ref)
        for node in walk(rewrite(definition.value, lambda e: opened(e) if isinstance(e, nodes.Form) else e)):
            if isinstance(node, nodes.Inverse | nodes.LogDet):
                work += 2 * entries(node.body) * self.interpreter.size(node.bound[0])
            elif isinstance(node, nodes.MatrixFunction):  # whose derivatives are to be had in floats only
                products = MAX_WORK if node.matrices[1:] else MATRIX_WORK
                work += products * entries(node.body) * self.interpreter.size(node.bound[0])
            elif isinstance(node, nodes.Rows | nodes.Groups):
                work += entries(node) * len(self.first)
            else:
                work += entries(node) * (len(node.args) if isinstance(node, Add | Mul) else _cost(node))
        return work

    def define(self, definition: Definition) -> np.ndarray:
        value = stable(rewrite(definition.value, self.by_group))
        self.values[definition.ref.array] = self.interpreter.table(value, definition.ref.indices, {})
        return self.values[definition.ref.array]

    def run(self, operation: Operation) -> None:
        tables = [self.define(definition) for definition in definitions_in(operation)]
        if isinstance(operation, Normalise):
            states = tables[0].reshape(-1, *tables[0].shape[len(operation.classes) :])
            self.values[operation.evidence.array] = self.log_sum(*states)
        elif isinstance(operation, ForwardBackward):
            moves = tables[1] if ROW in operation.log_transition.ref.indices else tables[1][..., None]
            self.values[operation.evidence.array] = self._forward(tables[0], moves)
        elif isinstance(operation, Kalman):
            self._filter(operation)
        elif isinstance(operation, Factorise | Substitute):
            self.solve(operation)

    def _filter(self, step: Kalman) -> None:
        """Runs the Kalman filter row by row, as in a textbook, with digits to spare for variances of 0 and inf."""
        numbers = self.interpreter.arithmetic.numbers
        has_limits = step.is_singular or step.flat.value != 0
        arithmetic, huge = (DIGITS, mp.mpf(HUGE)) if has_limits else (self.interpreter.arithmetic, 1)
        tables = self.inputs_of(step)
        rows: list[dict[str, np.ndarray]] = []
        for at in np.ndindex(tables[0].shape[:-2]):
            spread, mean, noise, transition, offset, information, shift, loading, flat, tied = (
                arithmetic.numbers(table[at]) for table in tables
            )
            with mp.extradps(SPARE_DIGITS * has_limits):
                unit = np.eye(len(mean))
                spread, noise = (matrix * (1 + unit * RIDGE * step.is_singular) for matrix in (spread, noise))
                if not self.first[at[-1]]:
                    mean = transition @ rows[-1]["filtered"][:, None] + offset
                    spread = transition @ rows[-1]["filtered_variance"] @ transition.T + noise
                spread = spread + (loading @ (flat * loading.T)) * huge + unit * has_limits / huge
                precision = arithmetic.inverse(spread)
                variance = arithmetic.inverse(precision + information + unit * tied * huge)
                filtered = variance @ (precision @ mean + shift)
                pull = (precision @ (filtered - mean))[:, 0]
                constant = flat.sum() * math.log(HUGE * math.tau) + tied.sum() * math.log(HUGE / math.tau)
                volume = (arithmetic.log_det(variance) - arithmetic.log_det(spread) + constant) / 2
                evidence = volume - pull @ (filtered - mean)[:, 0] / 2
            moments = {"predicted": mean[:, 0], "predicted_variance": spread, "filtered_variance": variance}
            rows.append({**moments, "filtered": filtered[:, 0], "evidence": evidence, "volume": volume, "pull": pull})
        for name, ref in ((name, ref) for name, ref in step.results.items() if name in rows[0]):
            table = np.array([row[name] for row in rows])
            table = table.reshape(*tables[0].shape[:-2], *(table.shape[1:] if step.axes else ()))
            self.values[ref.array] = numbers(np.moveaxis(table, len(step.cases), -1))

    def _forward(self, log_joint: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Returns each step's log-probability given those before, from logs [K, ..., n] and [K, K, ..., n or 1]."""
        evidence, filtered = [], log_joint[..., 0]
        for n, opens in enumerate(self.first):
            joint = log_joint[..., n]
            if n and not opens:
                joint = joint + self.log_sum(*(filtered[:, None] + moves[..., n % moves.shape[-1]]))
            evidence.append(np.asarray(self.log_sum(*joint)))
            # After an impossible step the chain stays impossible.
            filtered = joint - np.where(evidence[-1] == -np.inf, 0.0, evidence[-1])
        return np.stack(evidence, -1)


def _cost(node: Expr) -> int:
    return 1 if node.is_Atom or isinstance(node, nodes.Node) else numerics_of(type(node)).work


def _needed(e_step: EStep) -> list[Operation]:
    """Returns the E-step's operations, without the formulas that only Q needs."""
    wanted, needed = set(array_set(e_step.loglik.value)), []
    for operation in reversed(e_step.operations):
        given = (operation.ref,) if isinstance(operation, Definition) else results_of(operation)
        if isinstance(operation, Patterns) or not wanted.isdisjoint(ref.array for ref in given):
            wanted.update(*(array_set(definition.value) for definition in definitions_in(operation)))
            needed.append(operation)
    return needed[::-1]
