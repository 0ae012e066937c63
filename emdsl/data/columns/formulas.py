"""The text of a term: a:b is a product, a*b is a, b and a:b as in R, and each factor is a column or a function."""

import itertools
import re

from emdsl.errors import UsageError
from emdsl.language.model.functions import FUNCTIONS

MAX_FACTORS = 6  # in one product
_NAME = r'"[^"]*"|[^":*]+?'
_PART = re.compile(rf"\s*(?P<part>{_NAME})\s*(?P<sign>[:*]|$)")
_FACTOR = re.compile(rf"factor\s*\(\s*({_NAME})\s*\)")
_WORD = re.compile(r'"[^"]*"|(?<![\w.])[^\W\d][\w.]*')
_OPERAND = r"[\w.]+(\s+_+)?"
Part = tuple[str, bool]  # a column or a function, and whether it stands inside factor()


def masked(text: str) -> str:
    """Returns the text with an underscore for each character of its quotations and its brackets."""
    count = 1
    while count:
        text, count = re.subn(r'"[^"]*"|\([^()"]*\)', lambda match: "_" * len(match[0]), text)
    return text


def products_in(text: str) -> list[list[Part]]:
    """Returns the products between the stars of a formula. Other text is a column."""
    matches = list(_PART.finditer(masked(text)))
    if sum(len(match[0]) for match in matches) != len(text) or not matches or matches[-1]["sign"]:
        return [[(text, False)]]
    crossed: list[list[Part]] = [[]]
    for match in matches:
        part = text[slice(*match.span("part"))]
        factor = _FACTOR.fullmatch(part)
        crossed[-1].append((re.sub(r'^"([^"]*)"$', r"\1", factor[1] if factor else part), bool(factor)))
        if match["sign"] == "*":
            crossed.append([])
    return crossed


def terms_of(text: str) -> list[list[Part]]:
    """Returns the terms of a formula. Other text is a column."""
    crossed = products_in(text)
    if sum(map(len, crossed)) > MAX_FACTORS:
        raise UsageError(f"a product may have up to {MAX_FACTORS} columns")
    subsets = (subset for size in range(len(crossed)) for subset in itertools.combinations(crossed, size + 1))
    return [list(itertools.chain(*subset)) for subset in subsets]


def is_function(part: str) -> bool:
    """Whether a factor is a call, a power or something in brackets. A bare sum is none: in R it is two terms."""
    called = re.match(r"(\w*)\s*\(", part)
    is_meant = called[1] in ("", "spline", *FUNCTIONS) if called else "^" in part
    return is_meant and bool(re.fullmatch(rf"{_OPERAND}(\s*\^[-+\s]*{_OPERAND})*", masked(part)))


def words_in(function: str) -> list[str]:
    return [word.strip('"') for word in _WORD.findall(function)]


def with_quotes(function: str) -> str:
    """Returns a function as the model's grammar has it, where a name such as Sepal.Length is quoted."""
    return _WORD.sub(lambda word: f'"{word[0]}"' if "." in word[0] and word[0][0] != '"' else word[0], function)
