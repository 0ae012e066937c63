"""One function in LLVM's assembly language, written from top to bottom."""

import itertools
import struct
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from emdsl.codegen.llvm.scalars import Primitive

ARITHMETIC = {
    Primitive.add: "fadd",
    Primitive.subtract: "fsub",
    Primitive.multiply: "fmul",
    Primitive.divide: "fdiv",
    Primitive.negative: "fneg",
}
COMPARISONS = {
    Primitive.less: "olt",
    Primitive.less_equal: "ole",
    Primitive.greater: "ogt",
    Primitive.greater_equal: "oge",
    Primitive.equal: "oeq",
    Primitive.not_equal: "une",
}
CONNECTIVES = {Primitive.bitwise_and: "and", Primitive.bitwise_or: "or"}
INTRINSICS = {
    Primitive.sqrt: "sqrt",
    Primitive.absolute: "fabs",
    Primitive.floor: "floor",
    Primitive.slow_sin: "sin",
    Primitive.slow_cos: "cos",
    Primitive.multiply_add: "fmuladd",
    Primitive.slow_exp: "exp",
    Primitive.slow_log: "log",
    Primitive.slow_power: "pow",
}
NAME = "routine"
REAL, TRUTH, WHOLE = "double", "i1", "i64"
FRACTION_BITS, BIAS = 52, 1023  # of a float


def bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


class Value(NamedTuple):
    name: str
    kind: str = REAL
    width: int = 1

    @property
    def type(self) -> str:
        return self.kind if self.width == 1 else f"<{self.width} x {self.kind}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def real(number: float) -> Value:
    return Value(f"0x{bits(number) % 2**64:016X}")


def whole(number: int | str) -> Value:
    return Value(str(number), WHOLE)


class Writer:
    """A function's instructions so far. One that is sure to have run already is not written again."""

    def __init__(self) -> None:
        self.head: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.known: ChainMap[object, str] = ChainMap()
        self.numbers, self.arguments = itertools.count(), itertools.count()

    def text(self) -> str:
        body = [*self.head, *self.lines, "ret void"]
        return "\n".join([*self.declarations, f"define void @{NAME}(ptr %table) nounwind {{", *body, "}"])

    def argument(self, type: str) -> str:
        """Loads the next argument. They come in one table of integers, as there may be more than a call can pass."""
        return self.anew(f"load {type}, ptr {self.moved('%table', 8 * next(self.arguments))}")

    def moved(self, address: str, by: int | str) -> str:
        """Returns the address that is `by` bytes further on."""
        return self.once(f"getelementptr inbounds i8, ptr {address}, i64 {by}")

    def fresh(self) -> str:
        return f"%v{next(self.numbers)}"

    def anew(self, instruction: str) -> str:
        self.lines.append(f"{(name := self.fresh())} = {instruction}")
        return name

    def once(self, instruction: str) -> str:
        if instruction not in self.known:
            self.known[instruction] = self.anew(instruction)
        return self.known[instruction]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forgets, on leaving, the instructions that were written inside."""
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    def room(self, type: str) -> str:
        self.head.append(f"{(name := self.fresh())} = alloca {type}")
        return name

    def variable(self, start: Value) -> Value:
        """Returns a new place in memory, for which LLVM finds a register."""
        variable = start._replace(name=self.room(start.type))
        self.store(start, variable.name)
        return variable

    def read(self, variable: Value) -> Value:
        return variable._replace(name=self.anew(f"load {variable.type}, ptr {variable.name}, align 1"))

    def store(self, value: Value, pointer: str) -> None:
        self.lines.append(f"store {value}, ptr {pointer}, align 8")

    def _label(self, name: str) -> None:
        self.lines += [f"br label {name}", f"{name[1:]}:"]

    @contextmanager
    def when(self, condition: str, is_rare: bool = False) -> Iterator[None]:
        if is_rare:
            condition = self.call("expect.i1", Value(condition, TRUTH), Value("false", TRUTH)).name
        body, end = self.fresh(), self.fresh()
        self.lines += [f"br i1 {condition}, label {body}, label {end}", f"{body[1:]}:"]
        with self.scope():
            yield
        self._label(end)

    @contextmanager
    def loop(self, stop: int | str, step: int = 1) -> Iterator[str]:
        """Writes a loop from zero up to `stop`, and yields its counter."""
        counter, head = self.variable(whole(0)), self.fresh()
        self._label(head)
        at = self.read(counter).name
        body, end = self.fresh(), self.fresh()
        self.lines += [f"br i1 {self.anew(f'icmp slt i64 {at}, {stop}')}, label {body}, label {end}", f"{body[1:]}:"]
        with self.scope():
            yield at
        self.store(whole(self.anew(f"add nsw i64 {at}, {step}")), counter.name)
        self.lines += [f"br label {head}", f"{end[1:]}:"]

    def count(self, opcode: str, a: int | str, b: int | str) -> str:
        """Writes one operation on integers, such as positions."""
        if opcode in ("smin", "umin"):
            return self.call(f"{opcode}.i64", whole(a), whole(b)).name
        return self.once(f"{opcode} i64 {a}, {b}")

    def call(self, intrinsic: str, *arguments: Value) -> Value:
        result, types = arguments[0], ", ".join(argument.type for argument in arguments)
        self.declarations[f"declare {result.type} @llvm.{intrinsic}({types})"] = None
        return result._replace(
            name=self.once(f"call {result.type} @llvm.{intrinsic}({', '.join(map(str, arguments))})")
        )

    def cast(self, opcode: str, value: Value, kind: str) -> Value:
        result = value._replace(kind=kind)
        return result._replace(name=self.once(f"{opcode} {value} to {result.type}"))

    def gathered(self, values: list[Value]) -> Value:
        vector = Value("poison", values[0].kind, len(values))
        for lane, value in enumerate(values):
            vector = vector._replace(name=self.once(f"insertelement {vector}, {value}, i32 {lane}"))
        return vector

    def _shuffled(self, vector: Value, lanes: list[int]) -> Value:
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return Value(self.once(f"shufflevector {vector}, {vector.type} poison, {mask}"), vector.kind, len(lanes))

    def fitted(self, value: Value, kind: str, width: int) -> Value:
        """Converts the value to a truth or to a number, and repeats it in `width` lanes."""
        if (value.kind, kind) == (TRUTH, REAL):
            value = self.apply(Primitive.where, value, real(1), real(0))
        if (value.kind, kind) == (REAL, TRUTH):
            value = self.apply(Primitive.not_equal, value, real(0))
        if value.width == width:
            return value
        first = self.once(f"insertelement <{width} x {kind}> poison, {value}, i32 0")
        return self._shuffled(Value(first, kind, width), [0] * width)

    def across(self, vector: Value) -> Value:
        """Returns the sum of the vector's lanes."""
        while (half := vector.width // 2) > 1:
            halves = (self._shuffled(vector, list(range(start, start + half))) for start in (0, half))
            vector = self.apply(Primitive.add, *halves)
        return self.apply(Primitive.add, *(Value(self.once(f"extractelement {vector}, i32 {at}")) for at in (0, 1)))

    def any(self, truth: Value) -> str:
        if truth.width == 1:
            return truth.name
        return self.once(f"icmp ne i{truth.width} {self.once(f'bitcast {truth} to i{truth.width}')}, 0")

    def apply(self, primitive: Primitive, *arguments: Value) -> Value:
        width = max(argument.width for argument in arguments)
        if primitive is Primitive.invert:
            return self._plain("xor", TRUTH, width, arguments[0], Value("true", TRUTH))
        if primitive in CONNECTIVES:
            return self._plain(CONNECTIVES[primitive], TRUTH, width, *arguments)
        if primitive in COMPARISONS:
            return self._plain(f"fcmp {COMPARISONS[primitive]}", REAL, width, *arguments)._replace(kind=TRUTH)
        if primitive in ARITHMETIC:
            return self._plain(ARITHMETIC[primitive], REAL, width, *arguments)
        if primitive is Primitive.where:
            test, yes, no = (self.fitted(part, kind, width) for part, kind in zip(arguments, (TRUTH, REAL, REAL)))
            return yes._replace(name=self.once(f"select {test}, {yes}, {no}"))
        numbers = [self.fitted(argument, REAL, width) for argument in arguments]
        if primitive in INTRINSICS:
            return self.call(f"{INTRINSICS[primitive]}.{'f64' if width == 1 else f'v{width}f64'}", *numbers)
        return self._on_bits(primitive, *numbers)

    def _plain(self, opcode: str, kind: str, width: int, *arguments: Value) -> Value:
        operands = [self.fitted(argument, kind, width) for argument in arguments]
        listed = ", ".join(operand.name for operand in operands)
        return operands[0]._replace(name=self.once(f"{opcode} {operands[0].type} {listed}"))

    def _on_bits(self, primitive: Primitive, x: Value) -> Value:
        def with_steps(*steps: tuple[str, int]) -> Value:
            value = self.cast("bitcast", x, WHOLE)
            for opcode, number in steps:
                value = self._plain(opcode, WHOLE, x.width, value, whole(number))
            return self.cast("bitcast", value, REAL)

        if primitive is Primitive.two_to:
            return with_steps(("shl", FRACTION_BITS), ("add", bits(1)))
        # This carries into the exponent just where the fraction passes the root of 2.
        centred = ("add", bits(1) - bits(0.5**0.5))
        if primitive is Primitive.mantissa:
            return with_steps(centred, ("and", 2**FRACTION_BITS - 1), ("add", bits(0.5**0.5)))
        biased = with_steps(centred, ("lshr", FRACTION_BITS), ("or", bits(2**FRACTION_BITS)))
        return self.apply(Primitive.subtract, biased, real(2**FRACTION_BITS + BIAS))
