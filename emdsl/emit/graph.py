"""Python expressions as a graph in which equal ones are the same node, and its printing as statements.

A node gets a variable if the derivation names it, if it is used twice, or if it can be worked out once for all blocks
of rows. Everything else is written in place, and what no result needs is not written at all.
"""

import builtins
import keyword
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

COMPARISON, AND, SUM, PRODUCT, NEGATION, POWER, ATOM = range(1, 8)
OPERATORS = {
    "==": COMPARISON,
    "!=": COMPARISON,
    ">": COMPARISON,
    "&": AND,
    "+": SUM,
    "-": SUM,
    "**": POWER,
} | dict.fromkeys("*/@", PRODUCT)
WIDTH = 120


@dataclass(eq=False)
class Node:
    template: str
    inputs: tuple["Node", ...]
    needs: tuple[int, ...]  # the precedence below which each input is bracketed
    precedence: int
    on_rows: bool
    is_view: bool  # so cheap that it is repeated rather than named
    number: int
    heading: str
    hint: str = ""
    name: str = ""
    note: str = ""
    parts: list["Node"] = field(default_factory=list)  # if it is a tuple, which is unpacked

    @property
    def label(self) -> str:
        return self.name or self.hint


def _label_of(left: Node, operator: str, right: Node) -> str:
    """A name for the result, should it need one."""
    if operator == "/" and right.template == "2" and left.label:
        label = f"half_{left.label}"
    elif "weight" in (left.label, right.label) and operator == "*":
        label = f"weighted_{right.label if left.label == 'weight' else left.label}"
    elif operator in ("+", "-"):
        label = "terms" if left.on_rows or right.on_rows else "offset"
    elif not all(side.label or not side.inputs for side in (left, right)):
        label = "product" if left.on_rows or right.on_rows else "constant"
    else:
        label = {"/": "_per_", "@": "_dot_"}.get(operator, "_").join(filter(None, (left.label, right.label)))
    return label if len(label) <= 22 else "product"


class Identifiers:
    """Python names that clash with nothing. The user's own are reserved first, and changed only where they must be."""

    def __init__(self, reserved: Iterable[str], users: Iterable[str] = ()) -> None:
        self.taken = {*reserved, *keyword.kwlist, *dir(builtins), "l", "I", "O"}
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


class Graph:
    def __init__(self, names: Identifiers) -> None:
        self.names = names
        self.nodes: dict[tuple, Node] = {}
        self.heading = ""  # the comment above the statements now being built

    def node(
        self,
        template: str,
        *inputs: Node,
        needs: Sequence[int] = (),
        precedence: int = ATOM,
        on_rows: bool = False,
        is_view: bool = False,
        hint: str = "",
    ) -> Node:
        key = (template, inputs)
        if key not in self.nodes:
            on_rows = on_rows or any(part.on_rows for part in inputs)
            needs = tuple(needs) or (0,) * len(inputs)
            self.nodes[key] = Node(
                template, inputs, needs, precedence, on_rows, is_view, len(self.nodes), self.heading, hint
            )
        return self.nodes[key]

    def literal(self, code: object, on_rows: bool = False) -> Node:
        text = str(code).replace("{", "{{").replace("}", "}}")
        precedence = NEGATION if text.startswith("-") else ATOM
        return self.node(text, precedence=precedence, on_rows=on_rows, is_view=True, hint=text * text.isidentifier())

    def call(self, function: str, *arguments: Node | str | int) -> Node:
        parts = [part if isinstance(part, Node) else self.literal(part) for part in arguments]
        return self.node(f"{function}({', '.join(['{}'] * len(parts))})", *parts)

    def suffix(self, base: Node, template: str, *inputs: Node, is_view: bool = False) -> Node:
        return self.node(
            "{}" + template, base, *inputs, needs=(ATOM, *[0] * len(inputs)), is_view=is_view, hint=base.label
        )

    def binary(self, left: Node, operator: str, right: Node) -> Node:
        level = OPERATORS[operator]
        needs = (ATOM, NEGATION) if operator == "**" else (level + (operator in ("==", "!=", ">", "@")), level + 1)
        template = "{}**{}" if operator == "**" else f"{{}} {operator} {{}}"
        return self.node(template, left, right, needs=needs, precedence=level, hint=_label_of(left, operator, right))

    def negated(self, operand: Node, operator: str = "-") -> Node:
        return self.node(
            operator + "{}",
            operand,
            needs=[PRODUCT if operator == "-" else POWER],
            precedence=PRODUCT,
            hint=operand.label,
        )

    def tuple_of(self, items: Sequence[Node]) -> Node:
        return self.node(f"({', '.join(['{}'] * len(items))}{',' * (len(items) == 1)})", *items, is_view=True)

    def dict_of(self, items: dict[str, Node], hint: str) -> Node:
        keys = [self.literal(string(key)) for key in items]
        pairs = [part for pair in zip(keys, items.values()) for part in pair]
        return self.node("{{" + ", ".join(["{}: {}"] * len(items)) + "}}", *pairs, hint=hint)

    def named(self, node: Node, name: str, note: str = "") -> Node:
        """The value in a variable of exactly this name."""
        if node.name or node.is_view or node.parts or node.heading != self.heading:
            alias = Node("{}", (node,), (0,), ATOM, node.on_rows, False, len(self.nodes), self.heading)
            node = self.nodes[name, alias.number] = alias
        node.name, node.note = name, note
        return node

    def unpacked(self, node: Node, names: Sequence[str]) -> list[Node]:
        node.parts = [self.node(f"{{}}[{i}]", node) for i in range(len(names))]
        for part, name in zip(node.parts, names):
            part.name = name
        return node.parts


def string(text: str) -> str:
    """A string literal."""
    literal = repr(text)
    return f'"{literal[1:-1]}"' if '"' not in text and "'" not in text else literal


def comment(text: str, indent: int = 0) -> list[str]:
    wrapped = [
        part
        for line in text.splitlines()
        for part in textwrap.wrap(line, WIDTH - 12 - indent, subsequent_indent="    ") or [""]
    ]
    return [f"{' ' * indent}# {line}".rstrip() for line in wrapped]


def _fitted(line: str, sign: str) -> list[str]:
    """A statement that is still too long goes on inside brackets. Its strings are names, so none holds a space."""
    head, _, code = line.partition(sign)
    if len(line) <= WIDTH:
        return [line]
    pad = " " * (len(line) - len(line.lstrip()))
    inside = textwrap.wrap(code, WIDTH - len(pad) - 4, break_long_words=False, break_on_hyphens=False)
    return [f"{head}{sign}(", *(f"{pad}    {part}" for part in inside), f"{pad})"]


class Printer:
    """Prints what `results` need. With `hoist`, what does not depend on the rows comes apart from what does."""

    def __init__(self, graph: Graph, results: Sequence[Node], hoist: bool = False) -> None:
        self.graph, self.written, self.heading = graph, set[Node](), ""
        self.live = self._reachable(results)
        uses = Counter(results)
        for node in reversed(self.live):
            for part in node.inputs:
                crosses = hoist and node.on_rows and not part.on_rows
                uses[part] += (uses[node] if node.is_view and not node.name else 1) + crosses
        for node in self.live:
            if uses[node] > 1 and not (node.is_view or node.parts):
                self._name(node)
            if not node.is_view:
                self._shorten(node)

    def _shorten(self, node: Node) -> None:
        """Name the longest inputs until the statement fits on a line."""
        room = WIDTH - 34
        if len(self.code(node)) <= room:
            return
        lengths = {part: len(self.code(part)) for part in node.inputs if not part.name}
        for part in sorted(lengths, key=lambda part: -lengths[part]):
            if lengths[part] <= 16 or len(node.inputs) < room and len(self.code(node)) <= room:
                return
            self._name(part)

    def _name(self, node: Node) -> None:
        node.name = node.name or self.graph.names.fresh(node.hint or "part")

    def _reachable(self, results: Iterable[Node]) -> list[Node]:
        found, waiting = set(), list(results)
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                waiting += node.inputs
        return sorted(found, key=lambda node: (bool(node.heading), node.number))

    def code(self, node: Node) -> str:
        def written(part: Node, needs: int) -> str:
            return part.name or (f"({self.code(part)})" if part.precedence < needs else self.code(part))

        return node.template.format(*map(written, node.inputs, node.needs))

    def statements(self, results: Iterable[Node], indent: int, hoisted: bool = False) -> list[str]:
        """The assignments that the results need and that have not been written yet."""
        lines: list[str] = []
        for node in self._reachable(results):
            if node in self.written or not (node.name or node.parts) or hoisted and node.on_rows:
                continue
            self.written.update([node, *node.parts])
            if node.heading != self.heading and node.heading and not hoisted:
                lines += ["", *comment(node.heading, indent)]
                self.heading = node.heading
            targets = ", ".join(part.name for part in node.parts) if node.parts else node.name
            line = f"{' ' * indent}{f'({targets},)' if len(node.parts) == 1 else targets} = {self.code(node)}"
            noted = f"{line}  # {node.note}"
            lines += _fitted(noted if node.note and len(noted) <= WIDTH else line, " = ")
        return lines

    def returning(self, results: dict[str, Node] | Node, indent: int) -> list[str]:
        pad = " " * indent
        if isinstance(results, Node):
            return [f"{pad}return {results.name or self.code(results)}"]
        items = [f"{string(key)}: {node.name or self.code(node)}" for key, node in results.items()]
        line = f"{pad}return {{{', '.join(items)}}}"
        return (
            [line] if len(line) <= WIDTH else [f"{pad}return {{", *(f"{pad}    {item}," for item in items), f"{pad}}}"]
        )
