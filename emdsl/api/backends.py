"""Which back end makes the passes of a fit."""

import functools
import logging
from dataclasses import replace

from emdsl.codegen.compiler import Compiled
from emdsl.codegen.numpy.module import runnable
from emdsl.errors import Error
from emdsl.fit.engine.integration import Quadrature
from emdsl.fit.engine.program import Program
from emdsl.rows.backend import Backend, Module
from emdsl.rows.datasets import Dataset

NAMES = ("auto", "numpy", "fast")
INSTALL = "Install emdsl with its extra `fast`, or run: pip install 'llvmlite>=0.45'"
WORTH_COMPILING = 1_000_000  # numbers in a pass, from which a whole fit repays the time spent compiling
ADAPTIVE_LOOPS = 5  # adaptive quadrature compiles about so many loops, one for each number of nodes
MAX_TENSORS = 2000  # in a function of the rows. A longer one would take many seconds to compile
MOST_ROWS = 160_000  # in a block. With fewer, Python's overhead would show beside a compiled loop
LONG_FIT = 10  # seconds


def can_compile() -> bool:
    from emdsl.codegen.llvm import machine  # a small fit should not wait for this import

    return machine.is_usable()


def with_backend(program: Program, compiled: Compiled, data: Dataset, wish: str) -> Program:
    if wish == "numpy" or wish == "auto" and not _is_large(program, data):
        return program
    is_usable = data.holds_everywhere(can_compile) and can_compile()
    if wish == "fast" and not is_usable:
        where = " on every Dask worker" if can_compile() else ""
        raise Error(f"the fast back end needs llvmlite{where}. {INSTALL}")
    if not is_usable or max(len(function.tensors) for function in compiled.program.on_rows) > MAX_TENSORS:
        return program
    return replace(program, backend=Backend(name="fast", load=functools.partial(_fused, compiled), most_rows=MOST_ROWS))


def _is_large(program: Program, data: Dataset) -> bool:
    is_adaptive = isinstance(program.integration, Quadrature) and not program.integration.is_shared
    times = ADAPTIVE_LOOPS if is_adaptive else 1
    return data.count * (program.width + program.columns) >= WORTH_COMPILING * times


def _fused(compiled: Compiled) -> Module:
    """Returns the compiled module, or NumPy's on a late worker without llvmlite. Their statistics add up alike."""
    return runnable(compiled.source, compiled.fused if can_compile() else None)


def recommend(program: Program, data: Dataset, wish: str, seconds: float) -> None:
    if wish == "auto" and seconds > LONG_FIT and _is_large(program, data) and not can_compile():
        _say_once()


@functools.cache
def _say_once() -> None:
    logging.getLogger("emdsl").warning(f"note: a fit of this size is quicker with the fast back end. {INSTALL}")
