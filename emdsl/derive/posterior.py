"""The E-step: unknowns are summed or integrated out from the innermost plate outwards."""

import math
from dataclasses import dataclass

from sympy import Expr, S

from emdsl.algebra.indices import arrays, free, holds
from emdsl.algebra.symbols import GROUP, ROW, Index, Look, Ref, ordered
from emdsl.derive import conjugate, gaussian
from emdsl.derive.joint import Class, Continuous, Joint, Term
from emdsl.derive.steps import Chain, Definition, Enumeration, Names, Step, collect, unit_of
from emdsl.errors import ModelError
from emdsl.model.ir import Model


@dataclass(frozen=True)
class Posterior:
    steps: tuple[Step, ...]
    loglik: Definition  # of one row, or of one group
    weights: tuple[Definition, ...]  # joint posteriors, outermost first, where a conditional one is not yet that

    def weight(self, classes: set[Index]) -> Expr:
        """A posterior over these class indices, and perhaps over more."""
        for step in self.steps:
            if isinstance(step, Chain) and step.state.previous in classes:
                return step.pair * self.weight(_outer(step))
            if isinstance(step, Enumeration | Chain) and classes & {c.index for c in step.classes}:
                joint = (weight.ref for weight in self.weights if weight.ref.indices[0] == step.classes[0].index)
                return next(joint, step.conditional)
        return S.One


def _outer(step: Enumeration | Chain) -> set[Index]:
    return {i for i in free(step.conditional) if i.kind == "class"} - {c.index for c in step.classes}


def _both(step: Enumeration | Chain, further: Posterior) -> tuple[Index, ...]:
    """The indices of the step's own posterior, and any more that the classes further out bring."""
    own = step.conditional.indices
    more = ordered(index for index in free(further.weight(_outer(step))) if index.kind == "class" and index not in own)
    return (*own[:-1], *more, own[-1])


def posterior(model: Model, joint: Joint, names: Names) -> Posterior:
    terms, steps = list(joint.terms), list[Step]()
    classes, continuous = list(joint.classes), list(joint.continuous)
    step: Step
    levels = dict.fromkeys([unknown.plates for unknown in continuous] + [c.plates for c in classes])
    for plates in sorted(levels, key=len, reverse=True):
        while here := sorted((u for u in continuous if u.plates == plates), key=lambda u: not _is_real(u)):
            stack = _coupled(here, terms) if _is_real(here[0]) else here[:1]
            _check_exact(stack[0], [t for t in terms if holds(t.body, *(u.array for u in stack))], classes, continuous)
            if _is_real(stack[0]):
                step, terms = gaussian.eliminate(model, stack, terms, names)
            else:
                step, terms = conjugate.eliminate(model, stack[0], terms, names)
            steps.append(step)
            continuous = [unknown for unknown in continuous if unknown not in stack]
        for in_chain in (False, True):
            if found := [c for c in classes if c.plates == plates and bool(c.previous) == in_chain]:
                indices = {index for c in found for index in (c.index, c.previous)}
                mine = [term for term in terms if term.indices & indices or in_chain and term.is_transition]
                _check_exact(found[0], mine, classes, continuous)
                step = (_chain if in_chain else _enumerate)(model, found, mine, names)
                steps.append(step)
                terms = [term for term in terms if term not in mine]
                terms.append(Term(found[0].variable, plates, (), step.evidence))
                classes = [c for c in classes if c not in found]

    top = (GROUP,) if GROUP in joint.row else (ROW,)
    result = Posterior(tuple(steps), names.define("loglik", Look("ℓ"), collect(model, terms, top), top), ())
    for step in reversed(steps):
        if isinstance(step, Enumeration | Chain) and (outer := _outer(step)):
            name = f"joint_{step.conditional.array.name}"
            weight = Definition(
                names.array(name, "posterior", Look("w"), True)[_both(step, result)],
                step.conditional * result.weight(outer),
            )
            result = Posterior(result.steps, result.loglik, (*result.weights, weight))
    return result


def _is_real(unknown: Continuous) -> bool:
    return (unknown.array.low, unknown.array.high) == (-math.inf, math.inf)


def _coupled(unknowns: list[Continuous], terms: list[Term]) -> list[Continuous]:
    """The first unknown, and the real ones that share a term with it, directly or not."""
    found = {unknowns[0].array}
    for _ in unknowns:
        for term in terms:
            if holds(term.body, *found):
                found |= {u.array for u in unknowns if _is_real(u) and holds(term.body, u.array)}
    return [unknown for unknown in unknowns if unknown.array in found]


def _check_exact(
    unknown: Class | Continuous, terms: list[Term], classes: list[Class], continuous: list[Continuous]
) -> None:
    """What remains after an elimination must be a table over classes further out, for the rest to be exact."""
    name, is_normal = unknown.variable.name, isinstance(unknown, Continuous) and _is_real(unknown)
    for term in terms:
        met: list[Class | Continuous] = [c for c in classes if c.index in term.indices]
        met += [u for u in continuous if u.array in arrays(term.body, "latent")]
        for other in met:
            if isinstance(other, Class):
                exact = set(other.plates) <= set(unknown.plates)
            else:
                exact = other is unknown or is_normal and other.plates == unknown.plates
            if not exact:
                first, second = (_described(u) for u in (unknown, other))
                cause = f"{first} and {second} are coupled here, and emdsl has no exact E-step for that"
                fix = f"Remove {name} or {other.variable.name} from this line. docs/exact.md lists what is exact."
                raise ModelError(term.owner.span, cause, fix)


def _described(unknown: Class | Continuous) -> str:
    variable = unknown.variable
    if variable.kind == "observed":
        return f"the missing cells of {variable.name}"
    return f"the {'class' if isinstance(unknown, Class) else 'continuous latent'} {variable.name}" + (
        f" (per {variable.group})" if variable.group else ""
    )


def _tables(classes: list[Class], value: Expr, names: Names, beside: Expr = S.One) -> tuple[Definition, Ref, Ref]:
    """The log joint with the summed indices first, its posterior, and its evidence."""
    summed, plates = [c.index for c in classes], classes[0].plates
    unit, name = unit_of(plates), "_".join(dict.fromkeys(c.variable.name for c in classes))
    given = {*free(value), *free(beside), *plates} - {*summed, classes[0].previous, ROW}
    others = (*(index for index in ordered(given) if not index.follows_row), unit)
    suffix = f"_{name}" if "r" in names.taken else ""
    log_joint = names.array(f"log_joint{suffix}", "posterior", Look("s"))[(*summed, *others)]
    conditional = names.array(f"r{suffix}", "posterior", Look("r"), True)[(*summed, *others)]
    return (
        Definition(log_joint, value),
        conditional,
        names.array(f"log_sum{suffix}", "posterior", Look("c", is_log=True))[others],
    )


def _enumerate(model: Model, classes: list[Class], terms: list[Term], names: Names) -> Enumeration:
    return Enumeration(tuple(classes), *_tables(classes, collect(model, terms, classes[0].plates), names))


def _chain(model: Model, classes: list[Class], terms: list[Term], names: Names) -> Chain:
    (state,) = classes
    k, j = state.index, state.previous
    assert j
    moves = [term for term in terms if term.is_transition]
    transition = collect(model, moves, state.plates)
    emission = collect(model, [term for term in terms if term not in moves], state.plates)
    log_joint, conditional, evidence = _tables(classes, emission, names, transition)
    others = conditional.indices[1:]
    by_row = any(index == ROW or index.follows_row for index in free(transition))
    log_transition = names.array("log_transition", "posterior", Look("t", is_log=True))[
        (j, k, *others[: None if by_row else -1])
    ]
    return Chain(
        state,
        log_joint,
        Definition(log_transition, transition),
        conditional,
        evidence,
        names.array("pair", "posterior", Look("ξ"), True)[(j, k, *others)],
        names.array("path", "posterior", Look("v"))[others],
    )
