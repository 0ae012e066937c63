"""Latents that are to be integrated numerically, recast as a class whose values are nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import sympy
from sympy import Expr

from emdsl.algebra.indices import all_indices, arrays, free, holds, replaced, total, walk
from emdsl.algebra.nodes import Delta, Masked, Seen
from emdsl.algebra.plates import columns_of, unit_of
from emdsl.algebra.separate import separate
from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref, Role, ordered, size_symbol
from emdsl.derive.joint import Class, Continuous, Joint, Term
from emdsl.errors import ModelError, listing
from emdsl.language.laws import Dirichlet, index_over
from emdsl.language.model.ir import Model
from emdsl.language.model.limits import MAX_INTEGRATED
from emdsl.language.model.thresholds import is_jump


@dataclass(frozen=True, kw_only=True)
class Nodes(Class):
    """For all such latents of one plate. The arrays have the node first, and `batch` last."""

    name: str
    values: Mapping[Continuous, Ref] = field(compare=False)
    log_weight: Ref
    batch: tuple[Index, ...]  # there is a rule for each value of these
    obstacle: Expr  # the term that is in the way of an exact posterior
    terms: tuple[Term, ...] = field(compare=False)  # of the log joint, with only the outer latents at their nodes

    @property
    def is_shared(self) -> bool:
        return not any(index.is_unit for index in self.batch)

    @property
    def own_terms(self) -> list[Term]:
        return [self.placed(term) for term in self.terms if any(term.owner is u.variable for u in self.values)]

    def placed(self, term: Term) -> Term:
        body = term.body
        for unknown, value in self.values.items():
            body = unknown.replaced_by(value, body)
        is_answer = self.is_shared and any(unknown.variable.array in term.owner.parents for unknown in self.values)
        is_answer &= term.owner.kind == "observed"
        return replace(term, body=_by_answer(term, body) if is_answer else body)


def _by_answer(term: Term, body: Expr) -> Expr:
    """Writes a term as a sum over its item's values, unless it separates as it is. The rows then only count."""
    cell, states = term.owner.entry, term.owner.states
    assert states
    pieces = separate(body, lambda expr: holds(expr, cell.array), lambda expr: bool(arrays(expr, "param", "const")))
    if all(piece.mixed == 1 and not arrays(piece.mask, "param", "const") for piece in pieces):
        return body
    is_seen, value = body.has(Seen(cell)), index_over(states[1], body, *term.plates) + states[0] - 1
    for_answer = Delta(cell, value) * replaced(replaced(body, {Seen(cell): sympy.S.One}), {cell: value})
    return total(Masked(Seen(cell), for_answer) if is_seen else for_answer, *free(value))


def as_nodes(model: Model, joint: Joint, obstacles: Mapping[Continuous, Expr], may_share: bool) -> list[Nodes]:
    """Returns nodes for these unknowns, each of which comes with the term in its way. The outermost are first."""
    all_nodes, terms = list[Nodes](), list(joint.terms)
    for plates in sorted(dict.fromkeys(unknown.plates for unknown in obstacles), key=len):
        unknowns = [unknown for unknown in joint.continuous if unknown in obstacles and unknown.plates == plates]
        _check(model, unknowns, terms)
        is_shared = may_share and len(obstacles) == 1 and _has_only_answers(model, joint, unknowns[0])
        given = _given(joint, all_nodes, unknowns, terms)
        batch = given if is_shared else (*ordered([*given, *columns_of(plates)]), unit_of(plates))
        all_nodes.append(_nodes(unknowns, batch, terms, obstacles[unknowns[0]], "const" if is_shared else "posterior"))
        terms = list(map(all_nodes[-1].placed, terms))
    return all_nodes


def _nodes(
    unknowns: list[Continuous], batch: tuple[Index, ...], terms: list[Term], obstacle: Expr, role: Role
) -> Nodes:
    name, taken = "_".join(unknown.array.name for unknown in unknowns), all_indices(*(term.body for term in terms))
    letter = next(
        candidate for candidate in ("q", "v", "w", f"q{len(taken)}") if candidate not in {index.name for index in taken}
    )
    index, values = Index(letter, size_symbol(f"#nodes {name}"), "class", name), {}
    for unknown in unknowns:
        array = Array(
            f"#at {unknown.array.name}",
            role,
            unknown.array.low,
            unknown.array.high,
            Look(unknown.array.name, accent="tilde"),
        )
        values[unknown] = array[(index, *filter(None, [unknown.axis]), *batch)]
    return Nodes(
        variable=unknowns[0].variable,
        entry=unknowns[0].entry,
        index=index,
        plates=unknowns[0].plates,
        name=name,
        values=values,
        log_weight=Array(f"#log weights {name}", role, look=Look("ω", is_log=True))[(index, *batch)],
        batch=batch,
        obstacle=obstacle,
        terms=tuple(terms),
    )


def _given(joint: Joint, outer: Sequence[Nodes], unknowns: list[Continuous], terms: list[Term]) -> tuple[Index, ...]:
    """Returns the classes further out, on which the posterior may depend."""
    plates, latents = set(unknowns[0].plates), [unknown.array for unknown in unknowns]
    held = [term for term in terms if holds(term.body, *latents)]
    classes = {c.index for c in (*joint.classes, *outer) if set(c.plates) <= plates}
    met = {index for term in held for index in term.indices if index.kind == "class"}
    has_inner = met - classes or any(set(arrays(term.body, "latent")) - set(latents) for term in held)
    return ordered(classes if has_inner else met)


def _has_only_answers(model: Model, joint: Joint, unknown: Continuous) -> bool:
    """Tells whether a latent is one number of a row that only items reveal, so that rows can share a grid."""
    if unknown.plates != (ROW,) or unknown.axis:
        return False
    for term in (term for term in joint.terms if holds(term.body, unknown.array)):
        is_item = term.owner.kind == "observed" and term.owner.states and not term.owner.censoring
        others = set(arrays(term.body, "data", "latent")) - {unknown.array, term.owner.array}
        if (
            others
            or any(index.follows_row for index in term.indices)
            or not (is_item or term.owner is unknown.variable)
        ):
            return False
    return True


def _check(model: Model, unknowns: list[Continuous], terms: list[Term]) -> None:
    for unknown in unknowns:
        variable, refusal = (
            unknown.variable,
            f"{unknown.variable.name} has no exact posterior, and cannot be integrated",
        )
        assert variable.law
        if any(isinstance(law, Dirichlet) for law in variable.law.branches):
            raise ModelError(
                variable.span, f"{refusal} over a simplex", "Pass a normal latent through softmax instead."
            )
        if free(variable.law.support.low) or free(variable.law.support.high):
            raise ModelError(variable.span, f"{refusal} between bounds that vary", "Use constants for the bounds.")
        for term in terms:
            if term.owner.kind == "observed" and any(holds(e, variable.array) for e in _edges(term)):
                raise ModelError(term.owner.span, f"{refusal}, since it bounds the values of {term.owner.name}")
            if any(is_jump(node) and holds(node, unknown.array) for node in walk(term.body)):
                cause = f"{refusal} across the jump that this line puts into its density"
                raise ModelError(term.owner.span, cause, "Give the cases one support.")
    check_dimensions(
        unknowns, sum(model.known_size(latent.axis.size) or 1 if latent.axis else 1 for latent in unknowns)
    )


def _edges(term: Term) -> list[Expr]:
    laws = term.owner.law.branches if term.owner.law else ()
    return [edge for law in laws for edge in (law.support.low, law.support.high)]


def check_dimensions(unknowns: Sequence[Continuous], count: int) -> None:
    if count > MAX_INTEGRATED:
        names = listing(unknown.variable.name for unknown in unknowns)
        cause = (
            f"{names} would have to be integrated numerically in {count} dimensions, and the limit is {MAX_INTEGRATED}"
        )
        raise ModelError(unknowns[-1].variable.span, cause, "The nodes multiply with each dimension. Use fewer.")
