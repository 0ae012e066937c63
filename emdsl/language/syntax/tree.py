"""The syntax tree."""

from dataclasses import dataclass

from emdsl.errors import Span


@dataclass(frozen=True)
class Node:
    span: Span


@dataclass(frozen=True)
class Name(Node):
    text: str


@dataclass(frozen=True)
class Term(Name):
    """Covariates that are made from columns, spelt as --columns would take them."""

    functions: tuple[Node, ...]


@dataclass(frozen=True)
class Number(Node):
    text: str


@dataclass(frozen=True)
class Items(Node):
    items: tuple[Node, ...]


@dataclass(frozen=True)
class Operation(Node):
    """Operands of one precedence, read from the left. Flat, so that a long sum is not a deep tree."""

    first: Node
    rest: tuple[tuple[str, Node], ...]


@dataclass(frozen=True)
class Indexed(Node):
    base: Node
    indices: tuple[Node, ...]


@dataclass(frozen=True)
class Argument:
    name: Name | None
    value: Node


@dataclass(frozen=True)
class Call(Node):
    name: Name
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Reduction(Node):
    """name(body for index in size)."""

    name: Name
    body: Node
    index: Name
    size: Node


@dataclass(frozen=True)
class Axis:
    index: Name | None
    size: Node


@dataclass(frozen=True)
class Formal:
    name: Name
    must_be_named: bool
    domain: Call | None


@dataclass(frozen=True)
class Statement:
    name: Name


@dataclass(frozen=True)
class Const(Statement):
    value: Node


@dataclass(frozen=True)
class Param(Statement):
    axes: tuple[Axis, ...]
    domain: Call
    prior: Call | None
    init: Node | None


@dataclass(frozen=True)
class Variable(Statement):
    kind: str  # data, latent or observed
    axes: tuple[Axis, ...]
    law: Call | None = None
    levels: Node | None = None
    per: tuple[Name, ...] = ()  # the columns that name its groups
    is_once: bool = False
    columns: tuple[tuple[Name, Name | None], ...] = ()


@dataclass(frozen=True)
class Let(Statement):
    axes: tuple[Axis, ...]
    value: Node


@dataclass(frozen=True)
class Distribution(Statement):
    variable: Name
    formals: tuple[Formal, ...]
    support: Call
    is_log: bool
    density: Node
    cdf: Node | None
