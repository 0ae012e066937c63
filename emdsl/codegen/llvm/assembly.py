"""The steps of a function, joined by a few lines of Python."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from emdsl.algebra.measures import Formulas
from emdsl.codegen.llvm.kernel import Kernel
from emdsl.codegen.llvm.operations import InPython
from emdsl.codegen.llvm.partition import Loop, Sizes
from emdsl.codegen.numpy import library
from emdsl.codegen.numpy.expressions import Labelled, expression
from emdsl.codegen.numpy.text import Code, dict_of, listed, string
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.builder import BY_BLOCK
from emdsl.codegen.tensor.program import Results, Tensor
from emdsl.language.model.ir import Model
from emdsl.numerics.intervals import Measure
from emdsl.rows.blocks import Arrays, Block, Totals

# From the E-step's parameters, the sizes, and for Newton's method its own parameters and directions.
Prepare = Callable[[Arrays, Mapping, Arrays | None, Arrays | None], Callable[[Block], Totals]]


def assembled(
    steps: list[Tensor | Loop], results: Results, sizes: Sizes, model: Model, measures: Mapping[Formulas, Measure]
) -> Prepare:
    """Returns the steps as a Python function, which does what is the same for every block before the first."""
    names, by_block = dict[Tensor, str](), set[Tensor]()
    once, per_block, calls = list[str](), list[str](), list[Callable[..., Any]]()
    for step in steps:
        outputs = step.outputs if isinstance(step, Loop) else (step,)
        names |= {tensor: f"v{len(names) + at}" for at, tensor in enumerate(outputs)}
        targets, given = listed(map(names.__getitem__, outputs)), listed(map(names.__getitem__, step.inputs))
        if isinstance(step, Loop):
            line = f"[{targets}] = calls[{len(calls)}]({given})"
            calls.append(Kernel(step, sizes))
        elif isinstance(step.operation, InPython):
            line = f"{targets} = calls[{len(calls)}]({given})"
            calls.append(step.operation)
        else:
            line = f"{targets} = {_in_numpy(step, names, measures)}"
        if isinstance(step, Loop) or _is_read_by_block(step) or by_block.intersection(step.inputs):
            by_block.update(outputs)
        (per_block if outputs[0] in by_block else once).append(line)
    per_block.append(f"return {dict_of({name: names[tensor] for name, tensor in results.items()})}")
    body = [*once, "def block(rows):", *(f"    {line}" for line in per_block), "return block"]
    namespace: dict[str, Any] = {
        name: definition for module in library.RUNTIME for name, definition in vars(module).items()
    }
    # A const may be a size, which NumPy wants as an int.
    consts = {
        array.name: const if const.ndim or const % 1 or abs(const) > 1e9 else int(const)
        for array, const in model.consts.items()
    }
    namespace |= {"calls": calls, "consts": consts, "measures": list(measures.values())}
    # Users' text stands in it only as string literals.
    exec("\n    ".join(["def prepare(posterior, sizes, params, along):", *body]), namespace)
    return namespace["prepare"]


def _is_read_by_block(tensor: Tensor) -> bool:
    return isinstance(tensor.operation, op.Read) and tensor.operation.source in BY_BLOCK


def _in_numpy(tensor: Tensor, names: Mapping[Tensor, str], laws: Iterable[Formulas]) -> str:
    if isinstance(tensor.operation, op.Read) and tensor.operation.source is op.Source.CONST:
        return f"consts[{string(tensor.operation.name)}]"
    operands = [
        Labelled(expression(source, [], {}) if isinstance(source.operation, op.Number) else Code(names[source]), labels)
        for source, labels in tensor.operands
    ]
    return expression(tensor, operands, {law: f"measures[{at}]" for at, law in enumerate(laws)}).text
