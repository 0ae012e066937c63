"""Each rewrite keeps the value of random indexed expressions, as worked out by plain loops in many digits."""

import itertools
import random

import mpmath
import pytest
import sympy
from helpers.sweeps import examples
from hypothesis import given
from hypothesis import strategies as st
from sympy import Add, Mul, Rational, S

from emdsl.algebra import functions as fn
from emdsl.algebra import nodes
from emdsl.algebra.calculus import contract, derivative
from emdsl.algebra.identities import bounds, log_of, tidy
from emdsl.algebra.indices import arrays, free, rename, summands, total, unnest
from emdsl.algebra.separate import combine, separate
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import Array, Index, Ref

mp = mpmath.mp.clone()
mp.dps = 60

# Few letters, so that they clash often. i' is the one that a bound i steps aside to.
i, j, primed, k = Index("i", 2), Index("j", 2), Index("i'", 2), Index("k", 3)
INDICES = (i, j, primed, k)
a, s, p = Array("a", "param"), Array("s", "param", 0), Array("p", "param", 0, 1)
x, w, seen = Array("x", "data"), Array("w", "data", 0), Array("seen", "data", 0, 1)
G = Array("G", "param", mirrored=0)  # positive definite
ALONG = Array("along", "direction")
PLACES = [place for rank in range(3) for place in itertools.product((1, 2, 3), repeat=rank)]


def _table():
    rng = random.Random(1)
    # No entry is near zero, where powers of it would be too large even for these digits.
    sizes = dict.fromkeys((a, s, x, w, ALONG), (0.4, 1.6)) | {p: (0.1, 0.9)}
    table = {}
    for array, place in itertools.product(sizes, PLACES):
        table[array, place] = mp.mpf(rng.uniform(*sizes[array])) * (rng.choice((-1, 1)) if array.low < 0 else 1)
    table |= {(seen, place): mp.mpf(sum(place) % 2) for place in PLACES}
    return table | {(G, (m, n)): mp.mpf(1 + m if m == n else 0.6) for m in (1, 2) for n in (1, 2)}


TABLE = _table()
DEFINITIONS = {
    Add: lambda *terms: mp.fsum(terms),
    Mul: lambda *factors: mp.fprod(factors),
    sympy.Pow: mp.power,
    sympy.exp: mp.exp,
    sympy.log: mp.log,
    sympy.cos: mp.cos,
    sympy.sin: mp.sin,
    sympy.Abs: abs,
    fn.Magnitude: abs,
    fn.Bracket: lambda u: u,
    fn.Log: mp.log,
    fn.Logistic: lambda u: 1 / (1 + mp.exp(-u)),
    fn.Softplus: lambda u: mp.log(1 + mp.exp(u)),
    fn.Log1p: lambda u: mp.log(1 + u),
    fn.Log1m: lambda u: mp.log(1 - u),
    fn.Expm1: lambda u: mp.exp(u) - 1,
    fn.Log1mExp: lambda u: mp.log(1 - mp.exp(u)),
    fn.LogAddExp: lambda *logs: mp.log(mp.fsum(map(mp.exp, logs))),
    fn.LogPower: lambda log, power: log * power,
    nodes.Delta: lambda u, v: mp.mpf(u == v),
    nodes.Masked: lambda condition, body: body if condition else mp.zero,
    nodes.Pick: lambda position, *items: items[int(position) - 1],
}


def settings_of(indices, at=()):
    """Each way to give the indices values, on top of those in `at`."""
    ranges = (range(1, int(index.size) + 1) for index in indices)
    return [dict(at) | dict(zip(indices, place)) for place in itertools.product(*ranges)]


def value(expr, at, table=TABLE):
    """Shares no code with the algebra: it knows only where each node keeps its arguments."""
    if isinstance(expr, Index):
        return mp.mpf(at[expr])
    if isinstance(expr, Ref):
        return table[expr.array, tuple(int(value(index, at, table)) for index in expr.indices)]
    if expr.is_Atom:
        return mp.mpf(expr.p) / expr.q if expr.is_Rational else mp.mpf(str(expr.evalf(mp.dps)))
    if isinstance(expr, nodes.Binder):
        return value_of_binder(expr, at, table)
    result = DEFINITIONS[type(expr)](*(value(arg, at, table) for arg in expr.args))
    assert not isinstance(result, mp.mpc), f"{expr} is not real"
    return result


def value_of_binder(expr, at, table):
    if isinstance(expr, nodes.Form):
        residual, metric, row, column = expr.args
        r = {m: value(residual, at | {row: m}, table) for m in (1, 2)}
        return mp.fsum(r[on[row]] * value(metric, on, table) * r[on[column]] for on in settings_of(expr.bound, at))
    entries = [value(expr.body, on, table) for on in settings_of(expr.bound, at)]
    if isinstance(expr, nodes.Over):
        return mp.fsum(entries)
    if isinstance(expr, nodes.LogSumExp):
        return DEFINITIONS[fn.LogAddExp](*entries)
    m11, m12, m21, m22 = entries
    determinant = m11 * m22 - m12 * m21
    if isinstance(expr, nodes.LogDet):
        return mp.log(determinant)
    row, column = (int(value(index, at, table)) - 1 for index in expr.args[3:])
    return [[m22, -m12], [-m21, m11]][row][column] / determinant


# Each pair of i, j and i' is equal at one point and differs at the others.
POINTS = [dict(zip(INDICES, place)) for place in [(1, 2, 2, 3), (2, 1, 2, 1), (2, 2, 1, 2)]]


def assert_close(got, want, digits=30):
    assert abs(got - want) <= 10**-digits * (1 + abs(want)), (float(got), float(want))


def assert_same(new, old):
    assert free(new) <= free(old)
    for at in POINTS:
        assert_close(value(new, at), value(old, at))


class Expressions:
    """Random expressions that are defined everywhere. Sums are bare nodes, so that no rewrite has seen them yet."""

    def __init__(self, rng):
        self.rng = rng

    def one_of(self, *makers):
        return self.rng.choice(makers)()

    def index(self):
        return self.rng.choice(INDICES)

    def indices(self):
        return self.rng.sample(INDICES, self.rng.choice((1, 1, 2)))

    def position(self):
        return self.rng.choice((*INDICES, i, j, S.One, S(2)))

    def entry(self, *choices):
        return self.rng.choice(choices)[[self.position() for _ in range(self.rng.choice((0, 1, 1, 2)))]]

    def number(self):
        return self.rng.choice((S(2), S(3), S.Half, Rational(3, 4)))

    def delta(self):
        return nodes.Delta(self.index(), self.position())

    def matrix(self):
        shape = self.one_of(lambda: G[i, j], lambda: nodes.Delta(i, j) * s[i], lambda: G[i, j] + nodes.Delta(i, j))
        return self.rng.choice((1, 2, s[k], w[()] * p[primed])) * shape

    def probability(self, depth):
        if depth <= 0:
            return self.entry(p)
        return self.one_of(
            lambda: fn.Logistic(self.real(depth - 1)),
            lambda: sympy.exp(-self.positive(depth - 1)),
            lambda: (part := self.positive(depth - 1)) / (part + self.positive(depth - 1)),
            lambda: self.probability(depth - 1) ** self.entry(s, w),
            lambda: self.probability(depth - 1) * self.probability(depth - 1),
            lambda: 1 - self.probability(depth - 1),
            lambda: 1 - self.probability(depth),
        )

    def positive(self, depth):
        if depth <= 0:
            return self.entry(s, w, p)
        depth -= 1
        return self.one_of(
            lambda: self.probability(depth + 1),
            lambda: 1 - self.probability(depth + 1),
            lambda: self.number() * self.positive(depth),
            lambda: self.positive(depth) * self.positive(depth),
            lambda: self.positive(depth) + self.positive(depth),
            lambda: 1 + self.positive(depth),
            lambda: self.positive(depth) ** self.rng.choice((-1, 2, S.Half, -S.Half, self.entry(a, x))),
            lambda: self.entry(a, x) ** self.rng.choice((2, -2)),
            lambda: (self.probability(depth) - 1) * (self.probability(depth) - 2),
            lambda: sympy.exp(self.real(0)) + sympy.exp(self.real(depth)),
            lambda: sympy.exp(self.real(depth)) * self.positive(0),
            lambda: fn.Logistic((low := self.real(depth)) + self.entry(s)) - fn.Logistic(low),
            lambda: nodes.Over(self.positive(depth), *self.indices()),
            lambda: nodes.Over(sympy.exp(self.real(depth)) * self.positive(0), self.index()),
        )

    def real(self, depth):
        if depth <= 0:
            return self.entry(a, x, a, x, s, w)
        depth -= 1
        return self.one_of(
            lambda: self.positive(depth + 1),
            lambda: self.real(depth) + self.real(depth),
            lambda: self.number() * (self.real(depth) - self.real(depth)),
            lambda: self.real(depth) * self.real(depth),
            lambda: self.real(depth) / self.positive(depth),
            lambda: (self.real(depth) - self.real(0)) ** self.rng.choice((2, 3)),
            lambda: self.delta() * self.real(depth),
            lambda: fn.Log(self.positive(depth)),
            lambda: self.rng.choice((sympy.cos, sympy.sin, sympy.exp))(self.entry(a) - self.entry(x)),
            lambda: self.sum(depth),
            lambda: self.sum(depth) * self.sum(depth),
            lambda: nodes.Masked(self.entry(seen), self.real(depth) + self.real(0)),
            lambda: nodes.Pick(self.rng.choice((i, j)), self.real(depth), self.rng.choice((S.Zero, self.real(0)))),
            lambda: nodes.LogSumExp(self.real(depth), self.index()),
            self.of_matrix,
        )

    def sum(self, depth):
        return nodes.Over(self.real(depth), *self.indices())

    def of_matrix(self):
        return self.one_of(
            lambda: nodes.LogDet(self.matrix(), i, j),
            lambda: nodes.Inverse(self.matrix(), i, j, *self.rng.choices((i, j, primed, S.One), k=2)),
            lambda: nodes.Form(x[i] - a[i, self.rng.choice((k, primed))], self.matrix(), i, j),
        )


def for_random_expressions(count):
    """A seed and not a tree of strategies, which would spend its examples on near copies of the smallest ones."""
    makers = st.integers(0, 2**32).map(lambda seed: Expressions(random.Random(seed)))
    return lambda test: examples(count)(given(makers)(test))


@for_random_expressions(150)
def test_total(make):
    body, indices = make.real(2) * make.one_of(make.delta, make.number), make.indices()
    assert_same(total(body, *indices), nodes.Over(body, *indices))


@for_random_expressions(150)
def test_contract(make):
    single = nodes.Pick(i, 0, make.real(0))
    body = make.real(1) * (make.delta() * make.real(1) + make.rng.choice((single, make.delta())) * make.real(0))
    indices = make.indices()
    assert_same(contract(body, *indices), nodes.Over(body, *indices))


@for_random_expressions(200)
def test_rename(make):
    expr = make.one_of(lambda: make.sum(2), lambda: make.real(2), make.of_matrix)
    mapping = {index: make.rng.choice((i, j, primed, S(2))) for index in (i, j, primed)}
    renamed = rename(expr, mapping)
    for at in POINTS:
        assert_close(value(renamed, at), value(expr, at | {old: int(value(new, at)) for old, new in mapping.items()}))


def test_a_bound_index_steps_aside_past_its_primed_twin():
    expr = nodes.Over(a[i, j] * x[i, primed], i)
    assert_same(rename(expr, {j: i}), nodes.Over(a[j, i] * x[j, primed], j))


@for_random_expressions(100)
def test_summands(make):
    expr = nodes.Over(make.real(2) + nodes.Masked(make.entry(seen), make.real(1) + make.sum(1)), make.index())
    assert_same(Add(*summands(expr)), expr)


@for_random_expressions(100)
def test_unnest(make):
    expr = make.real(0) * make.sum(1) * nodes.Over(make.real(0) * make.sum(0), make.index())
    taken = make.indices()
    over, body = unnest(expr, taken)
    assert len(set(over)) == len(over) and not set(over) & {*taken, *free(expr)}
    assert_same(nodes.Over(body, *over), expr)


@for_random_expressions(150)
def test_tidy(make):
    expr = make.real(2) + fn.Log(make.positive(2)) * make.of_matrix()
    assert_same(tidy(expr), expr)


@for_random_expressions(300)
def test_log_of(make):
    positive = make.positive(2)
    assert_same(log_of(positive), fn.Log(positive))


@for_random_expressions(400)
def test_stable(make):
    expr = make.one_of(
        lambda: fn.Log(make.positive(2)),
        lambda: fn.Log(make.number() * (1 - make.probability(1))),
        lambda: make.number() * (make.probability(2) - 1),
        lambda: Mul(*(make.real(1) for _ in range(8))),
        lambda: make.real(2),
    )
    assert_same(stable(expr), expr)


def check_separation(expr, keep_squares=True):
    def is_data(part):
        return bool(arrays(part, "data"))

    def is_param(part):
        return bool(arrays(part, "param"))

    pieces = separate(expr, is_data, is_param, keep_squares)
    assert not any(is_data(piece.outer) or is_param(piece.inner) for piece in pieces)
    assert_same(Add(*(piece.value for piece in pieces)), expr)
    assert_same(Add(*(piece.value for piece in combine(pieces))), expr)


@for_random_expressions(200)
def test_separate_and_combine(make):
    check_separation(make.real(2) * make.real(1), keep_squares=make.rng.random() < 0.5)


@pytest.mark.parametrize(
    "expr",
    [
        nodes.Over(a[i] + nodes.Over(s[i] * w[i], i), i),
        nodes.Over(a[i] * x[i], i) * nodes.Over(a[i] * w[i] + x[primed], i, primed),
    ],
    ids=["a sum inside a sum over the same letter", "a product of sums, with a term that lacks an index"],
)
def test_separate_keeps_sums_apart(expr):
    check_separation(expr)


def central_difference(expr, at, direction):
    """`direction` has the change of each entry that moves."""
    step = mp.mpf(10) ** -20
    up, down = (TABLE | {key: TABLE[key] + h * change for key, change in direction.items()} for h in (step, -step))
    return (value(expr, at, up) - value(expr, at, down)) / (2 * step)


@for_random_expressions(200)
def test_derivative(make):
    expr, unknowns = make.real(2) + make.real(0) * make.of_matrix(), (a, s, p, G)
    expr = make.rng.choice((expr, stable(expr + fn.Log(make.positive(1)))))
    slope = derivative(expr, unknowns, lambda ref: ref if ref.array == G else ALONG[ref.indices])
    direction = {key: TABLE[key] if key[0] == G else TABLE[ALONG, key[1]] for key in TABLE if key[0] in unknowns}
    for at in POINTS[:2]:
        assert_close(value(slope, at), central_difference(expr, at, direction), digits=20)


@for_random_expressions(300)
def test_bounds(make):
    expr = make.one_of(lambda: make.real(2), lambda: make.positive(2), lambda: make.probability(2) - make.positive(1))
    low, high = bounds(expr)
    for at in POINTS:
        assert low - 1e-12 <= value(expr, at) <= high + 1e-12
