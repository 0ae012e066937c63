"""True values in the form that an estimate has taken, among those with the same likelihood."""

import itertools

import numpy as np

from emdsl.fit.engine.classes import relabelled
from emdsl.fit.engine.problem import Problem
from emdsl.fit.engine.program import Latent
from emdsl.infer.conventions import Conventions
from emdsl.rows.backend import Params

TIE = 1e-6  # the weight of a mere distance, beside a loss of likelihood


class Matching(Conventions):
    """Brings `truth` to the form of an estimate, which stands in for any parameters that `truth` lacks."""

    def __init__(self, few_rows: Problem, truth: Params, estimate: Params) -> None:
        super().__init__(few_rows, estimate | truth)
        self.estimate, self.given = estimate, list(truth)

    @property
    def truth(self) -> Params:
        return {name: self.params[name] for name in self.given}

    def match_classes(self, latent: Latent) -> bool:
        """Renumbers the true classes to match the fitted ones. Returns whether any changed."""
        from scipy.optimize import linear_sum_assignment  # slow to import, and few fits come here

        order = linear_sum_assignment(self._losses(latent))[1]
        is_free = Conventions(self.problem, self.estimate)._holds(relabelled(self.estimate, latent, order))
        if (np.diff(order) > 0).all() or not is_free:
            return False
        renumbered = relabelled(self.params, latent, order)
        self.params |= {name: renumbered[name] for name in self.given}
        self.objective = self.problem.at(self.params).objective
        return True

    def _losses(self, latent: Latent) -> np.ndarray:
        """Returns what the likelihood loses [fitted, true] where the one class takes the other's values."""
        losses = np.zeros((latent.size, latent.size))
        for name, axis in (pair for pair in latent.axes if pair[0] in self.given):
            parameter = self.program.parameter(name)
            fitted, true = (np.moveaxis(params[name], axis, 0) for params in (self.estimate, self.params))
            # One class's weight cannot be changed by itself, and nor can its row of a table of transitions.
            is_tied = any(owner == name and at >= fitted.ndim - parameter.domain.axes for owner, at in latent.axes)
            for j, k in itertools.product(range(latent.size), repeat=2):
                if is_tied:
                    losses[j, k] += TIE * np.square(np.sort(fitted[j], None) - np.sort(true[k], None)).sum()
                    continue
                mixed = np.array(fitted)
                mixed[j] = true[k]
                losses[j, k] -= self.problem.at(self.estimate | {name: np.moveaxis(mixed, 0, axis)}).objective
        return np.nan_to_num(losses, posinf=1e15)

    def match_loadings(self) -> bool:
        """Turns or negates the true loadings to lie closest to the estimate. Returns whether any changed."""
        before = self.truth
        for factor in (factor for factor in self.program.factors if factor.axes):
            for place in itertools.chain(*self._turning_together(factor)):
                true, fitted = (self._loadings(params, factor, place) for params in (self.params, self.estimate))
                left, _, right = np.linalg.svd(true.T @ fitted)  # the orthogonal Procrustes problem
                self._adopt(self._turned(factor, place, left @ right))
        for _, changes in self._sign_changes():
            if sum((self.params[name] * self.estimate[name])[mask].sum() for name, mask in changes.items()) < 0:
                self._negate(changes)
        return not all(np.allclose(before[name], self.params[name]) for name in self.given)

    def match_angles(self) -> None:
        """Moves each true angle by whole turns to lie closest to its estimate."""
        for name in (name for name in self.given if self.program.parameter(name).domain.is_real):
            turns = np.round((self.params[name] - self.estimate[name]) / (2 * np.pi))
            if turns.any():
                self._adopt({name: np.asarray(self.params[name] - 2 * np.pi * turns)})
