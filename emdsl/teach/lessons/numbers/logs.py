"""The E-step with the logs of its densities, for where those are too large or too small to hold."""

from dataclasses import replace

import sympy
from sympy import Add, Expr

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import rewrite
from emdsl.algebra.nodes import LogSumExp, Over
from emdsl.algebra.symbols import Ref
from emdsl.derive.definitions import Definition
from emdsl.teach.lessons.posteriors import Bayes, Messages, Posteriors
from emdsl.typeset.formulas.shapes import Exponential, Factors, Ratio


def log_of(ref: Ref) -> Ref:
    assert ref.array.look
    return replace(ref.array, look=replace(ref.array.look, is_log=True))[ref.indices]


class Logs:
    def __init__(self, posteriors: Posteriors) -> None:
        self.densities: list[Ref] = []
        for step in posteriors.steps:
            if isinstance(step, Bayes | Messages):
                self.densities += [step.definitions[0].ref, step.total.ref]
            elif isinstance(step, Definition) and isinstance(step.value, Exponential):
                self.densities.append(step.ref)
        self.arrays = {ref.array for ref in self.densities}

    def _is_density(self, expr: Expr) -> bool:
        return isinstance(expr, Ref) and expr.array in self.arrays

    def definition(self, definition: Definition) -> Definition:
        if not self._is_density(definition.ref):
            return Definition(definition.ref, self.value(definition.value))
        if isinstance(definition.value, Exponential):
            return Definition(log_of(definition.ref), self.value(definition.value.args[0]))
        log = self.value(Add(*map(Log, _factors(definition.value.body))))
        for index in definition.value.bound:
            log = LogSumExp(log, index)
        return Definition(log_of(definition.ref), log)

    def value(self, expr: Expr) -> Expr:
        def rule(node: Expr) -> Expr:
            if isinstance(node, Log) and self._is_density(node.args[0]):
                return log_of(node.args[0])
            return self._ratio(*node.args) if isinstance(node, Ratio) and self._is_density(node.args[1]) else node

        return rewrite(expr, rule)

    def _ratio(self, top: Expr, bottom: Ref) -> Expr:
        if isinstance(top, Over):
            return Over(self._ratio(top.body, bottom), *top.bound)
        logs = [log_of(factor) for factor in _factors(top) if self._is_density(factor)]
        others = [factor for factor in _factors(top) if not self._is_density(factor)]
        return Factors(*others, sympy.exp(Add(*logs) - log_of(bottom)))


def _factors(product: Expr) -> tuple[Expr, ...]:
    return product.args if isinstance(product, Factors) else (product,)
