"""Equal forms of the derivation's expressions that read better on paper."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import sympy
from sympy import Add, Expr, Mul, S

from emdsl.algebra import nodes
from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.functions import Log, Log1p, Logistic, Softplus
from emdsl.algebra.indices import (
    all_indices,
    arrays,
    free,
    holds,
    rebuild,
    refs,
    rename,
    replaced,
    rewrite,
    rows,
    total,
    walk,
)
from emdsl.algebra.numbers import shared_factors
from emdsl.algebra.plates import FIRST, LATER, is_place
from emdsl.algebra.separate import separate
from emdsl.algebra.symbols import ROW, Array, Index, Ref, ordered
from emdsl.algebra.vectors import LONG_SUM
from emdsl.language.laws import index_over
from emdsl.language.model.ir import Model
from emdsl.typeset.formulas.arrangement import minus_signs, reading_order
from emdsl.typeset.formulas.phrases import Expect, Phrase

MAX_CASES = 12  # of one formula that get a line each


def collected(expr: Expr, array: Array) -> Expr:
    """Brings like terms in the array together: T log(p) + (N - T) log(1 - p)."""
    if expr.has(nodes.Binder):
        return expr
    parts: dict[Expr, list[Expr]] = {}
    for piece in separate(expr, lambda e: holds(e, array), lambda e: arrays(e) != (array,)):
        number, inner = (piece.inner * piece.mixed).as_coeff_Mul()
        parts.setdefault(inner, []).append(number * piece.outer)
    sums = {inner: Add(*outers) for inner, outers in parts.items()}
    terms = (Mul(-1, -outer, inner) if _is_over_one_plus(inner) else outer * inner for inner, outer in sums.items())
    return Add(*terms)


def _is_over_one_plus(expr: Expr) -> bool:
    """Whether it is like 1 / (1 - p), whose term keeps its minus sign in front."""
    return expr.is_Pow and expr.exp == -1 and expr.base.is_Add and expr.base.as_coeff_Add()[0] == 1


def under_one_sum(expr: Expr) -> Expr:
    """Joins sums over the same indices, and writes out a sum along a list."""

    def listed(node: Expr) -> Expr:
        is_short = isinstance(node, nodes.Over) and not _is_gathered(node.bound[0])
        values = _picked_by(node.body, node.bound[0]) if is_short else []
        cases = (total(rename(node.body, {node.bound[0]: value}), *node.bound[1:]) for value in values)
        return Add(*cases) if values else node

    expr = rewrite(expr, listed)
    bodies: dict[tuple[Index, ...], list[Expr]] = {}
    for term in Add.make_args(expr):
        sums = [factor for factor in Mul.make_args(term) if isinstance(factor, nodes.Over)]
        bound = sums[0].bound if len(sums) == 1 and free(term).isdisjoint(sums[0].bound) else ()
        bodies.setdefault(bound, []).append(term / sums[0] * sums[0].body if bound else term)
    return Add(*(total(Add(*parts), *bound) for bound, parts in bodies.items()))


def _is_gathered(index: Index) -> bool:
    return bool(index.kind == "plain" and index.size.is_Integer and index.size >= LONG_SUM)


def _picked_by(expr: Expr, index: Index) -> range:
    picks = (node for node in walk(expr) if isinstance(node, nodes.Pick) and node.args[0] == index)
    return next((range(1, len(pick.args)) for pick in picks), range(0))


def under_one_mask(expr: Expr) -> Expr:
    """Joins terms with the same condition, and drops a condition that the sum requires anyway."""
    terms = Add.make_args(expr)
    required = {term.args[0] for term in terms if isinstance(term, nodes.Require)}
    bodies: dict[Expr, list[Expr]] = {}
    for term in terms:
        mask = next((factor for factor in Mul.make_args(term) if isinstance(factor, nodes.Masked)), None)
        condition, body = (S.One, term) if mask is None else (mask.args[0], term / mask * mask.args[1])
        bodies.setdefault(S.One if condition in required else condition, []).append(body)
    return Add(*(nodes.Masked(condition, Add(*parts)) for condition, parts in bodies.items()))


def guards_of(body: Expr, index: Index) -> tuple[Expr, Expr]:
    """Returns the conditions in a summand that can stand under the sum's sign, and the summand without them."""

    def is_guard(test: Expr) -> bool:
        return (isinstance(test, nodes.Seen) or is_place(test)) and index in free(test)

    guards, rest = set(), []
    for factor in Mul.make_args(body):
        is_mask = isinstance(factor, nodes.Masked)
        tests = Mul.make_args(factor.args[0] if is_mask else factor)
        guards |= set(filter(is_guard, tests))
        others = Mul(*itertools.filterfalse(is_guard, tests))
        rest.append(nodes.Masked(others, factor.args[1]) if is_mask else others)
    return Mul(*guards), Mul(*rest)


def over_rows_once(expr: Expr) -> Expr:
    """Joins sums over the rows, with what their terms share in front: the sum of r x (y - mean)."""
    terms = Add.make_args(under_one_sum(expr))
    split = {term: term.as_coeff_Mul() for term in terms}
    sums = {term: (n, rest) for term, (n, rest) in split.items() if isinstance(rest, nodes.Rows) and not rest.args[1:]}
    bodies = [number * part for number, row_sum in sums.values() for part in Add.make_args(row_sum.args[0])]
    if len(bodies) < 2:
        return Add(*terms)
    by_place: dict[Expr, list[Expr]] = {}
    for body in bodies:
        guard, rest = guards_of(body, ROW)
        by_place.setdefault(guard if is_place(guard) else S.One, []).append(rest if is_place(guard) else body)
    joined = []
    for place, parts in by_place.items():
        shared = Mul(*(factor for factor in shared_factors(parts) if not factor.is_number))
        joined.append(rows(nodes.Masked(place, shared * Add(*(part / shared for part in parts)))))
    return Add(*joined, *(term for term in terms if term not in sums))


def with_constants_counted(expr: Expr) -> Expr:
    """Works out the sums of a constant over the rows of one series, so that equal constants add up."""
    counts = {S.One: [ROW.size], FIRST: [1], LATER: [ROW.size, -1]}

    def rule(node: Expr) -> Expr:
        guard, body = guards_of(node.args[0], ROW) if isinstance(node, nodes.Rows) and not node.args[1:] else (0, node)
        return node if guard not in counts or free(body) else Add(*(count * body for count in counts[guard]))

    return rewrite(expr, rule)


def data_first(expr: Expr) -> Expr:
    """Rewrites -(mu - y) as y - mu."""

    def turned(product: Expr) -> Expr | None:
        """Returns the product's negative, if a residual in it is the wrong way round."""
        for factor in Mul.make_args(product):
            if isinstance(factor, Add) and _is_backwards(factor):
                return product / factor * -factor
            if isinstance(factor, nodes.Rows | nodes.Over) and (body := turned(factor.args[0])) is not None:
                return product / factor * factor.func(body, *factor.args[1:])
        return None

    def rule(node: Expr) -> Expr:
        number, rest = node.as_coeff_Mul() if isinstance(node, Mul) else (1, node)
        return node if number > 0 or (negative := turned(rest)) is None else -number * negative

    return rewrite(expr, rule)


def _is_backwards(residual: Add) -> bool:
    number, first = min(residual.args, key=reading_order).as_coeff_Mul()
    is_datum = isinstance(first, Ref) and first.array.role in ("data", "statistic", "posterior")
    return bool(number < 0 and is_datum and arrays(residual, "param"))


def as_list(model: Model, terms: Expr) -> Expr:
    """Rewrites a 1[j = 1] + b 1[j = 2] as [a, b]."""

    def place(term: Expr) -> Expr | None:
        pairs = (factor.args for factor in Mul.make_args(term) if isinstance(factor, nodes.Delta))
        fixed = (side for pair in pairs if any(side.is_Integer for side in pair) for side in pair)
        return next((side for side in fixed if isinstance(side, Index)), None)

    index, *others = set(map(place, Add.make_args(terms)))
    size = model.known_size(index.size) if isinstance(terms, Add) and index is not None and not others else None
    if index is None or index.follows_row or not size or size >= LONG_SUM:
        return terms
    return nodes.Pick(index, *(rename(terms, {index: at}) for at in range(1, size + 1)))


def with_number_inside_log(terms: Add) -> Expr:
    """Rewrites log x - log 2 as log(x/2)."""
    numbers = [-term for term in terms.args if isinstance(-term, sympy.log) and (-term).args[0].is_Rational]
    logs = [term for term in terms.args if isinstance(term, Log) and arrays(term) == arrays(term, "param")]
    if len(numbers) != 1 or len(logs) != 1:
        return terms
    return terms + numbers[0] - logs[0] + Log(logs[0].args[0] / numbers[0].args[0])


def with_log_probabilities(expr: Expr) -> Expr:
    """Rewrites log(1 + exp(-z)) and log(1 + exp(z)), where both occur, by the logs of p = logistic(z) and 1 - p."""
    arguments = {node.args[0] for node in walk(expr) if isinstance(node, Softplus)}
    if not arguments or expr.has(Expect):  # the means are stated one by one
        return expr
    paired = {min(z, -z, key=minus_signs) for z in arguments if -z in arguments}
    logs = {Softplus(-z): -Log(Logistic(z)) for z in paired} | {Softplus(z): -Log(1 - Logistic(z)) for z in paired}
    return replaced(expr, logs)


def with_log_ratios(expr: Expr) -> Expr:
    """Rewrites k (log t - log s) as k log(t/s), whose exponential is the power of a Weibull density."""

    def joined(factor: Expr) -> Expr:
        if factor.is_Add and len(factor.args) == 2:
            for above, below in itertools.permutations(factor.args):
                if isinstance(above, Log) and isinstance(-below, Log):
                    return Log(above.args[0] / (-below).args[0])
        return factor

    def rule(node: Expr) -> Expr:
        return rebuild(node, map(joined, node.args)) if isinstance(node, Mul | nodes.Masked) else node

    return rewrite(expr, rule) if expr.has(Log) else expr


def as_power(expr: Expr) -> Expr | None:
    """Rewrites exp(m log(a)) as a^m, and returns None for anything else."""
    factors = Mul.make_args(expr.args[0]) if isinstance(expr, sympy.exp) else ()
    logs = [factor for factor in factors if isinstance(factor, Log)]
    return logs[0].args[0] ** (expr.args[0] / logs[0]) if len(logs) == 1 and factors[1:] else None


def without_log_of_zero(expr: Expr) -> Expr:
    """Rewrites y log(0), the log of 0^y, as the log of 1[y = 0]."""
    counts = refs(expr) if expr.has(Log(0)) else ()
    return expr.xreplace({count * Log(0): nodes.Require(nodes.Delta(count, 0)) for count in counts})


def with_fewer_logs(terms: Expr) -> Expr:
    """Rewrites a log(1 + x/b) + c log(b + x) + c log(d) as (a + c) log(1 + x/b) + c log(b d), for a number c."""
    for term, other in itertools.permutations(Add.make_args(terms), 2):
        number, log = term.as_coeff_Mul()
        bases = Add.make_args(log.args[0]) if isinstance(log, Log) else ()
        for base in (base for base in bases if not arrays(base, "data")):
            if (near := Log1p((log.args[0] - base) / base)) in Mul.make_args(other):
                alike = [t for t in terms.args if t != term and isinstance(t / number, Log | sympy.log)]
                product = Mul(base, *((t / number).args[0] for t in alike))
                return terms - Add(term, other, *alike) + (other / near + number) * near + number * Log(product)
    return terms


def with_alike_dummies(expr: Expr) -> Expr:
    """Renames each single sum's index to the first free letter, so that equal sums are added up."""

    def rule(node: Expr) -> Expr:
        if not isinstance(node, nodes.Over) or len(node.bound) > 1 or node.bound[0].kind != "plain":
            return node
        new = index_over(node.bound[0].size, *(all_indices(node) - set(node.bound)))
        return total(rename(node.body, {node.bound[0]: new}), new)

    return rewrite(expr, rule)


def with_deltas_outside(expr: Expr) -> Expr:
    """Moves a derivative's Kronecker deltas out of masks and row sums, so that they can cancel their sums."""

    def is_kronecker(factor: Expr) -> bool:
        return isinstance(factor, nodes.Delta) and not arrays(factor) and not any(i.follows_row for i in free(factor))

    def rule(node: Expr) -> Expr:
        if not isinstance(node, nodes.Masked | nodes.Rows | nodes.Over):
            return node
        terms = Add.make_args(node.args[1] if isinstance(node, nodes.Masked) else node.args[0])
        delta = Mul(*filter(is_kronecker, shared_factors(terms)))
        if delta == 1:
            return node
        rest = Add(*(term / delta for term in terms))
        if isinstance(node, nodes.Over):
            return total(delta * rest, *node.bound)
        if isinstance(node, nodes.Rows):
            return delta * rows(rest, *node.args[1:])
        return delta * nodes.Masked(node.args[0], rest)

    return rewrite(expr, rule)


def legible(slope: Expr) -> Expr:
    def joined(node: Expr) -> Expr:
        return total(over_rows_once(node.body), *node.bound) if isinstance(node, nodes.Over) else node

    slope = with_alike_dummies(with_deltas_outside(sifted(slope, ["const"])))
    return data_first(rewrite(over_rows_once(slope), joined))


def through_rows(expr: Expr, level: Index) -> Expr:
    """Rewrites a sum over some levels, and over the rows of each, as one sum over the rows."""

    def rule(node: Expr) -> Expr:
        factors = Mul.make_args(node.body) if isinstance(node, nodes.Over) and level in node.bound else ()
        sums = [factor for factor in factors if factor.has(nodes.Rows) and level in free(factor)]
        if len(sums) != 1 or not isinstance(sums[0], nodes.Rows):
            return node
        body, *levels = sums[0].args
        inside = rows(node.body / sums[0] * body, *(index for index in levels if index != level))
        return total(inside, *(index for index in node.bound if index != level))

    return rewrite(expr, rule)


def sifted(expr: Expr, roles: Sequence[str] = ("data", "const")) -> Expr:
    """Rewrites the sum over c of 1[x = c] p_c as p_x, where x is a cell or a const.

    Where each row has its own matrix, indicators lead to no counts, and so cells pick whatever the roles are.
    """

    def rule(node: Expr) -> Expr:
        if not isinstance(node, nodes.Over):
            return node
        parts = node.body.args if isinstance(node.body, nodes.Masked) else [node.body]
        is_by_row = any(ROW in free(matrix.body) for matrix in node.atoms(nodes.MatrixFunction))
        picks, tests = (("data", *roles), parts) if is_by_row else (roles, parts[-1:])
        for delta in (factor for part in tests for factor in Mul.make_args(part) if isinstance(factor, nodes.Delta)):
            cell, index = sorted(delta.args, key=lambda side: isinstance(side, Index))
            if index in node.bound and isinstance(cell, Ref) and cell.array.role in picks and index not in free(cell):
                chosen = rename(node.body.xreplace({delta: S.One}), {index: cell})
                return total(chosen, *(other for other in node.bound if other != index))
        return node

    return rewrite(expr, rule)


def at_the_level(expr: Expr) -> Expr:
    """Rewrites the sum over j of 1[y = j + 1] cuts_j as cuts at y - 1, which has no value past either end."""
    match Mul.make_args(expr.body) if isinstance(expr, nodes.Over) and len(expr.bound) == 1 else ():
        case (nodes.Delta() as delta, Ref() as entry) | (Ref() as entry, nodes.Delta() as delta):
            for level, place in (delta.args, delta.args[::-1]):
                if (shift := place - expr.bound[0]).is_Integer and entry.array.role == "param":
                    return rename(entry, {expr.bound[0]: level - shift})
    return expr


def exp_of(ref: Ref) -> Ref:
    """Returns the number of which an entry holds the log."""
    assert ref.array.look
    return replace(ref.array, low=0, look=replace(ref.array.look, is_log=False))[ref.indices]


def unlogged(expr: Expr) -> Expr:
    def rule(node: Expr) -> Expr:
        return Log(exp_of(node)) if isinstance(node, Ref) and node.array.look and node.array.look.is_log else node

    return rewrite(expr, rule)


def unshadowed(expr: Expr, outer: frozenset[Index]) -> Expr:
    """Renames bound indices, so that none has a meaning outside its sum, or more than one prime."""
    if isinstance(expr, Ref) or not expr.has(nodes.Binder):
        return expr
    if not isinstance(expr, nodes.Binder) or isinstance(expr, Phrase):
        parts = tuple(unshadowed(arg, outer) for arg in expr.args)
        return expr if parts == expr.args else expr.func(*parts)
    names, inside = {}, set(outer)
    for index in expr.bound:
        names[index] = _first_free(index, inside)
        inside.add(names[index])
    bodies = (unshadowed(rename(body, names), frozenset(inside)) for body in expr.args[: expr.scope])
    return expr.func(*bodies, *names.values(), *expr.args[expr.scope + len(names) :])


def _first_free(index: Index, taken: set[Index]) -> Index:
    if index.follows_row or index.of.startswith("#"):
        return index
    stem, used = index.name.rstrip("'"), {other.name for other in taken}
    names = itertools.chain([stem, f"{stem}'"], (f"#spare{number}" for number in itertools.count()))
    return Index(next(name for name in names if name not in used), index.size, index.kind, index.of)


def with_known_entries(model: Model, expr: Expr) -> Expr:
    """Replaces a const's entry at a fixed place by its value, if that is a whole number."""
    fixed = (ref for ref in refs(expr) if ref.indices and not free(ref) and refs(ref) == (ref,))
    values = {ref: float(evaluate(ref, model.consts)) for ref in fixed if ref.array in model.consts}
    return replaced(expr, {ref: sympy.Integer(int(value)) for ref, value in values.items() if value.is_integer()})


def cases(model: Model, expr: Expr) -> list[dict[Index, int]]:
    """Returns the cases of the classes that pick from a list in the expression."""
    picks = [node for node in walk(expr) if isinstance(node, nodes.Pick)]
    indices = ordered(i for pick in picks for i in free(pick.args[0]) & free(expr) if i != ROW and not i.follows_row)
    return every_case(model, indices, MAX_CASES)


def every_case(model: Model, indices: Sequence[Index], most: int) -> list[dict[Index, int]]:
    """Returns each combination of the indices' values, or one case that fixes nothing if they may be too many."""
    sizes = [model.known_size(index.size) or most + 1 for index in indices]
    if math.prod(sizes) > most:
        return [{}]
    return [dict(zip(indices, values)) for values in itertools.product(*(range(1, size + 1) for size in sizes))]


def running_indices(ref: Ref) -> list[Index]:
    return [index for index in ref.indices if isinstance(index, Index)]


def is_slot_mask(model: Model, array: Array) -> bool:
    """Whether the array tells which labels each column of a parameter has."""
    return array.name.startswith("slots_") and array not in model.consts
