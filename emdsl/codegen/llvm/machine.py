"""A routine as code for the processor at hand, which runs without Python's lock."""

import ctypes
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from emdsl.codegen.llvm import memory
from emdsl.codegen.llvm.blocking import Registers
from emdsl.codegen.llvm.emitter import Emitter
from emdsl.codegen.llvm.instructions import NAME, Writer
from emdsl.codegen.llvm.loops import LANES, Array, Routine, Span

OLDEST_LLVM = 20  # which came with llvmlite 0.45

# Threads that want the same code wait for one of them to make it. So does a fork, whose child would find LLVM locked.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


@cache
def llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def is_usable() -> bool:
    """Whether a recent llvmlite is installed, and this process may run code that it has made."""
    try:
        llvm().check_jit_execution()
        return llvm().llvm_version_info[0] >= OLDEST_LLVM
    except (ImportError, OSError):
        return False


@cache
def processor() -> tuple[str, str]:
    """Returns the processor's name and features, as LLVM has them."""
    try:
        return llvm().get_host_cpu_name(), llvm().get_host_cpu_features().flatten()
    except RuntimeError:  # not every system tells them, and the name implies enough
        return llvm().get_host_cpu_name(), ""


def registers(triple: str, features: str) -> Registers:
    if "+avx512f" in features.split(","):
        return Registers(count=32, floats=8)
    if "+avx" in features.split(","):
        return Registers(count=16, floats=4)
    return Registers(count=16 if triple.startswith("x86") else 32, floats=2)


def optimised(text: str, target: Any) -> Any:
    """Parses the code and runs a few passes. Its loops come blocked and in vectors, so others would not repay."""
    module = llvm().parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    passes = llvm().create_new_module_pass_manager()
    passes.add_sccp_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm().create_pass_builder(target, llvm().create_pipeline_tuning_options()))
    return module


class Code:
    def __init__(self, writer: Writer) -> None:
        with _compiling:
            target = (
                llvm().Target.from_triple(llvm().get_process_triple()).create_target_machine(*processor(), jit=True)
            )
            self.engine = llvm().create_mcjit_compiler(optimised(writer.text(), target), target)  # it owns the code
            self.engine.finalize_object()
            self.function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.engine.get_function_address(NAME))

    def __call__(self, arguments: list[int]) -> None:
        table = np.array(arguments, np.int64)
        self.function(table.ctypes.data)


class Runner:
    """Compiles its routine for each way in which the rows turn out to be stored."""

    def __init__(self, routine: Routine) -> None:
        self.routine, self.codes = routine, dict[tuple[np.dtype, ...], tuple[Code, int]]()

    def __call__(self, inputs: Sequence[Any], rows: int, lengths: Sequence[int] = ()) -> list[np.ndarray]:
        """Runs the routine and returns its outputs. `lengths` are the sizes that those leave open, in their order."""
        routine, open_sizes = self.routine, iter(lengths)
        given = [_fitted(array, values, rows) for array, values in zip(routine.inputs, inputs, strict=True)]
        if (dtypes := tuple(values.dtype for values in given)) not in self.codes:
            with _compiling:
                self.codes[dtypes] = self.codes.get(dtypes) or self._compiled(dtypes)
        shapes = [[size or next(open_sizes) for size in array.shape] for array in routine.outputs]
        outputs = [
            np.empty((*shape, -(-rows // LANES) * LANES))[..., :rows] if array.span is Span.BLOCK else np.zeros(shape)
            for array, shape in zip(routine.outputs, shapes)
        ]
        code, room = self.codes[dtypes]
        working = np.empty(room, np.uint8)
        code(memory.table(zip((*routine.inputs, *routine.outputs), (*given, *outputs)), rows, working))
        return outputs

    def _compiled(self, dtypes: tuple[np.dtype, ...]) -> tuple[Code, int]:
        """Returns the code for inputs of these types, and the bytes of working memory that it needs."""
        available = registers(llvm().get_process_triple(), processor()[1])
        emitter = Emitter(self.routine, dict(zip(self.routine.inputs, dtypes)), available)
        return Code(emitter.writer), emitter.memory.bytes


def _fitted(array: Array, values: Any, rows: int) -> np.ndarray:
    """Returns the values in the type, shape and order that the routine expects, as machine code checks nothing."""
    values = np.asarray(values)
    if not (array.span is Span.BLOCK and values.dtype.kind in "biu" and values.dtype.isnative):
        values = np.asarray(values, float)
    shape = (*array.shape, rows) if array.span is Span.BLOCK else array.shape
    if values.shape != shape:
        values = np.broadcast_to(values, [size or actual for size, actual in zip(shape, values.shape, strict=True)])
    return values if array.is_strided else np.asarray(values, order="C")
