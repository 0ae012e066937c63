"""The joint density, the likelihood, why that is hard to maximise, and the easier complete-data log-likelihood."""

from collections.abc import Callable, Container, Iterable, Iterator

from sympy import Expr, Function, Mul, S

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import arrays, walk
from emdsl.algebra.length import length
from emdsl.algebra.nodes import Delta, Over, Pick, Rows
from emdsl.algebra.symbols import ROW, TABLE, Index, lag_of
from emdsl.derive.definitions import collect
from emdsl.derive.updates import Rotation
from emdsl.language.laws import Point
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.teach.lessons.sections.setting import all_of, classes_of, density_of, hidden_rows_density
from emdsl.teach.lessons.writer import Writer, listed
from emdsl.typeset import forms
from emdsl.typeset.blocks import Block, ask, say
from emdsl.typeset.equations import equal
from emdsl.typeset.formulas.phrases import (
    THETA,
    Complete,
    Integrated,
    Latents,
    Likelihood,
    Missing,
    Observed,
    Path,
    Probability,
    Product,
    Summed,
)
from emdsl.typeset.formulas.shapes import Exponential, Factors
from emdsl.typeset.formulas.symbols import Math, word
from emdsl.typeset.terms import summed

LONG = 70  # parts of a formula
LOG_PRIOR = Log(Probability.of([THETA]))


def _about_starts(model: Model) -> str:
    said = ""
    if any(lag_of(ref) > 1 for state in model.evolving for ref in state.lagged):
        said = " In the first rows, which lack the earlier states that it needs, a chain's factor is the start's."
    elif model.chain or model.evolving:
        said = " At a chain's first row there is no earlier state, and its factor is the start's."
    if reach := max(variable.reach for variable in model.observed):
        rows = "row" if reach == 1 else f"{reach} rows"
        said += f" We condition on the first {rows} of a series: a factor that would need an earlier row is left out."
    return said


def likelihood(writer: Writer) -> Iterator[Block]:
    model, show, hidden = writer.model, writer.show, writer.derivation.joint.hidden
    seen, joint = Observed(), Probability.of([Observed(), Latents()] if hidden else [Observed()], THETA)
    names, true_values = [_hidden(writer, v) for v in hidden], writer.derivation.joint.true_values
    is_easy = " Is that easy to maximise?" if hidden else ""
    yield ask(f"Write down the joint density and the log-likelihood.{is_easy}")
    first = _about_starts(model)
    of_rows = ((v.array, "hidden") for v in hidden if writer.derivation.joint.hides_rows(v))
    factors = writer.cite(*(true_values.get(v.name, v).array for v in model.variables if v.law), *of_rows)
    if hidden:
        yield say(
            "Write {} for all that was observed, and {} for all that is hidden: {}. "
            f"Their joint density is a product of factors like {factors}.{first}",
            show(seen),
            show(Latents()),
            listed(names),
        )
        yield from writer.numbered("joint", equal(joint, _joint(writer)))
        yield say(
            "{} over the hidden values gives the likelihood. Its log is",
            _averaging(hidden, "summing", "integrating").capitalize(),
        )
    else:
        yield say(f"Write {{}} for all that was observed.{first} By {factors}, the log-likelihood is", show(seen))
    sides = Likelihood(THETA), Log(Probability.of([seen], THETA)), _marginal(writer), *_written_out(writer)
    yield from writer.numbered("likelihood", equal(*sides))
    if true_values:
        recorded = writer.cite(*(unknown.variable.array for unknown in true_values.values()))
        yield say(f"The integrals over the censored values are the probabilities in {recorded}.")
    if writer.derivation.missing:
        summed_out = [v for v in hidden if v.kind == "observed" and not _is_in_its_factor(writer, v)]
        alone = " A missing cell that nothing else depends on just drops its factor."
        alone = alone if len(writer.derivation.missing) > len(summed_out) else ""
        yield say(
            f"We take the cells to be missing at random: given what was observed, "
            f"a cell's being missing says nothing about its value.{alone}"
        )
    if writer.has_priors:
        yield say(
            "With priors we look for the posterior mode, the maximum of the log posterior {}.",
            show(Likelihood(THETA) + LOG_PRIOR),
        )
    if hidden:
        yield from _why_it_is_hard(writer)
    yield from _complete_data(writer, Log(joint))


def _hidden(writer: Writer, variable: Variable) -> Math:
    part = "the censored values of " if variable.censoring else "the missing cells of "
    part = "the unseen values of " if writer.derivation.joint.hides_rows(variable) else part
    return (*(word(part) if variable.kind == "observed" else ()), *writer.name(variable.name))


def _is_in_its_factor(writer: Writer, variable: Variable) -> bool:
    """Tells whether what is hidden of an outcome has been averaged out of its density already."""
    return bool(variable.censoring) or writer.derivation.joint.hides_rows(variable)


def _is_discrete(variable: Variable) -> bool:
    return bool(variable.states or variable.law and variable.law.support.whole)


def _averaging(variables: Iterable[Variable], discrete: str, continuous: str) -> str:
    kinds = set(map(_is_discrete, variables))
    return " and ".join(phrase for phrase, kind in ((discrete, True), (continuous, False)) if kind in kinds)


def _factors(writer: Writer, unit: Index, values: dict[Expr, Expr], *, is_true: bool = False) -> list[Expr]:
    factors = []
    for variable in (variable for variable in writer.model.variables if variable.law and variable.unit == unit):
        density = density_of(writer, variable, values, is_true=is_true)
        if is_true and writer.derivation.joint.hides_rows(variable):
            density = Factors(density, hidden_rows_density(writer, variable, values))
        factors.append(Product(density, variable.axis) if variable.independent else density)
    return factors


def _joint(writer: Writer) -> Expr:
    return _by_plates(writer, lambda unit, inside: Factors(*_factors(writer, unit, {}, is_true=True), inside))


def _by_plates(writer: Writer, of_unit: Callable[[Index, Expr], Expr], chains: Iterable[Variable] = ()) -> Expr:
    """Returns the product over all units, summed over the `chains`. `of_unit` gives one's factor from those within."""
    plates = [*(grouping.plate for grouping in writer.model.groupings), ROW]
    if writer.model.is_joint:
        product = Factors(*(Product(of_unit(unit, S.One), unit) for unit in plates))
    else:
        product = S.One
        for at, unit in reversed(list(enumerate(plates))):
            product = Product(of_unit(unit, product), unit, *plates[:at][-1:])
            if unit == ROW:
                for chain in chains:
                    product = (Summed if chain.states else Integrated)(product, Path(chain.entry))
    return of_unit(TABLE, product) if writer.model.has_once else product


def _marginal(writer: Writer) -> Expr:
    model = writer.model
    labels = {entry: c for entry, c in classes_of(writer).items() if c.variable.kind == "latent" and c.value == c.index}
    values = {entry: c.index for entry, c in labels.items() if not c.previous}

    def without_latents(unit: Index, inside: Expr) -> Expr:
        density = Factors(*_factors(writer, unit, values), inside)
        latents = [v for v in writer.derivation.joint.hidden if v.unit == unit and not v.is_chain]
        latents = [v for v in latents if not _is_in_its_factor(writer, v)]
        latents = [] if model.is_joint and unit != ROW else latents
        for variable in sorted(latents, key=lambda latent: (bool(latent.states), -model.variables.index(latent))):
            if variable.entry in values:
                density = Over(density, values[variable.entry])
            else:
                hidden = all_of(variable) if variable.kind == "latent" else Missing(all_of(variable))
                density = (Summed if _is_discrete(variable) else Integrated)(density, hidden)
        return density

    marginal = _by_plates(writer, without_latents, [latent for latent in model.latents if latent.is_chain])
    if model.is_joint:
        for latent in (variable for variable in model.latents if variable.unit != ROW or variable.is_chain):
            marginal = Integrated(marginal, Path(latent.entry))
    if not isinstance(marginal, Product):
        return Log(marginal)
    return Rows(Log(marginal.body)) if marginal.bound == (ROW,) else Over(Log(marginal.body), *marginal.bound)


def _written_out(writer: Writer) -> Iterator[Expr]:
    """Yields the log-likelihood of a plain mixture with its densities put in, if that is short."""
    model, joint = writer.model, writer.derivation.joint
    if len(joint.classes) == 1 and joint.classes[0].plates == (ROW,) and not (joint.continuous or model.ties_rows):
        log_joint = forms.sifted(collect(model, joint.terms, (ROW,)))
        if length(log_joint) <= LONG and not log_joint.has(Pick) and not writer.derivation.missing:
            yield Rows(Log(Over(Exponential(log_joint), joint.classes[0].index)))


def _why_it_is_hard(writer: Writer) -> Iterator[Block]:
    paths = " over every path of the chain" if writer.model.chain else ""
    joint, loglik = writer.derivation.joint, writer.posteriors.loglik.value
    of_complete = {node for term in joint.terms for node in walk(term.body)}
    functions = {node for node in walk(loglik) if isinstance(node, Function) and arrays(node, "param")}
    if joint.behind and not arrays(loglik, "posterior") and functions <= of_complete:
        yield say(
            "Here the {} have formulas whose logs split into simple terms. So this model does not need EM: its "
            "log-likelihood can be maximised directly. That gives a check on the result of EM.",
            _averaging(joint.hidden, "sums", "integrals"),
        )
        return
    averaging = _averaging((v for v in joint.hidden if not joint.hides_rows(v)), f"a sum{paths}", "an integral")
    averaging = averaging or "the probability of being kept, which is a sum or an integral"
    yield say(
        f"The log stands outside {averaging}, and that usually makes the log-likelihood hard to maximise directly. "
        "The log of a product splits into simple terms, but the log of a sum does not. "
        "EM replaces this one hard problem by a series of easier ones."
    )


def indicators(writer: Writer, indices: Container[Index | None]) -> Expr:
    """Returns the product of 1[z = k] over the classes that these indices run over."""
    classes = writer.derivation.joint.classes
    before = [Delta(c.before.entry, c.previous) for c in classes if c.previous in indices]
    return Mul(*before, *(Delta(c.entry, c.value) for c in classes if c.index in indices))


def _why_not_em(writer: Writer) -> str:
    if writer.updates.shorthands and writer.model.is_series:
        return "The path between two rows is not seen, but the matrix exponential already sums over all paths. So"
    return "Nothing is hidden, so"


def _complete_data(writer: Writer, log_joint: Expr) -> Iterator[Block]:
    derivation = writer.derivation
    # The E-step collects the terms of these, even those without parameters.
    continuous = {unknown.array for unknown in derivation.joint.continuous if unknown not in derivation.joint.behind}
    terms = [t for t in derivation.joint.terms if arrays(t.body, "param") or continuous & set(arrays(t.body))]
    value = summed(derivation, [(term, indicators(writer, term.indices), term.body) for term in terms])
    if derivation.joint.hidden:
        yield ask("Write down the complete-data log-likelihood {}.", writer.show(Complete(THETA)))
        chooses = " An indicator picks out the class." if derivation.joint.classes else ""
        yield say(
            f"If {{}} were known, we could take the log of {writer.cite('joint')}, which does split.{chooses} "
            "This is the complete-data log-likelihood:",
            writer.show(Latents()),
        )
        yield from writer.numbered("complete", equal(Complete(THETA), log_joint, value, up_to=THETA))
    else:
        value, matrices = writer.updates.with_matrices_named(forms.sifted(value, ()))
        yield say(f"{_why_not_em(writer)} we do not need EM. We use direct maximisation of")
        yield from writer.with_shorthands("complete", [equal(Likelihood(THETA), value, up_to=THETA, where=matrices)])
    opening = "and" if writer.updates.shorthands else "where"
    others = "terms without {}" if all(arrays(t.body, "param") for t in terms) else "the other terms, which have no {}"
    yield say(f"{opening} const stands for {others}.", writer.show(THETA))
    for update in (update for update in derivation.updates if isinstance(update, Rotation)):
        yield say(
            "As {} is orthogonal, a matrix with its columns as eigenvectors has an inverse with the same eigenvectors "
            "and the reciprocal eigenvalues. Its determinant is the product of the eigenvalues.",
            writer.names(update.arrays),
        )
    for variable in (unknown.variable for unknown in derivation.joint.continuous if unknown.variable.kind == "latent"):
        if variable.has_branch(Point):
            yield say(
                "In a class where {} is a fixed number, that number has been written in its place. From here on the "
                "letter is idle in that class: it has a standard density there, and nothing depends on it.",
                writer.show(all_of(variable)),
            )
