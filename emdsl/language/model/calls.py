"""A call such as `Normal(mu[z], sd=s)` as a law: its arguments matched, and their shapes and domains checked."""

import math
from collections.abc import Collection
from typing import TypeGuard

import sympy
from sympy import Expr, S

from emdsl.algebra.identities import bounds
from emdsl.algebra.indices import arrays, free, refs, replaced
from emdsl.algebra.nodes import Delta
from emdsl.algebra.symbols import Ref
from emdsl.errors import ModelError, Span, did_you_mean
from emdsl.language import laws
from emdsl.language.laws import Formal, Law, Support, Tensor
from emdsl.language.laws.law import POSITIVE
from emdsl.language.model import wrappers
from emdsl.language.model.expressions import position_in, scalar, tensor
from emdsl.language.model.functions import FUNCTIONS
from emdsl.language.model.scope import Scope
from emdsl.language.model.shapes import shape_words
from emdsl.language.model.thresholds import with_thresholds
from emdsl.language.syntax import tree

SETS = {
    "real": Support(),
    "positive": POSITIVE,
    "probability": Support(S.Zero, S.One),
    "counts": Support(S.Zero, sympy.oo, whole=True),
}

# The laws that the language cannot write itself.
PRIMITIVES: dict[str, type[Law]] = {
    kind.__name__: kind
    for kind in (laws.Categorical, laws.Point, laws.MvNormal, laws.Dirichlet, laws.InverseWishart, laws.Markov)
}
# More such laws, whose names a model may use for its own. A `Uniform` of vectors is a box.
ORDINAL = {"OrderedLogistic": laws.OrderedLogistic, "OrderedProbit": laws.OrderedProbit}
YIELDING: dict[str, type[Law]] = {"Multinomial": laws.Multinomial, "Uniform": laws.Box}
# The number of axes of each of their arguments that is no scalar.
RANKS = {"a": 1, "b": 1, "p": 1, "mean": 1, "alpha": 1, "start": 1, "cov": 2, "precision": 2, "scale": 2, "A": 2}
LIMITS = {
    0: "Only a state, or an outcome of states, can have no noise.",
    math.inf: "Only a state's first distribution, or that of a latent that is drawn once, can be flat.",
}


def support(node: tree.Call, scope: Scope) -> Support:
    name, edges = node.name.text, [scalar(argument.value, scope) for argument in node.arguments]
    if name in SETS and not edges:
        return SETS[name]
    if name not in ("interval", "counts") or len(edges) != 2:
        choices = "The supports are real, positive, interval(a, b), counts and counts(a, b)."
        raise ModelError(node.span, f"{node.span.text} is not a support", choices)
    if bounds(edges[0])[0] >= bounds(edges[1])[1]:
        raise ModelError(node.span, "this interval is empty")
    return Support(edges[0], edges[1], whole=name == "counts")


def law(call: tree.Call, scope: Scope, shape: tuple[Expr, ...] = (), entry: tuple[Expr, ...] = ()) -> Law:
    """Returns the law of something of this shape. In a prior, an array argument is read at `entry`."""
    name = call.name.text
    if name in scope.distributions and not (shape and not entry and _is_box(call, scope)):
        options = scope.distributions[name]
        chosen, nodes = _match(call, [option.formals for option in options])
        arguments = tuple((f, _scalar_argument(node, f, scope, shape, entry)) for f, node in nodes.items())
        return _checked(with_thresholds(laws.Density(name, arguments, call.span, options[chosen])), nodes, scope)
    if name == "Cases":
        return _cases(call, scope, shape)
    if name in wrappers.KEYWORDS:
        return _wrapped(call, scope, shape, entry)
    if name in ORDINAL:
        return _ordinal(call, scope)
    if name == "Markov" and any(_is_law(argument.value, scope) for argument in call.arguments):
        return _evolving(call, scope, shape)
    if name not in PRIMITIVES | YIELDING:
        known = sorted(_law_names(scope))
        fix = did_you_mean(name, known) or f"Define it with 'distribution', or use one of: {', '.join(known)}."
        raise ModelError(call.name.span, f"{name} is not a distribution", fix)

    kind = (PRIMITIVES | YIELDING)[name]
    _, nodes = _match(call, kind.signatures)
    if kind in (laws.Categorical, laws.Point, laws.Markov):
        first = tensor(next(iter(nodes.values())), scope)
        length = first.shape[-1] if first.axes else None
    elif shape:
        length = shape[-1]
    else:
        raise ModelError(call.name.span, f"{name} draws a vector or matrix", "Give the variable its size, as in x[D].")
    arguments = tuple((formal, _array_argument(node, formal, length, scope)) for formal, node in nodes.items())
    return _checked(kind(name, arguments, call.span), nodes, scope)


def _wrapped(call: tree.Call, scope: Scope, shape: tuple[Expr, ...], entry: tuple[Expr, ...]) -> Law:
    name, keywords = call.name.text, wrappers.KEYWORDS[call.name.text]
    usage = wrappers.USAGE[name]
    unnamed = [argument.value for argument in call.arguments if not argument.name]
    if len(unnamed) != 1 or not isinstance(inner := unnamed[0], tree.Call):
        others = ", and named arguments" if keywords else ""
        raise ModelError(call.span, f"{name} takes one distribution{others}", usage)
    given = {
        keyword: (_scalar_argument(node, Formal(keyword), scope, shape, entry).body, node.span)
        for keyword, node in _named_arguments(call, keywords, usage).items()
    }
    if keywords and not given:
        raise ModelError(call.span, f"{name} needs {' or '.join(f'{keyword}=' for keyword in keywords)}", usage)
    return wrappers.wrapped(name, law(inner, scope, shape, entry), given, call.span, scope)


def _law_names(scope: Scope) -> set[str]:
    return {*scope.distributions, *PRIMITIVES, *YIELDING, *ORDINAL, *wrappers.KEYWORDS, "Cases"}


def _is_law(node: tree.Node, scope: Scope) -> TypeGuard[tree.Call]:
    return isinstance(node, tree.Call) and node.name.text in _law_names(scope) - FUNCTIONS.keys()


def _evolving(call: tree.Call, scope: Scope, shape: tuple[Expr, ...]) -> Law:
    nodes = [argument.value for argument in call.arguments if not argument.name and _is_law(argument.value, scope)]
    if not len(nodes) == len(call.arguments) == 2:
        fix = "Write Markov(Normal(0, sd=10), Normal(previous(x), var=q)), or for classes Markov(start, A)."
        raise ModelError(call.span, "Markov takes two distributions: the first row's, and each later row's", fix)
    first = _limit(nodes[0], scope, shape, laws.Limit) or law(nodes[0], scope, shape)
    later = _limit(nodes[1], scope, shape, laws.Noiseless) or law(nodes[1], scope, shape)
    for branch in (*first.branches, *later.branches):
        if isinstance(branch, laws.Point):
            fix = "Let the class choose a variance of zero instead, as in Normal(previous(x), var=[0, q][z])."
            raise ModelError(branch.span, "in a state's distribution, Point cannot be one of several Cases", fix)
        if branch.support.whole:
            fix = "For classes write Markov(start, A), with the probabilities of the moves in A."
            raise ModelError(branch.span, "a chain with two distributions has a continuous state", fix)
        if branch.support != Support() or isinstance(branch, laws.Evolving | laws.Box | wrappers.Censored):
            cause = f"a continuous state must be normal, and this {branch.name} is not"
            raise ModelError(branch.span, cause, "For a positive state, let its log be the chain.")
    return laws.Evolving("Markov", (), call.span, first, later)


def law_of(statement: tree.Variable, scope: Scope, shape: tuple[Expr, ...]) -> Law:
    """Returns a variable's law. A latent that is drawn once may be flat, and an outcome of states may have no noise."""
    assert statement.law
    states = {array for array, variable in scope.variables.items() if isinstance(variable.law, laws.Evolving)}
    if statement.kind == "latent" and statement.is_once:
        return _limit(statement.law, scope, shape, laws.Flat) or law(statement.law, scope, shape)
    exact = _limit(statement.law, scope, (), laws.Noiseless) if statement.kind == "observed" and states else None
    return exact if exact and states & {ref.array for ref in exact.inputs} else law(statement.law, scope, shape)


def _limit(call: tree.Call, scope: Scope, shape: tuple[Expr, ...], wanted: type[Law]) -> Law | None:
    """Returns a `Point`, or a `Normal` whose variance is 0 or inf, if the call is one of the kind that is wanted."""
    name = call.name.text
    kind: type[Law] = laws.Noiseless
    if name == "Point":
        (_, centre), *spread = _match(call, laws.Point.signatures)[1].items()
    elif name == "Normal" and scope.distributions[name][0].built_in:
        (_, centre), *spread = _match(call, [option.formals for option in scope.distributions[name]])[1].items()
    else:
        return None
    spreads = [(formal, _scalar_argument(node, formal, scope, shape, ())) for formal, node in spread]
    for formal, value in spreads:
        if (number := scope.number(value.body)) not in (0, math.inf):
            return None
        kind = laws.Flat if (number == 0) == (formal.name == "precision") else laws.Noiseless
    if not issubclass(kind, wanted):
        return None
    mean = Formal("mean")
    value = _array_argument(centre, mean, shape[0], scope) if shape else _scalar_argument(centre, mean, scope, (), ())
    return kind(name, ((mean, value), *spreads), call.span)


def _is_box(call: tree.Call, scope: Scope) -> bool:
    is_uniform = call.name.text == "Uniform" and scope.distributions["Uniform"][0].built_in is not None
    return is_uniform and any(tensor(argument.value, scope).axes for argument in call.arguments)


def _ordinal(call: tree.Call, scope: Scope) -> Law:
    (eta, eta_node), (cuts, node) = _match(call, laws.Ordinal.signatures)[1].items()
    arguments = (eta, _scalar_argument(eta_node, eta, scope, (), ())), (cuts, value := tensor(node, scope))
    if len(value.axes) != 1:
        cause = f"{node.span.text} is {shape_words(value, scope)}, but cuts must be a vector"
        raise ModelError(node.span, cause, "It has one entry fewer than there are levels.")
    count = scope.number(value.shape[0])
    levels = (value.shape[0] if count is None else sympy.Integer(int(count))) + 1
    return ORDINAL[call.name.text](call.name.text, arguments, call.span, levels)


def _match(call: tree.Call, signatures: list[tuple[Formal, ...]]) -> tuple[int, dict[Formal, tree.Node]]:
    """Returns the number of the signature that the call fits, and the value of each of its arguments."""
    name, usage = call.name.text, _usage(call.name.text, signatures)
    named = _named_arguments(call, {formal.name for signature in signatures for formal in signature}, usage)
    unnamed = [argument.value for argument in call.arguments if not argument.name]
    ambiguous = None
    for number, signature in enumerate(signatures):
        left = [formal for formal in signature if formal.name not in named]
        if len(left) == len(unnamed) and len(signature) == len(call.arguments):
            given = dict(zip(left, unnamed))
            ambiguous = next((node for formal, node in given.items() if formal.must_be_named), None)
            if ambiguous is None:
                return number, {formal: given.get(formal) or named[formal.name] for formal in signature}
    if ambiguous is None:
        raise ModelError(call.span, f"these are not the arguments of {name}", usage)
    choices = [f"{f.name}={ambiguous.span.text}" for signature in signatures for f in signature if f.must_be_named]
    cause = f"textbooks disagree about this argument of {name}, so it must be named"
    raise ModelError(ambiguous.span, cause, f"Write {' or '.join(choices)}.")


def _named_arguments(call: tree.Call, known: Collection[str], usage: str) -> dict[str, tree.Node]:
    name, named = call.name.text, {}
    for argument in call.arguments:
        if keyword := argument.name:
            if keyword.text not in known:
                raise ModelError(keyword.span, f"{name} has no argument {keyword.text}", usage)
            if keyword.text in named:
                raise ModelError(keyword.span, f"{keyword.text} is given twice")
            named[keyword.text] = argument.value
    return named


def _usage(name: str, signatures: list[tuple[Formal, ...]]) -> str:
    lists = [", ".join(f"{f.name}=..." if f.must_be_named else f.name for f in formals) for formals in signatures]
    return "Write " + " or ".join(f"{name}({arguments})" for arguments in lists) + "."


def _scalar_argument(
    node: tree.Node, formal: Formal, scope: Scope, shape: tuple[Expr, ...], entry: tuple[Expr, ...]
) -> Tensor:
    value = tensor(node, scope)
    cause = f"{node.span.text} is {shape_words(value, scope)}, but {formal.name} is one number"
    if len(value.axes) > len(entry):
        for_columns = "For several columns write x[d in D] and index by d, or use MvNormal."
        raise ModelError(node.span, cause, for_columns if shape else "An index is missing.")
    for a, b in zip(reversed(value.shape), reversed(shape)):
        scope.agree(a, b, node.span, cause)
    return Tensor(value.at(*entry))


def _array_argument(node: tree.Node, formal: Formal, length: Expr | None, scope: Scope) -> Tensor:
    value, rank = tensor(node, scope), RANKS.get(formal.name, 0)
    wanted = ("one number", "a vector", "a square matrix")[rank]
    if rank and length is not None:
        wanted += f" of size {scope.describe(length)}"
    cause = f"{node.span.text} is {shape_words(value, scope)}, but {formal.name} must be {wanted}"
    if rank and not value.axes and length is not None and formal.name != "A":
        axes = tuple(scope.placeholder(length) for _ in range(rank))
        return Tensor(value.body * (Delta(*axes) if rank == 2 else 1), axes)
    if len(value.axes) != rank:
        raise ModelError(node.span, cause, "An index is missing." if len(value.axes) > rank else "")
    for size in value.shape:
        scope.agree(size, length, node.span, cause)
    return value


def _checked(result: Law, nodes: dict[Formal, tree.Node], scope: Scope) -> Law:
    for formal, value in result.arguments:
        if formal.domain is not None:
            _check_domain(value.body, formal.domain, f"{formal.name} of {result.name}", nodes[formal].span, scope)
    edges = [value.body for _, value in result.arguments] if isinstance(result, laws.Box) else []
    has_cuts = any(arrays(test, "param") for test in scope.comparisons or ())  # which `origins.py` checks
    if not has_cuts and any(arrays(edge, "param") for edge in (result.support.low, result.support.high, *edges)):
        cause = f"the values that this {result.name} can take depend on a parameter, which EM cannot estimate"
        raise ModelError(result.span, cause, "Use constants or data for the bounds.")
    if not result.support.whole and bounds(result.support.low)[0] >= bounds(result.support.high)[1]:
        raise ModelError(result.span, "the lower bound must be below the upper bound")
    return result


def _check_domain(value: Expr, domain: Support, what: str, span: Span, scope: Scope) -> None:
    """Only a number or a bare unknown is judged: the bounds of a longer expression may be too wide."""
    must, (low, high) = f"{what} must be {describe(domain)}", domain.range
    if (number := scope.number(value)) is not None:
        is_left_out = domain.open and number == low or domain.whole and number % 1
        if is_left_out or not (low <= number <= high and math.isfinite(number)):
            cause = f"{what} must be finite" if math.isinf(number) else f"{must}, but is {number:g}"
            raise ModelError(span, cause, LIMITS.get(number, "") if what in ("sd of Normal", "var of Normal") else "")
    if domain.whole and arrays(value, "param"):
        raise ModelError(span, f"{must}, so it cannot be estimated", "Make it a const, or a data column.")
    is_unknown = isinstance(value, Ref) and value.array.role in ("param", "latent")
    if is_unknown and (value.array.low < low or value.array.high > high):
        raise ModelError(span, f"{must}, but {value.array.name} need not be", _how_to_bound(value, high, span, scope))


def _how_to_bound(value: Ref, high: float, span: Span, scope: Scope) -> str:
    if value.array.role != "param":
        return ""
    name, link = ("probability", "logistic") if high == 1 else ("positive", "exp")
    param = scope.params.get(value.array)  # an argument of a density is none
    return f"Write {link}({span.text})." if param and param.domain.axes else f"Declare it as {name}."


def describe(values: Support) -> str:
    """Returns the support in words that can follow "must be"."""
    if values.open:
        return "above 0"
    low, high = (f"{float(edge):.6g}" if edge.is_number else str(edge) for edge in (values.low, values.high))
    if values.low == -sympy.oo:
        return f"a whole number, {high} or less" if values.whole else f"{high} or less"
    if values.high == sympy.oo:
        return f"a whole number, {low} or more" if values.whole else f"{low} or more"
    return f"a whole number from {low} to {high}" if values.whole else f"between {low} and {high}"


def _cases(call: tree.Call, scope: Scope, shape: tuple[Expr, ...]) -> Law:
    nodes = [argument.value for argument in call.arguments]
    if len(nodes) < 3 or any(argument.name for argument in call.arguments):
        raise ModelError(call.span, "Cases takes a class, then a distribution for each of its values")
    selector = position_in(nodes[0], sympy.Integer(len(nodes) - 1), "this Cases", scope)
    options = []
    for number, node in enumerate(nodes[1:], 1):
        if not isinstance(node, tree.Call):
            fix = f"For a fixed value write Point({node.span.text})."
            raise ModelError(node.span, "this is not a distribution", fix)
        with scope.assuming(_implied_class(selector, number, scope)):
            options.append(law(node, scope, shape))
        if isinstance(options[-1], laws.Markov | laws.Evolving):
            raise ModelError(node.span, "Markov cannot be one of several Cases", "Index its arguments by the class.")
    return laws.Cases("Cases", (), call.span, selector, tuple(options))


def _implied_class(selector: Expr, number: int, scope: Scope) -> dict[Expr, Expr]:
    """Returns the value of the class behind a selector such as z + 1, if only one value chooses this branch."""
    classes = [ref for ref in refs(selector) if ref.array in scope.variables]
    if len(classes) != 1 or not free(selector) <= free(classes[0]):
        return {}
    (entry,) = classes
    if (shift := selector - entry).is_Integer:
        return {entry: number - shift}
    states = scope.variables[entry.array].states
    assert states
    first, count = states[0], int(scope.number(states[1]) or 0)
    cases = [{entry: sympy.Integer(value)} for value in range(first, first + count)]
    chosen = [case for case in cases if scope.number(replaced(selector, case)) == number]
    return chosen[0] if len(chosen) == 1 else {}
