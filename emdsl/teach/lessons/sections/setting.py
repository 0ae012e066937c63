"""The opening of the lesson: the model, what its letters stand for, and each of its densities."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from sympy import Add, Expr, Mul, S

from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import arrays, holds, rename, replaced, summands, walk
from emdsl.algebra.nodes import Delta, Pick, Rows
from emdsl.algebra.plates import FIRST, STEP, up_to_row
from emdsl.algebra.symbols import ROW, Index, Look, Ref, lag_of
from emdsl.derive.derivation import prior_density, prior_event
from emdsl.derive.joint import Class
from emdsl.derive.truncation import hidden_sums
from emdsl.errors import listing
from emdsl.language import laws
from emdsl.language.laws import Cases, Categorical, Law, MvNormal, index_over
from emdsl.language.model.variables import Variable
from emdsl.teach.lessons.sections.diagram import diagram
from emdsl.teach.lessons.writer import Writer, listed
from emdsl.typeset import forms
from emdsl.typeset.blocks import Block, Display, Listing, Paragraph, ask, say, together
from emdsl.typeset.equations import Equation, equal
from emdsl.typeset.formulas.notation import Notation
from emdsl.typeset.formulas.phrases import THETA, Density, whole
from emdsl.typeset.formulas.shapes import Either, Exponential, Nth
from emdsl.typeset.formulas.symbols import (
    COMMA,
    DOTS,
    ONE,
    WIDE_GAP,
    Math,
    applied,
    fenced,
    join,
    keyword,
    related,
    word,
)

_UNSAID = {"event": (S.One,), "lower": (S.NegativeInfinity,), "upper": (S.Infinity,)}


def setting(writer: Writer) -> Iterator[Block]:
    model = writer.model
    if model.comment:
        yield Paragraph((model.comment,))
    yield Listing(model.body)
    yield from _draws(writer)
    for matrix in writer.show.matrices:
        name, entries = writer.show.name_of(matrix), writer.show.tensor(matrix.value.body, matrix.value.axes)
        yield from (say("The model's matrix {} is", matrix.name), Display(related(name, "=", entries)))
    yield from diagram(writer.show)
    yield together(*_letters(writer))
    yield from _unseen(writer)
    yield from _densities(writer)


def all_of(variable: Variable) -> Expr:
    """Returns the vector of a variable's entries in one row or group."""
    return whole(variable.entry, *variable.axes)


def _at_unit(variable: Variable, expr: Expr) -> Expr:
    """Writes what is drawn for a group, and all that its law reads, with the group's index."""
    return rename(expr, {ROW: variable.unit})


def law_of(show: Notation, law: Law, unit: Index = ROW) -> Math:
    if isinstance(law, laws.Evolving):
        return applied(word(law.name), law_of(show, law.first), law_of(show, law.later))
    if isinstance(law, Cases):
        options = (law_of(show, option, unit) for option in law.options)
        return applied(word(law.name), show(rename(law.selector, {ROW: unit})), *options)
    arguments = [
        keyword(f.name if f.must_be_named else "", show.tensor(rename(v.body, {ROW: unit}), v.axes))
        for f, v in law.arguments
    ]
    if isinstance(law, laws.Truncated):
        arguments[: len(law.inner.arguments)] = [law_of(show, law.inner, unit)]
    return applied(word(law.name), *arguments)


def _as_recorded(show: Notation, variable: Variable) -> Math:
    assert variable.law
    law, censoring = law_of(show, variable.law, variable.unit), variable.censoring
    if not censoring:
        return law
    given = {"event": censoring.event, "lower": censoring.lower, "upper": censoring.upper}
    said = {key: _at_unit(variable, value) for key, value in given.items() if value not in _UNSAID[key]}
    named = (keyword(key, show(value)) for key, value in said.items())
    return applied(word("IntervalCensored" if variable.ends else "Censored"), law, *named)


def _runs_over(show: Notation, index: Index) -> Math:
    between = () if index.size == 2 else DOTS
    return related(show(index), "=", join([ONE, between, show(index.size)], COMMA))


def _draws(writer: Writer) -> Iterator[Block]:
    model, show = writer.model, writer.show
    rows = _runs_over(show, ROW)

    def drawn(left: Math, law: Math, kind: str, *more: Math) -> Display:
        return Display(join([related(left, "∼", law), *more, word(f"({kind})")], WIDE_GAP))

    def lines(are_once: bool) -> Iterator[Display]:
        for variable in (variable for variable in model.variables if variable.law and variable.is_once == are_once):
            columns = _runs_over(show, variable.axis) if variable.axis and variable.independent else ()
            left = show.tensor(_at_unit(variable, variable.draw.body), variable.draw.axes)
            yield drawn(left, _as_recorded(show, variable), variable.kind, columns)

    if model.has_once:
        yield say("Once for the whole table:")
        yield from lines(are_once=True)
    if model.group:
        yield together(*_groupings(writer, rows))
    else:
        opening = "Given that, for" if model.has_once else "For"
        yield say(f"{opening} each row {{}}, " + ("in order:" if model.is_series else "independently:"), rows)
    yield from lines(are_once=False)
    for outcome in (v for v in model.observed if v.behind and v.behind[0] not in model.variables):
        names = listing(latent.name for latent in outcome.behind)
        yield say(
            "Here {} has been averaged out of the outcome, as it would not lead to a formula for the M-step.", names
        )
    if writer.has_priors:
        yield say("Once for the whole table, and independently for each entry or vector:")
    for param in model.params:
        if param.prior:
            yield drawn(show.tensor(param.entry, prior_event(param).axes), law_of(show, param.prior), "prior")


def _groupings(writer: Writer, rows: Math) -> Iterator[Paragraph]:
    model, (outer, *others) = writer.model, writer.model.groupings
    order, kind = ", in order," if model.is_series else "", "" if model.is_one_unit else "independent "
    sentence = f"The rows {{}} fall{order} into {kind}groups {{}}, one for each {{}}{'.' if others else ':'}"
    yield say(sentence, rows, _runs_over(writer.show, outer.plate), outer.name)
    for grouping in others:
        holders, groups = grouping.plate.holders, _runs_over(writer.show, grouping.plate)
        relation = f"nested in {listing(holders)}" if holders else "which are crossed with those"
        yield say("They also fall into groups {}, one for each {}, {}.", groups, grouping.name, relation)


def _letters(writer: Writer) -> Iterator[Paragraph]:
    model, show = writer.model, writer.show
    names = join([writer.name(param.name) for param in model.params], COMMA)
    yield say("We want to estimate {}.", related(show(THETA), "=", fenced(names, "()")) if model.params[1:] else names)
    yield from (_size(writer, size[()]) for size in model.free_sizes)
    for index, _ in writer.derivation.joint.lookups:
        yield say("The index {} runs over the levels of {}.", show(index), show(model.variable(index.of).entry))
    for g in (grouping.plate for grouping in model.groupings):
        yield say("Group {} has {} rows.", show(g), show(Rows(1, g)))
        nested = ((g, grouping.plate) for grouping in model.groupings if grouping.name in g.holders[-1:])
        for member, holder in ((ROW, g), *nested):
            sentence = f"In a term for {member.kind} {{}}, {{}} means {{}}, the group that contains that {member.kind}."
            yield say(sentence, show(member), show(holder), applied(show(holder), show(member)))
    if any(lag_of(ref) > 1 for variable in model.variables for ref in variable.lagged):
        yield say("{} is the place of row {} in its series.", show(STEP), show(ROW))
    for c in classes_of(writer).values():
        name = show(c.entry)
        if c.value != c.index:
            is_value = related(name, "=", show(c.value))
            yield say("We number the values of {} by {}, so that {}.", name, _runs_over(show, c.index), is_value)
        elif c.variable.kind == "latent":
            yield say("{} takes the values {}.", name, _runs_over(show, c.index))
    if any(variable.axis for variable in model.variables):
        yield say("A letter without its last subscript is the vector of those entries, written as a column.")
    if given := [show(all_of(variable)) for variable in model.covariates]:
        yield say("Every probability is conditional on {}, although most formulas do not show this.", listed(given))


def _unseen(writer: Writer) -> Iterator[Paragraph]:
    """Names the hidden values that the model's text does not. The questions of a problem sheet use these names."""
    show, joint = writer.show, writer.derivation.joint
    for unknown in joint.true_values.values():
        recorded = _at_unit(unknown.variable, unknown.variable.entry)
        yield say("Write {} for the true value behind {}.", show(unknown.entry), show(recorded))
    for variable in filter(joint.hides_rows, writer.model.variables):
        assert isinstance(variable.law, laws.Truncated)
        sums, y = hidden_sums(variable.law, variable.entry), show(variable.entry)
        (hidden,), _ = hidden_rows_density(writer, variable, {}).args
        called = (*word(", which we call "), *show(hidden)) if sums[1:] else ()
        names = listed((*show(part.entry), *word(f" for {part.meaning}")) for part in sums)
        story = "Imagine that values were drawn from the whole distribution until one was kept, which is {}."
        yield say(story + " Truncation hid the values before it{}. Write {}.", y, called, names)


def _size(writer: Writer, size: Expr) -> Paragraph:
    read = writer.model.read
    if columns := [v for v in read if v.axis and v.axis.size == size]:
        return say("{} is the number of columns of {}.", writer.show(size), writer.names(columns))
    if labels := [v for v in read if v.levels == size]:
        return say("{} is the number of labels of {}.", writer.show(size), writer.names(labels))
    return say("The size {} is read from the data.", writer.show(size))


def classes_of(writer: Writer) -> dict[Expr, Class]:
    """Returns the single discrete latents and observed classes, by their entries."""
    return {c.entry: c for c in writer.derivation.joint.classes if not c.variable.axis}


def density_of(writer: Writer, variable: Variable, values: dict[Expr, Expr], *, is_true: bool = False) -> Expr:
    """Returns p(x | parents), with some at these values. `is_true` asks for a censored variable's true value."""

    def mention(entry: Expr) -> Expr:
        return Delta(entry, values[entry]) if entry in values else entry

    model = writer.model
    parents = [v for v in model.variables if v.array in variable.parents]
    same_column = {ref for ref in variable.inputs if variable.independent and ref.indices[:1] == (variable.axis,)}
    given = [
        v.entry if {ref for ref in variable.inputs if ref.array == v.array} <= same_column else all_of(v)
        for v in parents
    ]
    given = [_at_unit(variable, entry) for entry in given]
    earlier = {(lag_of(ref), ref.array.name): None for ref in variable.lagged}
    given += [rename(all_of(model.variable(name)), {ROW: ROW - back}) for back, name in sorted(earlier)]
    given = [variable.array[ROW - 1], *given] if variable is model.chain else given
    unknown = writer.derivation.joint.true_values.get(variable.name) if is_true else None
    event = unknown.entry if unknown else mention(whole(variable.draw.body, *variable.draw.axes))
    return Density.of([_at_unit(variable, event)], *map(mention, given))


def _densities(writer: Writer) -> Iterator[Block]:
    variables = [variable for variable in writer.model.variables if variable.law]
    yield ask("Write out the probability or the density of each variable, given those that it depends on.")
    then = " Then" if len(variables) > len(writer.model.censored) else ""
    yield say(f"Write {{}} for a probability or a density.{then}", (writer.show.letters.symbol("p"),))
    for variable in variables:
        if variable.censoring:
            continue
        equations = _chain(writer, variable) if variable is writer.model.chain else _forms_of(writer, variable)
        lines = (line for equation in equations for line in writer.by_case(equation))
        *displays, last = writer.numbered(variable.array, *lines)
        yield from (*displays, replace(last, math=join([last.math, _support(writer.show, variable)], WIDE_GAP)))
    if (states := writer.derivation.e_step.states) and states.kalman.flat.value != 0:
        yield say("An infinite variance makes a distribution flat. It favours no value, so we take its density as 1.")
    for variable in writer.model.censored:
        yield from _censored(writer, variable)
    for variable in (variable for variable in variables if variable.has_branch(laws.Noiseless)):
        multiplier = whole(laws.multiplier_of(variable.array)[variable.entry.indices], *variable.axes)
        yield say(
            "Where {} has no noise, it has no density. Its equation stands in the exponent instead, "
            "times a Lagrange multiplier {} that enforces it.",
            writer.show(all_of(variable)),
            writer.show(multiplier),
        )
    for variable in filter(writer.derivation.joint.hides_rows, variables):
        yield from _hidden_rows(writer, variable)
    yield from _priors(writer)
    if scaled := [law for variable in variables for law in _scaled_normals(variable)]:
        size = scaled[0].event[0]
        yield say(
            "A number that multiplies a matrix with {} rows multiplies its determinant {} times over. "
            "That is where the latent's power of {} comes from.",
            *map(writer.show, (size, size, size / 2)),
        )


def _censored(writer: Writer, variable: Variable) -> Iterator[Block]:
    """Yields the density of the true value, if that is an unknown, and the likelihood of what was recorded."""
    show, law, censoring, y = writer.show, variable.law, variable.censoring, variable.entry
    assert law and censoring
    at_unit, holder = partial(_at_unit, variable), "row" if variable.unit == ROW else "group"
    values = _values(writer, variable, law.log_density(variable.draw))
    if unknown := writer.derivation.joint.true_values.get(variable.name):
        yield say("The density of the true value {} is", show(unknown.entry))
        density = Exponential(at_unit(replaced(law.log_density(laws.Tensor(unknown.entry)), values)))
        equation = equal(density_of(writer, variable, values, is_true=True), density)
        yield from writer.numbered(unknown.array, *writer.by_case(equation))
    kinds = [_window(show, variable, test, window) for test, window in censoring.windows(y).items()]
    if variable.ends:
        low, high = (show(end[variable.unit]) for end in variable.ends)
        kinds = [say("Elsewhere it lies above {} and up to {}. An open end is that of its support.", low, high)]
    yield together(
        say("The true value of {} is recorded where {}.", show(at_unit(y)), show.test(at_unit(censoring.is_exact(y)))),
        *kinds,
        say("We assume that the censoring tells us nothing more about the value."),
        say(f"So a {holder}'s factor is a density or a probability:"),
    )
    logs = {censoring.is_exact(y): law.log_density(laws.Tensor(y))}
    logs |= {test: law.log_mass(window) for test, window in censoring.windows(y).items()}
    factors = {test: Exponential(forms.sifted(at_unit(replaced(tidy(log), values)))) for test, log in logs.items()}
    _, recorded = factors.popitem()
    for test, factor in reversed(factors.items()):
        recorded = Either(at_unit(test), factor, recorded)
    yield from writer.numbered(variable.array, *writer.by_case(equal(density_of(writer, variable, values), recorded)))


def hidden_rows_density(writer: Writer, variable: Variable, values: dict[Expr, Expr]) -> Expr:
    """Returns the density of the values that truncation hid before a row. If all are alike, it is their count's."""
    count, *others = (unknown for unknown in writer.derivation.joint.behind if unknown.outcome is variable)
    array = replace(count.array, look=Look(variable.name, accent="tilde")) if others else count.array
    return Density.of([array[count.entry.indices]], *density_of(writer, variable, values).args[1])


def _hidden_rows(writer: Writer, variable: Variable) -> Iterator[Block]:
    law, y = variable.law, variable.entry
    assert isinstance(law, laws.Truncated)
    sums, values = hidden_sums(law, y), _values(writer, variable, law.log_density(variable.draw))
    density = hidden_rows_density(writer, variable, values)
    yield say(
        "Each value that truncation hid was drawn from the whole distribution, and has its probability or density. "
        "We multiply those together, and by the probability that the next draw is kept. So"
    )
    log_density = replaced(law.log_kept + Add(*(part.entry * part.coefficient for part in sums)), values)
    yield from writer.numbered((variable.array, "hidden"), *writer.by_case(equal(density, Exponential(log_density))))


def _window(show: Notation, variable: Variable, test: Expr, window: laws.Window) -> Paragraph:
    is_left = bool(window.low.is_infinite)
    side = "{} or less" if is_left else "{} or more" if window.is_closed else "above {}"
    end = _at_unit(variable, window.high if is_left else window.low)
    return say(f"Where {{}}, it is only known to be {side}.", show.test(_at_unit(variable, test)), show(end))


def _priors(writer: Writer) -> Iterator[Block]:
    if priors := [param for param in writer.model.params if param.prior]:
        densities = "priors' densities are" if priors[1:] else "prior's density is"
        yield say(f"With the numbers put in, and up to a constant factor, the {densities}")
    for param in priors:
        event, terms = prior_event(param), summands(prior_density(writer.model, param))
        kernel = Exponential(Add(*(term for term in terms if holds(term, param.array))))
        density = Density.of([whole(event.body, *event.axes)])
        yield from writer.numbered((param.array, "prior"), equal(density, kernel, relations="∝"))


def _support(show: Notation, variable: Variable) -> Math:
    """Writes where a density holds, if its formula does not say so itself."""
    if not isinstance(variable.law, laws.Density | laws.Truncated) or variable.axis and not variable.independent:
        return ()
    support = variable.law.support
    if support.open and support.high == S.Infinity:
        return (*word("for "), *related(show(_at_unit(variable, variable.entry)), ">", show(support.low)))
    inside = _at_unit(variable, support.contains(variable.entry))
    return () if inside == 1 else (*word("for "), *show.test(inside))


def _scaled_normals(variable: Variable) -> Iterator[Law]:
    """Yields the normal laws whose whole covariance a continuous latent multiplies or divides."""
    for law in variable.branches:
        factors = Mul.make_args(law.arguments[1][1].body) if isinstance(law, MvNormal) else ()
        for base, power in (factor.as_base_exp() for factor in factors):
            if isinstance(base, Ref) and base.array.role == "latent" and len(base.indices) == 1 and abs(power) == 1:
                yield law


def _values(writer: Writer, variable: Variable, log_density: Expr) -> dict[Expr, Expr]:
    """Returns an index for each parent that is a label, or picks from a list. A mere number gets none."""
    picking = {array for pick in walk(log_density) if isinstance(pick, Pick) for array in arrays(pick.args[0])}
    classes = writer.derivation.joint.classes
    parents = [c for c in classes if c.variable.array in variable.parents and c.entry == c.variable.entry]
    parents += [c.before for c in classes if c.previous and c.before.entry in variable.lagged]
    return {c.entry: c.value for c in parents if c.value == c.index or c.variable.array in picking}


def _forms_of(writer: Writer, variable: Variable) -> list[Equation]:
    """Returns a variable's density; for a continuous chain, one for the first row and one for the later rows."""
    if not isinstance(law := variable.law, laws.Evolving):
        return [_density(writer, variable)]
    first, later = (_density(writer, replace(variable, law=part, grouping=None)) for part in (law.first, law.later))
    event, given = first.sides[0].args
    if writer.model.group or law.opening > 1:
        return [equal(Density.of(event, *given, up_to_row(law.opening)), first.sides[1]), later]
    return [equal(*(rename(side, {ROW: Nth(1)}) for side in first.sides)), later]


def _density(writer: Writer, variable: Variable) -> Equation:
    law = variable.law
    assert law
    log_density = law.log_density(variable.draw)
    values = _values(writer, variable, log_density)
    if isinstance(law, Categorical):
        discrete = classes_of(writer).get(variable.entry)
        beside = [variable.entry, law["p"].body, *values.values()]
        label = discrete.index if discrete else index_over(law.support.high, *beside)
        value = replaced(_at_unit(variable, law["p"].at(label)), values)
        return equal(density_of(writer, variable, values | {variable.entry: label}), value)
    is_normal = any(isinstance(branch, MvNormal) for branch in law.branches)
    log_density = replaced(_at_unit(variable, tidy(log_density) if is_normal else log_density), values)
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
