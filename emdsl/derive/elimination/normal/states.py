"""The continuous states of Markov chains, by the Kalman filter and smoother.

Each chain's own terms are a normal density, whose mean and variance are read off them as a posterior's are, or the
Lagrangian of an equation with no noise. Together they give a row's states from those before. The other terms in a row's
states are a quadratic. That is all that the filter needs.

An outcome with no noise is one more such equation. Its residual joins the states, and is known to be zero.

A real latent of the series may stand in those terms. The means are then linear in it, and their slopes obey the same
recursions.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sympy import Add, Expr, Mul, Pow

from emdsl.algebra.indices import arrays, holds, rename, rewrite, total
from emdsl.algebra.nodes import Differs, Inverse, LogDet, Masked
from emdsl.algebra.symbols import ROW, Index
from emdsl.derive.definitions import Names, collect
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.normal.filter_inputs import (
    RESULTS,
    FilterInputs,
    as_multiplier,
    stacked_states,
    with_unit_variance,
)
from emdsl.derive.elimination.normal.gaussian import Gaussian, check_quadratic
from emdsl.derive.elimination.normal.stacks import (
    Covariance,
    Normal,
    Stack,
    at_zero,
    further_out,
    is_further_out,
    moved_by,
)
from emdsl.derive.elimination.operations import Kalman
from emdsl.derive.elimination.protocol import Hidden, terms_with
from emdsl.derive.elimination.remarks import Equation, Line, listed, remark
from emdsl.derive.joint import Continuous, Term
from emdsl.language.laws import Evolving
from emdsl.language.model.ir import Model
from emdsl.numerics.paths import normal_path
from emdsl.rows.blocks import LEFT_OPEN

ALWAYS, OF_MULTIPLIERS = [*RESULTS][:7], [*RESULTS][-4:]
SMOOTHED = ["mean", "variance", "cross", *OF_MULTIPLIERS]


class Observation(NamedTuple):
    """Where it `is_seen`, the value is the loading times the state, plus noise with this variance."""

    is_seen: Expr
    value: Expr
    loading: Expr
    variance: Expr


class States(Gaussian):
    """Solves a precision that links each row's states with those of a few rows before alone."""

    def __init__(self, model: Model, hidden: list[Continuous], terms: list[Term], names: Names) -> None:
        self.hidden, self.stack = hidden, (stack := stacked_states(model, hidden, terms))
        multipliers = replace(stack, unknowns=tuple(map(as_multiplier, stack.unknowns)))
        check_quadratic(terms, [*hidden, *multipliers.unknowns])
        owners = [unknown.variable for unknown in stack.unknowns]
        moves, rest = [t for t in terms if t.owner in owners], [t for t in terms if t.owner not in owners]
        seen = terms_with(hidden, rest)
        outer = further_out(model, Stack((*hidden, *multipliers.unknowns), stack.axes), [*moves, *seen])

        wanted = [*ALWAYS, *(["volume", "pull"] if outer else ["evidence"])]
        wanted += ["undetermined"] * any(owner.flat_rows for owner in owners)
        has_slopes = any(holds(t.body, *multipliers.arrays) and arrays(t.body, "param") for t in moves)
        self.seen = collect(model, seen, hidden[0].plates)
        inputs = FilterInputs(model, stack, moves, self.seen, names)
        self.kalman = inputs.kalman(outer, wanted + OF_MULTIPLIERS * has_slopes)
        self.slopes = {other: inputs.slopes(self.kalman, other) for other in outer}  # of the means, on outer latents

        results, before = self.kalman.results, replace(stack, lag=1)
        # Each chain's smoothed mean, with those latents at zero.
        self.parts = replace(stack, unknowns=tuple(hidden)).unstacked(results["mean"], names)
        moved = _moved(self.slopes, "mean")
        self.means = {unknown: part.ref + stack.part(unknown, moved) for unknown, part in zip(hidden, self.parts)}
        covariances = [
            Covariance(stack, stack, results["variance"]),
            Covariance(before, before, rename(results["variance"], {ROW: ROW - 1})),
            Covariance(stack, before, results["cross"]),
        ]
        means = dict(self.means)
        if has_slopes:
            means |= {u: multipliers.part(u, self._mean("multiplier")) for u in multipliers.unknowns}
            others = zip((multipliers, stack, before), OF_MULTIPLIERS[1:])
            covariances += [Covariance(multipliers, other, results[name]) for other, name in others]
        self.linear = Normal(means, tuple(covariances))
        self.operations = (self.kalman, *self.parts, *self.slopes.values())
        self.left = [replace(term, body=self.given_rows("filtered").at_mean(term.body)) for term in rest]
        self.left.append(Term(hidden[0].variable, hidden[0].plates, (), self.evidence))

    @staticmethod
    def gather(first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        states: list[Hidden] = [u for u in beside if isinstance(u, Continuous) and u.variable.is_chain]
        return states if first in states else []

    @staticmethod
    def tolerates(unknown: Hidden, other: Continuous) -> bool:
        return other.variable.is_chain or is_further_out(other, unknown)

    @property
    def evidence(self) -> Expr:
        """The evidence given the outer latents. A mere correction to its value at zero could cancel."""
        if not self.slopes:
            return self.kalman.results["evidence"]
        gap = self._mean("filtered") - self._mean("predicted")
        return self.kalman.results["volume"] - total(gap * self._mean("pull"), *self.stack.axes[:1]) / 2

    @property
    def observation(self) -> Observation | None:
        """What a row says about its state, if that is one square."""
        masks = [factor for factor in Mul.make_args(self.seen) if isinstance(factor, Masked)]
        body = self.seen.xreplace({mask: mask.args[1] for mask in masks})
        match [factor for factor in Mul.make_args(body) if holds(factor, *self.stack.arrays)]:
            case [Pow() as square] if square.exp == 2:
                value = at_zero(square.base, self.stack, *self.slopes)
                loading = -self.stack.slope(square.base, *self.stack.axes[:1])
                return Observation(Mul(*(mask.args[0] for mask in masks)), value, loading, -square / (2 * body))
        return None

    def _mean(self, which: str) -> Expr:
        return self.kalman.results[which] + _moved(self.slopes, which)

    def given_rows(self, which: str) -> Normal:
        """Returns the law of a row's state: "predicted" from the rows before, or "filtered" from those and its own."""
        stack, results = self.stack, self.kalman.results
        means = {unknown: stack.part(unknown, self._mean(which)) for unknown in self.hidden}
        return Normal(means, (Covariance(stack, stack, results[f"{which}_variance"]),))

    def placed(self, term: Term) -> Term:
        """A matrix is factorised in every row, even under a mask, so one that vanishes needs a stand-in."""
        law = term.owner.law
        if not (isinstance(law, Evolving) and term.body.has(Inverse, LogDet)):
            return term
        return replace(term, body=rewrite(term.body, partial(with_unit_variance, law.has_noise.atoms(Differs))))

    def reports(self) -> Iterator[tuple[str, Expr, tuple[Index, ...]]]:
        if "undetermined" in self.kalman.results:
            yield LEFT_OPEN, self.kalman.results["undetermined"], (ROW,)

    def deviations(self, draws: Draws) -> dict[Stack, np.ndarray]:
        """The posterior is a Markov chain too, which the variances and the covariances of neighbours settle."""
        stack, plates, results = self.stack, self.hidden[0].plates, self.kalman.results
        refs = results["variance"], results["cross"], self.kalman.noise.ref
        variance, cross, noise = (draws.matrices(ref, stack.axes, plates) for ref in refs)
        path = normal_path(variance, cross, noise, draws.opens, draws.scores(plates, len(variance)))
        places = {u: draws.table(stack.place(u, u.axes), u.axes, plates)[..., 0, 0] for u in self.hidden}
        return {Stack((u,), ()): path[np.ravel(at).astype(int) - 1] for u, at in places.items()}

    def lesson(self, is_last: bool) -> Iterator[Line]:
        stack, kalman = self.stack, self.kalman
        stacked = ", stacked into one vector" if stack.unknowns[1:] else ""
        for unknown, depth in zip(stack.unknowns, stack.depths):
            if depth > 1:
                yield remark(
                    f"A row's state contains the last {depth} values of {{}}, the latest first.", listed(unknown)
                )
            elif unknown not in self.hidden:
                sentence = "The state's last entries are the residuals {} of the outcomes that have no noise."
                yield remark(sentence, listed(unknown))
        yield remark(
            f"The log joint is quadratic in {{}}{stacked}, and each term contains the states of one or two rows. "
            "So the posterior is normal.",
            listed(*stack.unknowns),
        )
        yield kalman
        yield remark("So the posterior mean of each state is")
        yield from map(Equation, self.parts)
        for other, slopes in self.slopes.items():
            yield remark(
                "That is the mean when {} is zero. The variances do not depend on it, and the means are linear in it. "
                "Their slopes obey the same recursions, from the slopes of what went into those:",
                listed(*other.unknowns),
            )
            yield from map(Equation, (slopes.start, slopes.offset, slopes.shift))
            yield slopes
        if self.slopes:
            yield remark("With those added, the log of a row's density given the rows before is a quadratic again.")


def _moved(slopes: Mapping[Stack, Kalman], which: str) -> Expr:
    return Add(*(moved_by(other, slope.results[which]) for other, slope in slopes.items()))
