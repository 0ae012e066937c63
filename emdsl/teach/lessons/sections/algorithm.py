"""The algorithm in a box: only the lines that one iteration needs."""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from sympy import Expr, nsimplify

from emdsl.algebra.indices import array_set, arrays, free, refs
from emdsl.algebra.length import length
from emdsl.algebra.symbols import ROW, Array, Ref
from emdsl.derive.definitions import Definition, inlined
from emdsl.derive.elimination.normal.laplace import Laplace
from emdsl.derive.elimination.operations import Factorise, Kalman, Substitute
from emdsl.derive.updates import Ascent, Formula, Rotation, System
from emdsl.teach.lessons.posteriors import SHORT, Bayes, Solution, Step, definitions_of
from emdsl.teach.lessons.recursions import WIDTH, Recursions
from emdsl.teach.lessons.sections.expectation import goal
from emdsl.teach.lessons.writer import Writer, listed
from emdsl.typeset.blocks import Block, Box, Display, say
from emdsl.typeset.equations import Equation, equal, shorthand
from emdsl.typeset.formulas.shapes import Exponential
from emdsl.typeset.formulas.symbols import COMMA, DOTS, WIDE_GAP, Mark, Math, bracketed, join, word
from emdsl.typeset.gaps import Gaps
from emdsl.typeset.updates import may_leave_domain

Line = tuple[Hashable, list[Equation]]  # with the key of its number


def box(writer: Writer) -> Box:
    end = f"the {writer.objective} stops rising" if writer.is_monotone else "the estimates stop changing"
    e_step, m_step = half_steps(writer)
    return Box((say(f"Choose starting values. Repeat until {end}:"), *e_step, *m_step))


def _m_step(writer: Writer) -> list[Line]:
    solved = writer.updates
    updates = [
        (update, [solved.briefly(update)] if isinstance(update, Formula) else solved.equations(update, goal(writer)))
        for update in solved.effective
    ]
    sums = writer.sums.needed_by(*(equation.sides[1] for _, equations in updates for equation in equations))
    # A sum of squares waits for the parameters in it, until the first update that reads it.
    waiting = [square for square in sums if square in writer.sums.squares]
    m_step: list[Line] = [(d.ref.array, writer.stated(d)) for d in sums if d not in waiting]
    for update, equations in updates:
        due = [d for d in writer.sums.needed_by(*(equation.sides[1] for equation in equations)) if d in waiting]
        waiting = [square for square in waiting if square not in due]
        m_step += [(square.ref.array, writer.stated(square)) for square in due]
        m_step += [(update, equations), *((short, [shorthand(short)]) for short in equations[0].where)]
    return m_step


def half_steps(writer: Writer) -> tuple[list[Block], list[Block]]:
    """Returns the E-step, which may be empty, and the M-step. The page of steps shows them one at a time."""
    m_step = _m_step(writer)
    e_step = _needed(writer, m_step)
    laplace = writer.derivation.e_step.laplace
    blocks = list(_finding_the_mode(writer, laplace)) if laplace else []
    if e_step:
        is_scaled = any(equation.over for _, equations in e_step for equation in equations)
        e_step = [line for line in e_step if not laplace or line not in _for_the_mode(writer, laplace)]
        scaled = say("E-step, at the current values; {} is scaled to sum to one over the classes:", (Mark("∝"),))
        blocks += [scaled if is_scaled else say("E-step, at the current values:"), *_displays(writer, e_step)]
    order = ", in this order:" if sum(not isinstance(key, Definition) for key, _ in m_step) > 1 else ":"
    return blocks, [say(writer.maximising + order), *_displays(writer, m_step)]


def _for_the_mode(writer: Writer, laplace: Laplace) -> list[Line]:
    """Returns the lines of the slope and the precision, which each of Newton's steps needs."""
    parts = (*laplace.system.gathered(laplace.solution), *laplace.system.gathered(laplace.system.factorise))
    slopes = [writer.posteriors.definition(part) for part in parts if part.value != 0]
    lines: list[Line] = [(slope.ref.array, writer.stated(slope)) for slope in slopes]
    return [*_needed(writer, lines), *lines]


def _finding_the_mode(writer: Writer, laplace: Laplace) -> Iterator[Block]:
    sentence = "Find the mode {} at the current values. Each Newton step adds the inverse precision times the slope:"
    yield say(sentence, _shown(writer, laplace.modes.values()))
    yield from _displays(writer, _for_the_mode(writer, laplace))


def _displays(writer: Writer, lines: list[Line]) -> Iterator[Display]:
    for key, equations in lines:
        number = writer.numbers.get(key.ref.array if isinstance(key, Definition) else key)
        joining = word("and ") if isinstance(key, System) else ()
        for equation in equations:
            display = writer.display(equation, number if equation is equations[-1] else None)
            lead = _lead(writer, key, equations) if equation is equations[0] else joining
            yield replace(display, math=(*lead, *display.math, *_proviso(writer, key, equation)))
        if isinstance(key, Solution):
            yield Display(_solving(writer, key))
        if isinstance(key, System) and (others := writer.updates.unprinted(key)):
            yield Display((*word("and likewise for "), *join(map(writer.show, others), COMMA)))


def _shown(writer: Writer, refs: Iterable[Ref]) -> Math:
    return join((writer.show.tensor(ref, [index for index in ref.indices if not index.is_unit]) for ref in refs), COMMA)


def _solving(writer: Writer, step: Solution) -> Math:
    shown = partial(_shown, writer)
    if isinstance(step.operation, Kalman):
        return (*writer.show(WIDTH), *word(": a very large variance, which stands for the flat start"))
    if isinstance(step.operation, Factorise):
        return (*shown(step.results[1:]), *word(": entries of the inverse of the precision"))
    vectors = (definition.ref for definition in step.definitions if definition.value != 0)
    return (*shown(step.results), *word(": that inverse times "), *shown(vectors))


def _lead(writer: Writer, update: Hashable, equations: list[Equation]) -> Math:
    if any(ref.array == update and ROW + 1 in ref.indices for ref in refs(equations[0].sides[1])):
        return word("backwards, ")
    if not isinstance(update, System):
        return word("where ") if isinstance(update, Definition) else ()
    verb = "take{s} a Newton step towards" if update.on_rows else "solve{s}"
    verb = "climb{s} the log-likelihood, towards" if isinstance(update, Ascent) else verb
    verb = verb if all(equation.sides[-1] == 0 for equation in equations) else "climb{s}, in {its} domain, by"
    if isinstance(update, Rotation):
        verb = "turn{s} in pairs of columns, by" if update.weights is None else "become{s} eigenvectors, by"
    unknowns = [writer.show(equation.sides[0].args[1]) for equation in equations]
    if len(unknowns) == 1 and free(update.entries[0]) <= set(update.batch):
        return (*unknowns[0], *word(f" {verb.format(s='s', its='its')} "))
    unknowns += [DOTS] if writer.updates.unprinted(update) else []
    subject = bracketed(unknowns, "()") if unknowns[1:] else (*word("all the "), *unknowns[0])
    return (*subject, *word(f" together {verb.format(s='', its='their')} "))


def _proviso(writer: Writer, update: Hashable, equation: Equation) -> Math:
    if isinstance(update, System) and (kept := writer.updates.kept_in(update, equation)):
        names = writer.names(formula.target.array for formula in kept)
        return (Mark(","), WIDE_GAP, *word("with "), *names, *word(f" from {writer.cite(*kept)}"))
    if not isinstance(update, Formula) or not may_leave_domain(writer.updates.as_told(update)):
        return ()
    ends = (("at least ", update.target.array.low), ("at most ", update.target.array.high))
    limits = [(*word(said), *writer.show(nsimplify(end))) for said, end in ends if math.isfinite(end)]
    return (Mark(","), WIDE_GAP, *word("but "), *listed(limits))


def _needed(writer: Writer, m_step: list[Line]) -> list[Line]:
    """Returns the lines of the E-step that the M-step reads, directly or not."""
    wanted, needed = _read_by(m_step), list[Line]()
    for step in reversed(writer.posteriors.steps):
        given = step.results if isinstance(step, Solution) else [definition.ref for definition in definitions_of(step)]
        if wanted.isdisjoint(ref.array for ref in given):
            continue
        lines = list(_briefly(writer, step, wanted))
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
            precision, shift, _, _, *parts, count = step.definitions
            if not step.normal_law:
                yield from map(stated, (precision, shift))
            yield from ((arrays(equation.sides[0])[0], [equation]) for equation in step.equations())
            yield from map(stated, [*parts, count] if count.ref.array in wanted else parts)
        case Bayes() if step.total.ref.array not in wanted:  # a class further out may need the sum
            r, weight = step.posterior.ref, _inlined(writer, step.weight.value)
            yield r.array, writer.by_case(equal(r, weight, relations="∝", over=step.classes))
        case Recursions():
            for _ in step.definitions:  # they read each other in both directions
                wanted = wanted.union(*(array_set(d.value) for d in step.definitions if d.ref.array in wanted))
            yield from (stated(definition) for definition in step.definitions if definition.ref.array in wanted)
        case Solution(operation=Kalman() as kalman):
            if not kalman.like:
                yield step, []
            yield from _briefly(writer, writer.posteriors.spelt[kalman], wanted)
        case Solution():
            yield from (stated(part) for part in step.definitions if part.value != 0)
            yield step, []
        case _:
            yield from map(stated, step.definitions)


def _inlined(writer: Writer, expr: Expr) -> Expr:
    shorthands = (short for short in writer.posteriors.shorthands if not isinstance(short.value, Exponential))
    plain = inlined(writer.posteriors.inner.without_gains(expr), *shorthands)
    return plain if length(plain) <= SHORT else expr
