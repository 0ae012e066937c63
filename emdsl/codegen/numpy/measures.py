"""The laws whose probabilities of intervals a module needs, each as a `Measure` with its formulas printed."""

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce

from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra.functions import Bracket, Log, Log1m, Log1mExp
from emdsl.algebra.measures import Formulas
from emdsl.algebra.nodes import Exceeds, Masked, Require
from emdsl.algebra.tails import LogMass
from emdsl.codegen.numpy.expressions import applied
from emdsl.codegen.numpy.names import Identifiers
from emdsl.codegen.numpy.text import Code, binary, listed, number, statement
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.operations import Arithmetic
from emdsl.codegen.tensor.program import Function
from emdsl.numerics.intervals import By

# Elsewhere the log of zero is finite. Over a long enough range, a density with that floor would add up to anything.
TRUE_LOGS: dict[type, str] = {Log: "np.log({})", Log1m: "np.log1p(-({}))", Log1mExp: "np.log(-np.expm1({}))"}
OF_THRESHOLDS: dict[type, Arithmetic] = {
    Exceeds: Arithmetic.EXCEED,
    Masked: Arithmetic.MASK,
    Require: Arithmetic.REQUIRE,
}


def needed(functions: Iterable[Function]) -> dict[Formulas, set[By]]:
    """Returns the laws whose probabilities of intervals the functions take, with the derivatives asked of each."""
    derivatives: dict[Formulas, set[By]] = {}
    for operation in (tensor.operation for function in functions for tensor in function.tensors):
        mapped = operation.function if isinstance(operation, op.Map) else None
        if isinstance(mapped, type) and issubclass(mapped, LogMass):
            derivatives.setdefault(mapped.law, set()).add(mapped.by)
    return derivatives


def printed(name: str, law: Formulas, wanted: set[By], identifiers: Identifiers) -> Iterator[str]:
    names = {ref: identifiers.fresh(ref.array.name.lstrip("#"), "_") for ref in (law.x, *law.arguments)}
    _, *arguments = names.values()

    def entries(logs: Mapping[By, Expr], depth: int) -> Iterator[str]:
        for by, log in logs.items():
            yield from statement(f"{by}: lambda {listed(names.values())}: ", _code(log, names), depth, end=",")

    density, *tails = law.logs(wanted)
    ends = listed(_code(end, names) for end in law.support)
    yield "# Logs of the density and of the two tails, with their derivatives by the arguments that each key numbers."
    yield from (f"{name} = Measure(", f"    support=lambda {listed(arguments)}: ({ends}),")
    yield from (f"    is_whole={law.is_whole},", "    density={", *entries(density, 2), "    },")
    if tails:
        yield "    tails=("
        for tail in tails:
            yield from ("        {", *entries(tail, 3), "        },")
        yield from ("    ),", f"    floors=({listed(map(number, law.floors))}),")
    yield ")"


def _is_divisor(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_number and factor.exp < 0)


def _code(expr: Expr, names: Mapping[Expr, str]) -> Code:
    """Prints a formula of a law. The first of the names is that of the law's value."""

    def chained(operator: str, parts: Iterable[Expr]) -> Code:
        return reduce(lambda left, right: binary(left, operator, right), (_code(part, names) for part in parts))

    if expr.is_Atom:
        return Code(names[expr]) if expr in names else number(float(expr))
    if isinstance(expr, Add):
        plus = [term for term in expr.args if not term.could_extract_minus_sign()] or [expr.args[0]]
        minus = (_code(-term, names) for term in expr.args if term not in plus)
        return reduce(lambda left, right: binary(left, "-", right), minus, chained("+", plus))
    if isinstance(expr, Mul | Pow):
        if below := list(filter(_is_divisor, Mul.make_args(expr))):
            return chained("/", [expr / Mul(*below), *(S.One / divisor for divisor in below)])
        return chained("*" if isinstance(expr, Mul) else "**", expr.args)
    arguments = [_code(argument, names) for argument in expr.args]
    if type(expr) in TRUE_LOGS and expr.has(next(iter(names))):
        return Code(TRUE_LOGS[type(expr)].format(*arguments))
    return arguments[0] if isinstance(expr, Bracket) else applied(OF_THRESHOLDS.get(type(expr), type(expr)), arguments)
