"""Where each array comes from in one function."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from sympy import Add, Expr, Mul, S

from emdsl.algebra.indices import free, refs
from emdsl.algebra.plates import FIRST, LATER, STEP
from emdsl.algebra.symbols import ROW, TABLE, Array, Index, Ref
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.builder import Builder, Value, placeholders
from emdsl.codegen.tensor.operations import Arithmetic, Source, Type
from emdsl.codegen.tensor.program import Tensor
from emdsl.derive.derivation import Derivation, slots
from emdsl.derive.elimination.operations import CHAIN, PATTERNS, ForwardBackward, Patterns
from emdsl.derive.statistics import Moments
from emdsl.derive.updates import DIRECTIONS, Newton

SOURCES = {
    "const": Source.SIZE,  # one that the model does not define, but that comes with the data's sizes
    "size": Source.SIZE,
    "param": Source.PARAM,
    "data": Source.CELLS,
    "posterior": Source.POSTERIOR,
    "statistic": Source.STATISTIC,
}
PATTERN = PATTERNS.of  # among the posteriors, where no array has such a name
HANDED_ON = "#old "  # likewise, before the name of a parameter


def shape_of(ref: Ref) -> tuple[Expr, ...]:
    return tuple(index.size for index in ref.indices)


class Scope:
    """An array that the function has not defined is read from the source that its role names."""

    def __init__(self, derivation: Derivation, system: Newton | None = None) -> None:
        self.derivation, self.model = derivation, derivation.model
        self.build = Builder(self.size, self.level)
        self.arrays: dict[Array, Tensor] = {}
        self.records: dict[str, Tensor] = {}  # the chain and the rows' patterns, in the function that makes them
        self.shapes = {ref.array: shape_of(ref) for ref in _general_entries(derivation)}
        self.shapes |= {array: tuple(map(S, value.shape)) for array, value in self.model.consts.items()}
        self.pair: Ref | None = None  # the posterior of a chain's move
        self.readers: dict[Array, Callable[[], Tensor]] = {
            FIRST.array: lambda: self.first.tensor,
            LATER.array: lambda: self.build.map(Arithmetic.EQUAL, self.first, self.build.number(0)).tensor,
            STEP.array: lambda: self._of_rows("steps", ROW, Type.REAL, self.model.series).tensor,
            ROW.size.array: lambda: self._length(self.weight.tensor),
        }
        for groups in (unit for unit in self.model.units[:-1] if unit != TABLE):
            self.readers[groups.size.array] = partial(self._count, groups)
        for ref in derivation.supplied:
            self.readers[ref.array] = partial(self.read, Source.SIZE, ref.array.name, shape_of(ref))
        for operation in derivation.e_step.operations:
            self._add_readers(operation)
        for moments in derivation.expectation.moments:
            for at, ref in enumerate(moments.means):
                self.readers[ref.array] = partial(self._moment, moments, "means", at, ref, [at])
            for at, (a, b, ref) in enumerate(moments.scatters):
                field = "resolved" if moments.has_covariates else "scatters"
                self.readers[ref.array] = partial(self._moment, moments, field, at, ref, [a, b])
        if system:
            self.readers[DIRECTIONS.array] = lambda: self._length(self.array(system.directions[0]))
            for direction, array in zip(system.directions, system.arrays):
                shape = (*self.shapes[array], DIRECTIONS)
                self.readers[direction] = partial(self.read, Source.DIRECTION, array.name, shape)

    def _add_readers(self, operation: object) -> None:
        if isinstance(operation, ForwardBackward):
            self.pair = operation.pair
            for ref, field in ((operation.pair, "pairs"), (operation.path, "path")):
                self.readers[ref.array] = partial(self.of_chain, field, shape_of(ref))
        if isinstance(operation, Patterns):
            lacks = operation.lacks[0][1].array
            self.readers[operation.index.size.array] = lambda: self._length(self.array(lacks))

    def read(self, source: Source, name: str, shape: Sequence[Expr] = (), type: Type = Type.REAL) -> Tensor:
        return self.build.tensor(op.Read(source, name), shape=shape, type=type)

    def array(self, array: Array) -> Tensor:
        if array not in self.arrays:
            source = Source.CONST if array in self.model.consts else SOURCES.get(array.role)
            if array in self.readers:
                self.arrays[array] = self.readers[array]()
            else:
                assert source
                self.arrays[array] = self.read(source, array.name, self.shapes.get(array, ()))
        return self.arrays[array]

    def of_chain(self, field: str, shape: Sequence[Expr]) -> Tensor:
        chain = self.records.get(CHAIN) or self.read(Source.POSTERIOR, CHAIN, type=Type.RECORD)
        return self.build.part(chain, op.Field(field), shape)

    def size(self, size: Expr) -> Value:
        if isinstance(size, Add):
            return reduce(partial(self.build.map, Arithmetic.ADD), map(self.size, size.as_ordered_terms()))
        if isinstance(size, Mul):
            return reduce(partial(self.build.map, Arithmetic.MULTIPLY), map(self.size, size.args))
        if isinstance(size, Ref) and not size.indices:
            return Value(self.array(size.array))
        known = self.model.known_size(size)
        assert known is not None
        return self.build.number(known)

    def level(self, index: Index, unit: Index = ROW) -> Value:
        """Returns each unit's position along the index."""
        if index == unit:
            return self.build.position(self.build.apply(op.Numbers(), self.size(unit.size), axes=[unit]))
        if unit != ROW:
            return self.at_rows(self.level(index).tensor, self.starts(unit))
        if index.kind == "group":
            return self._of_rows("group", ROW, Type.POSITION, index.of)
        if index.of == PATTERN:
            pattern = self.records.get(PATTERN) or self.read(Source.POSTERIOR, PATTERN, [ROW.size], Type.POSITION)
            return Value(pattern, (ROW,))
        variable = self.model.variable(index.of)
        assert variable.states
        position = self.build.position(Value(self.array(variable.array), (ROW,)), first=variable.states[0])
        return self.build.hinted(position, f"at_{index.of}")

    def at_rows(self, tensor: Tensor, rows: Value) -> Value:
        """Returns a tensor's entries in some rows, along the axis of those rows."""
        *columns, row = placeholders(tensor.shape)
        return self.build.apply(op.Take(), Value(tensor, (*columns, row)), rows, axes=(*columns, *rows.axes))

    def level_pairs(self, indices: Sequence[Index], unit: Index = ROW) -> list[Tensor]:
        """Returns, for each index, the units' positions along it and its size."""
        return [operand.tensor for index in indices for operand in (self.level(index, unit), self.size(index.size))]

    @property
    def weight(self) -> Value:
        return self._of_rows("weight", ROW, Type.REAL)

    @property
    def first(self) -> Value:
        return self._of_rows("first", ROW, Type.TRUTH, self.model.series)

    def starts(self, groups: Index) -> Value:
        return self._of_rows("starts", groups, Type.POSITION, groups.of)

    def before(self, back: int) -> Value:
        read = op.Read(Source.ROWS, "before", back)
        return Value(self.build.tensor(read, shape=[ROW.size], type=Type.POSITION), (ROW,))

    def _count(self, groups: Index) -> Tensor:
        return self._length(self.starts(groups).tensor)

    def _of_rows(self, name: str, axis: Index, type: Type, grouping: str | None = None) -> Value:
        read = op.Read(Source.ROWS, name, grouping if self.model.has_inner_groups else None)
        return Value(self.build.tensor(read, shape=[axis.size], type=type), (axis,))

    def _length(self, tensor: Tensor) -> Tensor:
        return self.build.apply(op.Length(), tensor).tensor

    def _moment(self, moments: Moments, field: str, position: int, ref: Ref, features: Sequence[int]) -> Tensor:
        """Reads a mean or a scatter. The record has an axis of one for each scalar feature and each idle batch axis."""
        build, chosen = self.build, [moments.features[at] for at in features]
        varies = free(moments.weight).union(*(free(feature.value) for feature in chosen))
        batch = [index if index.follows_row or index in varies else None for index in (*moments.levels, *moments.rest)]
        axes = [*batch, *(feature.axis for feature in chosen), *[None] * (2 - len(chosen))]
        record = self.read(Source.STATISTIC, moments.name, type=Type.RECORD)
        items = Value(build.part(record, op.Field(field), type=Type.TUPLE))
        shape = [axis.size if axis else S.One for axis in axes]
        table = build.part(build.hinted(items, f"{field}_{moments.name}").tensor, op.Item(position), shape)
        kept = (*filter(None, batch), *ref.indices[len(moments.batch) :])
        value = Value(build.sliced(table, [None if axis else 0 for axis in axes]), kept)
        return build.named(build.at(value, ref.indices).tensor, ref.array.name)


def _general_entries(derivation: Derivation) -> list[Ref]:
    """Returns an entry of each array that a function can read."""
    model, e_step = derivation.model, derivation.e_step
    definitions = [e_step.loglik, *e_step.joints.values(), *derivation.expectation.sums]
    params = (entry for param in model.params for entry in (param.entry, slots(param)))
    consts = (ref for term in derivation.joint.terms for ref in refs(term.body) if ref.array.role == "const")
    recalled = (ref for ref in consts if ref.array not in model.consts)
    return [*params, *model.cells, *recalled, *e_step.tables, *(definition.ref for definition in definitions)]
