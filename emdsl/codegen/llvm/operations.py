"""The operations that this back end adds to a tensor program's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from emdsl.codegen.llvm.chains import Ring
from emdsl.codegen.tensor.operations import Operation, Type


@dataclass(frozen=True)
class InPython(Operation):
    """A call of a Python function, with the operands and then these further arguments."""

    function: Callable[..., Any]
    arguments: tuple = ()

    def __call__(self, *operands: Any) -> Any:
        return self.function(*operands, *self.arguments)


@dataclass(frozen=True)
class OnChain(Operation):
    """A call of a function of `chains.py`, which gives a tuple."""

    gives = Type.TUPLE
    function: Callable[..., Any]
    ring: Ring
    is_backwards: bool = False
