"""The E-step: unknowns are summed or integrated out one after another, from the innermost plate outwards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from sympy import Expr, S

from emdsl.algebra.calculus import degree
from emdsl.algebra.indices import arrays, free
from emdsl.algebra.plates import Plates, columns_of
from emdsl.algebra.symbols import ROW, Index, Look, Ref, ordered
from emdsl.derive.definitions import Definition, Names, collect
from emdsl.derive.elimination.censored import Censored
from emdsl.derive.elimination.chain import Chain
from emdsl.derive.elimination.conjugate import Conjugate
from emdsl.derive.elimination.enumeration import Enumeration
from emdsl.derive.elimination.nodes import Nodes, as_nodes
from emdsl.derive.elimination.normal.blocks import Blocks
from emdsl.derive.elimination.normal.crossed import Crossed
from emdsl.derive.elimination.normal.laplace import Laplace
from emdsl.derive.elimination.normal.stacks import Layered
from emdsl.derive.elimination.normal.states import States
from emdsl.derive.elimination.operations import Operation, definitions_in, results_of
from emdsl.derive.elimination.protocol import Elimination, Expectand, Hidden, NoClosedForm, Spread, terms_with
from emdsl.derive.elimination.quadrature import Quadrature
from emdsl.derive.elimination.tallies import Tallies
from emdsl.derive.joint import Class, Continuous, Joint, Term
from emdsl.errors import ModelError
from emdsl.language.model.ir import Model
from emdsl.language.model.limits import MAX_INTEGRATED
from emdsl.language.model.ties import how_to_nest

# Each unknown goes to the first that takes it and finds a closed form, unless it is one of a joint model's long vector.
KINDS: list[type[Elimination]] = [Censored, Tallies, Blocks, States, Conjugate, Quadrature, Enumeration, Chain]
MOST_ONCE = 2  # entries of a latent of the whole table that get nodes. More are left to Laplace's method


class TooWide(NoClosedForm):
    """A vector that is drawn once, or that labels index, has no exact posterior, and too many entries for nodes."""


class Coupled(ModelError):
    """Another unknown is in the way of an elimination. A later kind may still take both."""


@dataclass(frozen=True, kw_only=True)
class EStep:
    steps: tuple[Elimination, ...]
    loglik: Definition  # of one row or one group; with crossed groups, of the whole table
    joints: dict[Ref, Definition]  # for each posterior that is conditional on outer classes; outermost first

    @property
    def operations(self) -> list[Operation]:
        return [operation for step in self.steps for operation in step.operations]

    @property
    def tables(self) -> list[Ref]:
        """An entry of each array that the operations work out."""
        defined = (definition.ref for operation in self.operations for definition in definitions_in(operation))
        return [*defined, *(ref for operation in self.operations for ref in results_of(operation))]

    def weight(self, classes: set[Index]) -> Expr:
        """Returns a posterior over these class indices, and perhaps over more."""
        for step in self.steps:
            if (table := step.posterior_of(classes)) is not None:
                return self.joints[table].ref if table in self.joints else table * self.weight(step.given)
        return S.One

    @property
    def quadratures(self) -> list[Quadrature]:
        """The outermost first."""
        return [step for step in reversed(self.steps) if isinstance(step, Quadrature)]

    @property
    def laplace(self) -> Laplace | None:
        return next((step for step in self.steps if isinstance(step, Laplace)), None)

    @property
    def states(self) -> States | None:
        return next((step for step in self.steps if isinstance(step, States)), None)

    @property
    def in_time(self) -> Elimination | None:
        """The step that eliminates a chain or the continuous states."""
        return next((step for step in self.steps if any(variable.is_chain for variable in step.variables)), None)

    @property
    def mixes_once(self) -> bool:
        """Whether one step eliminates latents of the whole table together with others."""
        return any({variable.is_once for variable in step.variables} == {True, False} for step in self.steps)

    @cached_property
    def spread(self) -> Spread:
        """The moments of all the normal unknowns together, given the classes, and for a scale of one."""
        return reduce(Layered, filter(None, (step.linear for step in self.steps)), Spread())

    @cached_property
    def normal_law(self) -> Spread:
        """The joint law of the normal unknowns, given the classes and the latents that scale them."""
        return reduce(Layered, filter(None, (step.normal_law for step in self.steps)), Spread())

    def is_normal(self, expr: Expr) -> bool:
        """Tells whether a formula is normal given the classes, as it is linear in normal unknowns and has no other."""
        normals = [unknown.array for step in self.steps if step.linear for unknown in step.means]
        return degree(expr, normals) <= 1 and set(arrays(expr, "latent")) <= set(normals)

    def probability(self, classes: set[Index]) -> Expr:
        """Returns the joint posterior of these classes and nodes, and of any that theirs is conditional on."""
        product = S.One
        for step in self.steps:
            if (table := step.posterior_of(classes)) is not None:
                product, classes = product * table, classes | step.given
        return product

    @cached_property
    def means(self) -> dict[Continuous, Expr]:
        """The mean of each continuous unknown, given the classes alone."""
        return {unknown: self.spread.at_mean(mean) for step in self.steps for unknown, mean in step.means.items()}

    def placed(self, term: Term) -> Term:
        for step in reversed(self.steps):
            term = step.placed(term)
        return term

    def expectands(self, term: Term) -> list[Expectand]:
        """Returns the term on its way to Q, with its continuous unknowns averaged out."""
        term = self.placed(term)
        parts = [Expectand(term=term, body=term.body)]
        for step in self.steps:
            parts = [averaged for part in parts for averaged in step.expect(part)]
        return parts


def eliminated(model: Model, joint: Joint, names: Names, shares_nodes: bool = True) -> EStep:
    """Finds an exact E-step if it can. Else the latent in the way gets nodes, and all is tried again given those."""
    _check_joint(model, joint)
    obstacles = {unknown: _steepest(joint.terms, unknown) for unknown in joint.continuous if unknown.needs_nodes}
    taken = set(names.taken)
    while True:
        try:
            return _given_nodes(model, joint, as_nodes(model, joint, obstacles, shares_nodes), names)
        except NoClosedForm as blocked:
            if blocked.unknown.is_linked:
                raise
            if _is_too_wide(model, blocked.unknown):
                raise TooWide(blocked.unknown, blocked.term, blocked.expr) from None
            obstacles[_in_the_way(joint, blocked)], names.taken = _first_form(joint, blocked), set(taken)


def _in_the_way(joint: Joint, blocked: NoClosedForm) -> Continuous:
    """Missing cells that are normal given a latent stay exact, and that latent gets the nodes, as it needs fewer."""
    cells, body = blocked.unknown, blocked.expr
    if cells.variable.kind == "latent" or blocked.term.owner is not cells.variable or degree(body, [cells.array]) > 2:
        return cells
    latents = (u for u in joint.continuous if u.variable.kind == "latent" and u.array in arrays(body, "latent"))
    return next((latent for latent in latents if latent.plates == cells.plates and not latent.is_real), cells)


def _is_too_wide(model: Model, unknown: Continuous) -> bool:
    entries = model.known_size(unknown.axis.size) if unknown.axis else 1
    if unknown.variable.is_once and unknown.is_real:
        is_flat = bool(unknown.variable.flat_rows)  # nodes are first laid by a latent's own law
        return is_flat or entries is None or entries > MOST_ONCE or bool(unknown.axes[1:])
    # Labels that meet in a row, as teams do, are usually many. Those of one column may be the two arms of a trial.
    are_paired = sum(1 + bool(column.axis) for column in set(model.labelled_by(unknown.variable))) > 1
    return bool(unknown.axes[1:]) or unknown.is_long and (entries > MAX_INTEGRATED if entries else are_paired)


def _check_joint(model: Model, joint: Joint) -> None:
    """Refuses the latents that cannot be part of one long normal vector, if the model needs that."""
    real = [unknown.variable for unknown in joint.continuous if unknown.is_real]
    for variable in (v for v in model.latents if model.is_joint and (v.unit != ROW or v.is_chain) and v not in real):
        what = f"{variable.name} is {'a class' if variable.states else 'bounded'}"
        if model.is_crossed:
            cause = f"the groupings are crossed, which only real latents such as normal ones can be, and {what}"
            raise ModelError(variable.span, cause, how_to_nest(model))
        cause = f"Laplace's approximation is needed here, which takes only real latents such as normal ones, and {what}"
        raise ModelError(variable.span, cause, "" if variable.states else "Let its log or its logit be the latent.")


def _first_form(joint: Joint, blocked: NoClosedForm) -> Expr:
    """Returns the term that blocks an elimination, as it was before any latent got nodes."""
    if not any(array.name.startswith("#at") for array in arrays(blocked.expr)):
        return blocked.expr
    return _steepest([term for term in joint.terms if term.owner is blocked.term.owner], blocked.unknown)


def _steepest(terms: Sequence[Term], unknown: Continuous) -> Expr:
    """Returns the term of the highest degree in an unknown."""
    return max((term.body for term in terms), key=lambda body: degree(body, [unknown.array]))


def _given_nodes(model: Model, joint: Joint, nodes: list[Nodes], names: Names) -> EStep:
    exact = [unknown for unknown in joint.continuous if not any(unknown in integral.values for integral in nodes)]
    hidden: list[Hidden] = [*exact, *reversed(nodes), *joint.classes]
    plates = sorted(dict.fromkeys(unknown.plates for unknown in hidden), key=_depth, reverse=True)
    terms, steps = list(joint.terms), list[Elimination]()
    for integral in nodes:
        terms = list(map(integral.placed, terms))
    while hidden:
        if joint.holds_once and all(unknown.variable.is_once for unknown in hidden):
            terms = [term for term in terms if term.owner.is_once]
        first = min(hidden, key=lambda unknown: (plates.index(unknown.plates), _turn(unknown)))
        steps.append(step := _next_step(model, first, hidden, terms, names))
        terms = step.left
        hidden = [unknown for unknown in hidden if unknown not in (first, *step.classes, *step.means)]

    top = () if model.is_joint else model.units[:1]
    loglik = names.define("loglik", Look("ℓ"), collect(model, terms, top), top)
    result = EStep(steps=tuple(steps), loglik=loglik, joints={})
    for step in reversed(steps):
        if step.conditional is not None and step.given:
            both = _joint_posterior(step.conditional, result.weight(step.given), names)
            result = replace(result, joints=result.joints | {step.conditional: both})
    return result


def _depth(plates: Plates) -> tuple[int, int]:
    return len(plates) - len(columns_of(plates)), len(plates)


def _turn(unknown: Hidden) -> int:
    """Orders a plate's unknowns. A real one may be scaled by a bounded one, and both may depend on classes."""
    if isinstance(unknown, Class):
        return 2 if isinstance(unknown, Nodes) else 4 if unknown.previous else 3
    return 5 if unknown.is_linked else 0 if unknown.is_real else 1


def _next_step(model: Model, first: Hidden, hidden: list[Hidden], terms: list[Term], names: Names) -> Elimination:
    is_joint = model.is_joint and isinstance(first, Continuous) and first.is_linked
    beside, obstacles = [unknown for unknown in hidden if is_joint or unknown.plates == first.plates], []
    for kind in (Crossed, Laplace) if is_joint else KINDS:
        if together := kind.gather(first, beside, terms):
            try:
                _check_exact(kind, first, terms_with(together, terms), hidden)
                return kind(model, together, terms, names)
            except (NoClosedForm, Coupled) as obstacle:
                obstacles.append(obstacle)
    raise obstacles[0]


def _joint_posterior(conditional: Ref, outer: Expr, names: Names) -> Definition:
    *leading, unit = conditional.indices
    more = ordered(index for index in free(outer) if index.kind == "class" and index not in leading)
    array = names.array(f"joint_{conditional.array.name}", "posterior", Look("w"), True)
    return Definition(array[(*leading, *more, unit)], conditional * outer)


def _check_exact(kind: type[Elimination], unknown: Hidden, terms: list[Term], hidden: list[Hidden]) -> None:
    """Requires that an elimination leaves only a table over classes further out, so that the rest is exact."""
    for term in terms:
        if term.is_transition and kind is not Chain:
            cause = f"this line needs a chain's state in the row before, so it cannot also use {_described(unknown)}"
            raise Coupled(term.owner.span, cause, "Choose a distribution that needs no latent of its own.")
        for other in sorted(hidden, key=lambda rival: not isinstance(rival, Class)):
            if isinstance(other, Class):
                is_exact = other.index not in term.indices or set(other.plates) <= set(unknown.plates)
            else:
                is_exact = other.array not in arrays(term.body, "latent") or kind.tolerates(unknown, other)
            if is_exact:
                continue
            if culprits := [c for c in (other, unknown) if type(c) is Continuous]:
                raise NoClosedForm(min(culprits, key=lambda c: c.variable.kind != "latent"), term, term.body)
            cause = f"{_described(unknown)} and {_described(other)} are coupled here, and emdsl has no E-step for that"
            fix = f"Remove {unknown.variable.name} or {other.variable.name} from this line."
            raise Coupled(term.owner.span, cause, f"{fix} docs/exact.md lists what can be combined.")


def _described(unknown: Hidden) -> str:
    variable = unknown.variable
    if variable.kind == "observed":
        return f"the missing cells of {variable.name}"
    per = f" (per {variable.group})" if variable.group else " (once)" * variable.is_once
    return f"the {'class' if type(unknown) is Class else 'continuous latent'} {variable.name}{per}"
