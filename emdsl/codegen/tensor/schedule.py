"""When each tensor of a function is computed, and which are kept.

A tensor is kept if it has a name, if it is used twice, or if it can be worked out once for all blocks of rows.
Everything else is computed where it is used, and what no result needs is not computed at all.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from sympy import Expr, Integer

from emdsl.algebra.symbols import ROW
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.program import Function, Program, Tensor, label_sizes

USUAL_LEVELS = Integer(4)  # of a column of labels, for the memory that its indicators take


@dataclass(frozen=True, kw_only=True)
class Step:
    """The tensors that one named value or one result is the first to need."""

    name: str
    comment: str = ""
    tensors: tuple[Tensor, ...]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    once: tuple[Step, ...]  # before the first block
    stages: tuple[tuple[Step, ...], ...]
    kept: frozenset[Tensor]


def scheduled(function: Function, *, hoist: bool = False) -> Schedule:
    order = {tensor: at for at, tensor in enumerate(function.tensors)}
    done: set[Tensor] = set()

    def step(name: str, tensors: Iterable[Tensor], comment: str = "") -> Step:
        new = needed(tensors, done)
        done.update(new)
        return Step(name=name, comment=comment, tensors=tuple(sorted(new, key=order.__getitem__)))

    stages = []
    for results in function.stages:
        wanted = sorted(needed(results.values(), done), key=order.__getitem__)
        steps = [step("", filter(_is_input, wanted))]
        # An update takes its parameter's place, so named values keep their order.
        named = [(tensor, tensor.operation) for tensor in wanted if isinstance(tensor.operation, op.Named)]
        steps += [step(naming.names[0], [tensor], naming.comment) for tensor, naming in named]
        stages.append([*steps, *(step(name, [tensor]) for name, tensor in results.items())])
    return Schedule(
        once=_only((step for steps in stages for step in steps), on_rows=False) if hoist else (),
        stages=tuple(_only(steps, on_rows=True) if hoist else tuple(steps) for steps in stages),
        kept=_kept(function, sorted(done, key=order.__getitem__), hoist),
    )


def needed(tensors: Iterable[Tensor], done: Collection[Tensor] = ()) -> set[Tensor]:
    reached, waiting = set[Tensor](), list(tensors)
    while waiting:
        if (tensor := waiting.pop()) not in reached and tensor not in done:
            reached.add(tensor)
            waiting += tensor.inputs
    return reached


def live(function: Function) -> set[Tensor]:
    return needed(tensor for results in function.stages for tensor in results.values())


def _is_input(tensor: Tensor) -> bool:
    """Whether the tensor is read, or is a part of a statistic."""
    if isinstance(tensor.operation, op.Read):
        return True
    while isinstance(tensor.operation, op.Named | op.Field | op.Item | op.Slice | op.Repeat):
        if isinstance(tensor.operation, op.Named) and tensor.operation.comment:
            return False
        tensor = tensor.inputs[0]
    return isinstance(tensor.operation, op.Read) and tensor.operation.source is op.Source.STATISTIC


def _only(steps: Iterable[Step], *, on_rows: bool) -> tuple[Step, ...]:
    """Keeps the steps' tensors that are on the rows, or those that are not. A comment follows its last tensor."""
    return tuple(
        replace(step, tensors=chosen, comment=step.comment if chosen[-1] is step.tensors[-1] else "")
        for step in steps
        if (chosen := tuple(tensor for tensor in step.tensors if tensor.on_rows == on_rows))
    )


def _kept(function: Function, tensors: list[Tensor], hoist: bool) -> frozenset[Tensor]:
    uses = Counter(tensor for results in function.stages for tensor in results.values())
    if hoist:
        uses.update([tensor for tensor in uses if not tensor.on_rows])
    for tensor in reversed(tensors):
        for source in tensor.inputs:
            is_hoisted = hoist and tensor.on_rows and not source.on_rows
            uses[source] += (uses[tensor] if tensor.is_view else 1) + is_hoisted
    return frozenset(
        tensor
        for tensor in tensors
        if isinstance(tensor.operation, op.Named | op.Read) or (uses[tensor] > 1 and not tensor.is_view)
    )


def row_shapes(program: Program) -> frozenset[tuple[Expr, ...]]:
    """Returns the shapes of the arrays that a block holds for each of its rows."""
    return frozenset(shape for function in program.on_rows for tensor in live(function) for shape in _held(tensor))


def indexed_row_shapes(
    program: Program, designs: Collection[str], wide: Collection[Expr]
) -> Iterator[tuple[Expr, ...]]:
    """Yields the same shapes, less each `wide` size that an array has from these designs or from the directions."""
    for function in program.on_rows:
        indexed: set[Tensor] = set()
        for tensor in filter(live(function).__contains__, function.tensors):
            match tensor.operation:
                case op.Read(source, name):
                    is_fed = source is op.Source.DIRECTION or source is op.Source.CELLS and name in designs
                case _:
                    is_fed = not indexed.isdisjoint(tensor.inputs)
            if is_fed and not set(wide).isdisjoint(tensor.shape):
                indexed.add(tensor)
            yield from (tuple(size for size in shape if not (is_fed and size in wide)) for shape in _held(tensor))


def _held(tensor: Tensor) -> Iterator[tuple[Expr, ...]]:
    sizes = label_sizes(tensor.operands)
    match tensor.operation:
        case op.Read() | op.Named() | op.Field() | op.Item() | op.Slice() | op.Arrange():
            return
        case op.Distance():
            columns = tensor.inputs[1].shape[-1]
            yield (*tensor.shape[:-1], columns) if len(sizes.keys() - {*tensor.labels}) > 1 else (columns,)
        case op.Moments(batch=batch):
            for _, labels in tensor.operands:
                yield tuple(size for label, size in sizes.items() if label < batch or label in labels[:-1])
        case op.Labels() if len(tensor.inputs[0].shape) > 1:
            yield (tensor.inputs[0].shape[0], USUAL_LEVELS)
        case op.LookUp(adds_columns=True):
            yield (*tensor.shape[:-1], tensor.inputs[1].shape[-2])
    if ROW.size in tensor.shape:
        yield tuple(size for size in tensor.shape if size != ROW.size)
