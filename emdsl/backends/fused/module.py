"""The NumPy module, with its functions of a block replaced by loops in machine code and a little NumPy between them."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np
from scipy import special
from sympy import Expr

from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.indices import arrays
from emdsl.algebra.symbols import ROW
from emdsl.backends.fused.chains import Chain
from emdsl.backends.fused.partition import Loop, Partition, Sizes
from emdsl.backends.fused.tiling import Kernel
from emdsl.backends.numpy import library
from emdsl.backends.numpy.expressions import Labelled, expression
from emdsl.backends.numpy.text import Code, string
from emdsl.derive.updates import DIRECTIONS
from emdsl.model.ir import Model
from emdsl.runtime.blocks import Arrays, Block, Totals
from emdsl.tensor import operations as op
from emdsl.tensor.program import Function, Objective, Program, Tensor
from emdsl.tensor.schedule import needed

MANY_COLUMNS = 16  # from here on, reading a variable can take as long as computing with it
BY_BLOCK = (op.Source.CELLS, op.Source.ROWS, op.Source.ASSIGNED, op.Source.POSTERIOR)
Prepare = Callable[[Arrays, Mapping, Arrays | None], Callable[..., Totals]]  # from parameters, sizes and directions


class Fused:
    """`objectives` names the functions of `printed` that give their terms for a block."""

    def __init__(
        self, printed: ModuleType, program: Program, model: Model, objectives: Mapping[str, Objective]
    ) -> None:
        self.printed, self.program, self.model = printed, program, model
        self.m_step, self.score = printed.m_step, printed.score
        self.log_prior, self.latents = printed.log_prior, printed.latents
        self.prepared: dict[tuple, Prepare] = {}
        for name, objective in objectives.items():
            setattr(self, name, partial(self._terms, objective.on_rows, getattr(printed, name)))

    def e_step(self, params: Arrays, sizes: Mapping) -> Callable[..., Any]:
        function, plain = self.program.e_step, cache(partial(self.printed.e_step, params, sizes))

        @cache
        def stage(number: int, names: tuple[str, ...]) -> Callable[..., Totals]:
            return self._prepared(function, number, names, sizes)(params, sizes, None)

        def block(rows: Block, summarise: bool = True) -> Any:
            if rows.assigned:  # only a start has these, once, on a sample
                return plain()(rows, summarise)
            if summarise:
                return stage(1, tuple(function.stages[1]))(rows, None)
            return _Posterior(tuple(function.stages[0]), lambda names: stage(0, names)(rows, None))

        return block

    def _terms(
        self,
        function: Function,
        plain: Callable[..., Totals],
        rows: Block,
        posterior: Any,
        sizes: Mapping,
        params: Arrays,
        along: Arrays | None,
        curved: bool,
    ) -> Totals:
        if not isinstance(posterior, _Posterior):
            return plain(rows, posterior, sizes, params, along, curved)
        stage, directions = (0, 0) if along is None else (1 + curved, next(iter(along.values())).shape[-1])
        prepare = self._prepared(function, stage, tuple(function.stages[stage]), sizes, directions)
        return prepare(params, sizes, along)(rows, posterior.only(_posteriors_in(function)))

    def _prepared(
        self, function: Function, stage: int, names: tuple[str, ...], sizes: Mapping, directions: int = 0
    ) -> Prepare:
        key = (id(function), stage, names, directions, *(sizes[size.name] for size in self.model.free_sizes))
        if key not in self.prepared:
            values = self.model.known(sizes) | {DIRECTIONS.array: np.array(directions)}
            every: set[Expr] = {size for tensor in function.tensors for size in tensor.shape}
            known = {size: int(evaluate(size, values)) for size in every if set(arrays(size)) <= values.keys()}
            results = {name: function.stages[stage][name] for name in names}
            own = Sizes(known=known, units=[unit.size for unit in self.model.units])
            self.prepared.setdefault(key, _assembled(function, results, own, self.model))
        return self.prepared[key]


class _Posterior(Mapping):
    """Of one block. Nothing is worked out until it is known what is wanted."""

    def __init__(self, names: tuple[str, ...], only: Callable[[tuple[str, ...]], Totals]) -> None:
        self.names, self.only = names, cache(only)

    def __getitem__(self, name: str) -> Any:
        return self.only(self.names)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def _posteriors_in(function: Function) -> tuple[str, ...]:
    tensors = needed(tensor for results in function.stages for tensor in results.values())
    reads = (tensor.operation for tensor in tensors if isinstance(tensor.operation, op.Read))
    return tuple(sorted(read.name for read in reads if read.source is op.Source.POSTERIOR))


def _assembled(function: Function, results: Mapping[str, Tensor], sizes: Sizes, model: Model) -> Prepare:
    """A line of Python for each step. Those that are the same for every block come before the first."""
    names, by_block = dict[Tensor, str](), set[Tensor]()
    once, each, kernels = list[str](), list[str](), list[Kernel]()
    for step in Partition(results.values(), function.tensors, sizes).steps:
        if isinstance(step, Loop):
            names |= {tensor: f"v{len(names) + at}" for at, tensor in enumerate(step.outputs)}
            given = (f"narrowed(rows, {names[own]})" if _is_wide(own, sizes) else names[own] for own in step.inputs)
            each.append(
                f"[{', '.join(map(names.__getitem__, step.outputs))}] = kernels[{len(kernels)}]({', '.join(given)})"
            )
            kernels.append(Kernel(step, sizes))
            by_block.update(step.outputs)
            continue
        names[step], operation = f"v{len(names)}", step.operation
        if isinstance(operation, op.Read) and operation.source in BY_BLOCK or by_block.intersection(step.inputs):
            by_block.add(step)
        (each if step in by_block else once).append(f"{names[step]} = {_in_numpy(step, names)}")
    returned = ", ".join(f"{string(name)}: {names[tensor]}" for name, tensor in results.items())
    body = [*once, "def block(rows, posterior):", *(f"    {line}" for line in (*each, f"return {{{returned}}}"))]
    text = "\n    ".join(["def prepare(params, sizes, along):", *body, "return block"])
    namespace: dict[str, Any] = {name: own for module in library.RUNTIME for name, own in vars(module).items()}
    # A const may be a size, which NumPy wants as an int.
    consts = {array.name: own if own.ndim or own % 1 else int(own) for array, own in model.consts.items()}
    namespace |= {"np": np, "special": special, "Chain": Chain, "narrowed": _narrowed}
    namespace |= {"kernels": kernels, "consts": consts}
    exec(text, namespace)  # users' text stands in it only as string literals
    return namespace["prepare"]


def _in_numpy(tensor: Tensor, names: Mapping[Tensor, str]) -> str:
    if isinstance(tensor.operation, op.Read) and tensor.operation.source is op.Source.CONST:
        return f"consts[{string(tensor.operation.name)}]"
    operands = [
        Labelled(expression(own, [], {}) if isinstance(own.operation, op.Number) else Code(names[own]), labels)
        for own, labels in tensor.operands
    ]
    return expression(tensor, operands, {}).text


def _is_wide(tensor: Tensor, sizes: Sizes) -> bool:
    is_cells = isinstance(tensor.operation, op.Read) and tensor.operation.source is op.Source.CELLS
    return is_cells and tensor.shape[0] != ROW.size and sizes.known[tensor.shape[0]] >= MANY_COLUMNS


_narrow = weakref.WeakKeyDictionary[Block, dict[int, np.ndarray | None]]()


def _narrowed(rows: Block, cells: np.ndarray) -> np.ndarray:
    """As bytes, if they are small whole numbers. A block that comes only once, as from a file, is not worth it."""
    known = _narrow.setdefault(rows, {})
    if id(cells) not in known:
        known[id(cells)] = None
        return cells
    if (narrow := known[id(cells)]) is None:
        is_likely = (cells[:, :64].astype(np.uint8) == cells[:, :64]).all()
        narrow = cells.astype(np.uint8, order="C") if is_likely else cells
        narrow = known[id(cells)] = narrow if is_likely and (narrow == cells).all() else cells
    return narrow
