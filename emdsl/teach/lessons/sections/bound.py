"""Why EM works: a lower bound that the E-step makes tight, and the M-step raises."""

from collections.abc import Iterator

from sympy import Expr, S

from emdsl.algebra.functions import Log
from emdsl.algebra.nodes import Over
from emdsl.teach.lessons.writer import Writer
from emdsl.typeset.blocks import Block, ask, say
from emdsl.typeset.equations import equal
from emdsl.typeset.formulas.phrases import (
    HIDDEN,
    THETA,
    THETA_NEW,
    THETA_OLD,
    Bound,
    Divergence,
    Expected,
    Likelihood,
    Observed,
    Probability,
    Trial,
)
from emdsl.typeset.formulas.shapes import Factors, Ratio, Terms
from emdsl.typeset.formulas.symbols import related

Q = Expected(THETA, THETA_OLD)
TRIAL = Trial(HIDDEN)
JOINT = Probability.of([Observed(), HIDDEN], THETA)


def _posterior(at: Expr) -> Expr:
    return Probability.of([HIDDEN], Observed(), at)


def _averaged(weight: Expr, body: Expr) -> Expr:
    return Over(Factors(weight, body), HIDDEN)


def bound(writer: Writer) -> Iterator[Block]:
    show, q = writer.show, Trial()
    if not writer.derivation.joint.hidden:
        return
    lower, gap = Bound(q, THETA), Divergence(q, THETA)
    integrals = " Over continuous values the sums are integrals." if writer.derivation.joint.continuous else ""
    yield ask(
        "Write {} for all that is hidden. For any distribution {}, split the log-likelihood {} into a lower bound and "
        "a Kullback–Leibler divergence. Use that to show that an iteration of EM with an exact E-step cannot lower "
        f"the {writer.objective}.",
        show(HIDDEN),
        show(TRIAL),
        show(Likelihood(THETA)),
    )
    yield say("Take any distribution {} of the hidden values, and define these two averages." + integrals, show(TRIAL))
    yield from writer.numbered("bound", equal(lower, _averaged(TRIAL, Log(Ratio(JOINT, TRIAL)))))
    yield from writer.numbered("divergence", equal(gap, _averaged(TRIAL, Log(Ratio(TRIAL, _posterior(THETA))))))
    product = Factors(_posterior(THETA), Probability.of([Observed()], THETA))
    yield say("Since {}, they add up to the log-likelihood:", related(show(JOINT), "=", show(product)))
    yield from writer.numbered("split", equal(Likelihood(THETA), Terms(lower, gap)))
    yield say(
        "The second is a Kullback–Leibler divergence. It is never negative, and it is zero when {} is the posterior. "
        "So {} is a lower bound on {}. Let {} be the current values. The E-step takes {}, which makes the bound touch "
        "the log-likelihood there. With that choice the bound is, up to a constant, the expected complete-data "
        "log-likelihood:",
        show(q),
        *(function.name(show) for function in (lower, Likelihood())),
        show(THETA_OLD),
        related(show(TRIAL), "=", show(_posterior(THETA_OLD))),
    )
    average = _averaged(_posterior(THETA_OLD), Log(JOINT))
    yield from writer.numbered("Q in general", equal(Q, average, lower, up_to=THETA))
    yield from _ascent(writer)


def _ascent(writer: Writer) -> Iterator[Block]:
    def goal(value: Expr, at: Expr) -> Expr:
        return Terms(value, Log(Probability.of([at])) if writer.has_priors else S.Zero)

    raised = writer.show(goal(Q, THETA))
    yield say(
        "The M-step holds {} fixed and moves {} to values {} at which {} is at least as high. Then",
        *map(writer.show, (Trial(), THETA, THETA_NEW)),
        raised,
    )
    places = (THETA_NEW, THETA_OLD)
    new, old = (goal(Likelihood(at), at) for at in places)
    bounds = (goal(Bound(Trial(), at), at) for at in places)
    yield from writer.numbered("ascent", equal(new, *bounds, old, relations="≥≥"))
    alone = " The likelihood alone may fall, where the prior gains more." if writer.has_priors else ""
    ending = f"So the {writer.objective} cannot fall.{alone} It remains to work both steps out for this model."
    if writer.derivation.nodes:
        ending = (
            f"So with exact integrals the {writer.objective} cannot fall.{alone} The E-step below replaces an integral "
            "by a sum (quadrature), so here that holds only up to the small error of the sum."
        )
    if not writer.is_monotone:
        ending = (
            "That argument needs the exact posterior, and this model's posterior has no formula. The E-step below "
            f"uses Laplace's approximation instead, so here an iteration can lower the {writer.objective} a little."
        )
    yield say(ending)


def jensen(writer: Writer) -> Iterator[Block]:
    if not writer.derivation.joint.hidden:
        yield say(f"Nothing is hidden, so the M-step raises the {writer.objective} itself.")
        return
    ratio = Ratio(_posterior(THETA), TRIAL)
    yield ask("Prove that a Kullback–Leibler divergence is never negative.")
    yield say(
        f"The argument for {writer.cite('ascent')} rests on {writer.cite('divergence')} never being negative. "
        "The log is concave, so by Jensen's inequality the average of a log is at most the log of the average:"
    )
    sides = -Divergence(Trial(), THETA), _averaged(TRIAL, Log(ratio)), Log(_averaged(TRIAL, ratio)), 0
    yield from writer.numbered("Jensen", equal(*sides, relations="=≤≤"))
    yield say("The last sum adds up posterior probabilities, so it is at most 1.")
