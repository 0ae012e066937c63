"""Products of many factors, summed over some indices, in a cheap order.

In the sum over n of r[k, n] w[n] x[d, n] / s[k], the pair with the smallest result is r w. That meets x in one matrix
product, and only then is the small table [k, d] divided by s.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from emdsl.algebra.symbols import LONG, Index, innermost, ordered
from emdsl.codegen.tensor.builder import Axes, Builder, Value, common_axes
from emdsl.codegen.tensor.operations import Arithmetic, Sum

TYPICAL_SIZE = {"class": 4, "lookup": 20, "plain": 8, "group": 300, "row": 2000, LONG: 1000}
MANY_FACTORS = 8  # the search for the cheapest order takes a time cubic in their number


class Factor(NamedTuple):
    value: Value
    divides: bool = False

    @property
    def axes(self) -> Axes:
        return self.value.axes


def cost(*values: Value) -> tuple[bool, int]:
    """Estimates the cost of combining the values. What is done once for all blocks is cheaper than anything else."""
    axes = common_axes(values) if len(values) > 1 else values[0].axes
    sizes = (TYPICAL_SIZE[LONG if axis.of == LONG else axis.kind] for axis in axes)
    return any(value.tensor.on_rows for value in values), math.prod(sizes)


def _cost_of_pair(left: Value, right: Value) -> tuple[bool, int, int]:
    """Of two pairs that cost alike, the better one shares a long axis, which a matrix product may take away."""
    return *cost(left, right), -sum(axis.of == LONG for axis in left.axes if axis in right.axes)


def contracted(build: Builder, factors: Sequence[Factor], indices: Collection[Index] = ()) -> Value:
    """Returns the product of the factors, summed over the indices. The cheapest pair is always taken next."""
    factors = [_by_unit(build, factor, innermost(indices)) for factor in factors]
    absent = [index for index in indices if not any(index in factor.axes for factor in factors)]
    factors = [*factors, *(Factor(build.size(index.size)) for index in absent)]
    if len(factors) > MANY_FACTORS:
        factors = _alike_together(build, factors)
    while len(factors) > 1:
        # A factor that is not summed over waits for the sum, which is smaller than its terms.
        inside = [at for at, factor in enumerate(factors) if set(factor.axes) & set(indices)]
        if len(inside) == 1:
            factors[inside[0]] = _summed(build, factors[inside[0]], indices)
            continue
        pairs = itertools.combinations(inside or range(len(factors)), 2)
        i, j = min(pairs, key=lambda pair: _cost_of_pair(*(factors[at].value for at in pair)))
        waiting = {axis for at, factor in enumerate(factors) if at not in (i, j) for axis in factor.axes}
        factors[i] = _pair(build, factors[i], factors[j], set(indices) - waiting)
        del factors[j]
    return _plain(build, _summed(build, factors[0], indices))


def _alike_together(build: Builder, factors: Sequence[Factor]) -> list[Factor]:
    """Multiplies the factors that have the same axes. No order is cheaper for them, so none is sought."""
    products: dict[tuple[bool, frozenset[Index]], Factor] = {}
    for factor in factors:
        key = (factor.value.tensor.on_rows, frozenset(factor.axes))
        products[key] = _pair(build, products[key], factor, set()) if key in products else factor
    return list(products.values())


def _pair(build: Builder, left: Factor, right: Factor, indices: set[Index]) -> Factor:
    unit = innermost((*left.axes, *right.axes))
    left, right = _by_unit(build, left, unit), _by_unit(build, right, unit)
    left, right = _summed(build, left, indices - set(right.axes)), _summed(build, right, indices - set(left.axes))
    if shared := [axis for axis in left.axes if axis in indices]:
        return Factor(_dot(build, _plain(build, left), _plain(build, right), shared))
    if left.divides == right.divides:
        return Factor(build.map(Arithmetic.MULTIPLY, left.value, right.value), left.divides)
    top, bottom = (right, left) if left.divides else (left, right)
    return Factor(build.map(Arithmetic.DIVIDE, top.value, bottom.value))


def _dot(build: Builder, left: Value, right: Value, shared: Sequence[Index]) -> Value:
    """Sums a product over `shared`. Its axes are a matrix product's, turned so that classes lead and rows end."""
    batch = [axis for axis in left.axes if axis in right.axes and axis not in shared]
    first, second = ([axis for axis in side.axes if axis not in (*batch, *shared)] for side in (left, right))
    is_turned = bool(second) and ordered([first[-1], second[-1]])[0] != first[-1] if first else right.axes[-1] in shared
    if is_turned:
        left, right, first, second = right, left, second, first
    axes = (*batch, *first, *second)
    is_matrix_product = not batch or len(first) == len(second) == len(shared) == 1
    return build.apply(Sum(), left, right, axes=axes if is_matrix_product else ordered(axes), inner=shared)


def _by_unit(build: Builder, factor: Factor, unit: Index | None) -> Factor:
    return Factor(build.by_unit(factor.value, unit), factor.divides)


def _summed(build: Builder, factor: Factor, indices: Collection[Index]) -> Factor:
    return Factor(build.summed(_plain(build, factor), indices)) if set(factor.axes) & set(indices) else factor


def _plain(build: Builder, factor: Factor) -> Value:
    return build.map(Arithmetic.DIVIDE, build.number(1), factor.value) if factor.divides else factor.value
