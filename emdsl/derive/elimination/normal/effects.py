"""A line that holds its latents in one sum alone, as Bernoulli(logistic(mu + u + w)) holds u + w.

Its derivatives by the latents are then those by that sum, which is one number for each row. That keeps them short.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy
from sympy import Add, Expr, S

from emdsl.algebra.calculus import degree, derivative
from emdsl.algebra.indices import arrays, free, holds, replaced, walk
from emdsl.algebra.length import length
from emdsl.algebra.symbols import ROW, Array, Ref

EFFECT = Array("#effect", "latent")[ROW]
LONGEST_EXPANDED = 300  # parts of a derivative that is multiplied out, in the hope that terms cancel


@dataclass(frozen=True)
class Effect:
    value: Expr  # linear in the latents, with no parameter
    pivot: Ref  # one of them that it holds bare

    @classmethod
    def of(cls, body: Expr, latents: Sequence[Array]) -> "Effect | None":
        for node in (node for node in walk(body) if isinstance(node, Add) and degree(node, latents) == 1):
            latent_part = Add(*(term for term in node.args if holds(term, *latents)))
            value = -latent_part if latent_part.could_extract_minus_sign() else latent_part
            pivot = next((term for term in Add.make_args(value) if isinstance(term, Ref)), None)
            if pivot is not None and not arrays(value, "param") and free(value) <= free(body):
                effect = cls(value, pivot)
                return None if holds(effect.put_in(body), *latents) else effect
        return None

    def put_in(self, body: Expr) -> Expr:
        return replaced(body, {self.pivot: EFFECT - (self.value - self.pivot)})

    def derivatives(self, body: Expr, at: Expr, count: int) -> list[Expr]:
        """Returns the body, followed by its first `count` derivatives by the effect."""
        chain = [self.put_in(body)]
        for _ in range(count):
            slope = derivative(chain[-1], [EFFECT.array], lambda _: S.One)
            chain.append(min(slope, _multiplied_out(slope), key=length))
        return [replaced(formula, {EFFECT: at}) for formula in chain]


def _multiplied_out(expr: Expr) -> Expr:
    if length(expr) > LONGEST_EXPANDED:
        return expr
    return Add(*(sympy.expand_mul(term, deep=False) for term in Add.make_args(expr)))
