"""The opening of the lesson: the model, what its letters stand for, and each of its densities."""

from collections.abc import Iterator
from dataclasses import replace

from sympy import Add, Expr, Mul

from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import all_indices, arrays, holds, rename, replaced, summands, walk
from emdsl.algebra.nodes import Delta, Pick, Rows
from emdsl.algebra.plates import groups_by
from emdsl.algebra.symbols import ROW, Index, Ref
from emdsl.derive.derivation import prior_density, prior_event
from emdsl.derive.joint import FIRST, Class
from emdsl.explain import forms
from emdsl.explain.equations import Equation, equal
from emdsl.explain.formats.document import Block, Display, Listing, Paragraph, ask, say, together
from emdsl.explain.sections.diagram import diagram
from emdsl.explain.typesetting.notation import Notation
from emdsl.explain.typesetting.phrases import THETA, Density, Exponential, Nth, whole
from emdsl.explain.typesetting.symbols import (
    COMMA,
    WIDE_GAP,
    Mark,
    Math,
    Number,
    applied,
    fenced,
    join,
    related,
    word,
)
from emdsl.explain.writer import Writer, listed
from emdsl.model import laws
from emdsl.model.ir import Variable
from emdsl.model.laws import Cases, Categorical, Law, MvNormal, index_over


def setting(writer: Writer) -> Iterator[Block]:
    model = writer.model
    yield from [Paragraph((model.comment,))] if model.comment else []
    yield Listing(model.body)
    yield from _draws(writer)
    yield from diagram(writer.show)
    yield together(*_letters(writer))
    yield from _densities(writer)


def all_of(variable: Variable) -> Expr:
    """A row's or a group's entries."""
    return whole(variable.entry, variable.axis)


def law_of(show: Notation, law: Law) -> Math:
    if isinstance(law, Cases):
        return applied(word(law.name), show(law.selector), *(law_of(show, option) for option in law.options))
    arguments = [
        ((*word(f.name), Mark("=")) if f.must_be_named else ()) + show.tensor(v.body, v.axes) for f, v in law.arguments
    ]
    return applied(word(law.name), *arguments)


def _runs_over(show: Notation, index: Index) -> Math:
    between = () if index.size == 2 else (Mark("…"),)
    return related(show(index), "=", join([(Number("1"),), between, show(index.size)], COMMA))


def _draws(writer: Writer) -> Iterator[Block]:
    model, show = writer.model, writer.show
    rows = _runs_over(show, ROW)
    if model.group:
        order = ", in order," if model.chain else ""
        sentence = f"The rows {{}} fall{order} into independent groups {{}}, one for each {{}}:"
        yield say(sentence, rows, _runs_over(show, groups_by(model.group)), model.group)
    else:
        yield say("For each row {}, " + ("in order:" if model.chain else "independently:"), rows)

    def drawn(left: Math, law: Law, kind: str, *more: Math) -> Display:
        return Display(join([related(left, "∼", law_of(show, law)), *more, word(f"({kind})")], WIDE_GAP))

    for variable in (variable for variable in model.variables if variable.law):
        assert variable.law
        columns = _runs_over(show, variable.axis) if variable.axis and variable.independent else ()
        yield drawn(show.tensor(variable.draw.body, variable.draw.axes), variable.law, variable.kind, columns)
    if writer.has_priors:
        yield say("Once for the whole table, and independently for each entry or vector:")
    for param in model.params:
        if param.prior:
            yield drawn(show.tensor(param.entry, prior_event(param).axes), param.prior, "prior")


def _letters(writer: Writer) -> Iterator[Paragraph]:
    model, show = writer.model, writer.show
    names = join([writer.name(param.name) for param in model.params], COMMA)
    yield say("We want to estimate {}.", related(show(THETA), "=", fenced(names, "()")) if model.params[1:] else names)
    yield from (_size(writer, size[()]) for size in model.free_sizes)
    for index, _ in writer.derivation.joint.lookups:
        yield say("The index {} runs over the levels of {}.", show(index), show(model.variable(index.of).entry))
    if model.group:
        g = groups_by(model.group)
        yield say("Group {} has {} rows. Beside a row {}, {} is that row's group.", *map(show, (g, Rows(1, g), ROW, g)))
    for c in classes_of(writer).values():
        if c.value != c.index:
            is_value = related(show(c.entry), "=", show(c.value))
            yield say(
                "We number the values of {} by {}, so that {}.", show(c.entry), _runs_over(show, c.index), is_value
            )
        elif c.variable.kind == "latent":
            yield say("{} takes the values {}.", show(c.entry), _runs_over(show, c.index))
    if any(variable.axis for variable in model.variables):
        yield say("A letter without its last subscript is the vector of those entries, written as a column.")
    if given := [show(all_of(variable)) for variable in model.read if variable.kind == "data"]:
        yield say(
            "We take {} as given: every probability is conditional on it, though most leave that unsaid.", listed(given)
        )


def _size(writer: Writer, size: Expr) -> Paragraph:
    read = writer.model.read
    if columns := [v.name for v in read if v.axis and v.axis.size == size]:
        return say("{} is the number of columns of {}.", writer.show(size), writer.names(columns))
    if labels := [v.name for v in read if v.levels == size]:
        return say("{} is the number of labels of {}.", writer.show(size), writer.names(labels))
    return say("The data set the size {}.", writer.show(size))


def classes_of(writer: Writer) -> dict[Expr, Class]:
    """The single discrete latents and observed classes, by their entries."""
    return {c.entry: c for c in writer.derivation.joint.classes if not c.variable.axis}


def density_of(writer: Writer, variable: Variable, values: dict[Expr, Expr]) -> Expr:
    """p(x | its parents), where some variables have these values."""

    def mention(own: Expr) -> Expr:
        return Delta(own, values[own]) if own in values else own

    model = writer.model
    parents = [v for v in model.variables if v.array in variable.parents]
    own_column = {ref for ref in variable.inputs if variable.independent and ref.indices[:1] == (variable.axis,)}
    given = [
        v.entry if {ref for ref in variable.inputs if ref.array == v.array} <= own_column else all_of(v)
        for v in parents
    ]
    given = [rename(own, {ROW: variable.unit}) for own in given]
    given = [variable.array[ROW - 1], *given] if variable.is_chain else given
    return Density.of([mention(whole(variable.draw.body, *variable.draw.axes))], *map(mention, given))


def _densities(writer: Writer) -> Iterator[Block]:
    variables = [variable for variable in writer.model.variables if variable.law]
    yield ask("Write out the probability or the density of each variable, given those that it depends on.")
    yield say("Write {} for a probability or a density. Then", (writer.show.letters.own("p"),))
    for variable in variables:
        equations = _chain(writer, variable) if variable.is_chain else [_density(writer, variable)]
        lines = (line for equation in equations for line in writer.by_case(equation))
        *displays, last = writer.numbered(variable.array, *lines)
        yield from (*displays, replace(last, math=join([last.math, _support(writer.show, variable)], WIDE_GAP)))
    yield from _priors(writer)
    if scaled := [law for variable in variables for law in _scaled_normals(variable)]:
        size = scaled[0].event[0]
        yield say(
            "A number that multiplies a matrix with {} rows multiplies its determinant {} times over. "
            "That is where the latent's power of {} comes from.",
            *map(writer.show, (size, size, size / 2)),
        )


def _priors(writer: Writer) -> Iterator[Block]:
    if priors := [param for param in writer.model.params if param.prior]:
        densities = "priors' densities are" if priors[1:] else "prior's density is"
        yield say(f"With the numbers put in, and but for a constant factor, the {densities}")
    for param in priors:
        event, terms = prior_event(param), summands(prior_density(writer.model, param))
        kernel = Exponential(Add(*(term for term in terms if holds(term, param.array))))
        density = Density.of([whole(event.body, *event.axes)])
        yield from writer.numbered((param.array, "prior"), equal(density, kernel, relations="∝"))


def _support(show: Notation, variable: Variable) -> Math:
    """Where a formula holds that does not say so itself."""
    if not isinstance(variable.law, laws.Density) or variable.axis and not variable.independent:
        return ()
    support = variable.law.support
    if support.open:
        return (*word("for "), *related(show(variable.entry), ">", show(support.low)))
    inside = rename(support.contains(variable.entry), {ROW: variable.unit})
    return () if inside == 1 else (*word("for "), *show.test(inside))


def _scaled_normals(variable: Variable) -> Iterator[Law]:
    """Those whose whole covariance a continuous latent multiplies or divides."""
    for law in variable.law.branches if variable.law else ():
        factors = Mul.make_args(law.arguments[1][1].body) if isinstance(law, MvNormal) else ()
        for base, power in (factor.as_base_exp() for factor in factors):
            if isinstance(base, Ref) and base.array.role == "latent" and len(base.indices) == 1 and abs(power) == 1:
                yield law


def _values(writer: Writer, variable: Variable, log_density: Expr) -> dict[Expr, Expr]:
    """An index for each parent that is a label, or picks from a list. One that is only a number stays as it is."""
    picking = {array for pick in walk(log_density) if isinstance(pick, Pick) for array in arrays(pick.args[0])}
    parents = [c for c in writer.derivation.joint.classes if c.variable.array in variable.parents]
    whole_ones = [c for c in parents if c.entry == c.variable.entry]
    return {c.entry: c.value for c in whole_ones if c.value == c.index or c.variable.array in picking}


def _density(writer: Writer, variable: Variable) -> Equation:
    law = variable.law
    assert law
    log_density = law.log_density(variable.draw)
    values = _values(writer, variable, log_density)
    at_unit = {ROW: variable.unit}  # a covariate of a group is read at the group
    if isinstance(law, Categorical):
        own = classes_of(writer).get(variable.entry)
        beside = [variable.entry, law["p"].body, *values.values()]
        label = own.index if own else index_over(law.support.high, *beside)
        label = forms.primed(label, all_indices(*beside))
        value = replaced(rename(law["p"].at(label), at_unit), values)
        return equal(density_of(writer, variable, values | {variable.entry: label}), value)
    is_normal = any(isinstance(branch, MvNormal) for branch in law.branches)
    log_density = replaced(rename(tidy(log_density) if is_normal else log_density, at_unit), values)
    return equal(density_of(writer, variable, values), Exponential(forms.sifted(log_density)))


def _chain(writer: Writer, variable: Variable) -> Iterator[Equation]:
    state, law = classes_of(writer)[variable.entry], variable.law
    assert law and state.previous
    k, j = state.index, state.previous
    values = _values(writer, variable, law["start"].body + law["A"].body)
    move = density_of(writer, variable, values | {variable.entry: k, variable.array[ROW - 1]: j})
    event, (_, *given) = move.args
    start = equal(Density.of(event, *given, FIRST), replaced(law["start"].at(k), values))
    if not writer.model.group:
        start = equal(*(rename(side, {ROW: Nth(1)}) for side in (Density.of(event, *given), start.sides[1])))
    yield from (start, equal(move, replaced(law["A"].at(j, k), values)))
