"""Parses text into a syntax tree, or raises an error at the place where the text stops making sense."""

import re
from dataclasses import replace
from functools import cache
from typing import Any

import lark

from emdsl.errors import ModelError, Source, Span, did_you_mean, quote
from emdsl.files import shipped
from emdsl.language.syntax import tree

MAX_CHARACTERS = 200_000
MAX_NESTING = 40
STATEMENTS = ("const", "param", "data", "latent", "observed", "let", "distribution")
KEYWORDS = (*STATEMENTS, "pdf", "logpdf", "on", "in", "per", "from", "init")
SOFT_KEYWORDS = {"cdf": "_CDF", "once": "ONCE"}

# Habits from other languages, by the text at which the parser stops.
HABITS = {
    r"\*\*": "Write a power with ^.",
    r"<-": "Name an expression with 'let NAME = ...'.",
    r";": "Statements need no semicolon.",
    r"//": "A comment starts with #.",
    r"[“”']": 'Quote a column name with straight double quotes: "Sepal length".',
    r"−": "Write a minus sign as -.",
    r"\.\w": 'A column name with a dot in it is quoted: from "Sepal.Length".',
}


def parse_model(source: Source) -> tuple[tree.Statement, ...]:
    return _parse(source, "model")


def parse_expression(source: Source) -> tree.Node:
    return _parse(source, "expression")


def parse_hypothesis(source: Source) -> tuple[tuple[tree.Node, ...], ...]:
    """Returns the sides of each equation. An expression is an equation with one side."""
    return _parse(source, "hypothesis")


@cache
def _parser() -> lark.Lark:
    grammar = (shipped("grammars") / "emdsl.lark").read_text("utf-8")
    return lark.Lark(grammar, parser="lalr", lexer="basic", start=["model", "expression", "hypothesis"])


def _parse(source: Source, start: str) -> Any:
    if len(source.text) > MAX_CHARACTERS:
        raise ModelError(Span(source, 0, 1), f"the model is longer than the limit of {MAX_CHARACTERS:,} characters")
    try:
        parsed = _parser().parse(source.text, start=start, on_error=_is_soft_keyword)
    except lark.UnexpectedInput as error:
        raise _syntax_error(source, error) from None
    _check_nesting(source, parsed)
    return _Builder(source).transform(parsed)


def _is_soft_keyword(error: lark.UnexpectedInput) -> bool:
    """Takes `cdf` or `once` as a keyword where a name would be an error. Neither word is reserved."""
    if not isinstance(error, lark.UnexpectedToken) or (kind := SOFT_KEYWORDS.get(error.token)) not in error.accepts:
        return False
    error.interactive_parser.feed_token(error.token.update(type=kind))
    return True


def _check_nesting(source: Source, parsed: lark.Tree) -> None:
    pending, place = [(parsed, 0)], 0
    while pending:
        node, depth = pending.pop()
        place = next((child.start_pos or 0 for child in node.children if isinstance(child, lark.Token)), place)
        if depth > MAX_NESTING:
            cause = f"the expression is nested deeper than the limit of {MAX_NESTING} levels"
            raise ModelError(Span(source, place, place + 1), cause)
        pending += [(child, depth + 1) for child in reversed(node.children) if isinstance(child, lark.Tree)]


def _syntax_error(source: Source, error: lark.UnexpectedInput) -> ModelError:
    start = error.pos_in_stream or 0
    fix = _by_habit(source.text, start)
    if not isinstance(error, lark.UnexpectedToken):
        return ModelError(Span(source, start, start + 1), f"unexpected character {quote(source.text[start])}", fix)

    token, accepted = error.token, error.accepts or error.expected
    span = Span(source, start, token.end_pos or start + 1)
    before = source.text[source.text.rfind("\n", 0, start) + 1 : start]
    opens_line = not before.strip()
    wanted = _describe(accepted)
    if token.type == "$END":
        return ModelError(span, f"the text ends here, but {wanted} should follow")
    if token in STATEMENTS and opens_line and "NAME" in accepted:  # the statement before it is unfinished
        for last in list(_parser().lex(source.text[:start]))[-1:]:
            return ModelError(Span(source, last.start_pos or 0, last.end_pos or 0), f"{wanted} should follow here")
    if token in KEYWORDS and "NAME" in accepted:
        return ModelError(span, f"{quote(token)} is a keyword, and cannot be a name", "Choose another name.")
    if "PARAM" in accepted and opens_line:
        fix = fix or did_you_mean(token, KEYWORDS) or f"A statement starts with one of: {', '.join(STATEMENTS)}."
        return ModelError(span, f"{quote(token)} does not start a statement", fix)
    fix = _as_on_paper(token, before, accepted) or fix
    return ModelError(span, f"expected {wanted}, but found {quote(token)}", fix)


def _by_habit(text: str, start: int) -> str:
    if text.startswith(("/", ":"), start) and re.search(r"\bper\s+\w+\s*$", text[:start]):
        return "For one draw in each combination, list the columns with commas: per batch, cask."
    return next((fix for habit, fix in HABITS.items() for at in (0, 1) if re.match(habit, text[start - at :])), "")


def _as_on_paper(token: lark.Token, before: str, accepted: set[str]) -> str:
    """Returns the fix for a formula that a textbook could print."""
    if token.type in ("NAME", "NUMBER", "LPAR") and "STAR" in accepted:
        return "A product needs its *, as in 2 * x."
    if token in ("<", "<=", ">", ">=") and re.search("[<>]", before):
        return "Comparisons do not chain: write (0 < x) * (x < 1)."
    return ""


def _describe(accepted: set[str]) -> str:
    accepted = accepted - set(SOFT_KEYWORDS.values())
    if "NUMBER" in accepted:
        return "an expression"
    words = {"NAME": "a name", "STRING": "a quoted name", "$END": "the end"}
    if "STAR" in accepted:
        accepted = accepted - {"PLUS", "MINUS", "STAR", "SLASH", "AT", "CARET", "LPAR", "LSQB", "COMPARISON", "_FOR"}
    if "PARAM" in accepted:
        accepted, words = accepted - {word.upper() for word in STATEMENTS}, words | {"$END": "a new statement"}
    return " or ".join(sorted(words.get(n) or f"'{_parser().get_terminal(n).pattern.value}'" for n in accepted))


@lark.v_args(inline=True)
class _Builder(lark.Transformer):
    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source = source

    def _span(self, token: Any) -> Span:
        return Span(self.source, token.start_pos, token.end_pos)

    def _all(self, *children: Any) -> tuple[Any, ...]:
        return children

    model = grouping = axes = formals = columns = run = hypothesis = sides = _all
    const, param, let = staticmethod(tree.Const), staticmethod(tree.Param), staticmethod(tree.Let)
    axis, argument = staticmethod(tree.Axis), staticmethod(tree.Argument)

    def data(self, name: tree.Name, axes: Any, levels: Any, columns: Any) -> tree.Variable:
        return tree.Variable(name, "data", axes, levels=levels, columns=columns or ())

    def latent(self, name: tree.Name, axes: Any, per: Any, law: tree.Call) -> tree.Variable:
        return tree.Variable(name, "latent", axes, law, per=() if per in (None, "once") else per, is_once=per == "once")

    def observed(self, name: tree.Name, axes: Any, per: Any, law: tree.Call, columns: Any) -> tree.Variable:
        return tree.Variable(name, "observed", axes, law, per=per or (), columns=columns or ())

    def distribution(self, name: Any, x: Any, formals: Any, support: Any, form: str, *bodies: Any) -> tree.Distribution:
        return tree.Distribution(name, x, formals, support, form == "logpdf", *bodies)

    def formal(self, name: tree.Name, equals: Any, domain: Any) -> tree.Formal:
        return tree.Formal(name, equals is not None, domain)

    def set(self, node: tree.Name | tree.Call) -> tree.Call:
        return node if isinstance(node, tree.Call) else tree.Call(node.span, node, ())

    def name(self, token: lark.Token) -> tree.Name:
        return tree.Name(self._span(token), str(token))

    def term(self, *parts: Any) -> tuple[tree.Term, None]:
        """Returns a term as text, since only the table can tell which of its columns hold labels."""
        text, functions = "", []
        for node, sign in zip(parts[::2], (*parts[1::2], "")):
            match node:
                case tree.Name():
                    text += f'"{node.text}"{sign}'
                case tree.Call(name=tree.Name(text="factor"), arguments=(tree.Argument(None, tree.Name() as column),)):
                    text += f'factor("{column.text}"){sign}'
                case _:
                    text += self.source.text[node.span.start : node.span.end] + sign
                    functions.append(node)
        return tree.Term(parts[0].span.to(parts[-1].span), text, tuple(functions)), None

    def quoted(self, token: lark.Token) -> tree.Name:
        return tree.Name(self._span(token), token[1:-1])

    def number(self, token: lark.Token) -> tree.Number:
        return tree.Number(self._span(token), str(token))

    def expression(self, first: tree.Node, *rest: Any) -> tree.Operation:
        return tree.Operation(first.span.to(rest[-1].span), first, tuple(zip(map(str, rest[::2]), rest[1::2])))

    sum = product = power = raised = expression

    def unary(self, sign: lark.Token, operand: tree.Node) -> tree.Operation:
        return self.expression(tree.Number(self._span(sign), "0"), sign, operand)

    def indexed(self, base: tree.Node, *rest: Any) -> tree.Indexed:
        return tree.Indexed(base.span.to(self._span(rest[-1])), base, rest[:-1])

    def items(self, opening: lark.Token, *rest: Any) -> tree.Items:
        return tree.Items(self._span(opening).to(self._span(rest[-1])), rest[:-1])

    def bracketed(self, opening: lark.Token, inner: tree.Node, closing: lark.Token) -> tree.Node:
        return replace(inner, span=self._span(opening).to(self._span(closing)))

    def reduction(
        self, name: tree.Name, body: tree.Node, index: tree.Name, size: tree.Node, end: Any
    ) -> tree.Reduction:
        return tree.Reduction(name.span.to(self._span(end)), name, body, index, size)

    def call(self, name: tree.Name, *rest: Any) -> tree.Call:
        return tree.Call(name.span.to(self._span(rest[-1])), name, rest[:-1])
