"""Random values for everything in a model, at which its laws can be tried numerically."""

from typing import Any

import numpy as np
from sympy import Expr

from emdsl.algebra.evaluate import evaluate, tabulate
from emdsl.algebra.indices import free
from emdsl.algebra.symbols import GROUP, ROW, Array, Ref, ordered
from emdsl.model.ir import Domain, Model

ROWS = 12


class Trial:
    """One set of parameters, and `ROWS` made-up rows."""

    def __init__(self, model: Model, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.values: dict[Array, Any] = {**model.consts, **dict.fromkeys(model.free_sizes, 3)}
        for pair in model.equal_sizes * 2:
            for size, other in (pair[:2], pair[1::-1]):
                if isinstance(size, Ref) and size.array.role == "size":
                    self.values[size.array] = evaluate(other, self.values)
        for param in model.params:
            self.values[param.array] = _draw(param.domain, self._shape(*param.shape), rng)
        for variable in model.variables:
            shape = (*self._shape(*[variable.axis.size] if variable.axis else []), ROWS)
            if variable.states:
                first, count = variable.states
                value = first + rng.integers(self._shape(count)[0], size=shape)
            elif variable.law is None or variable.law.support.whole:
                value = rng.integers(1, 6, shape)
            else:
                value = _draw(Domain("interval", variable.array.low, variable.array.high), shape, rng)
            self.values[variable.array] = (
                value / value.sum(0) if variable.law and variable.law.name == "Dirichlet" else value
            )

    def _shape(self, *sizes: Expr) -> tuple[int, ...]:
        return tuple(int(evaluate(size, self.values)) for size in sizes)

    def table(self, expr: Expr, *axes: Any) -> np.ndarray:
        """The expression along `axes`, then along the made-up rows, each at some value of any other index."""
        rows = np.arange(ROWS)
        others = {i: 1 + rows % self._shape(i.size)[0] for i in ordered(free(expr) - {ROW, GROUP, *axes})}
        return tabulate(expr, axes, self.values, {ROW: rows + 1, GROUP: rows + 1, **others})


def _draw(domain: Domain, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    if domain.kind == "simplex":
        return rng.dirichlet(np.full(shape[-1], 3.0), shape[:-1])
    if domain.kind == "covariance":
        root = rng.normal(size=shape)
        return root @ root.mT + np.eye(shape[-1])
    if np.isfinite(domain.low) and np.isfinite(domain.high):
        return domain.low + (domain.high - domain.low) * rng.uniform(0.1, 0.9, shape)
    if np.isfinite(domain.low) or np.isfinite(domain.high):
        step = np.exp(rng.uniform(-0.7, 1.5, shape))
        return domain.low + step if np.isfinite(domain.low) else domain.high - step
    return rng.normal(0, 0.6, shape)
