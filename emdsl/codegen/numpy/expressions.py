"""One tensor as a NumPy expression, given those of its operands. Here labels become transposes and new axes."""

import itertools
import string as alphabet
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from emdsl.algebra.functions import Polygamma, numerics_of
from emdsl.algebra.symbols import ROW
from emdsl.algebra.tails import LogMass
from emdsl.codegen.numpy.text import NEGATION, PRODUCT, Code, binary, call, dict_of, listed, number, string, tuple_of
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.operations import Arithmetic, Source
from emdsl.codegen.tensor.program import Tensor
from emdsl.language.domains import Domain
from emdsl.numerics import functions as kernels
from emdsl.rows.backend import NEWTON_STEPS

Routines = Mapping[object, str]  # the code for the terms of Q in each set of unknowns, and for each law's measure
OPERATORS = {
    Arithmetic.ADD: "+",
    Arithmetic.SUBTRACT: "-",
    Arithmetic.MULTIPLY: "*",
    Arithmetic.DIVIDE: "/",
    Arithmetic.MODULO: "%",
    Arithmetic.POWER: "**",
    Arithmetic.EQUAL: "==",
    Arithmetic.DIFFER: "!=",
    Arithmetic.EXCEED: ">",
    Arithmetic.BOTH: "&",
}
CALLS = {
    Arithmetic.SQRT: "np.sqrt({})",
    Arithmetic.WITHIN: "within({})",
    Arithmetic.MASK: "np.where({}, 0.0)",
    Arithmetic.REQUIRE: "np.where({}, 0.0, -np.inf)",
    Arithmetic.POSITION: "np.int_({})",
    Arithmetic.FALLING_ROOT: "falling_root({})",
    Arithmetic.UPHILL: "uphill({})",
    Arithmetic.SETTLE: "settle({})",
}
READS = {
    Source.SIZE: "sizes[{key}]",
    Source.PARAM: "params[{key}]",
    Source.STATISTIC: "stats[{key}]",
    Source.POSTERIOR: "posterior[{key}]",
    Source.DIRECTION: "along[{key}]",
    Source.CELLS: "rows[{key}]",
    Source.ASSIGNED: "rows.assigned.get({key})",
}
METHODS = ("pairs", "moves", "path", "resolved", "covariances")  # the fields that take work
LIKELIHOOD = "partial(differenced_terms, partial(likelihood, stats, sizes, sweep))"  # for unknowns with no terms of Q
# The operations that are a kernel of the runtime, with their operands as they stand.
KERNELS: dict[type, str] = {
    op.LogSumExp: "log_sum_exp",
    op.Patterns: "patterns",
    op.Kalman: "Kalman",
    op.Proportions: "proportions",
    op.Solve: "solve_from",
    op.Eigenvectors: "eigenvectors",
    op.TurnPairs: "turned_in_pairs",
    op.Identity: "np.eye",
}


@dataclass(frozen=True)
class Labelled:
    code: Code
    labels: tuple[int, ...]

    def along(self, labels: Sequence[int | None], *, exactly: bool = False) -> Code:
        """Returns the code, ready to broadcast along these axes. `exactly` also adds those missing at the front."""
        code, order = self.code, [self.labels.index(label) for label in labels if label in self.labels]
        if order != sorted(order):
            is_last_two = order == [*range(len(order) - 2), len(order) - 1, len(order) - 2]
            code = code.then(".T" if len(order) == 2 else ".mT" if is_last_two else f".transpose({listed(order)})")
        slots = [":" if label in self.labels else "None" for label in labels]
        return _subscripted(code, slots if exactly else itertools.dropwhile("None".__eq__, slots))


def _subscripted(code: Code, slots: Iterable[str]) -> Code:
    slots = list(slots)
    while slots and slots[-1] == ":":
        slots.pop()
    return code.then(f"[{listed(slots)}]") if slots else code


def _slots(at: Sequence[int | None]) -> list[str]:
    return [":" if position is None else str(position) for position in at]


def expression(tensor: Tensor, operands: Sequence[Labelled], routines: Routines) -> Code:
    operation, codes = tensor.operation, [operand.code for operand in operands]
    match operation:
        case op.Number(value):
            return number(value)
        case op.Read(Source.ROWS, name, of):
            return Code(_of_rows(name, of))
        case op.Read(source, name):
            return Code(READS[source].format(key=string(name)))
        case op.Named():
            return codes[0]
        case op.Item(position):
            return codes[0].then(f"[{position}]")
        case op.Field(name):
            return codes[0].then(f".{name}()" if name in METHODS else f".{name}")
        case op.Map(type() as function) if issubclass(function, LogMass):
            arguments = (operand.along(tensor.labels) for operand in operands)
            return call(f"{routines[function.law]}.log_mass", function.by, *arguments)
        case op.Map(function):
            return applied(function, [operand.along(tensor.labels) for operand in operands])
        case op.Sum():
            return _sum(tensor, *operands) if len(operands) == 1 else _dot(tensor, *operands)
        case op.Newton():
            return _newton(operation, routines.get(operation.unknowns, LIKELIHOOD), codes)
    if type(operation) in KERNELS:
        return call(KERNELS[type(operation)], *codes)
    return _shaped(tensor, operands) or _routine(tensor, operands)


def _of_rows(name: str, of: str | int | None) -> str:
    argument = string(of) if isinstance(of, str) else "" if of is None else str(of)
    if name in ("before", "steps"):
        return f"rows.{name}({argument})"
    return f"rows.per({argument}).{name}" if argument else f"rows.{name}"


def applied(function: Arithmetic | type, codes: list[Code]) -> Code:
    match function:
        case Arithmetic.NEGATE:
            return Code(f"-{codes[0].within(PRODUCT)}", PRODUCT)
        case Arithmetic.SEEN:
            return Code(f"~np.isnan({codes[0]})", NEGATION)
        case Arithmetic.INDICATOR:
            return binary(Code("1.0"), "*", codes[0])
        case Arithmetic() if function in OPERATORS:
            return binary(codes[0], OPERATORS[function], codes[1])
        case Arithmetic():
            return Code(CALLS[function].format(listed(codes)))
    if function is Polygamma and codes[0].text == "0":
        return call("special.digamma", codes[1])
    return call(_kernel_name(function), *codes)


def _kernel_name(function: type) -> str:
    """Returns the name of the function's kernel in the module: NumPy's, SciPy's, or that of a copy of ours."""
    numerics = numerics_of(function)
    kernel = numerics.kernel or numerics.value
    name = "abs" if kernel is np.abs else kernel.__name__
    libraries = {"np.": np, "special.": special, "": kernels}
    for prefix, library in libraries.items():
        if getattr(library, name, None) is kernel:
            return prefix + name
    raise NotImplementedError(f"{function.__name__} needs a kernel from NumPy, SciPy or numerics/functions.py")


def _sum(tensor: Tensor, terms: Labelled) -> Code:
    kept = tuple(label for label in terms.labels if label in tensor.labels)
    axes = [at for at, label in enumerate(terms.labels) if label not in kept]
    where = "" if not kept else axes[0] if len(axes) == 1 else tuple(axes)
    return Labelled(terms.code.then(f".sum({where})"), kept).along(tensor.labels)


def _dot(tensor: Tensor, left: Labelled, right: Labelled) -> Code:
    """Prints a sum of products, as a matrix product wherever the axes allow one."""
    on_left, on_right, kept = set(left.labels), set(right.labels), set(tensor.labels)
    shared, batch = sorted(on_left & on_right - kept), sorted(on_left & on_right & kept)
    first, second = sorted(on_left - on_right), sorted(on_right - on_left)
    if (*batch, *first, *second) != tensor.labels:
        return _einsum(tensor, left, right)
    are_matrices = len(first) == len(second) == 1
    if len(shared) == 1:
        if are_matrices and tensor.inputs[0].shape[left.labels.index(shared[0])] == ROW.size:
            return call("inner", left.along((*batch, *first, *shared)), right.along((*batch, *second, *shared)))
        if are_matrices or not batch and len(second) <= 1:
            return binary(left.along((*batch, *first, *shared)), "@", right.along((*batch, *shared, *second)))
    if not batch and kept and [label for label in (*left.labels, *right.labels) if label in kept] == sorted(kept):
        places = [left.labels.index(label) for label in shared], [right.labels.index(label) for label in shared]
        return call("np.tensordot", left.code, right.code, places)
    return _einsum(tensor, left, right)


def _einsum(tensor: Tensor, *operands: Labelled) -> Code:
    """Prints an einsum. Where it can be, each letter is that of its size in the model's text, and n for the rows."""
    letters: dict[int, str] = {}
    for source, operand in zip(tensor.inputs, operands):
        for label, size in zip(operand.labels, source.shape):
            wish = "n" if size == ROW.size else str(size).lstrip("#")[0].lower()
            choices = (c for c in (wish, *"ijlm", *alphabet.ascii_letters) if c in alphabet.ascii_letters)
            letters[label] = letters.get(label) or next(c for c in choices if c not in letters.values())

    def spelled(labels: Sequence[int]) -> str:
        return "".join(letters[label] for label in labels)

    inputs, output = ",".join(spelled(operand.labels) for operand in operands), spelled(tensor.labels)
    return call("np.einsum", f'"{inputs}->{output}"', *(operand.code for operand in operands))


def _shaped(tensor: Tensor, operands: Sequence[Labelled]) -> Code | None:
    """Prints an operation that only makes, moves or chooses entries, and returns None for any other."""
    labels, (first, *others) = tensor.labels, operands
    match tensor.operation:
        case op.Length():
            return call("len", first.code) if len(first.labels) == 1 else first.code.then(".shape[-1]")
        case op.Numbers():
            size = tensor.inputs[0].operation
            end = number(size.value + 1) if isinstance(size, op.Number) else binary(first.code, "+", Code("1"))
            return call("np.arange", "1.0", end)
        case op.Arrange():
            return first.along(labels) if tensor.is_view else _einsum(tensor, first)
        case op.Repeat():
            return call("np.broadcast_to", first.along(labels), tuple_of(*(size.code for size in others)))
        case op.Slice(at):
            return _subscripted(first.code, _slots(at))
        case op.Replace(at):
            return call("with_entry", first.code, f"np.s_[{listed(_slots(at))}]", others[0].code)
        case op.Stack():
            return call("stack", *(item.along(labels[1:]) for item in operands))
        case op.Choose():
            return call("np.choose", first.along(labels), tuple_of(*(option.along(labels) for option in others)))
        case op.Take():
            return _take(labels, first, others)
    return None


def _take(labels: Sequence[int], table: Labelled, positions: Sequence[Labelled]) -> Code:
    kept = [label for label in labels if label in table.labels]
    code, places = table.along(sorted(table.labels)), [position.along(labels[len(kept) :]) for position in positions]
    if len(places) == 1:
        return code.then(f".take({places[0]}, -1)")
    return code.then(f"[{listed(['...', *places] if kept else places)}]")


def _lined_up(operands: Sequence[Labelled]) -> list[Code]:
    labels = sorted({label for operand in operands for label in operand.labels})
    return [operand.along(labels) for operand in operands]


def _routine(tensor: Tensor, operands: Sequence[Labelled]) -> Code:
    """Prints a call of a kernel whose operands need some preparing."""
    first, *others = (operand.code for operand in operands)
    match tensor.operation:
        case op.Matrix(function):
            return call("np.linalg.cholesky" if function == "cholesky" else function, first)
        case op.OfMatrices(kernel):
            return call(kernel, *_lined_up(operands))
        case op.SumByGroup():
            return call("np.add.reduceat", first, *others, -1)
        case op.SumByLevel():
            return call("sum_by", first, *_pairs(others))
        case op.Labels():
            return call("Labels", first, others[0], *_pairs(others[1:]))
        case op.LookUp(adds_columns):
            return first.then(f".{'total' if adds_columns else 'look_up'}({others[0]})")
        case op.Count(by_column):
            return first.then(f".{'count_each' if by_column else 'count'}({others[0]})")
        case op.Normalise(classes):
            return call("normalise", first, *others, *([classes] if classes > 1 else []))
        case op.ForwardBackward(is_constant):
            return call("Chain", first, others[0].then("[..., None]") if is_constant else others[0], *others[1:])
        case op.Factorise(sides):
            links = zip(sides, others[::3], others[1::3], others[2::3])
            return call("Sparse", first, *(call("Link", *map(str, pair), *entries) for pair, *entries in links))
        case op.Substitute():
            return first.then(f".solve({listed(others)})")
    return _moments(tensor, operands)


def _moments(tensor: Tensor, operands: Sequence[Labelled]) -> Code:
    first, *others = operands
    match tensor.operation:
        case op.Columns(crossed):
            columns = first.code if len(first.labels) == 2 else first.code.then("[None]")
            return call("Products" if crossed else "Squares", columns)
        case op.ColumnMoments():
            return first.code.then(f".moments({others[0].code})")
        case op.Distance():
            batch = tensor.labels[:-1]
            laid = (operand.along((*batch, *(k for k in operand.labels if k not in batch))) for operand in others)
            return first.code.then(f".distance({listed(laid)})")
        case op.Moments(levels=levels, batch=count):
            parts = [
                operand.along(
                    (*range(count), next((k for k in operand.labels if k > count), None), count), exactly=True
                )
                for operand in operands[2 * levels :]
            ]
            pairs = _pairs([operand.code for operand in operands[: 2 * levels]])
            return call("moments_by", tuple_of(*pairs), *parts) if levels else call("moments", *parts)
    raise NotImplementedError(tensor.operation)


def _pairs(codes: Sequence[Code]) -> list[str]:
    return [tuple_of(*pair) for pair in zip(codes[::2], codes[1::2])]


def _newton(operation: op.Newton, terms: str, codes: Sequence[Code]) -> Code:
    current, batch = dict_of(dict(zip(operation.given, codes))), f"batch={operation.batch}"
    domains = dict_of(dict(zip(operation.unknowns, map(_domain, operation.domains))))
    steps = 1 if operation.is_one_step else f"sizes.get({string(NEWTON_STEPS)}, 100)"
    return call("newton", terms, current, domains, batch, f"steps={steps}")


def _domain(domain: Domain) -> str:
    ends = "" if domain == type(domain)() else f"{number(domain.low)}, {number(domain.high)}"
    return f"{type(domain).__name__}({ends})"
