"""Formulas in single numbers, of which the processor takes several rows at a time.

A `Scalar` answers to NumPy's functions. So `numerics.functions.log1m(x)`, written for arrays, gives the formula
`maximum(log1p(-x), LOG_TINY)` when x is a scalar, and no function of the language is defined a second time.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class Primitive(Enum):
    """What the processor, or C's library, does for itself. Those that NumPy has go by its names."""

    add = auto()
    subtract = auto()
    multiply = auto()
    divide = auto()
    negative = auto()
    sqrt = auto()
    absolute = auto()
    floor = auto()
    less = auto()
    less_equal = auto()
    greater = auto()
    greater_equal = auto()
    equal = auto()
    not_equal = auto()
    bitwise_and = auto()
    bitwise_or = auto()
    invert = auto()
    where = auto()
    rarely = auto()  # as `where`, but the first choice is worked out only if some row needs it
    multiply_add = auto()
    slow_exp = auto()
    slow_log = auto()
    slow_power = auto()
    slow_sin = auto()
    slow_cos = auto()
    two_to = auto()  # (k + ROUNDER): 2^k, for a whole k
    exponent = auto()  # (x): the whole e, and
    mantissa = auto()  # (x): the m, between the roots of 1/2 and 2, for which x = m 2^e


ROUNDER = 1.5 * 2**52  # a sum with this is rounded to a whole number, which then stands in its last bits


class Scalar(NDArrayOperatorsMixin):
    """A formula in one number. A NumPy function that `FORMULAS` lacks raises a TypeError on it."""

    __hash__ = object.__hash__

    @property
    def parts(self) -> tuple["Scalar", ...]:
        return ()

    @cached_property
    def axes(self) -> frozenset[Any]:
        """The axes of the loops along which the value changes."""
        return frozenset().union(*(part.axes for part in self.parts))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return math.nan if method == "reduce" else self.__array_function__(ufunc, (), inputs, options)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        return FORMULAS[function.__name__](*inputs) if function.__name__ in FORMULAS else NotImplemented

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("a formula is no array")

    def __bool__(self) -> bool:
        raise TypeError("a formula has no value yet")


@dataclass(frozen=True, eq=False)
class Constant(Scalar):
    value: float


@dataclass(frozen=True, eq=False)
class Call(Scalar):
    primitive: Primitive
    arguments: tuple[Scalar, ...]

    @property
    def parts(self) -> tuple[Scalar, ...]:
        return self.arguments


def as_scalar(value: Any) -> Scalar:
    return value if isinstance(value, Scalar) else Constant(float(value))


def call(primitive: Primitive, *arguments: Any) -> Any:
    return Call(primitive, tuple(map(as_scalar, arguments)))


where = partial(call, Primitive.where)


def walk(scalar: Scalar) -> Iterator[Scalar]:
    """Yields the scalar and each of its parts, once."""
    seen, waiting = {scalar}, [scalar]
    while waiting:
        yield (current := waiting.pop())
        new = [part for part in dict.fromkeys(current.parts) if part not in seen]
        seen.update(new)
        waiting += new


# By NumPy's and SciPy's names. `elementary.py` adds to them.
FORMULAS: dict[str, Callable[..., Any]] = {primitive.name: partial(call, primitive) for primitive in Primitive}
# A kernel may take a short cut where some test holds for a whole array. With these answers, and NaN for a sum, none
# does. It must not use them otherwise: `test_elementary.py` compares each formula with its kernel.
FORMULAS |= {"max": lambda x: math.inf, "min": lambda x: -math.inf, "all": lambda x: False, "shape": lambda x: ()}
