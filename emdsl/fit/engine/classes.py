"""The sizes, entropy and overlap of the classes, and their relabelling."""

from dataclasses import dataclass

import numpy as np

from emdsl.fit.engine.problem import Problem
from emdsl.fit.engine.program import Latent
from emdsl.rows.backend import Params


@dataclass(frozen=True)
class Membership:
    """Sums over the rows of one class variable's posteriors."""

    sizes: np.ndarray
    entropy: float
    overlap: np.ndarray  # the cosine between each two classes' posteriors

    def permuted(self, order: np.ndarray) -> "Membership":
        return Membership(self.sizes[order], self.entropy, self.overlap[np.ix_(order, order)])


def memberships(problem: Problem, params: Params) -> dict[str, Membership]:
    classes = problem.program.classes
    totals = problem.total(params, "memberships") if classes else {}
    by_name = {}
    for c in classes:
        products = totals[f"products of {c.name}"]
        lengths = np.sqrt(products.diagonal()) + 1e-150
        by_name[c.name] = Membership(
            totals[f"sizes of {c.name}"], float(totals[f"entropy of {c.name}"]), products / np.outer(lengths, lengths)
        )
    return by_name


def relabelled(params: Params, latent: Latent, order: np.ndarray) -> Params:
    params = dict(params)
    for name, axis in latent.axes:
        params[name] = params[name].take(order, axis)
    return params


def is_unchanged(problem: Problem, objective: float, params: Params) -> bool:
    """Tells whether these values have that objective, and lie in their domains as they are."""
    point = problem.at(params)
    is_inside = all(np.allclose(point.params[name], value, 1e-12) for name, value in params.items())
    return is_inside and bool(abs(point.objective - objective) < 1e-6 + 1e-10 * abs(objective))
