"""The opening of the lesson: the model, its likelihood, and the complete-data log-likelihood."""

from collections.abc import Callable, Iterator

from sympy import Add, Expr, Mul, S

from emdsl.algebra.indices import arrays, free, holds, rename, rows, total, walk
from emdsl.algebra.nodes import Delta, Masked
from emdsl.algebra.plates import columns_of, groups_by, unit_of
from emdsl.algebra.symbols import ROW, Array, Index, Look, ordered
from emdsl.derive.derivation import Derivation
from emdsl.derive.implied import implied
from emdsl.derive.joint import Term
from emdsl.explain import forms
from emdsl.explain.formats.document import Block, Display, say
from emdsl.explain.typesetting.arrangement import divides
from emdsl.explain.typesetting.notation import Expect, Notation
from emdsl.explain.typesetting.symbols import (
    COMMA,
    GAP,
    WIDE_GAP,
    Big,
    Mark,
    Math,
    Name,
    Number,
    Operator,
    Script,
    applied,
    fenced,
    join,
    related,
    word,
)
from emdsl.model.ir import Variable
from emdsl.model.laws import Cases, Law


def law_of(show: Notation, law: Law) -> Math:
    if isinstance(law, Cases):
        return applied(word(law.name), show(law.selector), *(law_of(show, option) for option in law.options))
    arguments = [
        ((*word(f.name), Mark("=")) if f.must_be_named else ()) + show.tensor(v.body, v.axes) for f, v in law.arguments
    ]
    return applied(word(law.name), *arguments)


def drawn(show: Notation, variable: Variable) -> Math:
    return show.tensor(variable.draw.body, variable.draw.axes)


def whole(show: Notation, variable: Variable) -> Math:
    return show.tensor(variable.entry, [variable.axis] if variable.axis else [])


def runs_over(show: Notation, index: Index) -> Math:
    return related(show(index), "=", join([(Number("1"),), (Mark("…"),), show(index.size)], COMMA))


def draws(derivation: Derivation, show: Notation) -> Iterator[Block]:
    model = derivation.model
    for groups in model.units[:-1]:
        yield say(
            "There are groups {}, one for each {}, which are independent, and rows {} within them. "
            "A count with the subscript of a group is its number of rows.",
            runs_over(show, groups),
            groups.of,
            show(ROW),
        )
    if model.units == (ROW,):
        ending = (
            "in order, in one chain for each {}:"
            if model.group
            else "in order:{}"
            if model.chain
            else "independently:{}"
        )
        yield say("For each row {}, " + ending, runs_over(show, ROW), model.group or "")
    for variable in model.variables:
        if variable.law:
            columns = (WIDE_GAP, *runs_over(show, variable.axis)) if variable.axis and variable.independent else ()
            yield Display(
                (
                    *related(drawn(show, variable), "∼", law_of(show, variable.law)),
                    *columns,
                    WIDE_GAP,
                    *word(f"({variable.kind})"),
                )
            )
    names = join([(show.letters.users[param.name],) for param in model.params], COMMA)
    given = [whole(show, variable) for variable in model.read if variable.kind == "data"]
    theta = related((show.letters.own("θ"),), "=", fenced(names, "()")) if len(model.params) > 1 else names
    if given:
        yield say("The parameters are {}. The data {} are taken as given.", theta, join(given, COMMA))
    else:
        yield say("The parameters are {}.", theta)
    for index, _ in derivation.joint.lookups:
        yield say("Below, the index {} stands for the level of {}.", show(index), show(model.variable(index.of).entry))
    for param in (param for param in model.params if param.prior):
        assert param.prior
        event = param.entry.indices[len(param.shape) - len(param.prior.event) :]
        yield Display(
            (*related(show.tensor(param.entry, event), "∼", law_of(show, param.prior)), WIDE_GAP, *word("(prior)"))
        )


def parameters(derivation: Derivation, show: Notation) -> Math:
    params = derivation.model.params
    return (show.letters.own("θ") if len(params) > 1 else show.letters.users[params[0].name],)


def likelihood(derivation: Derivation, show: Notation) -> Iterator[Block]:
    model, joint = derivation.model, derivation.joint
    values = {
        c.variable.name: c
        for c in joint.classes
        if c.variable.kind == "latent" and c.entry == c.variable.entry and not c.previous
    }

    def mention(variable: Variable, own: Math) -> Math:
        return (
            related(own, "=", show(values[variable.name].value))
            if variable.name in values and not variable.axis
            else own
        )

    def factor(variable: Variable) -> Math:
        parents = [mention(v, whole(show, v)) for v in model.variables if v.array in variable.parents]
        if variable.is_chain:
            parents.insert(0, show(variable.array[ROW - 1]))
        density = applied(
            (Name("p"),), join([mention(variable, drawn(show, variable)), join(parents, COMMA)], Operator("|"))
        )
        return (Big("∏", show(variable.axis)), GAP, *density) if variable.axis and variable.independent else density

    def marginal(variables: list[Variable], inside: Math = ()) -> Math:
        latents = [variable for variable in variables if variable.kind == "latent" and not variable.is_chain]
        sums = [
            Big("∑", show(values[v.name].index) if v.name in values and not v.axis else (show.letters.users[v.name],))
            for v in latents
            if v.states
        ]
        ends = [(*word("d"), *whole(show, variable)) for variable in latents if not variable.states]
        return join(
            [*((sign,) for sign in sums), *[(Big("∫"),)] * len(ends), *map(factor, variables), inside, *ends], GAP
        )

    modelled = [variable for variable in model.variables if variable.law]
    by_row = marginal([variable for variable in modelled if variable.unit == ROW])
    unit: Math = (Big("∑", show(ROW)), GAP)
    if model.ties_rows:
        group = show(groups_by(model.group)) if model.group else ()
        rows = Big("∏", (*show(ROW), Operator("∈"), *group) if group else show(ROW))
        paths = (Big("∑", (show.letters.users[model.chain.name],)), GAP) if model.chain else ()
        by_row = marginal([variable for variable in modelled if variable.unit != ROW], (*paths, rows, GAP, *by_row))
        unit = (Big("∑", group), GAP) if group else ()
    yield say("We want the parameters that maximise the log-likelihood of what was observed:")
    yield Display(
        related(applied((Name("ℓ"),), parameters(derivation, show)), "=", (*unit, *word("log"), GAP, *by_row))
    )
    yield from _why_it_is_hard(derivation)


def _why_it_is_hard(derivation: Derivation) -> Iterator[Block]:
    model, joint = derivation.model, derivation.joint
    kinds = [kind for kind, there in (("a sum", joint.classes), ("an integral", joint.continuous)) if there]
    if not kinds:
        yield say("Nothing is hidden here, so there is no E-step to speak of: EM comes down to its M-step.")
        return
    if not model.latents:
        yield say("Where cells are missing, they have to be summed or integrated out of that density.")
    paths_too = " over every path of the chain" if model.chain else ""
    yield say(
        f"This is hard because the log stands outside {' and '.join(kinds)}{paths_too}. "
        "It cannot reach the factors inside, so each parameter's derivative involves all the others, "
        "and there is no formula for the maximum."
    )


def summed(derivation: Derivation, weight: Callable[[Term, set[Index]], Expr], body: Callable[[Term], Expr]) -> Expr:
    """The terms of the log joint over all rows, with those that share a weight under one sum."""
    groups: dict[tuple, dict[tuple[Index, ...], list[Expr]]] = {}
    for term in (term for term in derivation.joint.terms if arrays(term.body, "param")):
        classes = {index for index in term.indices if index.kind == "class"}
        share, fixed = weight(term, classes), dict(term.when)
        columns = [index for index in columns_of(term.plates) if index not in fixed]
        outer = ordered({i for i in free(share) if i.kind in ("class", "plain")} - set(fixed))
        key = (unit_of(term.plates), rename(share, fixed), outer)
        groups.setdefault(key, {}).setdefault(tuple(c for c in columns if c not in outer), []).append(body(term))
    parts = dict.fromkeys(derivation.model.units, S.Zero)
    for (unit, share, outer), by_columns in groups.items():
        inside = Add(*(total(Add(*bodies), *over) for over, bodies in by_columns.items()))
        parts[unit] += total(share * inside, *outer)
    return Add(*(rows(part) if unit == ROW else total(part, unit) for unit, part in parts.items()))


def complete_data(derivation: Derivation, show: Notation) -> Iterator[Block]:
    def indicators(term: Term, classes: set[Index]) -> Expr:
        now = [Delta(c.entry, c.value) for c in derivation.joint.classes if c.index in classes]
        before = [
            Delta(c.variable.array[ROW - 1], c.previous) for c in derivation.joint.classes if c.previous in classes
        ]
        return Mul(*now, *before)

    hidden = [whole(show, variable) for variable in derivation.joint.hidden]
    if hidden:
        yield say(
            "If {} were known, the log would reach every factor, and the product would fall apart into simple terms:",
            join(list(dict.fromkeys(hidden)), COMMA),
        )
    value = show(summed(derivation, indicators, lambda term: term.body))
    yield Display(
        (
            *related(applied((Script(Name("ℓ"), word("c")),), parameters(derivation, show)), "=", value),
            Operator("+"),
            *word("const"),
        )
    )
    notes = (
        "Here {} is 1 if what it holds is true and 0 if not, and const"
        if any(s == Name("1", "bold") for s in value)
        else "Here{} const"
    )
    yield say(notes + " stands for terms without parameters.", show.indicator((Mark("·"),)) if "true" in notes else "")


def q_on_rows(derivation: Derivation) -> Expr:
    continuous = [unknown.array for unknown in derivation.joint.continuous]

    def given(term: Term) -> list[Index]:
        """The classes on which the posterior of the term's continuous unknowns depends."""
        means = [mean for step in derivation.posterior.steps if step.is_in(term.body) for mean in step.means.values()]
        return [index for index in ordered(free(Add(*means))) if index.kind == "class"]

    def expected(term: Term, expr: Expr) -> Expr:
        if isinstance(expr, Masked):
            return Masked(expr.args[0], expected(term, expr.args[1]))
        hidden = Mul(*(factor for factor in Mul.make_args(expr) if holds(factor, *continuous)))
        return expr if hidden == 1 else expr / hidden * rename(Expect(hidden, *given(term)), dict(term.when))

    def weight(term: Term, classes: set[Index]) -> Expr:
        return derivation.posterior.weight({*classes, *given(term)})

    return summed(derivation, weight, lambda term: expected(term, term.body))


def implications(derivation: Derivation, show: Notation) -> Iterator[Block]:
    for found in implied(derivation.model, derivation.joint):
        x, axes = whole(show, found.variable), found.axes
        m = Array("#mean", "posterior", look=Look("m", tag=""))
        outer = m[axes[:1]] * m[axes[1:]] if found.is_raw else S.Zero
        yield say(
            "Averaging over the latents gives the mean and the {} of {}:", "covariance" if axes else "variance", x
        )
        yield Display(
            related(
                (*word("E"), *fenced(x, "[]")),
                "=",
                *([show.tensor(m[axes[:1]], axes[:1])] if found.is_raw else []),
                show.tensor(forms.under_one_sum(found.mean), axes[:1]),
            )
        )
        yield Display(
            related(
                (*word("Cov" if axes else "Var"), *fenced(x, "[]")),
                "=",
                show.tensor(forms.under_one_sum(found.second) - outer, axes),
            )
        )
        if axes and found.variable.independent:
            yield say("So entries that are independent given the latents are correlated overall.")
        if any(divides(node) and isinstance(node.base, Add) for node in walk(found.second)):
            yield say("This holds where the denominators are positive; elsewhere the moment does not exist.")
