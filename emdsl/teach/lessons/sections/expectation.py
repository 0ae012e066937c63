"""Q: the complete-data log-likelihood averaged over the posterior."""

from collections.abc import Iterator

from sympy import Add, Expr

from emdsl.algebra.indices import arrays, free
from emdsl.teach.lessons.sections.bound import Q
from emdsl.teach.lessons.sections.likelihood import LOG_PRIOR, indicators
from emdsl.teach.lessons.writer import Writer
from emdsl.typeset import forms
from emdsl.typeset.blocks import Block, ask, say
from emdsl.typeset.equations import equal
from emdsl.typeset.formulas.phrases import THETA, THETA_OLD, Expect, Goal, Likelihood, Terms

BY_CLASS = (
    "Where an indicator multiplies a function of continuous hidden values, "
    "the mean is that probability times the function's mean given the class."
)


def goal(writer: Writer) -> Expr:
    """Returns what the M-step maximises."""
    if not writer.derivation.joint.hidden:
        return Goal(THETA) if writer.has_priors else Likelihood(THETA)
    return Goal(THETA, THETA_OLD) if writer.has_priors else Q


def expectation(writer: Writer) -> Iterator[Block]:
    has_hidden = bool(writer.derivation.joint.hidden)
    if has_hidden:
        yield from _averaged(writer)
    if writer.has_priors:
        prior = Add(*(term for term in Add.make_args(writer.derivation.log_prior) if arrays(term, "param")))
        yield ask("Write out the log prior.")
        densities = writer.cite(*((param.array, "prior") for param in writer.model.params if param.prior))
        yield say(f"We add the log of the prior density to this. From {densities},")
        prior = forms.under_one_sum(forms.with_alike_dummies(prior))
        yield from writer.numbered("prior", equal(LOG_PRIOR, prior, up_to=THETA))
        without_prior = Q if has_hidden else Likelihood(THETA)
        yield from writer.numbered("goal", equal(goal(writer), Terms(without_prior, LOG_PRIOR)))


def _averaged(writer: Writer) -> Iterator[Block]:
    show, q = writer.show, writer.q
    yield ask("Find {}, the mean of the complete-data log-likelihood over that posterior.", show(Q))
    opening = f"We average {writer.cite('complete')} term by term, and write E for a mean over that posterior."
    nodes = {quadrature.index for quadrature in writer.derivation.nodes}
    if nodes:
        opening += " A mean over a latent that has nodes is the sum over those, each with its posterior weight."
    if weights := [weight for weight in q.weights if nodes.isdisjoint(free(weight))]:
        yield say(f"{opening} The mean of an indicator is the probability of what it indicates:")
        yield from writer.numbered("indicators", *(equal(Expect(indicators(writer, free(w))), w) for w in weights))
        opening = BY_CLASS if writer.derivation.joint.continuous else ""
    if q.means:
        by_class = " A subscript on E gives the class." if any(mean.args[1:] for mean in q.means) else ""
        yield say(
            f"{opening} The mean of a quadratic is its value at the mean, plus a term for the variance. "
            f"So it is not enough to fill in the means.{by_class}".strip()
        )
        for mean, value in q.means.items():
            yield from writer.numbered(mean, equal(mean, value, relations="=" if writer.is_monotone else "≈"))
        opening = ""
    if q.has_idle_variance:
        opening += " Where no parameter multiplies a posterior variance, that variance only adds to the constant."
    yield say(f"{opening} So".strip())
    yield from writer.numbered("Q", equal(Q, q.value, relations="≈" if nodes else "=", up_to=THETA))
    yield say(
        "{} enters only through what the E-step worked out. Those are now plain numbers, held fixed while {} moves.",
        show(THETA_OLD),
        show(THETA),
    )
