"""A formula or a law, with its continuous unknowns written as functions of independent standard normal scores.

The mean of LogNormal(a + u + w, sd=s) depends on the normal latents only through the effect u + w. That is normal too,
with a mean and a variance that the posterior knows, so one score stands for both latents. A conjugate latent is the
quantile of its own score. A formula that is linear in it, or quadratic in the normals, needs only their moments.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
from sympy import Add, Expr

from emdsl.algebra.calculus import degree
from emdsl.algebra.evaluate import Positions, Values, tabulate
from emdsl.algebra.indices import children, free, holds, rebuild, rename, substitute
from emdsl.algebra.nodes import Over, Pick
from emdsl.algebra.symbols import Array, Index, Ref, ordered
from emdsl.derive.e_step import EStep
from emdsl.derive.elimination.conjugate import Conjugate
from emdsl.derive.elimination.protocol import Spread
from emdsl.language.laws import Law, Tensor
from emdsl.numerics.paths import correlated

POINT = Index("#point", 1)  # numbers the places at which a subject is evaluated
EFFECTS = Array("#effects", "posterior")


def mapped(part: Any, change: Callable[[Expr], Expr]) -> Any:
    """Returns a tensor or a law with each of its expressions changed."""
    if isinstance(part, Tensor | Law):
        return replace(part, **{field.name: mapped(getattr(part, field.name), change) for field in fields(part)})
    if isinstance(part, tuple):
        return tuple(mapped(member, change) for member in part)
    return change(part) if isinstance(part, Expr) else part


def expressions_in(part: Any) -> Iterator[Expr]:
    if isinstance(part, Tensor | Law):
        part = tuple(getattr(part, field.name) for field in fields(part))
    for member in part if isinstance(part, tuple) else ():
        yield from [member] if isinstance(member, Expr) else expressions_in(member)


class Integrand:
    """The subject must hold no class but as an index. `given` are the indices that each point has a position for."""

    def __init__(self, e_step: EStep, subject: Tensor | Law, given: set[Index], size: Callable[[Index], int]) -> None:
        self.given, self.size, law = given, size, e_step.normal_law
        self.normals = [unknown.array for step in e_step.steps if step.linear for unknown in step.means]
        conjugates = [step for step in e_step.steps if isinstance(step, Conjugate)]
        self.others = [step.unknown.array for step in conjugates]
        self.effects: list[Expr] = []
        subject = self._by_moments(subject, law, conjugates) if isinstance(subject, Tensor) else subject
        subject = mapped(subject, self._with_effects)
        means = [law.at_mean(effect) for effect in self.effects]
        covariances = [law.covariance(left, right) for left in self.effects for right in self.effects]
        formulas = [*expressions_in(subject), *means, *covariances]
        self.conjugates = [step for step in conjugates if any(map(step.is_in, formulas))]
        formulas += [parameter.ref for step in self.conjugates for parameter in step.solution.parameters]
        self.classes = {index for formula in formulas for index in free(formula) if index.kind == "class"}
        self.subject = mapped(subject, self._at_points)
        self.means, self.covariances = means, list(map(self._at_points, covariances))

    def _by_moments(self, subject: Tensor, law: Spread, conjugates: list[Conjugate]) -> Tensor:
        """Averages out the unknowns whose moments are all that the formula needs."""
        if degree(subject.body, self.normals) == 2:
            subject = mapped(subject, lambda formula: law.at_mean(formula) + law.excess(formula))
        if self._is_linear_in_each(subject.body):
            subject = mapped(subject, law.at_mean)
            for step in conjugates:
                subject = mapped(subject, partial(step.unknown.replaced_by, step.solution.mean))
        return subject

    def _is_linear_in_each(self, formula: Expr) -> bool:
        """Tells whether means suffice. Given the classes, the normals' mean and each other latent are independent."""
        return all(degree(formula, block) <= 1 for block in (self.normals, *([array] for array in self.others)))

    def _with_effects(self, expr: Expr) -> Expr:
        """Puts an effect in place of each largest sum that is linear in the normal unknowns."""

        def is_linear(part: Expr) -> bool:
            return degree(part, self.normals) == 1 and not holds(part, *self.others)

        if not holds(expr, *self.normals):
            return expr
        if isinstance(expr, Ref | Over) and is_linear(expr):
            return self._effect(expr)
        if isinstance(expr, Add) and len(linear := list(filter(is_linear, expr.args))) > 1:
            return Add(self._effect(Add(*linear)), *(self._with_effects(t) for t in expr.args if t not in linear))
        return rebuild(expr, map(self._with_effects, children(expr)))

    def _effect(self, linear: Expr) -> Expr:
        for index in ordered(index for index in free(linear) - self.given if index.kind == "plain")[:1]:
            return Pick(index, *(self._effect(rename(linear, {index: i + 1})) for i in range(self.size(index))))
        if linear.could_extract_minus_sign():
            return -self._effect(-linear)
        if linear not in self.effects:
            self.effects.append(linear)
        return EFFECTS[self.effects.index(linear) + 1, POINT]

    def _at_points(self, expr: Expr) -> Expr:
        for step in self.conjugates:
            expr = substitute(expr, step.unknown.array, partial(_at_point, len(step.unknown.axes)))
        return expr

    def _lengths(self) -> list[int]:
        """Returns how many scores each conjugate latent takes, and then how many the effects take."""
        axes = (step.unknown.axis for step in self.conjugates)
        return [*(self.size(axis) if axis else 1 for axis in axes), len(self.effects)]

    @property
    def dimensions(self) -> int:
        return sum(self._lengths())

    def values(self, known: Values, at: Positions, scores: np.ndarray) -> Values:
        """Returns the known values, with those of the unknowns at these scores [dimension, point]."""
        values, (*parts, of_effects) = dict(known), np.split(scores, np.cumsum(self._lengths())[:-1])
        for step, part in zip(self.conjugates, parts):
            axes = step.unknown.axes
            parameters = (tabulate(parameter.ref, axes, values, at) for parameter in step.solution.parameters)
            values[_by_point(step.unknown.array)] = step.quantile(part if axes else part[0], *parameters)
        if count := len(self.effects):
            means, covariances = (
                [tabulate(e, (), values, at) for e in part] for part in (self.means, self.covariances)
            )
            values[EFFECTS] = means + correlated(np.reshape(covariances, (count, count, -1)), of_effects)
        return values


def _by_point(array: Array) -> Array:
    return replace(array, name=f"#{array.name} by point", role="posterior")


def _at_point(axes: int, ref: Ref) -> Ref:
    return _by_point(ref.array)[(*ref.indices[:axes], POINT)]
