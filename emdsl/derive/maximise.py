"""The M-step: a rule for each parameter, and an order in which to apply them.

Take y ~ Normal(a[z] + b[z] x, var=s[z]) with z ~ Categorical(pi). The intercept a[k] can make the square of the mean
residual zero, so that term leaves Q. What is left is quadratic in b[k], and pi and s[k] each have a rule of their own.
A parameter that no rule fits would go to Newton's method. The order is pi, b, a, s: a comes just after what it reads.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from sympy import Add, Expr, S

from emdsl.algebra.calculus import curvature, degree, derivative
from emdsl.algebra.functions import Log
from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import all_indices, free, holds, rename, substitute, summands, walk
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import Array, Index, Ref
from emdsl.derive import rules
from emdsl.derive.statistics import Expectation, Summand
from emdsl.derive.updates import DIRECTIONS, Ascent, Derivatives, Formula, Newton, NoUpdate, Redundant, Root, Update
from emdsl.errors import ModelError
from emdsl.language.domains import Covariance, Domain, Interval, Orthogonal, Simplex, UnitDeterminant, UnitProduct
from emdsl.language.model import limits
from emdsl.language.model.ir import Model, Parameter

Targets = dict[Array, list[Ref]]  # the entries of each parameter that have no update yet
Rule = Callable[[Sequence[Summand], Ref], Update]

# A domain that has no rule goes to Newton's method.
RULES: dict[type[Domain], Rule] = {
    Interval: rules.scalar,
    Simplex: rules.proportions,
    Covariance: rules.covariance,
    Orthogonal: rules.orthogonal,
    UnitProduct: rules.unit_product,
    UnitDeterminant: rules.unit_determinant,
}


def maximise(
    model: Model, expectation: Expectation, priors: Sequence[Summand], in_equations: Sequence[Array]
) -> tuple[Update, ...]:
    params = [param for param in model.params if param.array not in expectation.inseparable]
    q = [*expectation.q, *priors]
    targets: Targets = {}
    for param in params:
        q, targets[param.array] = _targets(model, param, q)
    real = [param.array for param in params if param.domain.is_real]
    q, intercepts = _take_intercepts(real, targets, q)
    redundant = _take_redundant(params, targets, q, intercepts)

    updates: list[Update] = []
    for block in _quadratic_blocks([array for array in real if targets[array]], q):
        updates += _solve_block(model, block, targets, q, expectation)
    solved = {array for update in updates for array in update.arrays}
    reasons = {}
    for param in [param for param in params if param.array not in solved]:
        rule = RULES.get(type(param.domain), partial(_no_rule, param.domain))
        try:
            updates += [_also_unexpanded(rule, rule(q, target), expectation, priors) for target in targets[param.array]]
        except NoUpdate as refusal:
            reasons[param.array] = str(refusal)
    for block in _connected(list(reasons), q):
        updates = _with_numeric(model, block, reasons[block[0]], updates, q)

    updates = _in_order(model, updates, intercepts)
    return (*redundant, *updates, *_on_rows(model, expectation, priors, in_equations))


def _on_rows(
    model: Model, expectation: Expectation, priors: Sequence[Summand], in_equations: Sequence[Array]
) -> Iterator[Update]:
    """Yields the updates that sweep the rows. One that climbs the likelihood comes last, as it leaves Q behind."""
    q, climbing = [*expectation.on_rows, *priors], list[Array]()
    for block in _connected(expectation.inseparable, q):
        if set(block) & set(in_equations):
            climbing += block
            continue
        reason = "each row adds a different nonlinear function of the unknowns"
        yield _system(model, block, priors, reason, expectation.on_rows)
    if params := [param for param in model.params if param.array in climbing]:
        terms = Add(*(summand.value for summand in q if holds(summand.body, *climbing)))
        entries, reason = tuple(param.entry for param in params), "an equation with no noise contains the parameters"
        yield Ascent(
            arrays=tuple(param.array for param in params), batch=(), terms=terms, entries=entries, reason=reason
        )


def _no_rule(domain: Domain, q: Sequence[Summand], target: Ref) -> Formula:
    raise NoUpdate(f"it must {domain.rule}")


def _take_intercepts(real: list[Array], targets: Targets, q: list[Summand]) -> tuple[list[Summand], list[Formula]]:
    """Takes out of Q each square that an intercept can make zero, so that the rest is solved about the means."""
    intercepts: list[Formula] = []
    for array in (*real, *real):  # once one square has gone, an earlier parameter may be in one square alone
        for target in list(targets[array]):
            with suppress(NoUpdate):
                intercepts.append(rules.intercept(q, target))
                q = [summand for summand in q if not rules.touches(summand, target)]
                targets[array].remove(target)
    return q, intercepts


def _take_redundant(
    params: list[Parameter], targets: Targets, q: list[Summand], intercepts: list[Formula]
) -> list[Redundant]:
    redundant = []
    for param in params:
        for target in list(targets[param.array]):
            if not any(rules.touches(summand, target) for summand in q):
                redundant.append(_redundant(param, target, intercepts))
                targets[param.array].remove(target)
    return redundant


def _in_order(model: Model, updates: list[Update], intercepts: list[Formula]) -> list[Update]:
    """Puts proportions first, and each intercept just after the updates of the parameters that it reads."""

    def is_simplex(update: Update) -> bool:
        return isinstance(model.param(update.arrays[0].name).domain, Simplex)

    order = sorted(updates, key=lambda update: not is_simplex(update))
    for intercept in reversed(intercepts):
        earlier = [i for i, other in enumerate(order) if is_simplex(other) or holds(intercept.value, *other.arrays)]
        order.insert(max(earlier, default=-1) + 1, intercept)
    return order


def _also_unexpanded(rule: Rule, update: Update, expectation: Expectation, priors: Sequence[Summand]) -> Update:
    """Adds the update as it is on paper, in mean squared residuals. In code those are made from the moments."""
    if not isinstance(update, Formula):
        return update
    squares, array = expectation.residuals, update.target.array
    if any(holds(s.term.body, array) for s in squares) and not any(holds(s.definition.value, array) for s in squares):
        with suppress(NoUpdate):
            if isinstance(whole := rule([*expectation.q_unexpanded, *priors], update.target), Formula):
                return replace(update, unexpanded=whole)
    return update


def _targets(model: Model, param: Parameter, q: list[Summand]) -> tuple[list[Summand], list[Ref]]:
    """Returns Q and the parameter's general entries. An axis read at fixed places, as in beta[1], is written out."""
    array = param.array
    seen = [ref for summand in q for ref in rules.entries(summand.body, array)]
    general = _general_indices(param, seen)
    fixed = sorted({p for ref in seen for p, index in enumerate(ref.indices) if index.is_Integer})
    sizes = {p: model.known_size(general[p].size) or limits.MAX_CASES + 1 for p in fixed}
    within = len(general) - param.domain.axes  # entries that a rule ties together are found as a whole
    is_too_large = math.prod(sizes.values()) > limits.MAX_CASES
    if not fixed or isinstance(param.domain, Simplex) or fixed[-1] >= within or is_too_large:
        return q, [array[general]]
    choices = [range(1, sizes[p] + 1) if p in sizes else [index] for p, index in enumerate(general)]
    return _written_out(q, array, sizes), [array[place] for place in itertools.product(*choices)]


def _general_indices(param: Parameter, seen: list[Ref]) -> list[Index]:
    """Returns for each axis the letter by which Q reads it, unless that is primed or another axis has it."""
    general = list(param.entry.indices)
    for position in 2 * list(range(len(general))):  # a later axis may give up the letter that an earlier one wants
        named = (ref.indices[position] for ref in seen)
        others = {index.name for index in general[:position] + general[position + 1 :]}
        general[position] = next(
            (i for i in named if isinstance(i, Index) and i.name not in others and "'" not in i.name), general[position]
        )
    return general


def _written_out(q: list[Summand], array: Array, sizes: dict[int, int]) -> list[Summand]:
    """Returns Q with a term for each value of any index that runs along one of these axes of the array."""
    terms = []
    for summand in q:
        along = [(ref.indices[p], size) for ref in rules.entries(summand.body, array) for p, size in sizes.items()]
        if summed := [(index, size) for index, size in along if index in summand.over]:
            index, size = summed[0]
            rest = tuple(other for other in summand.over if other != index)
            cases = [Summand(rest, rename(summand.body, {index: i})) for i in range(1, size + 1)]
            terms += _written_out(cases, array, sizes)
        else:
            terms.append(summand)
    return terms


def _redundant(param: Parameter, target: Ref, intercepts: list[Formula]) -> Redundant:
    """Returns the update of a target that the intercepts have left no term of Q, or raises if it never had one."""
    for update in intercepts:
        if rules.touches(Summand((), update.value), target):
            return Redundant(target, target, S.Zero, S.Zero, update.target)
    entry = target if any(index.is_Integer for index in target.indices) else param.name
    raise ModelError(param.span, f"the likelihood does not depend on {entry}", "Use it, or remove it.")


def _connected(
    unknowns: Iterable[Array], q: Sequence[Summand], allowed: Callable[[list[Array]], bool] | None = None
) -> list[list[Array]]:
    """Splits the unknowns into blocks that share no term, joining them only where `allowed`."""
    blocks: list[list[Array]] = []
    for array in unknowns:
        block = [array]
        for other in list(blocks):
            shares = any(holds(summand.body, array) and holds(summand.body, *other) for summand in q)
            if shares and (not allowed or allowed(other + block)):
                blocks.remove(other)
                block = other + block
        blocks.append(block)
    return blocks


def _quadratic_blocks(unknowns: list[Array], q: list[Summand]) -> list[list[Array]]:
    def is_quadratic(block: list[Array]) -> bool:
        return max(degree(summand.body, block) for summand in q) == 2

    return _connected([array for array in unknowns if is_quadratic([array])], q, is_quadratic)


def _solve_block(
    model: Model, block: list[Array], targets: Targets, q: list[Summand], expectation: Expectation
) -> list[Update]:
    """Solves for unknowns that share a square together, since taken in turn they barely converge."""
    if len(block) == 1:
        entries = targets[block[0]]
        with suppress(NoUpdate):
            if all(sum(rules.touches(summand, target) for target in entries) <= 1 for summand in q):
                return [rules.scalar(q, target) for target in entries]
        with suppress(NoUpdate):
            update = rules.linear(q, entries[0])
            # Normal equations in uncentred covariates lose twice the digits that a `System` does.
            means = [mean.array for moments in expectation.moments for mean in moments.means]
            if all(isinstance(index, Index) for index in entries[0].indices) and not holds(update.matrix, *means):
                return [update]
    return [_system(model, block, q, "")]


def _with_numeric(
    model: Model, block: list[Array], reason: str, updates: list[Update], q: list[Summand]
) -> list[Update]:
    """Adds Newton's method for the block. Formulas that depend on it are put into Q, as alternating would crawl."""
    profiled: list[Formula] = []
    for update in updates:
        if not isinstance(update, Root) or not holds(update.value, *block) or update.coefficients:
            continue
        target = update.target
        stays_inside = (target.array.low, target.array.high) == (0, math.inf) and Log(target) in walk(update.terms)
        apart = not any(holds(update.value, *p.arrays) or holds(p.value, target.array) for p in profiled)
        if stays_inside and apart and len(free(target)) == len(target.indices):
            profiled.append(update)
    for update in profiled:
        q = [replace(summand, body=body) for summand in q for body in summands(_put_in(update, summand.body))]
    system = replace(_system(model, block, q, reason), profiled=tuple(profiled))
    return [*(update for update in updates if update not in profiled), system, *profiled]


def _put_in(update: Formula, expr: Expr) -> Expr:
    """Returns the expression with the update's value in place of its target."""
    array, indices = update.target.array, update.target.indices
    return tidy(substitute(expr, array, lambda ref: rename(update.value, dict(zip(indices, ref.indices)))))


def _system(
    model: Model, block: list[Array], q: Sequence[Summand], reason: str, on_rows: Sequence[Summand] = ()
) -> Newton:
    block = [param.array for param in model.params if param.array in block]
    q, on_rows = ([summand for summand in terms if holds(summand.body, *block)] for terms in (q, on_rows))
    entries = [model.param(array.name).entry for array in block]
    inner = [model.param(array.name).domain.axes for array in block]

    def for_each(summand: Summand, batch: tuple[Index, ...]) -> Expr | None:
        leading = {ref.indices[: len(batch)] for array in block for ref in rules.entries(summand.body, array)}
        first = next(array for array in block if holds(summand.body, array))
        target = first[(*batch, *entries[block.index(first)].indices[len(batch) :])]
        one_value = rules.aligned(summand, target, range(len(batch))) if len(leading) == 1 else None
        return one_value.value if one_value else None

    batch = entries[0].indices[: min(len(entry.indices) - axes for entry, axes in zip(entries, inner))]
    while None in (for_each(summand, batch) for summand in (*q, *on_rows)):
        batch = batch[:-1]
    on_statistics, by_row = (Add(*(for_each(summand, batch) for summand in terms)) for terms in (q, on_rows))

    taken = all_indices(on_statistics, by_row, *entries)
    a = Index("a", DIRECTIONS).fresh(taken)
    b = Index("b", a.size).fresh(taken)
    directions = {array: Array(f"along_{array.name}", "direction") for array in block}

    def derivatives(terms: Expr) -> Derivatives:
        value = stable(terms)
        slope = derivative(value, block, lambda ref: directions[ref.array][(*ref.indices, a)])
        return Derivatives(
            value, slope, curvature(slope, block, lambda ref: directions[ref.array][(*ref.indices, b)], a, b)
        )

    return Newton(
        arrays=tuple(block),
        directions=tuple(directions.values()),
        batch=batch,
        axes=(a, b),
        on_statistics=derivatives(on_statistics),
        on_rows=derivatives(by_row) if on_rows else None,
        terms=on_statistics + by_row,
        entries=tuple(entries),
        reason=reason,
    )
