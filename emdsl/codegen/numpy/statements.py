"""The body of one function: a statement for each tensor that is kept, under the lesson's formula for it."""

from collections.abc import Iterable

from emdsl.codegen.numpy import names, text
from emdsl.codegen.numpy.expressions import Labelled, Routines, expression
from emdsl.codegen.numpy.text import Code
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.program import Function, Results, Tensor
from emdsl.codegen.tensor.schedule import Step, scheduled

LONGEST_VALUE = 500  # characters; Python's own parser limits how deeply an expression may nest
USERS = (op.Source.CONST, op.Source.SIZE, op.Source.PARAM, op.Source.CELLS)


class Body:
    """The lines of one function. Its parts must be asked for in the order in which they run."""

    def __init__(
        self, function: Function, identifiers: names.Identifiers, routines: Routines, *, hoist: bool = False
    ) -> None:
        self.function, self.identifiers, self.routines = function, identifiers, routines
        self.schedule = scheduled(function, hoist=hoist)
        self.codes: dict[Tensor, Code] = {}
        self.phrases: dict[Tensor, str] = {}
        self.items: dict[Tensor, list[str]] = {}  # the variables that a tuple is unpacked into

    def once(self, depth: int) -> list[str]:
        return self._steps(self.schedule.once, depth)

    def stage(self, number: int, depth: int) -> list[str]:
        return self._steps(self.schedule.stages[number], depth)

    def returning(self, results: Results | Tensor, depth: int, lead: str = "return ") -> list[str]:
        if isinstance(results, Tensor):
            return text.statement(lead, self.codes[results], depth)
        return text.statement(lead, Code(text.dict_of({k: self.codes[t] for k, t in results.items()})), depth)

    def _steps(self, steps: Iterable[Step], depth: int) -> list[str]:
        lines: list[str] = []
        for step in steps:
            lines += ["", *text.comment(step.comment, depth)] if step.comment else []
            for tensor in step.tensors:
                lines += self._statement(tensor, step.name, depth)
        return lines

    def _statement(self, tensor: Tensor, owner: str, depth: int) -> list[str]:
        """Returns the lines that assign the tensor, or none if it is written where it is used."""
        operation = tensor.operation
        if variable := self._at_hand(tensor):
            self.codes[tensor], self.phrases[tensor] = Code(variable), variable.strip("_")
            return []
        operands = [Labelled(self.codes[source], labels) for source, labels in tensor.operands]
        self.codes[tensor] = code = expression(tensor, operands, self.routines)
        self.phrases[tensor] = self.function.hints.get(tensor) or names.phrase(tensor, self.phrases)
        is_long = len(code.text) > LONGEST_VALUE and tensor.type is not op.Type.TUPLE
        is_assigned = isinstance(operation, op.Read) and operation.source is op.Source.ASSIGNED  # no part of EM itself
        if is_assigned or not (is_long or tensor in self.schedule.kept):
            return []
        variables = self._variables(tensor, owner)
        if isinstance(operation, op.Named) and tensor.type is op.Type.TUPLE:
            self.items[tensor], self.codes[tensor] = variables, Code("")
            targets = text.tuple_of(*variables) if len(variables) == 1 else text.listed(variables)
            if len(targets) < text.WIDTH // 2:
                return text.statement(f"{targets} = ", code, depth)
            *opening, _ = text.statement("", Code(f"({targets})"), depth)
            return [*opening, *text.statement(") = " if opening else f"{targets} = ", code, depth)]
        self.codes[tensor], self.phrases[tensor] = Code(variables[0]), variables[0].strip("_")
        return text.statement(f"{variables[0]} = ", code, depth, _shape_note(tensor))

    def _at_hand(self, tensor: Tensor) -> str:
        """Returns the variable that already holds the tensor, if any does."""
        match tensor.operation:
            case op.Read(op.Source.CONST, name):
                return self.identifiers.users[name]
            case op.Item(position) if tensor.inputs[0] in self.items:
                return self.items[tensor.inputs[0]][position]
        return ""

    def _variables(self, tensor: Tensor, owner: str) -> list[str]:
        identifiers = self.identifiers
        match tensor.operation:
            case op.Named(names=given, is_param=is_param):
                return [identifiers.users[name] if is_param else identifiers.fresh(name) for name in given]
            case op.Read(source, name) if source in USERS and name in identifiers.users:
                return [identifiers.users[name]]
            case op.Read(source, name):
                return [identifiers.fresh(f"along_{name}" if source is op.Source.DIRECTION else name.lstrip("#"))]
        phrase, owner = self.phrases[tensor], owner.lstrip("#")
        return [identifiers.best(phrase, f"{owner}_{phrase or names.role(tensor)}")]


def _shape_note(tensor: Tensor) -> str:
    if not tensor.shape or not isinstance(tensor.operation, op.Named | op.Read):
        return ""
    return f"[{text.listed(str(size).replace('#', '') for size in tensor.shape)}]"
