"""Arrays whose axes are known by their indices: lining them up, and multiplying them in a cheap order."""

import itertools
import math
import string
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from sympy import Expr

from emdsl.algebra.symbols import ROW, Index, ordered
from emdsl.emit.graph import Graph, Node

Axes = tuple[Index, ...]
TYPICAL_SIZE = {"class": 4, "lookup": 20, "plain": 8, "group": 300, "row": 2000}
MANY_FACTORS = 8  # the search for the cheapest order takes a time cubic in their number


@dataclass(frozen=True)
class Value:
    node: Node
    axes: Axes = ()
    is_divisor: bool = False  # as a factor, it stands for its reciprocal


def bulk(axes: Collection[Index]) -> int:
    return math.prod(TYPICAL_SIZE[axis.kind] for axis in axes)


class Tensors:
    """`size` gives the code for a size, and `level` that for each row's position along a lookup or group index."""

    def __init__(self, graph: Graph, size: Callable[[Expr], Node], level: Callable[[Index], Node]) -> None:
        self.graph, self.size, self.level = graph, size, level
        self.row_shapes: set[Axes] = set()  # what each row needs in memory

    def value(self, node: Node, axes: Sequence[Index]) -> Value:
        if ROW in axes:
            self.row_shapes.add(tuple(axis for axis in axes if axis != ROW))
        return Value(node, tuple(axes))

    def by_row(self, value: Value) -> Value:
        """Each row takes the entry of its own level."""
        levels = [axis for axis in value.axes if axis.follows_row]
        if not levels:
            return value
        rest = [axis for axis in value.axes if not axis.follows_row and axis != ROW]
        positions = list(map(self.level, levels))
        if ROW in value.axes:
            levels, positions = [*levels, ROW], [*positions, self.graph.call("np.arange", self.size(ROW.size))]
        template = ".take({}, -1)" if len(levels) == 1 else f"[..., {', '.join(['{}'] * len(levels))}]"
        node = self.graph.suffix(self.arranged(value, (*rest, *levels), gather=False), template, *positions)
        return replace(self.value(node, (*rest, ROW)), is_divisor=value.is_divisor)

    def arranged(self, value: Value, axes: Sequence[Index | None], exact: bool = False, gather: bool = True) -> Node:
        """The value, ready to broadcast along `axes`. With `exact` it has that very number of them."""
        value = self.by_row(value) if gather and ROW in axes else value
        node, order = value.node, [value.axes.index(axis) for axis in axes if axis in value.axes]
        assert len(order) == len(value.axes), f"{value.axes} do not fit {axes}"
        if order != sorted(order):
            last_two = order == [*range(len(order) - 2), len(order) - 1, len(order) - 2]
            turn = ".T" if len(order) == 2 else ".mT" if last_two else f".transpose({', '.join(map(str, order))})"
            node = self.graph.suffix(node, turn, is_view=True)
        slots = [":" if axis in value.axes else "None" for axis in axes]
        slots = slots if exact else list(itertools.dropwhile("None".__eq__, slots))
        if "None" not in slots:
            return node
        if not value.axes:
            return self.graph.call("np.full", self.graph.tuple_of([self.graph.literal(1)] * len(axes)), node)
        while slots[-1] == ":":
            slots.pop()
        return self.graph.suffix(node, f"[{', '.join(slots)}]", is_view=True)

    def filled(self, value: Value, axes: Sequence[Index]) -> Node:
        """The value with exactly these axes, repeated along those that it lacks."""
        value = self.by_row(value) if ROW in axes else value
        node = self.arranged(value, axes)
        if len(value.axes) == len(axes):
            return node
        return self.graph.call("np.broadcast_to", node, self.graph.tuple_of([self.size(axis.size) for axis in axes]))

    def common_axes(self, values: Sequence[Value]) -> Axes:
        axes = {axis for value in values for axis in value.axes}
        axes = {axis for axis in axes if not axis.follows_row} if ROW in axes else axes
        return next((value.axes for value in values if set(value.axes) == axes), ordered(axes))

    def each(self, operation: Callable[..., Node], *values: Value) -> Value:
        """An operation entry by entry."""
        axes = self.common_axes(values)
        return self.value(operation(*(self.arranged(value, axes) for value in values)), axes)

    def binary(self, left: Value, operator: str, right: Value) -> Value:
        return self.each(lambda a, b: self.graph.binary(a, operator, b), left, right)

    def summed(self, value: Value, indices: Collection[Index]) -> Value:
        positions = [position for position, axis in enumerate(value.axes) if axis in indices]
        if not positions:
            return value
        value = self.plain(value)
        where = "" if len(positions) == len(value.axes) else positions[0] if len(positions) == 1 else tuple(positions)
        return self.value(self.graph.suffix(value.node, f".sum({where})"), [a for a in value.axes if a not in indices])

    def plain(self, value: Value) -> Value:
        return self.binary(Value(self.graph.literal(1)), "/", value) if value.is_divisor else value

    def contracted(self, factors: Sequence[Value], indices: Collection[Index] = ()) -> Value:
        """The product of the factors, summed over the indices. The cheapest pair is always taken next."""
        factors = [self.by_row(factor) for factor in factors] if ROW in indices else factors
        absent = [index for index in indices if not any(index in factor.axes for factor in factors)]
        factors = [*factors, *(Value(self.size(index.size)) for index in absent)]

        def cost(pair: tuple[int, int]) -> tuple[bool, int]:
            left, right = (factors[i] for i in pair)
            return left.node.on_rows or right.node.on_rows, bulk(self.common_axes([left, right]))

        if len(factors) > MANY_FACTORS:
            factors = self._alike_together(factors)
        while len(factors) > 1:
            pairs = list(itertools.combinations(range(len(factors)), 2))
            # A factor that is not summed over waits for the sum, which is smaller than its terms.
            inside = [pair for pair in pairs if all(set(factors[i].axes) & set(indices) for i in pair)]
            if not inside and any(set(factor.axes) & set(indices) for factor in factors):
                factors = [self.summed(factor, indices) for factor in factors]
                continue
            i, j = min(inside or pairs, key=cost)
            waiting = {axis for at, factor in enumerate(factors) if at not in (i, j) for axis in factor.axes}
            factors[i] = self._pair(factors[i], factors[j], set(indices) - waiting)
            del factors[j]
        return self.plain(self.summed(factors[0], indices))

    def _alike_together(self, factors: Sequence[Value]) -> list[Value]:
        """Factors with the same axes, multiplied. No order is cheaper for them, so none is sought."""
        products: dict[tuple, Value] = {}
        for factor in factors:
            key = (factor.node.on_rows, frozenset(factor.axes))
            products[key] = self._pair(products[key], factor, set()) if key in products else factor
        return list(products.values())

    def _pair(self, left: Value, right: Value, indices: set[Index]) -> Value:
        if ROW in (*left.axes, *right.axes):
            left, right = self.by_row(left), self.by_row(right)
        left, right = self.summed(left, indices - set(right.axes)), self.summed(right, indices - set(left.axes))
        shared = [axis for axis in left.axes if axis in indices]
        if shared:
            return self._dot(self.plain(left), self.plain(right), shared)
        if left.is_divisor == right.is_divisor:
            return replace(self.binary(left, "*", right), is_divisor=left.is_divisor)
        top, bottom = (right, left) if left.is_divisor else (left, right)
        return self.binary(top, "/", bottom)

    def _dot(self, left: Value, right: Value, shared: list[Index]) -> Value:
        graph = self.graph
        batch = [axis for axis in left.axes if axis in right.axes and axis not in shared]
        own = [[axis for axis in side.axes if axis not in (*batch, *shared)] for side in (left, right)]
        if _goes_second(own[0], own[1], right.axes[-1] in shared):
            left, right, own = right, left, own[::-1]
        are_matrices = len(own[0]) == len(own[1]) == 1
        if shared == [ROW] and are_matrices:
            a, b = (self.arranged(side, (*batch, *mine, ROW)) for side, mine in zip((left, right), own))
            return self.value(graph.call("inner", a, b), (*batch, *own[0], *own[1]))
        if len(shared) == 1 and len(own[1]) <= 1 and (not batch or are_matrices):
            a, b = self.arranged(left, (*batch, *own[0], *shared)), self.arranged(right, (*batch, *shared, *own[1]))
            return self.value(graph.binary(a, "@", b), (*batch, *own[0], *own[1]))
        if not batch:
            places = tuple([side.axes.index(axis) for axis in shared] for side in (left, right))
            return self.value(graph.call("np.tensordot", left.node, right.node, str(places)), (*own[0], *own[1]))
        result = ordered([*batch, *own[0], *own[1]])
        return self.value(
            graph.call("np.einsum", subscripts([left.axes, right.axes], result), left.node, right.node), result
        )


def _goes_second(own: Sequence[Index], others: Sequence[Index], other_ends_in_sum: bool) -> bool:
    """A factor with these axes to itself, so that the product has classes first and rows last."""
    if not own:
        return other_ends_in_sum
    return bool(others) and ordered([own[-1], others[-1]])[0] != own[-1]


def subscripts(operands: Sequence[Sequence[Index]], result: Sequence[Index]) -> str:
    letters: dict[Index, str] = {}
    for axis in dict.fromkeys(axis for operand in operands for axis in operand):
        choices = (axis.name[0], *string.ascii_letters)
        letters[axis] = next(c for c in choices if c in string.ascii_letters and c not in letters.values())
    *inputs, output = ("".join(letters[axis] for axis in axes) for axes in (*operands, result))
    return f'"{",".join(inputs)}->{output}"'
