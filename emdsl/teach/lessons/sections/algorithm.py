"""The algorithm in a box: only the lines that one iteration needs."""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from sympy import Expr, nsimplify

from emdsl.algebra.indices import array_set, arrays
from emdsl.algebra.length import length
from emdsl.algebra.symbols import Array, Ref
from emdsl.derive.definitions import Definition, inlined
from emdsl.derive.elimination.operations import Factorise, Kalman, Substitute
from emdsl.derive.updates import Ascent, Formula, Rotation, System
from emdsl.teach.lessons.posteriors import SHORT, Bayes, Solution, Step, definitions_of
from emdsl.teach.lessons.recursions import Recursions
from emdsl.teach.lessons.sections.expectation import goal
from emdsl.teach.lessons.writer import Writer, listed
from emdsl.typeset.blocks import Block, Box, Display, ask, say
from emdsl.typeset.equations import Equation, equal
from emdsl.typeset.formulas.phrases import Exponential
from emdsl.typeset.formulas.symbols import COMMA, WIDE_GAP, Mark, Math, join, word
from emdsl.typeset.gaps import Gaps
from emdsl.typeset.updates import may_leave_domain

Line = tuple[Hashable, list[Equation]]  # with the key of its number


def algorithm(writer: Writer) -> Iterator[Block]:
    yield ask("Put the algorithm together.")
    yield box(writer)


def box(writer: Writer) -> Box:
    e_step, m_step = half_steps(writer)
    return Box((say(f"Choose starting values. Repeat until the {writer.objective} stops rising:"), *e_step, *m_step))


def half_steps(writer: Writer) -> tuple[list[Block], list[Block]]:
    """Returns the E-step, which may be empty, and the M-step. The page of steps shows them one at a time."""
    solved = writer.updates
    updates = [
        (update, [solved.assignment(update)] if isinstance(update, Formula) else solved.equations(update, goal(writer)))
        for update in solved.effective
    ]
    sums = writer.sums.needed_by(*(equation.sides[1] for _, equations in updates for equation in equations))
    m_step: list[Line] = [*((statistic.ref.array, writer.stated(statistic)) for statistic in sums), *updates]
    e_step = _needed(writer, m_step)

    blocks: list[Block] = []
    if e_step:
        is_scaled = any(equation.over for _, equations in e_step for equation in equations)
        scaled = say("E-step, at the current values; {} is scaled to sum to one over the classes:", (Mark("∝"),))
        blocks += [scaled if is_scaled else say("E-step, at the current values:"), *_displays(writer, e_step)]
    return blocks, [say("M-step, in this order:" if m_step[1:] else "M-step:"), *_displays(writer, m_step)]


def _displays(writer: Writer, lines: list[Line]) -> Iterator[Display]:
    for key, equations in lines:
        for equation in equations:
            display = writer.display(equation, writer.numbers.get(key) if equation is equations[-1] else None)
            yield replace(display, math=(*_lead(writer, key, equation), *display.math, *_bounds(writer, key)))
        if isinstance(key, Solution):
            yield Display(_solving(writer, key))
        if isinstance(key, System) and (others := writer.updates.unprinted(key)):
            yield Display((*word("and likewise for "), *join(map(writer.show, others), COMMA)))


def _solving(writer: Writer, step: Solution) -> Math:
    def shown(refs: Iterable[Ref]) -> Math:
        tensors = (writer.show.tensor(ref, [index for index in ref.indices if not index.is_unit]) for ref in refs)
        return join(tensors, COMMA)

    if isinstance(step.operation, Kalman):
        return (*shown(step.results), *word(": by the Kalman filter and smoother, from a flat start"))
    if isinstance(step.operation, Factorise):
        laplace = writer.derivation.e_step.laplace
        where = (*word(", at the mode "), *shown(laplace.modes.values())) if laplace else ()
        return (*shown(step.results[1:]), *word(": this precision's inverse"), *where)
    vectors = (definition.ref for definition in step.definitions)
    return (*shown(step.results), *word(": that inverse times "), *shown(vectors))


def _lead(writer: Writer, update: Hashable, equation: Equation) -> Math:
    if not isinstance(update, System):
        return ()
    verb = "takes a Newton step towards" if update.on_rows else "solves"
    verb = verb if equation.sides[-1] == 0 else "climbs, in its domain, by"
    if isinstance(update, Ascent):
        verb = "takes a Newton step on the log-likelihood, towards" if equation.sides[-1] == 0 else verb
    if isinstance(update, Rotation):
        verb = "turns in pairs of columns, by" if update.weights is None else "becomes eigenvectors, by"
    return (*writer.show(equation.sides[0].args[1]), *word(f" {verb} "))


def _bounds(writer: Writer, update: Hashable) -> Math:
    if not isinstance(update, Formula) or not may_leave_domain(update):
        return ()
    ends = (("at least ", update.target.array.low), ("at most ", update.target.array.high))
    limits = [(*word(said), *writer.show(nsimplify(end))) for said, end in ends if math.isfinite(end)]
    return (Mark(","), WIDE_GAP, *word("but "), *listed(limits))


def _needed(writer: Writer, m_step: list[Line]) -> list[Line]:
    """Returns the lines of the E-step that the M-step reads, directly or not."""
    wanted, needed = _read_by(m_step), list[Line]()
    idle = {given.ref.array for step in writer.posteriors.spelt if isinstance(step, Kalman) for given in step.idle}
    for step in reversed(writer.posteriors.steps):
        given = step.results if isinstance(step, Solution) else [definition.ref for definition in definitions_of(step)]
        if wanted.isdisjoint(ref.array for ref in given):
            continue
        lines = [line for line in _briefly(writer, step, wanted) if line[0] not in idle]
        if isinstance(step, Solution) and isinstance(step.operation, Substitute):
            wanted.add(step.operation.system.log_det.array)
        wanted |= _read_by(lines)
        needed += reversed(lines)
    return needed[::-1]


def _read_by(lines: list[Line]) -> set[Array]:
    return {array for _, equations in lines for equation in equations for array in array_set(equation.sides[1])}


def _briefly(writer: Writer, step: Step, wanted: set[Array]) -> Iterator[Line]:
    def stated(definition: Definition) -> Line:
        return definition.ref.array, writer.stated(replace(definition, value=_inlined(writer, definition.value)))

    match step:
        case Definition():
            yield stated(step)
        case Gaps():
            yield from [] if step.normal_law else map(stated, step.definitions[:2])
            yield from ((arrays(equation.sides[0])[0], [equation]) for equation in step.equations())
            yield from map(stated, step.definitions[4 : None if step.count.ref.array in wanted else -1])
        case Bayes() if step.total.ref.array not in wanted:  # a class further out may need the sum
            r, weight = step.posterior.ref, _inlined(writer, step.weight.value)
            yield r.array, writer.by_case(equal(r, weight, relations="∝", over=step.classes))
        case Recursions():
            idle = [evidence for evidence in step.evidence if evidence.ref.array not in wanted]
            yield from (stated(definition) for definition in step.definitions if definition not in idle)
        case Solution():
            yield from (*map(stated, step.definitions), (step, []))
        case _:
            yield from map(stated, step.definitions)


def _inlined(writer: Writer, expr: Expr) -> Expr:
    shorthands = (short for short in writer.posteriors.shorthands if not isinstance(short.value, Exponential))
    plain = inlined(expr, *shorthands)
    return plain if length(plain) <= SHORT else expr
