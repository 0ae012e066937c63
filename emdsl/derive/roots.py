"""Solving slope = 0 for one number, by looking at the degree first. sympy's `solve` can run for ever.

Take the slope A - B exp(x), where A and B are sums over the rows. They are frozen into plain symbols, and t stands for
exp(x), a rising function of the unknown. That leaves a polynomial of degree one in t, with the root A / B, so
x = log(A / B). Of the two roots of a quadratic, the maximum is where the slope turns from positive to negative.
"""

import math
from functools import cache

import sympy
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra.bessel import LogBessel
from emdsl.algebra.functions import Log, Logistic, Polygamma, PolygammaStep, Signum
from emdsl.algebra.identities import sign
from emdsl.algebra.indices import refs, walk
from emdsl.algebra.polynomials import TooLarge, collected, expanded_terms, numerator_in
from emdsl.algebra.symbols import Ref, remembered
from emdsl.derive.updates import Angle, Formula, NoUpdate, Root

MAX_LENGTH = 1500  # parts of a slope
MAX_DENOMINATORS = 6
MAX_TERMS = 200  # of an equation that is multiplied out
MAX_SYMBOLS = 10  # of such an equation
MAX_FACTORED = 12  # the degree of a polynomial that is factored
MAX_WAVE = 1000  # terms of a cosine wave, which is only multiplied out

T = sympy.Symbol("t", real=True)
HIGH_DEGREE = "clearing its fractions gives a polynomial of high degree"
NO_INVERSE = {
    Polygamma: "the digamma function",
    PolygammaStep: "the digamma function",
    LogBessel: "Bessel functions",
    Signum: "an absolute value",
}

# Frozen, the equations of many parameters are one and the same.
_factor = remembered(sympy.factor)


class _Frozen:
    """Stands a plain symbol in for each part that is free of the unknown, so that sympy cannot multiply it out."""

    def __init__(self, unknown: Ref) -> None:
        self.unknown = unknown
        self.freeze, self.length = cache(self._freeze), cache(self._length)
        self.parts: dict[Expr, sympy.Symbol] = {}

    def _freeze(self, expr: Expr) -> Expr:
        if expr.is_Rational or expr == self.unknown:
            return expr
        return expr.func(*map(self.freeze, expr.args)) if self._stays_open(expr) else self.stand_in(expr)

    def _length(self, expr: Expr) -> int:
        """Counts the parts that the expression would have when frozen."""
        return 1 + sum(map(self.length, expr.args)) if self._stays_open(expr) else 1

    def _stays_open(self, expr: Expr) -> bool:
        return self.unknown in refs(expr) or isinstance(expr, Mul) or isinstance(expr, Pow) and expr.exp.is_Integer

    def stand_in(self, part: Expr) -> Expr:
        if part.is_Rational:
            return part
        return self.parts.setdefault(self.thaw(part), sympy.Symbol(f"c{len(self.parts):03}", real=True))

    def thaw(self, expr: Expr) -> Expr:
        parts = {symbol: part for part, symbol in self.parts.items()}
        return expr if parts.keys().isdisjoint(walk(expr)) else expr.xreplace(parts)


class _Equation:
    """slope = 0, as a `polynomial` in t, which stands for `variable`: a rising function of the unknown."""

    def __init__(self, slope: Expr, frozen: _Frozen) -> None:
        unknown = frozen.unknown
        variable, rational = _rational(slope, unknown)
        self.frozen, self.variable = frozen, frozen.thaw(variable)
        self.slope = _manageable(rational, variable, frozen)
        numerator, self.denominator = sympy.fraction(_cancelled(self.slope))
        number, factors = _factors(numerator)
        self.multiplicities = {f: n for f, n in factors if f.has(T, unknown) and f not in (T, unknown)}
        self.cofactor = Mul(number, *(f**n for f, n in factors if f not in self.multiplicities))
        self.polynomial = Mul(*self.multiplicities)
        if self.polynomial.has(unknown):
            raise NoUpdate(_mixture(variable))
        if not self.polynomial.has(T):
            raise NoUpdate("the slope never changes sign")
        self.coefficients = _coefficients(self.polynomial)
        self.degree = len(self.coefficients) - 1

    def thawed(self, expr: Expr) -> Expr:
        return self.frozen.thaw(expr.xreplace({T: self.variable}))

    def has_one_root(self) -> bool:
        """Tells whether the polynomial is a t^n + b, with at most one root that matters."""
        if any(self.coefficients[1:-1]):
            return False
        return self.degree == 1 or sign(self.variable) > 0 or self.degree == 2 and self._is_odd()

    def _is_odd(self) -> bool:
        """Tells whether the slope is an odd function of the unknown itself."""
        return isinstance(self.variable, Ref) and sympy.cancel(self.slope + self.slope.xreplace({T: -T})) == 0

    def oriented(self) -> tuple[Expr, ...]:
        """Returns the coefficients, signed so that the polynomial is positive where the slope is."""
        orientation = sign(self.thawed(self.cofactor / _factor(self.denominator)))
        if not orientation or max(self.multiplicities.values()) > 1:
            raise NoUpdate("which of its two roots is the maximum depends on the data")
        return tuple(self.thawed(sympy.factor_terms(orientation * c)) for c in self.coefficients)


def solve(target: Ref, terms: Expr, slope: Expr) -> Formula:
    frozen = _Frozen(target)
    if frozen.length(slope) > MAX_LENGTH:
        raise NoUpdate("the equation has too many different terms")
    plain = frozen.freeze(slope)
    if plain.has(sympy.cos, sympy.sin):
        return _angle(target, terms, slope, plain, frozen)

    equation = _Equation(plain, frozen)
    variable, degree, leading = equation.variable, equation.degree, equation.coefficients[0]
    rejected, why = None, ""
    quadratic: tuple[Expr, ...] = ()
    if equation.has_one_root():
        root = frozen.thaw(_factor(-equation.coefficients[-1] / leading)) ** sympy.Rational(1, degree)
        if degree % 2 == 0:
            rejected, why = -root, "it is outside the domain" if sign(variable) > 0 else "it gives the same density"
    elif degree == 2:
        a, b, c = equation.oriented()
        root, other = ((-b + side * sympy.sqrt(b**2 - 4 * a * c)) / (2 * a) for side in (-1, 1))
        why = "the slope does not turn from positive to negative there"
        if variable == target:
            rejected, quadratic = other, (a, b, c)
    else:
        raise NoUpdate(_of_degree(degree))
    return Root(
        target=target,
        value=_invert(variable, root),
        terms=terms,
        slope=slope,
        equation=equation.thawed(Add(*(c * T**power for power, c in enumerate(equation.coefficients[::-1])))),
        variable=variable,
        coefficients=quadratic,
        rejected=rejected,
        why_rejected=why,
        may_escape=isinstance(variable, sympy.exp) or _has_either_sign(frozen.thaw(leading)),
    )


def _of_degree(degree: int) -> str:
    formula = "whose formula is too long to be useful" if degree < 5 else "and above degree 4 there is none in general"
    return f"it is a polynomial equation of degree {degree}, {formula}"


def _has_either_sign(coefficient: Expr) -> bool:
    """Tells whether the terms may cancel. A single sum over the rows, as of exposures, keeps its sign."""
    return isinstance(coefficient, Add) and not sign(coefficient)


def _manageable(rational: Expr, variable: Expr, frozen: _Frozen) -> Expr:
    """Returns the slope in a form small enough to factor, which takes a time exponential in the number of symbols."""
    denominators = {p.base for p in rational.atoms(Pow) if p.exp.is_negative and p.base.has(T, frozen.unknown)}
    if len(denominators) > MAX_DENOMINATORS:
        raise NoUpdate(HIGH_DEGREE)
    try:
        # Most equations that have no formula show it when numbers stand for their coefficients, which is quick.
        powers = numerator_in(rational, T)
        if len(powers) > 2 and powers[-1] - powers[0] > 2:
            if frozen.unknown in refs(rational):
                raise NoUpdate(_mixture(variable))
            raise NoUpdate(_of_degree(powers[-1] - powers[0]))
        if not _is_small(rational):
            rational = collected(rational, {T, frozen.unknown}, frozen.stand_in)
    except TooLarge:
        raise NoUpdate(HIGH_DEGREE) from None
    if not _is_small(rational):
        raise NoUpdate("the equation has too many different terms")
    return rational


def _is_small(expr: Expr) -> bool:
    return expanded_terms(expr) <= MAX_TERMS and len(expr.free_symbols) <= MAX_SYMBOLS


@remembered
def _cancelled(rational: Expr) -> Expr:
    """Returns it in lowest terms. Given a pair, sympy does not simplify first."""
    number, numerator, denominator = sympy.cancel(rational.as_numer_denom())
    return number * (numerator / denominator)


@remembered
def _coefficients(polynomial: Expr) -> tuple[Expr, ...]:
    """Returns those of the powers of t, from the highest, multiplied out."""
    terms = [(term.xreplace({T: S.One}), term.as_powers_dict()[T]) for term in Add.make_args(sympy.expand(polynomial))]
    degree = max(power for _, power in terms)
    return tuple(Add(*(c for c, power in terms if power == wanted)) for wanted in range(degree, -1, -1))


@remembered
def _factors(numerator: Expr) -> tuple[Expr, list[tuple[Expr, int]]]:
    """Factors a polynomial in t that is multiplied out. Of a high degree, only the power of t in front is split off."""
    if all(power.exp <= MAX_FACTORED for power in numerator.atoms(Pow) if power.base == T):
        return sympy.factor_list(numerator)
    (power,), rest = sympy.Poly(numerator, T).terms_gcd()
    return S.One, [(T, power), (rest.as_expr(), 1)]


def _rational(slope: Expr, x: Ref) -> tuple[Expr, Expr]:
    """Returns a rising function of x, and the slope with t standing for that function."""
    slope = slope.replace(Logistic, lambda u: 1 / (1 + sympy.exp(-u)))
    slope = sympy.expand_power_exp(sympy.expand_power_base(slope, force=True))
    kernels = _kernels(slope, x)
    if not kernels:
        return x, slope.xreplace({x: T})
    if kernels == {Log(x)}:
        return Log(x), slope.xreplace({Log(x): T})
    if all(isinstance(kernel, sympy.exp) and (kernel.args[0] / x).is_Integer for kernel in kernels):
        return sympy.exp(x), slope.xreplace({kernel: T ** (kernel.args[0] / x) for kernel in kernels})
    if all(isinstance(kernel, Pow) and kernel.base == x for kernel in kernels) and x.array.low >= 0:
        if all(kernel.exp.is_Rational for kernel in kernels):
            order = math.lcm(*(kernel.exp.q for kernel in kernels))
            in_t = {kernel: T ** (kernel.exp * order) for kernel in kernels} | {x: T**order}
            return x ** sympy.Rational(1, order), slope.xreplace(in_t)
        power = min((kernel.exp for kernel in kernels), key=str).as_coeff_Mul()[1]
        if all((kernel.exp / power).is_Integer for kernel in kernels):
            return x**power, slope.xreplace({kernel: T ** (kernel.exp / power) for kernel in kernels})
    raise NoUpdate(_obstacle(kernels))


def _obstacle(kernels: set[Expr]) -> str:
    for function, name in NO_INVERSE.items():
        if any(kernel.has(function) for kernel in kernels):
            return f"the unknown is inside {name}, which no formula undoes"
    return "the equation is transcendental"


def _kernels(expr: Expr, x: Ref) -> set[Expr]:
    """Returns the parts that hold x and are not sums, products or whole powers."""
    if expr == x or not expr.has(x):
        return set()
    if isinstance(expr, Add | Mul) or isinstance(expr, Pow) and expr.exp.is_Integer:
        return set().union(*(_kernels(arg, x) for arg in expr.args))
    return {expr}


def _mixture(variable: Expr) -> str:
    inside = {Log: "a logarithm", sympy.exp: "an exponential"}.get(type(variable), "a power")
    return f"the unknown appears both by itself and inside {inside}"


def _invert(variable: Expr, value: Expr) -> Expr:
    if isinstance(variable, Log):
        return sympy.exp(value)
    return Log(value) if isinstance(variable, sympy.exp) else value ** (1 / variable.as_base_exp()[1])


def _angle(target: Ref, terms: Expr, slope: Expr, plain: Expr, frozen: _Frozen) -> Angle:
    c, s = sympy.symbols("cosine sine")
    wave = plain.xreplace({sympy.cos(target): c, sympy.sin(target): s})
    if target in refs(wave) or expanded_terms(wave) > MAX_WAVE:
        raise NoUpdate("the equation is transcendental")
    wave = sympy.expand(wave)
    across, up = -wave.coeff(s), wave.coeff(c)
    if sympy.expand(wave + across * s - up * c) != 0 or (across + up).has(c, s):
        raise NoUpdate("the equation is transcendental")
    if target.array.high - target.array.low < 2 * math.pi - 1e-9:
        raise NoUpdate("the domain is less than a full turn")
    if _is_small(across + up) and sign(frozen.thaw(common := sympy.gcd(across, up))) > 0:
        across, up = sympy.cancel(across / common), sympy.cancel(up / common)
    angle = sympy.atan2(frozen.thaw(up), frozen.thaw(across), evaluate=False)
    return Angle(target, angle, terms, slope)
