"""The tensor passes and both back ends, against an interpreter that works out one entry at a time."""

import itertools
import math
import operator

import numpy as np
import pytest
from helpers.sweeps import examples
from helpers.world import parsed
from hypothesis import given
from hypothesis import strategies as st

from emdsl.algebra.symbols import ROW, Index
from emdsl.codegen.llvm.assembly import assembled
from emdsl.codegen.llvm.chains import SCALED
from emdsl.codegen.llvm.partition import Partition, Sizes
from emdsl.codegen.llvm.rewriting import Rewriter
from emdsl.codegen.numpy import library
from emdsl.codegen.numpy.names import Identifiers
from emdsl.codegen.numpy.statements import Body
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.builder import Builder, Value
from emdsl.codegen.tensor.operations import Arithmetic, Source
from emdsl.codegen.tensor.products import MANY_FACTORS, Factor, contracted
from emdsl.codegen.tensor.schedule import live, needed, scheduled
from emdsl.rows.blocks import Block

# Two sizes are equal, so that a wrong transpose can run, and the others differ, so that a wrong axis cannot.
k, d, e, site = Index("k", 2, "class"), Index("d", 3), Index("e", 3), Index("s", 4, "lookup", "site")
SITES = np.array([2, 0, 0, 3, 2])  # of the five rows; one site has none
AXES = (k, d, e, ROW)
ARITHMETIC = {
    Arithmetic.ADD: operator.add,
    Arithmetic.MULTIPLY: operator.mul,
    Arithmetic.DIVIDE: operator.truediv,
    Arithmetic.SUBTRACT: operator.sub,
    Arithmetic.POSITION: round,
}
generated = examples(150)


def length(size):
    return len(SITES) if size == ROW.size else int(size)


class Bench:
    """A builder, with random numbers for whatever it reads."""

    def __init__(self):
        self.build = Builder(lambda size: self.build.number(length(size)), self.level)
        self.arrays = {"site": SITES}

    def level(self, index, unit=ROW):
        if index == unit:
            return self.build.position(self.build.apply(op.Numbers(), self.build.size(unit.size), axes=[unit]))
        read = self.build.tensor(op.Read(Source.CELLS, index.of), shape=[ROW.size], type=op.Type.POSITION)
        return Value(read, (ROW,))

    def array(self, *axes):
        name, shape = f"a{len(self.arrays)}", [axis.size for axis in axes]
        self.arrays[name] = np.random.default_rng(len(self.arrays)).uniform(0.5, 2, list(map(length, shape)))
        source = Source.CELLS if ROW in axes else Source.PARAM
        return Value(self.build.tensor(op.Read(source, name), shape=shape), axes)

    def interpreted(self, tensor):
        tables = {}
        for step in (built for built in self.build.tensors if built in needed([tensor])):
            tables[step] = np.zeros([length(size) for size in step.shape])
            for place in np.ndindex(tables[step].shape):
                tables[step][place] = self.entry(step, dict(enumerate(place)), tables)
        return tables[tensor]

    def entry(self, tensor, at, tables):
        def of(operand, more=()):
            place = at | dict(more)
            return tables[operand.tensor][tuple(int(place[label]) for label in operand.labels)]

        operands = tensor.operands
        inner = {
            label: size for source, labels in operands for label, size in zip(labels, source.shape) if label not in at
        }
        match tensor.operation:
            case op.Number(value):
                return value
            case op.Read(_, name):
                return self.arrays[name][tuple(at.values())]
            case op.Named() | op.Arrange() | op.Repeat():
                return of(operands[0])
            case op.Numbers():
                return at[0] + 1
            case op.Map(function):
                return ARITHMETIC[function](*map(of, operands))
            case op.Stack():
                return of(operands[at[0]])
            case op.Slice(positions):
                rest = iter(at.values())
                return tables[tensor.inputs[0]][
                    tuple(next(rest) if position is None else position for position in positions)
                ]
            case op.Take():
                return of(operands[0], zip(sorted(inner), map(of, operands[1:])))
            case op.Sum():
                places = itertools.product(*(range(length(size)) for size in inner.values()))
                return sum(math.prod(of(operand, zip(inner, place)) for operand in operands) for place in places)
        raise NotImplementedError(tensor.operation)

    def printed(self, results, hoist):
        body = Body(self.build.function(results), Identifiers(["np", "params", "rows"], self.arrays), {}, hoist=hoist)
        lines = ["def once(params):", *body.once(1), "    def block(rows):", *body.stage(0, 2)]
        return "\n".join([*lines, *body.returning(results, 2), "    return block"])

    def fused(self, results):
        model, function = parsed("param m : real\nobserved y ~ Normal(m, sd=1)")._ir, self.build.function(results)
        sizes = Sizes(known={axis.size: length(axis.size) for axis in (k, d, site)}, units=[ROW.size])
        rewriter = Rewriter(function, model, sizes, SCALED)
        results = {name: rewriter.new[tensor] for name, tensor in results.items()}
        prepare = assembled(Partition(results.values(), rewriter.tensors, sizes).steps, results, sizes, model, {})
        return prepare(self.arrays, {}, None, None)(Block(cells=self.arrays, weight=np.ones(len(SITES))))

    def run(self, code):
        module = {}
        exec("\n".join([*itertools.chain(*library.needed_by(code)), code]), module)
        return module["once"](self.arrays)(Block(cells=self.arrays, weight=np.ones(len(SITES))))


def some(axes):
    return st.lists(st.sampled_from(axes), unique=True, max_size=3)


def by_loops(bench, factors, summed, kept):
    """A site is that of the row."""
    table, indices = np.zeros([length(axis.size) for axis in kept]), (*kept, *summed)
    for place in itertools.product(*(range(length(index.size)) for index in indices)):
        at, term = dict(zip(indices, place)), 1.0
        at[site] = SITES[at[ROW]] if ROW in at else None
        for value, divides in factors:
            entry = bench.arrays[value.tensor.operation.name][tuple(at[axis] for axis in value.axes)]
            term = term / entry if divides else term * entry
        table[place[: len(kept)]] += term
    return table


@generated
@given(st.lists(st.tuples(some((*AXES, site)), st.booleans()), min_size=1, max_size=MANY_FACTORS + 3), some(AXES))
def test_a_product_has_the_same_value_in_the_order_chosen(shapes, summed):
    bench = Bench()
    if ROW not in summed:
        shapes = [([axis for axis in axes if axis != site], divides) for axes, divides in shapes]
    factors = [Factor(bench.array(*axes), divides) for axes, divides in shapes]
    result = contracted(bench.build, factors, summed)
    assert set(result.axes) == {axis for factor in factors for axis in factor.axes} - {*summed, site}
    expected = by_loops(bench, factors, summed, result.axes)
    assert bench.interpreted(result.tensor) == pytest.approx(expected)
    assert bench.run(bench.printed({"x": result.tensor}, hoist=True))["x"] == pytest.approx(expected)


def test_a_weighted_sum_needs_no_array_over_classes_columns_and_rows():
    bench = Bench()
    r, w, x, s = bench.array(k, ROW), bench.array(ROW), bench.array(d, ROW), bench.array(k)
    result = contracted(bench.build, [Factor(x), Factor(s, divides=True), Factor(r), Factor(w)], [ROW])
    assert max(len(tensor.shape) for tensor in needed([result.tensor])) == 2
    assert result.tensor.operation == op.Map(Arithmetic.DIVIDE)  # of the small table, after the sum


@st.composite
def programs(draw):
    """Each step works on earlier values, so some are used twice and some never."""
    bench = Bench()
    build, values = bench.build, [bench.array(*draw(some(AXES))) for _ in range(3)]
    for step in range(draw(st.integers(1, 8))):
        a, b = draw(st.sampled_from(values)), draw(st.sampled_from(values))
        match draw(st.sampled_from(["map", "product", "arrange", "look up", "name", "slice", "stack"])):
            case "map":
                new = build.map(draw(st.sampled_from([Arithmetic.ADD, Arithmetic.DIVIDE, Arithmetic.MULTIPLY])), a, b)
            case "product":
                new = contracted(build, [Factor(a), Factor(b, draw(st.booleans()))], draw(some(AXES)))
            case "arrange":
                new = build.at(a, draw(st.permutations(list(dict.fromkeys([*a.axes, *b.axes])))))
            case "look up":
                new = build.by_unit(bench.array(*draw(st.permutations([*a.axes, site]))))
            case "name":
                new = Value(build.named(a.tensor, f"named{step}"), a.axes)
            case "slice":
                at = [draw(st.sampled_from([None, 1])) for _ in a.axes]
                new = Value(
                    build.sliced(a.tensor, at), tuple(axis for axis, position in zip(a.axes, at) if position is None)
                )
            case "stack":
                a, b = build.summed(a, [k]), build.summed(b, [k])
                new = build.apply(op.Stack(), a, b, axes=(k, *dict.fromkeys([*a.axes, *b.axes])))
        values.append(new)
    return bench, {"last": values[-1].tensor, "other": draw(st.sampled_from(values)).tensor}


@generated
@given(programs(), st.booleans())
def test_the_printed_program_gives_what_the_interpreter_does(program, hoist):
    bench, results = program
    actual = bench.run(bench.printed(results, hoist))
    for name, tensor in results.items():
        expected = bench.interpreted(tensor)
        assert np.shape(actual[name]) == expected.shape and actual[name] == pytest.approx(expected)


@generated
@given(programs())
def test_the_fused_program_gives_what_the_interpreter_does(program):
    bench, results = program
    actual = bench.fused(results)
    for name, tensor in results.items():
        expected = bench.interpreted(tensor)
        assert np.shape(actual[name]) == expected.shape and actual[name] == pytest.approx(expected)


@generated
@given(programs())
def test_what_is_needed_runs_once_after_its_operands_and_outside_the_blocks_if_it_can(program):
    bench, results = program
    function = bench.build.function(results)
    schedule = scheduled(function, hoist=True)
    once, each = (
        [tensor for step in steps for tensor in step.tensors] for steps in (schedule.once, schedule.stages[0])
    )
    order = once + each
    assert len(order) == len(set(order)) and set(order) == live(function)
    assert all(source in order[:at] for at, tensor in enumerate(order) for source in tensor.inputs)
    for tensor in order:
        reads = [source.operation.source for source in needed([tensor]) if isinstance(source.operation, op.Read)]
        assert (tensor in each) == (Source.CELLS in reads)


def test_work_on_parameters_alone_is_printed_before_the_block_and_only_once():
    bench = Bench()
    a, b, x = bench.array(k), bench.array(k), bench.array(ROW)
    scaled = [bench.build.map(Arithmetic.MULTIPLY, bench.build.map(Arithmetic.DIVIDE, a, b), x) for _ in range(2)]
    code = bench.printed({"x": bench.build.map(Arithmetic.ADD, *scaled).tensor}, hoist=True)
    before, block = code.split("def block")
    assert (before.count("/"), block.count("/"), block.count("*")) == (1, 0, 1)


def test_sums_that_differ_only_in_their_letters_are_one_tensor():
    bench = Bench()
    table = bench.array(d, e)
    swapped = Value(table.tensor, (e, d))
    assert bench.build.summed(table, [e]).tensor is bench.build.summed(swapped, [d]).tensor
    assert bench.build.summed(table, [e]).tensor is not bench.build.summed(swapped, [e]).tensor
