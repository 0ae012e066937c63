"""Q: the complete-data log-likelihood averaged over the posterior."""

from collections.abc import Iterator

from sympy import Add, Expr

from emdsl.algebra.functions import Logistic, Softplus
from emdsl.algebra.indices import arrays, free, refs
from emdsl.algebra.symbols import Ref
from emdsl.teach.lessons.sections.bound import Q
from emdsl.teach.lessons.sections.likelihood import LOG_PRIOR, indicators
from emdsl.teach.lessons.writer import Writer
from emdsl.typeset import forms
from emdsl.typeset.blocks import Block, Paragraph, ask, say, together
from emdsl.typeset.equations import equal
from emdsl.typeset.formulas.notation import as_expectation
from emdsl.typeset.formulas.phrases import THETA, THETA_OLD, Expect, Goal, Likelihood
from emdsl.typeset.formulas.shapes import Terms
from emdsl.typeset.formulas.symbols import Number, raised

BY_CLASS = (
    "Where an indicator multiplies a function of continuous hidden values, "
    "the mean is that probability times the function's mean given the class."
)
LOGS_OF_LOGISTIC = "We use that log logistic(t) = −log(1 + exp(−t)), and log(1 − logistic(t)) = −log(1 + exp(t))."
OF_A_QUADRATIC = (
    "The mean of a quadratic is its value at the mean, plus a term for the variance. "
    "So it is not enough to fill in the means."
)
WITHOUT_SQUARED_SKEW = (
    "We approximate each mean about the mode, by the rule of the E-step. For a quadratic that gives the value at the "
    "mean, plus a term for the variance, less terms in {}. Those are as small as others that the approximation "
    "neglects, but only with them taken off is the gradient that of the approximate log-likelihood."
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


def _about_functions(writer: Writer) -> Iterator[Paragraph]:
    """Yields a warning, with the first function of a hidden value whose mean the E-step has stated."""
    means = (as_expectation(ref) for ref in refs(writer.q.value) if ref.array.look and ref.array.look.expects)
    if mean := next((mean for mean in means if not isinstance(mean.args[0], Ref)), None):
        at_mean = mean.args[0].xreplace({ref: Expect(ref, *mean.args[1:]) for ref in refs(mean.args[0])})
        yield say("A function of a hidden value needs its own mean: {} is not {}.", *map(writer.show, (mean, at_mean)))


def _rewrites_logistic(writer: Writer) -> bool:
    """Tells whether the means write the log of the model's logistic function in another form."""
    has_logistic = any(value.body.has(Logistic) for _, value in writer.derivation.model.arguments)
    return has_logistic and any(mean.has(Softplus) for mean in writer.q.means)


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
        rule = OF_A_QUADRATIC if writer.is_monotone else WITHOUT_SQUARED_SKEW
        skew = [] if writer.is_monotone else [raised((show.letters.symbol("δ"),), (Number("2"),))]
        variances = writer.posteriors.inner.variances
        nested = f" The variances to use are those of {writer.cite(*variances)}." if variances else ""
        yield say(f"{opening} {rule}{nested}{by_class}".strip(), *skew)
        for mean, value in q.means.items():
            yield from writer.numbered(mean, equal(mean, value, relations="=" if writer.is_monotone else "≈"))
        opening = ""
    if q.has_idle_variance:
        opening += " Where no parameter multiplies a posterior variance, that variance only adds to the constant."
    if _rewrites_logistic(writer):
        opening += f" {LOGS_OF_LOGISTIC}"
    lead = [say(opening.strip())] if opening else []
    yield together(*lead, *_about_functions(writer), say("So"))
    yield from writer.numbered("Q", equal(Q, q.value, relations=writer.likelihood_sign, up_to=THETA))
    caveat = "From here on, Q stands for this approximation. " if writer.likelihood_sign == "≈" else ""
    held = "{} enters only through what the E-step worked out. Those are now plain numbers, held fixed while {} moves."
    yield say(caveat + held, show(THETA_OLD), show(THETA))
