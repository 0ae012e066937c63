"""The lesson, section by section."""

from collections.abc import Iterator

from emdsl.derive.derivation import Derivation
from emdsl.explain.formats.diagram import diagram
from emdsl.explain.formats.document import Block, Box, Display, Drawing, Heading, Listing, Paragraph, say
from emdsl.explain.sections import setting
from emdsl.explain.sections.e_step import EStep, defined
from emdsl.explain.sections.m_step import MStep
from emdsl.explain.typesetting.notation import Notation
from emdsl.explain.typesetting.symbols import (
    COMMA,
    GAP,
    Fraction,
    Mark,
    Math,
    Name,
    Operator,
    applied,
    fenced,
    join,
    related,
    word,
)


def lesson(derivation: Derivation, brief: bool = False, why: bool = False) -> list[Block]:
    model, show = derivation.model, Notation(derivation.model)
    e_step, m_step = EStep(derivation, show), MStep(derivation, show)
    opening: list[Block] = [
        *([Paragraph((model.comment,))] if model.comment else []),
        Listing(model.body),
        Drawing(diagram(model, show.letters)),
    ]
    sections: dict[str, list[Block]] = {
        "The model": [*opening, *setting.draws(derivation, show), *setting.likelihood(derivation, show)],
        "The complete-data log-likelihood": list(setting.complete_data(derivation, show)),
        "The E-step": list(e_step.explained()),
        "The expected log-likelihood": list(m_step.objective()),
        "The M-step": list(m_step.explained()),
        "The algorithm": [_box(derivation, show, e_step, m_step)],
        "What the model implies": list(setting.implications(derivation, show)),
        "Why the likelihood cannot fall": list(_jensen(derivation, show)) if why else [],
    }
    blocks: list[Block] = [Heading((f"EM for {model.name}",), 1)]
    if brief:
        return [*blocks, *sections["The algorithm"], *sections["Why the likelihood cannot fall"]]
    for number, (title, section) in enumerate(((title, section) for title, section in sections.items() if section), 1):
        blocks += [Heading((f"{number}. {title}",)), *section]
    return blocks


def _box(derivation: Derivation, show: Notation, e_step: EStep, m_step: MStep) -> Box:
    statistics, updates = m_step.formulas()
    posteriors = list(e_step.formulas())
    blocks: list[Block] = [say("Choose starting values, and repeat until the likelihood stops rising.")]
    if any(Operator("∝") in line for line in posteriors):
        blocks.append(say("E-step, with each {} scaled to add up to one over the classes:", (Mark("∝"),)))
    elif posteriors:
        blocks.append(say("E-step:"))
    blocks += map(Display, posteriors)
    blocks += [say("M-step, in this order:" if len(updates) > 1 else "M-step:")]
    return Box((*blocks, *(Display(defined(show, definition)) for definition in statistics), *map(Display, updates)))


def _jensen(derivation: Derivation, show: Notation) -> Iterator[Block]:
    model, joint = derivation.model, derivation.joint
    variables = joint.hidden
    if not variables:
        yield say("Nothing is hidden, so the M-step raises the likelihood itself.")
        return
    hidden = join(
        [(show.letters.users[v.name], *([GAP, *word("missing")] if v.kind == "observed" else [])) for v in variables],
        COMMA,
    )
    seen = join([(show.letters.users[variable.name],) for variable in model.observed], COMMA)
    new = setting.parameters(derivation, show)
    old: Math = (*new, Mark("′"))
    q: Math = (show.letters.own("Q"),)

    def joint_at(at: Math) -> Math:
        return applied((Name("p"),), (*seen, COMMA, *hidden, Operator("|"), *at))

    def change(function: Math) -> Math:
        return (*applied(function, new), Operator("−"), *applied(function, old))

    ratio = Fraction(joint_at(new), joint_at(old))
    posterior = applied((Name("p"),), (*hidden, Operator("|"), *seen, COMMA, *old))
    yield say(
        "Let {} be the current parameters, and let E average over the posterior that the E-step found, {}. "
        "Bayes' rule turns the ratio of two likelihoods into such an average:",
        old,
        posterior,
    )
    yield Display(related(change((Name("ℓ"),)), "=", (*word("log"), GAP, *word("E"), *fenced((ratio,), "[]"))))
    yield say("The log is concave, so by Jensen's inequality the log of an average is at least the average of the log:")
    yield Display(
        (
            *change((Name("ℓ"),)),
            Operator("≥"),
            *word("E"),
            *fenced((*word("log"), GAP, ratio), "[]"),
            Operator("="),
            *change(q),
        )
    )
    priors = (
        " With priors, add the same log prior to both sides: it is the log posterior that cannot fall."
        if derivation.log_prior != 0
        else ""
    )
    yield say(
        "The M-step never lowers {}, so the right side is not negative, and the likelihood cannot fall."
        + priors
        + " It may still stop at a local maximum, which is why several starts are tried.",
        q,
    )
