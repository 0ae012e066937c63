"""Latents that are to be integrated numerically, recast as a class whose values are nodes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import sympy
from sympy import Expr

from emdsl.algebra.indices import all_indices, arrays, free, holds, refs, replaced, total, walk
from emdsl.algebra.nodes import Delta, Masked, Seen
from emdsl.algebra.plates import columns_of, unit_of
from emdsl.algebra.separate import separate
from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref, Role, ordered, size_symbol
from emdsl.derive.joint import Class, Continuous, Joint, Term
from emdsl.errors import ModelError, listing
from emdsl.language.laws import Dirichlet, Point, index_over
from emdsl.language.model.ir import Model
from emdsl.language.model.limits import MAX_INTEGRATED
from emdsl.language.model.thresholds import is_jump

MOST_JOINT = 3  # dimensions, up to which one adaptive grid is quicker than integrals within an integral


@dataclass(frozen=True, kw_only=True)
class Nodes(Class):
    """For unknowns of one plate that are integrated together. The arrays have the node first, and `batch` last."""

    name: str
    values: Mapping[Continuous, Ref] = field(compare=False)
    log_weight: Ref
    batch: tuple[Index, ...]  # there is a rule for each value of these
    obstacle: Expr  # the term that is in the way of an exact posterior
    terms: tuple[Term, ...] = field(compare=False)  # of the log joint, with only the outer latents at their nodes
    is_factor: bool = False  # of an integral that has been parted

    @property
    def has_cells(self) -> bool:
        return any(unknown.variable.kind == "observed" for unknown in self.values)

    @property
    def has_no_formula(self) -> bool:
        """Whether the obstacle is one. The missing cell of a group gets nodes even if it is normal."""
        return all(unknown.variable.unit == unknown.variable.held_by for unknown in self.values)

    @property
    def has_mixed_prior(self) -> bool:
        """Whether the unknowns' own laws depend on a latent that is integrated first, as a t's does on its scale."""
        mine = {unknown.array for unknown in self.values}
        terms = (term for term in self.terms if any(term.owner is unknown.variable for unknown in self.values))
        return any(set(arrays(term.body, "latent")) - mine for term in terms)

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
        placed = replace(term, body=_by_answer(term, body) if is_answer else body)
        if (place := self.place_in(body)) is None or self.plates[-1] in term.plates:
            return placed
        # The term counts with the one entry that it reads.
        return replace(term, plates=(*term.plates, self.plates[-1]), body=_only_at(self.plates[-1], place, placed.body))

    def place_in(self, *exprs: Expr) -> Expr | None:
        """Returns the entry that some formulas read, if the latent's entries are integrated apart."""
        apart = [value.array for unknown, value in self.values.items() if unknown.is_apart]
        entries = (ref for expr in exprs for ref in refs(expr) if ref.array in apart)
        return next((ref.indices[1 + self.batch.index(self.plates[-1])] for ref in entries), None)


def _only_at(column: Index, place: Expr, body: Expr) -> Expr:
    """Multiplies a term by the indicator that the column is at this place, under any mask and any sum."""
    if isinstance(body, Masked):
        return Masked(body.args[0], _only_at(column, place, body.args[1]))
    return Delta(column, place) * body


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
    all_nodes, terms, parts = list[Nodes](), list(joint.terms), list[list[Continuous]]()
    may_share &= all(_has_only_answers(joint, unknown, obstacles) for unknown in obstacles)
    for plates in sorted(dict.fromkeys(unknown.plates for unknown in obstacles), key=len):
        unknowns = [unknown for unknown in joint.continuous if unknown in obstacles and unknown.plates == plates]
        _check(unknowns, terms)
        is_worth_it = may_share and len(unknowns) > 2 or _dimensions(model, unknowns) > MOST_JOINT
        parts += _factorised(joint, unknowns) if is_worth_it else [unknowns]
    is_shared = may_share and len(parts) == len(obstacles)
    for unknowns in parts:
        check_dimensions(unknowns, _dimensions(model, [u for u in unknowns if u.variable.kind == "latent"]))
        plates, given = unknowns[0].plates, _given(joint, all_nodes, unknowns, terms)
        batch = ordered([*given, *columns_of(plates), *([] if is_shared else [unit_of(plates)])])
        nodes = _nodes(unknowns, batch, terms, obstacles[unknowns[0]], "const" if is_shared else "posterior")
        is_one_of_several = sum(part[0].plates == plates for part in parts) > 1
        is_factor = unknowns[0].is_apart or is_one_of_several and not _has_inner(joint.classes, unknowns, terms)
        all_nodes.append(replace(nodes, is_factor=is_factor))
        terms = list(map(all_nodes[-1].placed, terms))
    return all_nodes


def _dimensions(model: Model, unknowns: Sequence[Continuous]) -> int:
    return sum(model.known_size(unknown.axis.size) or 1 if unknown.axis else 1 for unknown in unknowns)


def _factorised(joint: Joint, unknowns: list[Continuous]) -> list[list[Continuous]]:
    """Parts the unknowns of a plate into general ones, which come first, and sets that are independent given those."""
    by_array = {unknown.array: unknown for unknown in unknowns}
    held = [term for term in joint.terms if holds(term.body, *by_array)]
    if _has_inner(joint.classes, unknowns, held):
        return [unknowns]
    meetings = {frozenset(by_array[array] for array in arrays(term.body, "latent")) for term in held}
    partners = {u: set().union(*(meeting for meeting in meetings if u in meeting)) for u in unknowns}
    ranked = sorted(unknowns, key=lambda unknown: -len(partners[unknown]))
    for general in (set(ranked[:count]) for count in range(len(unknowns) - 1)):
        parts = _connected(partners[unknown] - general for unknown in unknowns if unknown not in general)
        if len(parts) > 1:
            return [[unknown for unknown in unknowns if unknown in part] for part in (general, *parts) if part]
    return [unknowns]


def _connected(sets: Iterable[set[Continuous]]) -> list[set[Continuous]]:
    """Joins the sets that overlap."""
    parts = list[set[Continuous]]()
    for linked in sets:
        parts = [*(p for p in parts if not p & linked), linked.union(*(p for p in parts if p & linked))]
    return parts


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
    held = (term for term in terms if holds(term.body, *(unknown.array for unknown in unknowns)))
    if _has_inner([*joint.classes, *outer], unknowns, terms):
        return ordered(c.index for c in (*joint.classes, *outer) if set(c.plates) <= set(unknowns[0].plates))
    return ordered(index for term in held for index in term.indices if index.kind == "class")


def _has_inner(classes: Sequence[Class], unknowns: list[Continuous], terms: list[Term]) -> bool:
    """Tells whether the terms that hold the unknowns have another unknown, which is eliminated before them."""
    inner = {c.index for c in classes if not set(c.plates) <= set(unknowns[0].plates)}
    inner |= {c.previous for c in classes if c.previous}
    latents = {unknown.array for unknown in unknowns}
    held = (term for term in terms if holds(term.body, *latents))
    return any(term.indices & inner or set(arrays(term.body, "latent")) - latents for term in held)


def _has_only_answers(joint: Joint, unknown: Continuous, integrated: Collection[Continuous]) -> bool:
    """Tells whether a latent is one number of a row that only items reveal, so that rows can share a grid."""
    plates = unknown.plates[:-1] if unknown.is_apart else unknown.plates
    if plates != (ROW,) or unknown.axis or unknown.variable.kind != "latent":
        return False
    for term in (term for term in joint.terms if holds(term.body, unknown.array)):
        is_item = term.owner.kind == "observed" and term.owner.states and not term.owner.censoring
        others = set(arrays(term.body, "data", "latent")) - {term.owner.array, *(u.array for u in integrated)}
        if others or any(index.follows_row for index in term.indices):
            return False
        if not is_item and all(term.owner is not other.variable for other in integrated):
            return False
    return True


def _check(unknowns: list[Continuous], terms: list[Term]) -> None:
    for unknown in unknowns:
        variable = unknown.variable
        what = variable.name if variable.kind == "latent" else f"a missing cell of {variable.name}"
        refusal = f"{what} has no exact posterior, and cannot be integrated"
        assert variable.law
        if variable.has_branch(Dirichlet):
            fix = "Pass a normal latent through softmax instead." if variable.kind == "latent" else "Remove its row."
            raise ModelError(variable.span, f"{refusal} over a simplex", fix)
        if variable.kind == "observed" and variable.has_branch(Point):
            fix = "Write it as two lines: a yes or no for the point, and the amount, which is missing where that is."
            raise ModelError(variable.span, f"{refusal} over a distribution with a point mass", fix)
        if free(variable.law.support.low) or free(variable.law.support.high):
            raise ModelError(variable.span, f"{refusal} between bounds that vary", "Use constants for the bounds.")
        for term in terms:
            if term.owner.kind == "observed" and any(holds(e, variable.array) for e in _edges(term)):
                raise ModelError(term.owner.span, f"{refusal}, since it bounds the values of {term.owner.name}")
            if any(is_jump(node) and holds(node, unknown.array) for node in walk(term.body)):
                cause = f"{refusal} across the jump that this line puts into its density"
                raise ModelError(term.owner.span, cause, "Give the cases one support.")


def _edges(term: Term) -> list[Expr]:
    laws = term.owner.law.branches if term.owner.law else ()
    return [edge for law in laws for edge in (law.support.low, law.support.high)]


def check_dimensions(unknowns: Sequence[Continuous], count: int) -> None:
    if count > MAX_INTEGRATED:
        names = listing(unknown.variable.name for unknown in unknowns)
        cause = (
            f"{names} would have to be integrated numerically in {count} dimensions, and the limit is {MAX_INTEGRATED}"
        )
        raise ModelError(unknowns[-1].variable.span, cause, "Use fewer, or let each line have only some of them.")
