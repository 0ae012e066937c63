"""Random values for everything in a model, at which its laws can be tried numerically."""

import numpy as np
from sympy import Expr

from emdsl.algebra.evaluate import evaluate, tabulate
from emdsl.algebra.indices import free
from emdsl.algebra.symbols import Array, Index, Ref, ordered
from emdsl.language.domains import Interval
from emdsl.language.laws import Dirichlet
from emdsl.language.model.ir import Model

ROWS = 12


class Trial:
    """One set of parameters, and `ROWS` made-up rows."""

    def __init__(self, model: Model, seed: int) -> None:
        rng, self.units = np.random.default_rng(seed), model.units
        self.values: dict[Array, np.ndarray] = {**model.consts, **dict.fromkeys(model.free_sizes, np.array(3))}
        for pair in model.equal_sizes * 2:
            for size, other in (pair[:2], pair[1::-1]):
                if isinstance(size, Ref) and size.array.role == "size":
                    self.values[size.array] = evaluate(other, self.values)
        for param in model.params:
            self.values[param.array] = param.domain.drawn(param.lengths(self.values), rng)
        for variable in model.variables:
            shape = (*self._shape(*(axis.size for axis in variable.axes)), ROWS)
            if variable.states:
                value = rng.choice(variable.state_range(self.values), shape)
            elif variable.law is None or variable.law.support.whole:
                value = rng.integers(1, 6, shape)
            else:
                value = Interval(variable.array.low, variable.array.high).drawn(shape, rng)
            self.values[variable.array] = value / value.sum(0) if isinstance(variable.law, Dirichlet) else value

    def _shape(self, *sizes: Expr) -> tuple[int, ...]:
        return tuple(int(evaluate(size, self.values)) for size in sizes)

    def table(self, expr: Expr, *axes: Index) -> np.ndarray:
        """Returns the expression along `axes` and then the made-up rows, each at some value of any other index."""
        rows = np.arange(ROWS)
        others = {i: 1 + rows % self._shape(i.size)[0] for i in ordered(free(expr) - {*self.units, *axes})}
        return tabulate(expr, axes, self.values, dict.fromkeys(self.units, rows + 1) | others)
