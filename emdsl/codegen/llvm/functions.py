"""The functions that a tensor program applies entry by entry, as formulas."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from emdsl.algebra.functions import Polygamma, numerics_of
from emdsl.algebra.tails import LogMass
from emdsl.codegen.llvm import elementary
from emdsl.codegen.llvm.scalars import Constant, Scalar, as_scalar, where
from emdsl.codegen.tensor.operations import Arithmetic
from emdsl.numerics.functions import within

FUNCTIONS: dict[Arithmetic | type, Callable[..., Any]] = {
    Arithmetic.ADD: operator.add,
    Arithmetic.SUBTRACT: operator.sub,
    Arithmetic.MULTIPLY: operator.mul,
    Arithmetic.DIVIDE: operator.truediv,
    Arithmetic.POWER: elementary.power,
    Arithmetic.NEGATE: operator.neg,
    Arithmetic.SQRT: np.sqrt,
    Arithmetic.EQUAL: operator.eq,
    Arithmetic.DIFFER: operator.ne,
    Arithmetic.EXCEED: operator.gt,
    Arithmetic.BOTH: operator.and_,
    Arithmetic.SEEN: lambda cell: cell == cell,
    Arithmetic.WITHIN: within,
    Arithmetic.INDICATOR: lambda truth: truth,
    Arithmetic.MASK: lambda truth, x: where(truth, x, 0),
    Arithmetic.REQUIRE: lambda truth: where(truth, 0, -math.inf),
    Arithmetic.POSITION: lambda number: number,
    Polygamma: lambda order, x: (
        special.digamma(x) if order == 0 else (-1) ** (order + 1) * math.gamma(order + 1) * special.zeta(order + 1, x)
    ),
}


def applied(function: Arithmetic | type, arguments: list[Scalar]) -> Scalar:
    """Returns the function's formula in these arguments, or raises a TypeError if it has none here."""
    if function in FUNCTIONS:
        kernel = FUNCTIONS[function]
    elif isinstance(function, type) and not issubclass(function, LogMass):
        kernel = numerics_of(function).kernel or numerics_of(function).value
    else:
        raise TypeError(f"{function} is left to NumPy")
    with np.errstate(all="ignore"):
        return as_scalar(kernel(*(part.value if isinstance(part, Constant) else part for part in arguments)))
