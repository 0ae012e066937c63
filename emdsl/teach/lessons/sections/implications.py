"""The mean and the covariance that the model implies."""

from collections.abc import Iterator

from sympy import Expr, S

from emdsl.algebra.indices import arrays, free, rename
from emdsl.derive.implied import conditional_mean, implied
from emdsl.teach.lessons.sections.setting import all_of
from emdsl.teach.lessons.writer import Writer, listed
from emdsl.typeset import forms
from emdsl.typeset.blocks import Block, ask, say
from emdsl.typeset.equations import equal
from emdsl.typeset.formulas.phrases import Covariance, Mean
from emdsl.typeset.formulas.shapes import Terms
from emdsl.typeset.formulas.symbols import Math, related


def implications(writer: Writer) -> Iterator[Block]:
    for moments in implied(writer.model, writer.derivation.joint):
        variable, axes = moments.variable, moments.axes
        x, second = writer.show(all_of(variable)), "covariance" if axes else "variance"
        entry = variable.entry
        left, right = [rename(entry, {entry.indices[0]: axis}) for axis in axes] or [entry, entry]
        spread = Terms(forms.under_one_sum(moments.second), -Mean(left) * Mean(right) if moments.is_raw else S.Zero)
        yield ask(f"Find the mean and the {second} of {{}} under the model.", x)
        yield say(f"Averaging over the latents gives the mean and the {second} of {{}}:", x)
        mean = forms.under_one_sum(moments.mean)
        yield from writer.numbered((moments, "mean"), equal(Mean(left), mean, axes=axes[:1]))
        yield from writer.numbered((moments, "spread"), equal(Covariance(left, right), spread, axes=axes))
        if variable.independent and arrays(conditional_mean(variable), "latent"):
            yield say("So entries that are independent given the latents are in general correlated overall.")
        if moments.variance_needs:
            each = ", in every class" if any(map(free, moments.tails)) else ""
            both = moments.mean_needs, moments.variance_needs
            conditions = (listed(_positive(writer, need) for need in needs) for needs in both)
            yield say(f"The mean exists only if {{}}, and the {second} only if {{}}{each}.", *conditions)


def _positive(writer: Writer, expr: Expr) -> Math:
    """Writes that an expression is positive: nu/2 - 1 as nu > 2."""
    constant, rest = expr.as_coeff_Add()
    number, bare = rest.as_coeff_Mul()
    return related(writer.show(bare), ">" if number > 0 else "<", writer.show(-constant / number))
