"""The shapes of tensors: how they are described, and how they go together."""

from collections.abc import Sequence

from sympy import Expr

from emdsl.algebra.symbols import Index
from emdsl.errors import ModelError, Span
from emdsl.language.laws import Tensor
from emdsl.language.model.scope import Scope


def shape_words(value: Tensor, scope: Scope) -> str:
    sizes = [scope.describe(size) for size in value.shape]
    if len(sizes) < 2:
        return f"a vector of size {sizes[0]}" if sizes else "one number"
    return f"an array of size [{', '.join(sizes)}]"


def align(values: Sequence[Tensor], span: Span, scope: Scope) -> tuple[list[Expr], tuple[Index, ...]]:
    """Returns the bodies over common axes. A scalar goes with anything."""
    widest = max(values, key=lambda value: len(value.axes))
    for value in values:
        cause = f"the shapes differ: {shape_words(widest, scope)}, and {shape_words(value, scope)}"
        if value.axes and len(value.axes) != len(widest.axes):
            raise ModelError(span, cause)
        for a, b in zip(widest.shape, value.shape):
            scope.agree(a, b, span, cause)
    axes = tuple(map(scope.placeholder, widest.shape))
    return [value.at(*axes) for value in values], axes
