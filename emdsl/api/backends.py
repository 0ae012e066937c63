"""Which back end makes the passes of a fit."""

import functools
import logging
import math
from collections.abc import Mapping
from dataclasses import replace

from emdsl.algebra.evaluate import Values, evaluate
from emdsl.codegen.compiler import Compiled
from emdsl.codegen.numpy.module import runnable
from emdsl.codegen.tensor.schedule import indexed_row_shapes
from emdsl.data.columns.design import Design
from emdsl.derive.updates import DIRECTIONS
from emdsl.errors import Error
from emdsl.fit.engine.integration import Quadrature
from emdsl.fit.engine.program import Program
from emdsl.numerics.indexed import WIDE
from emdsl.rows.backend import CACHED_NUMBERS, Backend, Indexing, Module
from emdsl.rows.datasets import Dataset

NAMES = ("auto", "numpy", "fast")
INSTALL = "Install emdsl with its extra `fast`, or run: pip install 'llvmlite>=0.45'"
WORTH_COMPILING = 1_000_000  # numbers in a pass, from which a whole fit repays the time spent compiling
ADAPTIVE_LOOPS = 5  # adaptive quadrature compiles about so many loops, one for each number of nodes
FEW_PASSES = 5  # a plain regression makes so many times fewer passes than other fits
MOST_FUSED_LEVELS = 250  # beyond which indicators cost more than compiled nodes or groups save
MAX_TENSORS = 2000  # in a function of the rows. A longer one would take many seconds to compile
MOST_ROWS = 160_000  # in a block. With fewer, Python's overhead would show beside a compiled loop
LONG_FIT = 10  # seconds


def can_compile() -> bool:
    from emdsl.codegen.llvm import machine  # a small fit should not wait for this import

    return machine.is_usable()


def with_indexing(
    program: Program, compiled: Compiled, sizes: Mapping[str, int], designs: Mapping[str, Design]
) -> Program:
    """Returns the program with passes by positions, if it has many indicators, or many levels to be solved for."""
    model, known = compiled.model, compiled.model.known(sizes)
    wide = {name: design for name, design in designs.items() if design.is_wide}
    has_directions = any(DIRECTIONS in shape for shape in compiled.row_shapes)
    labelled = [v.levels for v in model.covariates if v.levels is not None and has_directions]
    levels = max([0, *(design.width for design in wide.values()), *(int(evaluate(size, known)) for size in labelled)])
    if levels < WIDE or not wide and sum(p.count for p in program.parameters if p.is_numeric) < levels:
        return program
    # Nodes stay with their blocks, and a table that is one unit is one block.
    is_free = program.integration.is_exact and program.block_rows > 1
    rows = max(program.block_rows, _indexed_rows(compiled, known, wide, levels)) if is_free else 0
    return replace(program, backend=replace(program.backend, indexing=Indexing(levels=levels, block_rows=rows)))


def _indexed_rows(compiled: Compiled, known: Values, designs: Mapping[str, Design], levels: int) -> int:
    """Returns the rows in a block. Each block makes a matrix of the levels, so it should hold as many numbers."""
    wide = {DIRECTIONS, *(axis.size for name in designs if (axis := compiled.model.variable(name).axis))}
    held = max(
        math.prod(levels if size == DIRECTIONS else int(evaluate(size, known)) for size in shape)
        for shape in {(), *indexed_row_shapes(compiled.program, designs, wide)}
    )
    slots = 2 + sum(design.slot_count for design in designs.values())
    return min(MOST_ROWS, max(CACHED_NUMBERS // 4, levels**2) // (8 + held * slots))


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
    times = ADAPTIVE_LOOPS if is_adaptive else FEW_PASSES if program.is_simple and program.has_cheap_curvature else 1
    if (indexing := program.backend.indexing) and (indexing.block_rows or indexing.levels > MOST_FUSED_LEVELS):
        return False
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
