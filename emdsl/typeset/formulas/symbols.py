"""A formula as a row of symbols, and where to break it. The formats differ only in how they write each symbol.

Brackets are symbols like any other, and not containers, so that a line can break inside them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Name:
    text: str
    style: str = "italic"  # or bold, or upright
    accent: str = ""  # bar, hat or tilde


@dataclass(frozen=True)
class Number:
    text: str


@dataclass(frozen=True)
class Operator:
    """A sign that is set with space on both sides."""

    text: str


@dataclass(frozen=True)
class Mark:
    """A comma, a sign, a prime, or a space."""

    text: str


@dataclass(frozen=True)
class Fence:
    text: str
    opens: bool
    is_tall: bool = False


@dataclass(frozen=True)
class Script:
    base: "Symbol"
    below: "Math" = ()
    above: "Math" = ()


@dataclass(frozen=True)
class Fraction:
    top: "Math"
    bottom: "Math"


@dataclass(frozen=True)
class Radical:
    body: "Math"


@dataclass(frozen=True)
class Big:
    """A sum, a product or an integral."""

    text: str
    below: "Math" = ()


@dataclass(frozen=True)
class Branches:
    value: "Math"
    condition: "Math"
    otherwise: "Math"


@dataclass(frozen=True)
class Matrix:
    """A matrix of numbers."""

    rows: tuple[tuple["Math", ...], ...]


Symbol = Name | Number | Operator | Mark | Fence | Script | Fraction | Radical | Big | Branches | Matrix
Math = tuple[Symbol, ...]

GAP, WIDE_GAP, COMMA, MINUS = Mark(" "), Mark("   "), Mark(", "), Mark("−")
TIMES, IN = Mark(" × "), Operator("∈")
ONE: Math = (Number("1"),)
DOTS: Math = (Mark("…"),)
TRANSPOSED: Math = (Mark("ᵀ"),)
RELATIONS = ("=", "←", "∝", "∼", "≥", "≤", "≈")
INDENT = 4  # of the later lines of a formula, in letters


def word(text: str) -> Math:
    return (Name(text, "upright"),)


def join(parts: Iterable[Math], *between: Symbol) -> Math:
    """Joins the parts that are not empty."""
    return tuple(symbol for part in parts if part for symbol in (*between, *part))[len(between) :]


def added(terms: Sequence[Math]) -> Math:
    signed = ((Operator("−"), *term[1:]) if term[0] == MINUS else (Operator("+"), *term) for term in terms[1:])
    return (*terms[0], *(symbol for term in signed for symbol in term))


def every(math: Math) -> Iterator[Symbol]:
    """Yields each symbol, and those inside it."""
    for symbol in math:
        yield symbol
        for part in vars(symbol).values():
            if not isinstance(part, str | bool) and not isinstance(symbol, Matrix):
                yield from every(part if isinstance(part, tuple) else (part,))


def related(left: Math, relation: str, *rights: Math) -> Math:
    return (*left, Operator(relation), *join(rights, Operator("=")))


def fenced(body: Math, pair: str = "") -> Math:
    """Returns the body in brackets. Unless a pair is given, those around a long body with round ones are square."""
    is_tall = any(isinstance(symbol, Big | Fraction | Branches) for symbol in body)
    nested = any(isinstance(fence := fence_of(symbol), Fence) and fence.text == "(" for symbol in body)
    left, right = tuple(pair or ("[]" if nested and len(body) > 12 else "()"))
    return (Fence(left, True, is_tall), *body, Fence(right, False, is_tall))


def bracketed(items: Iterable[Math], pair: str = "[]") -> Math:
    return fenced(join(items, COMMA), pair)


def applied(function: Math, *arguments: Math) -> Math:
    body = join(arguments, COMMA)
    is_enclosed = is_one_bracket(body) and getattr(body[0], "text", "") == "("  # as a negative number is
    return (*function, *(body if is_enclosed else fenced(body, "()")))


def keyword(name: str, value: Math) -> Math:
    """Returns an argument as name=value, or the value alone if the name is empty."""
    return (*word(name), Mark("="), *value) if name else value


def raised(base: Math, power: Math) -> Math:
    """Returns the base to a power. The base must be one symbol, or end in a bracket."""
    last = base[-1]
    if not isinstance(last, Script):
        return (*base[:-1], Script(last, (), power))
    if not last.above:
        return (*base[:-1], Script(last.base, last.below, power))
    return (Fence("(", True), *base, Script(Fence(")", False), (), power))


def subscripted(bracket: Math, below: Math) -> Math:
    return (*bracket[:-1], Script(bracket[-1], below))


def fence_of(symbol: Symbol) -> Fence | None:
    symbol = symbol.base if isinstance(symbol, Script) else symbol
    return symbol if isinstance(symbol, Fence) else None


def is_one_bracket(math: Math) -> bool:
    return len(math) > 1 and bool(fence_of(math[0])) and isinstance(math[-1], Fence) and all(depths(math)[1:])


def depths(math: Math) -> list[int]:
    """Returns how many brackets are open before each symbol."""
    counts, depth = [], 0
    for symbol in math:
        counts.append(depth)
        if fence := fence_of(symbol):
            depth += 1 if fence.opens else -1
    return counts


def outermost(math: Math) -> list[Symbol]:
    return [symbol for symbol, depth in zip(math, depths(math)) if not depth]


def _within_statements(math: Math) -> set[int]:
    """Returns the places inside brackets that hold a bar or a relation, as p(z = k | x) does."""
    places: set[int] = set()
    opened: list[int] = []
    stating = set()
    for at, symbol in enumerate(math):
        if (fence := fence_of(symbol)) and fence.opens:
            opened.append(at)
        elif fence and opened and (start := opened.pop()) in stating:
            places.update(range(start + 1, at + 1))
        elif opened and symbol in (Operator("|"), Operator("=")):
            stating.add(opened[-1])
    return places


def loosened(math: Math, measure: Callable[[Math], float], width: float) -> Math:
    """Rewrites each fraction or root that is too wide for a line with brackets, so that it can break."""
    symbols: list[Symbol] = []
    for symbol in math:
        if not isinstance(symbol, Fraction | Radical) or measure((symbol,)) < width:
            symbols.append(symbol)
        elif isinstance(symbol, Radical):
            body = fenced(loosened(symbol.body, measure, width), "[]")
            symbols += raised(body, (Number("1"), Mark("/"), Number("2")))
        else:
            top, bottom = (loosened(part, measure, width) for part in (symbol.top, symbol.bottom))
            symbols += (*fenced(top, "[]"), GAP, Mark("/"), GAP, *fenced(bottom, "[]"))
    return tuple(symbols)


def broken(math: Math, measure: Callable[[Math], float], width: float) -> list[Math]:
    """Splits a formula into lines: before a relation if it can, else before a sign, else between factors."""
    math, lines = loosened(math, measure, width - 2 * INDENT), list[Math]()
    depth, start, unbroken = depths(math), 0, _within_statements(math)

    def cost(at: int) -> float:
        symbol = math[at]
        if len(math) - at < 3:  # "= 0" is not left by itself
            return 9
        if isinstance(symbol, Operator):
            rank = 0.3 if symbol.text in RELATIONS else 1
        else:
            rank = 0 if symbol == WIDE_GAP else 2.6
        filled = measure(math[start:at])
        return rank + 2 * depth[at] + 20 * (at in unbroken) + 4 * (1 - filled / width) ** 2 + 6 * (filled < width / 5)

    breaks = [
        at
        for at in range(1, len(math))
        if isinstance(math[at], Operator) or math[at] in (GAP, WIDE_GAP) or math[at - 1] in (COMMA, TIMES)
    ]
    while measure(math[start:]) > (room := width - INDENT if lines else width):
        places = [at for at in breaks if at > start]
        if not places:
            break
        fitting = []
        for at in places:
            if measure(math[start:at]) > room:
                break
            fitting.append(at)
        end = min(fitting, key=cost, default=places[0])
        lines.append(math[start:end])
        start = end + (math[end] in (GAP, WIDE_GAP))
    return [*lines, math[start:]]
