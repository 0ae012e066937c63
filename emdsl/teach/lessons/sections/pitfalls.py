"""What can go wrong with this model. Each warning is read from the derivation, and left out where it does not apply."""

from collections.abc import Iterator

from emdsl.derive import hazards
from emdsl.teach.lessons.writer import Writer
from emdsl.typeset.blocks import Block, Paragraph, ask, warn


def pitfalls(writer: Writer) -> Iterator[Block]:
    if writer.derivation.joint.hidden:
        yield ask("What can go wrong when EM is run on this model, and what would you do about it?")
        yield from (*_maxima(writer), *_symmetries(writer), *_edges(writer), _speed(writer))


def _maxima(writer: Writer) -> Iterator[Paragraph]:
    yield warn(
        "Local maxima.",
        f"EM does not look for the highest maximum of the {writer.objective}. If there are several maxima, EM can "
        "stop at a lower one, or at a saddle point. Unless you know that there is only one, try several starts.",
    )
    if writer.derivation.e_step.laplace:
        yield warn(
            "An approximation.",
            "Laplace's approximation is good where the data say much about each hidden value. Where they say little, "
            "it biases the estimates, and often makes variances too small. After the iterations, emdsl measures the "
            "error of the approximation, and corrects the estimates if that error matters.",
        )


def _symmetries(writer: Writer) -> Iterator[Paragraph]:
    if classes := list(hazards.exchangeable(writer.derivation)):
        yield warn(
            "Label switching.",
            f"Renumbering the values of {{}}, and the parameters with them, leaves the "
            f"{writer.objective} as it is. So two runs can reach the same fit with its classes in another order. "
            "Classes that start exactly alike stay alike.",
            writer.names(c.variable for c in classes),
        )
    for latent, loadings in hazards.turnable(writer.derivation):
        change = "Turning {} by any rotation, and {} with it," if latent.axis else "Changing the sign of {} and of {}"
        yield warn(
            "No unique answer.",
            f"{change} gives the same distribution of the data. So runs can differ in {{}} and fit equally well.",
            writer.name(latent.name),
            *[writer.names(loadings)] * 2,
        )


def _edges(writer: Writer) -> Iterator[Paragraph]:
    derivation, model = writer.derivation, writer.model
    if scales := hazards.collapsing(derivation):
        yield warn(
            "Collapse.",
            "A class may close in on so few rows that it fits them exactly. Its variance then shrinks to "
            "zero, and the likelihood grows without bound. That is no estimate: discard the run, "
            "or put a prior on {}.",
            writer.names(scales),
        )
    for outcome, slopes in hazards.separable(derivation):
        yield warn(
            "Separation.",
            "If the covariates predict some values of {} without error, the likelihood can keep rising as entries of "
            "{} grow without bound. There is then no estimate. Leave out a covariate, or put a prior on {}.",
            writer.name(outcome.name),
            *[writer.names(slopes)] * 2,
        )
    if variances := hazards.vanishing(derivation):
        yield warn(
            "A variance of zero.",
            "The maximum may lie where a variance ({}) is zero. EM then creeps towards it in ever smaller steps.",
            writer.names(variances),
        )
    if shares := hazards.absorbing(derivation):
        yield warn(
            "Zeros stay.",
            "Where a probability in {} is zero, so is the posterior of that event, and so is the update. "
            "Start away from zero.",
            writer.names(shares),
        )
    law = model.chain.law if model.chain and not model.group else None
    if starts := [share for share in shares if law and hazards.is_entry(law["start"].body, share)]:
        yield warn(
            "The start.",
            "A series has one first row, so {} tends to put all its weight on one state, and says little.",
            writer.name(starts[0].name),
        )


def _speed(writer: Writer) -> Paragraph:
    example = ", as when the classes overlap" if writer.derivation.joint.classes else ""
    return warn(
        "Slow convergence.",
        "Near a maximum, each iteration multiplies the distance that is left by about the share "
        f"of the information that is missing. When the data say little about the hidden values{example}, that share is "
        "near one. A small step then does not mean that the end is near.",
    )
