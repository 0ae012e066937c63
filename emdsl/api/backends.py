"""Which back end makes the passes of a fit."""

import functools
import importlib.metadata
import logging
from dataclasses import replace

from emdsl.compiler import Compiled
from emdsl.engine.program import Backend, Module, Program
from emdsl.errors import Error

NAMES = ("auto", "numpy", "fast")
OLDEST_LLVMLITE = (0, 45)
INSTALL = "Install emdsl with its extra `fast`, or run: pip install 'llvmlite>=0.45'"
WORTH_COMPILING = 1_000_000  # numbers that a pass works out. Over a whole fit, so many repay the time that it takes
MAX_TENSORS = 2000  # of a function of the rows. A longer one would take many seconds to compile
MOST_ROWS = 160_000  # of a block. A compiled loop is through fewer so soon that Python's share would show
LONG_FIT = 10  # seconds


@functools.cache
def is_installed() -> bool:
    try:
        version = importlib.metadata.version("llvmlite")
    except importlib.metadata.PackageNotFoundError:
        return False
    return tuple(map(int, version.split(".")[:2])) >= OLDEST_LLVMLITE


def with_backend(program: Program, compiled: Compiled, rows: int, wish: str) -> Program:
    if wish == "fast" and not is_installed():
        raise Error(f"the fast back end needs llvmlite. {INSTALL}")
    is_wanted = wish == "fast" or wish == "auto" and _is_large(program, rows) and is_installed()
    if not is_wanted or max(len(function.tensors) for function in compiled.program.on_rows) > MAX_TENSORS:
        return program
    return replace(program, backend=Backend(name="fast", load=functools.partial(_fused, compiled), most_rows=MOST_ROWS))


def _is_large(program: Program, rows: int) -> bool:
    return rows * program.width >= WORTH_COMPILING


def _fused(compiled: Compiled) -> Module:
    if not is_installed():
        raise Error(f"a Dask worker lacks the fast back end. {INSTALL} there, or choose the back end numpy.")
    return compiled.fused


def recommend(program: Program, rows: int, wish: str, seconds: float) -> None:
    if wish == "auto" and seconds > LONG_FIT and _is_large(program, rows) and not is_installed():
        _say_once()


@functools.cache
def _say_once() -> None:
    logging.getLogger("emdsl").warning(f"note: a fit of this size is quicker with the fast back end. {INSTALL}")
