"""What the engine has to know of the parameters: their shapes and starts, and how the likelihood holds them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sympy import Add, Expr, S

from emdsl.algebra.calculus import degree
from emdsl.algebra.evaluate import tabulate
from emdsl.algebra.functions import Magnitude
from emdsl.algebra.indices import arrays, free, holds, refs, rewrite, walk
from emdsl.algebra.nodes import Expm, Form, LogSumExp, Pick, Rows, Seen
from emdsl.algebra.symbols import Array, Ref, ordered
from emdsl.data.encoding.encoder import Levels
from emdsl.derive.derivation import Derivation
from emdsl.derive.hazards import is_regular, is_shape
from emdsl.derive.joint import TrueValue
from emdsl.errors import ModelError, UsageError
from emdsl.fit.engine.program import Parameter
from emdsl.language.domains import Simplex
from emdsl.language.laws import Categorical
from emdsl.language.model import ir, values
from emdsl.language.model.sampling import known_values
from emdsl.rows.backend import Params


class Parameters:
    def __init__(
        self,
        derivation: Derivation,
        size: Callable[[Expr], int],
        sizes: Mapping[str, int],
        levels: Levels,
        init: Mapping[str, Any],
    ) -> None:
        self.derivation, self.model, self.joint = derivation, derivation.model, derivation.joint
        self.size, self.sizes, self.levels, self.init = size, sizes, levels, init
        variables = [hidden.variable for hidden in self.joint.continuous]
        self.positive = [variable.array for variable in variables if variable.array.low == 0 and not variable.censoring]
        self.arguments = [value.body for _, value in self.model.arguments]

    def able_to_run(self, parameters: Sequence[Parameter]) -> list[Parameter]:
        """Returns those that could run to infinity. A mean with a formula cannot, unless its rows are censored."""
        candidates = [p for p in parameters if p.domain.axes < 2]
        if self.model.censored or any(isinstance(unknown, TrueValue) for unknown in self.joint.behind):
            return candidates
        # The coefficients beside a positive latent in a mean must make up for that latent's own mean.
        has_shift = any(isinstance(body, Add) and holds(body, *self.positive) for body in self.arguments)
        if has_shift or any(p.is_numeric or p.domain.is_real and not p.is_linear for p in parameters):
            return [p for p in candidates if p.is_numeric or not p.is_plain or p.domain.is_scale]
        return []

    def parameter(self, param: ir.Parameter, unused: np.ndarray) -> Parameter:
        model, domain, shape = self.model, param.domain, tuple(map(self.size, param.shape))
        bodies = [self.derivation.log_prior, *(term.body for term in self.joint.terms)]
        corners = (node for body in bodies if body.has(Magnitude) for node in body.atoms(Magnitude))
        has = self._slots(param.array, shape) if isinstance(domain, Simplex) else np.ones(shape, bool)
        uses = [body for body in self.arguments if holds(body, param.array)]
        is_mixing = not any(ref.array == param.array for variable in model.observed for ref in variable.inputs)
        return Parameter(
            name=param.name,
            shape=shape,
            domain=domain,
            slots=has,
            unused=unused,
            init=self._init(param, has),
            is_numeric=self.derivation.is_numeric(param.name),
            is_mixing=is_mixing,
            is_smooth=not any(holds(corner, param.array) for corner in corners),
            is_plain=all(isinstance(body, Ref) for body in uses),
            is_linear=not domain.axes and all(degree(body, [param.array]) == 1 for body in uses),
            is_skew=domain.is_real and any(self._multiplies_positive_latent(param, body) for body in uses),
            is_regular=is_regular(self.derivation, param),
            is_shape=is_shape(model, param),
            is_rate=any(holds(node, param.array) for body in uses for node in body.atoms(Expm)),
            has_prior=bool(param.prior),
            label_axes=self._label_axes(param.array) if domain.is_real and shape else (),
        )

    def at_cusps(self, params: Params) -> set[str]:
        """Returns the parameters inside a residual that has a cusp. A sum of squares over a group is never zero."""
        names, known = set[str](), known_values(self.model, params, self.sizes)
        for cusp in (step.cusp for step in self.derivation.e_step.steps if step.cusp):
            order = rewrite(cusp.order, lambda node: S.One if isinstance(node, Seen) else node)
            if cusp.square.has(Rows):
                continue
            if not arrays(order, "data") and tabulate(order, ordered(free(order)), known).min() > 1:
                continue
            residuals = (node for node in walk(cusp.square) if isinstance(node, Add) and arrays(node, "data"))
            names |= {array.name for node in residuals if not node.has(Form, Pick) for array in arrays(node, "param")}
        return names

    def _multiplies_positive_latent(self, param: ir.Parameter, argument: Expr) -> bool:
        return degree(argument, [param.array]) == 1 and any(
            degree(argument, [param.array, latent]) == 2 and degree(argument, [latent]) == 1 for latent in self.positive
        )

    def _label_axes(self, array: Array) -> tuple[int, ...]:
        """Returns the axes that a discrete variable indexes, or that a softmax runs along."""
        axes = set()
        for body in (body for body in self.arguments if holds(body, array)):
            softmax = {index for node in body.atoms(LogSumExp) for index in node.bound}
            for ref in (ref for ref in refs(body) if ref.array == array):
                axes |= {a for a, at in enumerate(ref.indices) if at in softmax or arrays(at, "data", "latent")}
        return tuple(sorted(axes))

    def _slots(self, array: Array, shape: tuple[int, ...]) -> np.ndarray:
        """Marks the entries that exist. A column with fewer levels leaves the rest out, unless others may use them."""
        used = np.zeros(shape, bool)
        for variable in self.model.variables:
            for law in variable.branches if any(ref.array == array for ref in variable.inputs) else ():
                entry = law["p"].body if isinstance(law, Categorical) else None
                is_open = not variable.axis and self.model.known_size(law.support.high) if entry else True
                if variable.name not in self.levels or not isinstance(entry, Ref) or is_open:
                    return np.ones(shape, bool)
                if entry.array == array:
                    counts = np.array([len(labels) for labels in self.levels[variable.name]])
                    place, is_by_column = np.indices(shape, sparse=True), variable.axis in entry.indices
                    column = place[entry.indices.index(variable.axis)] if is_by_column else counts.argmax()
                    used |= place[-1] < counts[column]
        return used if used.any() else np.ones(shape, bool)

    def _init(self, param: ir.Parameter, has: np.ndarray) -> np.ndarray | None:
        if param.name in self.init:
            given = self.init[param.name]
        elif param.init:
            given = tabulate(param.init.body, param.init.axes, self.model.known(self.sizes))
        else:
            return None
        try:
            value = values.as_value(param, given, has.shape)
        except values.BadValue as fault:
            if param.name in self.init:
                raise UsageError(f"the starting value of {param.name} {fault}") from None
            raise ModelError(param.span, f"the init of {param.name} {fault}") from None
        return param.domain.project(value, has)
