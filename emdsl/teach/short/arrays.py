"""Arrays with an index on each axis, and the NumPy that lines them up and multiplies them."""

import string
from collections.abc import Sequence
from dataclasses import dataclass

from emdsl.algebra.symbols import Index
from emdsl.codegen.numpy.expressions import Labelled
from emdsl.codegen.numpy.text import Code, binary, call

Axes = tuple[Index, ...]


@dataclass(frozen=True)
class Value:
    code: Code
    axes: Axes = ()

    def along(self, axes: Sequence[Index]) -> Code:
        """Returns the code with its axes arranged to broadcast along these."""
        return Labelled(self.code, tuple(map(axes.index, self.axes))).along(range(len(axes)))


def rows_first(indices: Sequence[Index]) -> Axes:
    return tuple(sorted(dict.fromkeys(indices), key=lambda index: not index.is_unit))


def common_axes(values: Sequence[Value]) -> Axes:
    """Returns the axes of all the values, in an order that spares the largest a transpose."""
    largest, *others = sorted(values, key=lambda value: -len(value.axes))
    axes = list(largest.axes)
    for operand in (value.axes for value in others):
        for at, index in reversed(list(enumerate(operand))):
            if index not in axes:
                axes.insert(axes.index(operand[at + 1]) if operand[at + 1 :] else _last_of_its_kind(axes, index), index)
    return rows_first(axes)


def _last_of_its_kind(axes: list[Index], index: Index) -> int:
    return next((at for at, other in enumerate(axes) if other.kind == "plain" and index.kind == "class"), len(axes))


def entrywise(template: str, *values: Value) -> Value:
    axes = common_axes(values)
    return Value(Code(template.format(*(value.along(axes) for value in values))), axes)


def operated(left: Value, operator: str, right: Value) -> Value:
    axes = common_axes([left, right])
    return Value(binary(left.along(axes), operator, right.along(axes)), axes)


def contracted(factors: Sequence[Value], over: Sequence[Index], order: Axes) -> Value:
    """Returns the sum of a product: by `sum`, by a matrix product, or else by einsum. Its axes keep any `order`."""
    if len(factors) == 1:
        return _added_up(factors[0], over)
    kept = tuple(index for index in common_axes(factors) if index not in over)
    kept = tuple(sorted(kept, key=order.index)) if set(kept) <= set(order) else kept
    return Value(_matrix_product(factors, over, kept) or _einsum(factors, kept), kept)


def _added_up(terms: Value, over: Sequence[Index]) -> Value:
    kept = tuple(index for index in terms.axes if index not in over)
    places = tuple(at for at, index in enumerate(terms.axes) if index in over)
    return Value(terms.code.then(f".sum(axis={places if places[1:] else places[0]})" if kept else ".sum()"), kept)


def _matrix_product(factors: Sequence[Value], over: Sequence[Index], kept: Axes) -> Code | None:
    if len(factors) != 2 or len(over) != 1 or any(over[0] not in factor.axes or factor.axes[2:] for factor in factors):
        return None
    left, right = factors if set(kept[:1]) <= set(factors[0].axes) else factors[::-1]
    rows, columns = (tuple(index for index in factor.axes if index in kept) for factor in (left, right))
    return None if set(rows) & set(columns) else binary(left.along((*rows, *over)), "@", right.along((*over, *columns)))


def _einsum(factors: Sequence[Value], kept: Axes) -> Code:
    letters: dict[Index, str] = {}
    for index in dict.fromkeys(index for factor in factors for index in factor.axes):
        choices = (c for c in (index.name[0], *"ijlm", *string.ascii_letters) if c in string.ascii_letters)
        letters[index] = next(c for c in choices if c not in letters.values())
    *inputs, output = ("".join(map(letters.__getitem__, axes)) for axes in (*(f.axes for f in factors), kept))
    return call("np.einsum", f'"{",".join(inputs)}->{output}"', *(factor.code for factor in factors))
