"""Where each array comes from in one emitted function."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from sympy import Add, Expr, Mul

from emdsl.algebra.symbols import GROUP, ROW, Array, Index, Ref
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.operations import ForwardBackward, Patterns
from emdsl.derive.joint import FIRST
from emdsl.emit.graph import Graph, Identifiers, Node, string
from emdsl.emit.tensors import Tensors, Value

Indexer = Callable[[Node, Sequence[Expr]], Value]
DICTIONARIES = {"param": "params", "data": "rows", "posterior": "posterior", "statistic": "stats", "direction": "along"}


def shape_note(sizes: Sequence[Expr]) -> str:
    return f"[{', '.join(str(size).replace('#', '') for size in sizes)}]" if sizes else ""


class Scope:
    """An array that the function has not defined is read from the dictionary that its role names."""

    def __init__(self, derivation: Derivation, names: Identifiers, readers: Mapping[Array, Callable[["Scope"], Node]]):
        self.derivation, self.model, self.names, self.readers = derivation, derivation.model, names, readers
        self.graph = Graph(names)
        self.tensors = Tensors(self.graph, self.size, self.level)
        self.arrays: dict[Array, Node] = {}
        self.levels: dict[Index, Node] = {}
        operations = derivation.posterior.operations
        self.chain = next((own for own in operations if isinstance(own, ForwardBackward)), None)
        self.lacks = [pair for own in operations if isinstance(own, Patterns) for pair in own.lacks]
        self.forward_backward: Node | None = None
        self.directions: Array | None = None
        self.from_posterior: set[str] = set()

    def read(self, dictionary: str, key: str, name: str, note: str = "") -> Node:
        heading, self.graph.heading = self.graph.heading, ""  # so that it stands at the top
        node = self.graph.node(f"{dictionary}[{{}}]", self.graph.literal(string(key)), on_rows=dictionary == "rows")
        self.graph.heading = heading
        self.from_posterior |= {key} if dictionary == "posterior" else set()
        if not node.name:
            is_users = dictionary in ("params", "rows", "sizes") and key in self.names.users
            node.name, node.note = self.names.users[key] if is_users else self.names.fresh(name), note
        return node

    def array(self, array: Array) -> Node:
        if array not in self.arrays:
            self.arrays[array] = self._fetch(array)
        return self.arrays[array]

    def _fetch(self, array: Array) -> Node:
        graph, name = self.graph, array.name
        if array in self.readers:
            return self.readers[array](self)
        if array in self.model.consts:
            return graph.literal(self.names.users[name])
        if array == FIRST.array:
            return self.read("rows", "#first", "first")
        if array in (ROW.size.array, GROUP.size.array):
            return graph.call("len", self.weight.node if array == ROW.size.array else self.group_starts)
        if name == "#directions":
            assert self.directions
            return graph.suffix(self.array(self.directions), ".shape[-1]", is_view=True)
        if name == "#patterns":
            return graph.suffix(self.array(self.lacks[0][1].array), ".shape[-1]", is_view=True)
        if array.role in ("const", "size"):
            return self.read("sizes", name, name)
        if self.chain and array in (self.chain.pair.array, self.chain.path.array):
            return graph.suffix(self._chain, ".pairs()" if array == self.chain.pair.array else ".path()")
        note = ""
        if array.role == "param":
            note = shape_note(self.model.param(name).shape)
        elif array.role == "data":
            note = shape_note([index.size for index in self.model.variable(name).entry.indices])
        return self.read(DICTIONARIES[array.role], name, name, note)

    def entry(self, ref: Ref, indexed: Indexer) -> Value:
        node = self.array(ref.array)
        if ref.array.role == "data" and GROUP in ref.indices:
            node = self.graph.suffix(node, "[..., {}]", self.group_starts)
        return indexed(node, ref.indices)

    def total_of(self, body: Expr, indexed: Indexer) -> Value | None:
        """The moves of a chain can be counted without a table for every step."""
        if not self.chain or not isinstance(body, Ref) or body.array != self.chain.pair.array:
            return None
        return indexed(self.graph.suffix(self._chain, ".moves()"), body.indices[:-1])

    @property
    def _chain(self) -> Node:
        return self.forward_backward or self.read("posterior", "#chain", "chain")

    def size(self, size: Expr) -> Node:
        if isinstance(size, Add | Mul):
            first, *rest = map(self.size, size.as_ordered_terms() if isinstance(size, Add) else size.args)
            for part in rest:
                first = self.graph.binary(first, "+" if isinstance(size, Add) else "*", part)
            return first
        if isinstance(size, Ref) and not size.indices:
            return self.array(size.array)
        return self.graph.literal(self.model.known_size(size))

    def level(self, index: Index) -> Node:
        if index not in self.levels:
            graph = self.graph
            if index == GROUP:
                node = graph.binary(graph.call("np.cumsum", self.array(FIRST.array)), "-", graph.literal(1))
            elif index.of == "#pattern":
                return self.read("posterior", "#pattern", "pattern")
            else:
                variable = self.model.variable(index.of)
                assert variable.states
                node = graph.suffix(self.array(variable.array), ".astype(int)")
                node = graph.binary(node, "-", graph.literal(variable.states[0])) if variable.states[0] else node
            node.name = self.names.fresh("group" if index == GROUP else f"at_{index.of}")
            self.levels[index] = node
        return self.levels[index]

    @property
    def weight(self) -> Value:
        return Value(self.read("rows", "#weight", "weight"), (ROW,))

    @cached_property
    def group_starts(self) -> Node:
        node = self.graph.call("np.flatnonzero", self.array(FIRST.array))
        node.hint = "starts"
        return node
