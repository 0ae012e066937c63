"""The sizes that the data set."""

import numpy as np
from sympy import Expr

from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.symbols import Ref
from emdsl.data.encoding.encoder import Encoder
from emdsl.errors import DataError, ModelError, listing, plural
from emdsl.language.model import limits
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable


def settled_sizes(model: Model, sizes: dict[Expr, int]) -> dict[str, int]:
    """Returns all the free sizes that follow from these, checked against one another and against the limits."""
    propagate(model, sizes)
    for size, span in model.free_sizes.items():
        if size[()] not in sizes:
            raise ModelError(span, f"nothing that was given sets the size {size.name}", "Write the values as lists.")
    settled = {size.name: sizes[size[()]] for size in model.free_sizes}
    values = model.known(settled)
    for a, b, span in model.equal_sizes:
        if (left := int(evaluate(a, values))) != (right := int(evaluate(b, values))):
            raise ModelError(span, f"the sizes here do not agree: with these data, {a} is {left} and {b} is {right}")
    for param in model.params:
        shape = list(param.lengths(values))
        if np.prod(shape, dtype=float) > limits.MAX_ENTRIES:
            cause = f"with these data {param.name} is {shape}, past the limit of {limits.MAX_ENTRIES:,} entries"
            raise ModelError(param.span, cause)
    return settled


def set_size(encoder: Encoder, sizes: dict[Expr, int], variable: Variable, size: Expr) -> None:
    """Sets a size to the number of a variable's columns, or checks that it is that."""
    names = encoder.columns[variable.name]
    wanted = len(variable.ends) or encoder.model.known_size(size) or sizes.setdefault(size, len(names))
    if wanted != len(names):
        fix = "Choose them with --columns." if variable.axis else f"For several, declare it as {variable.name}[P]."
        raise DataError(
            f"{variable.name} needs {plural(wanted, 'column')}, but reads {len(names)}: {listing(names)}. {fix}"
        )


def propagate(model: Model, sizes: dict[Expr, int]) -> None:
    """Adds the sizes that the model makes equal to known ones."""
    for a, b, _ in model.equal_sizes * len(model.equal_sizes):
        for size, other in ((a, b), (b, a)):
            is_free = isinstance(size, Ref) and size.array.role == "size"
            if is_free and (known := model.known_size(other) or sizes.get(other)):
                sizes.setdefault(size, known)
