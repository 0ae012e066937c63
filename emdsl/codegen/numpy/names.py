"""Python names for tensors. One that the derivation has not named is called by what it is, as `half_log_sigma2` is."""

import builtins
import keyword
import math
import unicodedata
from collections.abc import Iterable, Mapping

from emdsl.algebra import functions
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.operations import Arithmetic
from emdsl.codegen.tensor.program import Tensor

LONGEST = 28  # characters, beyond which a name that spells a formula out is no help
UNUSABLE = (*keyword.kwlist, *dir(builtins), "l", "I", "O")
PHRASES: dict[object, str] = {
    Arithmetic.ADD: "{}_plus_{}",
    Arithmetic.SUBTRACT: "{}_minus_{}",
    Arithmetic.MULTIPLY: "{}_{}",
    Arithmetic.DIVIDE: "{}_over_{}",
    Arithmetic.POWER: "{}_to_{}",
    Arithmetic.NEGATE: "minus_{}",
    Arithmetic.EQUAL: "{}_is_{}",
    Arithmetic.DIFFER: "{}_is_not_{}",
    Arithmetic.EXCEED: "{}_above_{}",
    Arithmetic.BOTH: "{}_and_{}",
    Arithmetic.INDICATOR: "{}",
    Arithmetic.MASK: "masked_{1}",
    Arithmetic.REQUIRE: "log_{}",
    Arithmetic.POSITION: "at_{}",
    Arithmetic.SQRT: "sqrt_{}",
    functions.Log1m: "log_not_{}",
    op.Sum: "sum_{}",
    op.SumByGroup: "group_sum_{}",
    op.SumByLevel: "level_sum_{}",
    op.LogSumExp: "log_sum_exp_{}",
    op.Length: "number_of_{}",
    op.Identity: "identity",
    op.Labels: "labels_{}",
    op.Columns: "columns_{}",
    op.LookUp: "{1}_by_row",
    op.Take: "{}_by_row",
    op.Arrange: "{}",
    op.Repeat: "{}",
}
# A function with one operand of a kind that has a word of its own.
IDIOMS: dict[tuple[object, str], str] = {
    (Arithmetic.DIVIDE, "2"): "half_{}",
    (Arithmetic.DIVIDE, "1"): "inverse_{}",
    (Arithmetic.MULTIPLY, "2"): "twice_{}",
    (Arithmetic.MULTIPLY, "weight"): "weighted_{}",
    (Arithmetic.POWER, "2"): "{}_squared",
    (functions.Polygamma, "0"): "digamma_{}",
    (functions.Polygamma, "1"): "trigamma_{}",
}
SHORTER = {"twice_pi": "2pi", "sum_weight": "count", "number_of_weight": "n_rows", "number_of_starts": "n_groups"}


class Identifiers:
    """Python names that clash with nothing. The user's own are reserved first, and changed only where they must be."""

    def __init__(self, reserved: Iterable[str], users: Iterable[str] = ()) -> None:
        self.taken = {*reserved, *UNUSABLE}
        self.users = {name: self.fresh(name, "_") for name in users}

    def fresh(self, hint: str, suffix: str = "") -> str:
        name = unicodedata.normalize("NFKC", hint)  # as Python itself reads identifiers
        base = name = name if name.isidentifier() and not name.startswith("__") else "value"
        count = 1
        while name in self.taken:
            count += 1
            name = name + suffix if suffix else f"{base}_{count}"
        self.taken.add(name)
        return name

    def best(self, *wishes: str) -> str:
        """Takes the first wish that is free, or else the first with a number after it."""
        usable = [wish for wish in wishes if wish.isidentifier()] or ["value"]
        return self.fresh(next((wish for wish in usable if wish not in self.taken), usable[0]))


def phrase(tensor: Tensor, known: Mapping[Tensor, str]) -> str:
    """Returns a name for the tensor made from its operands' names, or an empty one if none is brief."""
    operation, parts = tensor.operation, [known[source] for source in tensor.inputs]
    match operation:
        case op.Number(value):
            return "pi" if value == math.pi else f"{abs(value):g}".replace(".", "_").replace("-", "_").replace("+", "")
        case op.Field(name):
            return name
        case op.Slice(at):
            return parts[0] and f"{parts[0]}_{''.join(str(place + 1) for place in at if place is not None)}"
    form, parts = _form(operation, parts)
    text = form.format(*(part or "?" for part in parts))
    return SHORTER.get(text, text) if len(text) <= LONGEST and "?" not in text else ""


def _form(operation: op.Operation, parts: list[str]) -> tuple[str, list[str]]:
    if isinstance(operation, op.Matrix):
        return f"{operation.function}_{{}}", parts
    if isinstance(operation, op.Sum) and len(parts) == 2:
        others = [part for part in parts if part != "weight"]
        return ("sum_{}", others) if len(others) == 1 else ("{}_dot_{}", parts)
    if not isinstance(operation, op.Map):
        return PHRASES.get(type(operation), ""), parts
    function = operation.function
    for at, part in enumerate(parts if len(parts) == 2 else []):
        usual_place = 1 if part == "2" else 0  # 2 / x is no half, and 2^x no square
        is_in_place = function is Arithmetic.MULTIPLY or at == usual_place
        if (function, part) in IDIOMS and is_in_place:
            return IDIOMS[function, part], [parts[1 - at]]
    if isinstance(function, Arithmetic) or function in PHRASES:
        return PHRASES.get(function, ""), [{"1": "one", "2": "two"}.get(parts[0], parts[0]), *parts[1:]]
    return "{}" if issubclass(function, functions.Guard) else f"{_words(function.__name__)}_{{}}", parts


def _words(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name).lstrip("_")


def role(tensor: Tensor) -> str:
    """Returns a word for what the tensor is to the value that it is part of."""
    match tensor.operation:
        case op.Map(Arithmetic.ADD | Arithmetic.SUBTRACT):
            return "terms" if tensor.on_rows else "offset"
        case op.Sum() | op.SumByGroup() | op.SumByLevel():
            return "sum"
        case op.Map(Arithmetic.MULTIPLY | Arithmetic.DIVIDE):
            return "term" if tensor.on_rows else "factor"
        case op.Map(type() as function):
            return _words(function.__name__)
    return _words(type(tensor.operation).__name__)
