"""Changes of the parameters that leave the likelihood as it is. Each is found by trying it on a few rows."""

from dataclasses import dataclass

import numpy as np

from emdsl.engine.datasets import Totals
from emdsl.engine.problem import Problem
from emdsl.engine.program import Latent, Params, load
from emdsl.runtime.blocks import Block


@dataclass(frozen=True)
class Membership:
    """What the posteriors of one class variable add up to."""

    sizes: np.ndarray
    entropy: float
    overlap: np.ndarray  # the cosine between each two classes' posteriors

    def permuted(self, order: np.ndarray) -> "Membership":
        return Membership(self.sizes[order], self.entropy, self.overlap[np.ix_(order, order)])


def memberships(problem: Problem, params: Params) -> dict[str, Membership]:
    classes = problem.program.classes
    totals = problem.total(params, _add_up, problem.program.source, classes) if classes else {}
    found = {}
    for c in classes:
        products = totals[c.name, "products"]
        lengths = np.sqrt(products.diagonal()) + 1e-150
        found[c.name] = Membership(
            totals[c.name, "sizes"], float(totals[c.name, "entropy"]), products / np.outer(lengths, lengths)
        )
    return found


def _add_up(rows: Block, posterior: Totals, sizes: dict, source: str, classes: tuple[Latent, ...]) -> dict:
    latents, totals = load(source).latents(rows, posterior, sizes), {}
    for c in classes:
        r = latents[c.name].reshape(c.size, -1)
        weighted = (latents[c.name] * (1 if c.per_group else rows["#weight"])).reshape(r.shape)
        totals[c.name, "sizes"], totals[c.name, "products"] = weighted.sum(1), weighted @ r.T
        totals[c.name, "entropy"] = -np.vdot(weighted, np.log(r + 1e-300))
    return totals


class Symmetries:
    """Picks one of the equivalent forms of some parameters, and notes what that takes away from their freedom."""

    def __init__(self, few_rows: Problem, params: Params) -> None:
        self.problem, self.program, self.params = few_rows, few_rows.program, dict(params)
        self.objective = few_rows.at(params).objective
        self.lost = 0
        self.fixed: dict[str, np.ndarray] = {}  # reference entries, which are zero by convention
        self.rotated: list[str] = []

    def _holds(self, changed: Params) -> bool:
        return bool(
            abs(self.problem.at(self.params | changed).objective - self.objective) < 1e-6 + 1e-10 * abs(self.objective)
        )

    def _permuted(self, latent: Latent, order: np.ndarray) -> Params:
        params = dict(self.params)
        for name, axis in latent.axes:
            params[name] = params[name].take(order, axis)
        return params

    def sort_classes(self, latent: Latent, membership: Membership) -> np.ndarray:
        """As the given start ranks them, or else largest first. Returns the order."""
        unchanged = np.arange(latent.size)
        own = sorted(latent.axes, key=lambda pair: self.program.unknown(pair[0]).is_mixing)
        keys = [np.moveaxis(self.params[name], axis, 0).reshape(latent.size, -1)[:, 0] for name, axis in own]
        order = np.lexsort([*keys[::-1], -(membership.sizes / membership.sizes.sum()).round(4)])
        for (name, axis), key in zip(own, keys):
            init = self.program.unknown(name).init
            if (
                init is not None
                and len(set(first := np.moveaxis(init, axis, 0).reshape(latent.size, -1)[:, 0])) == latent.size
            ):
                order = np.argsort(key, kind="stable")[np.argsort(np.argsort(first))]
                break
        if not own or (order == unchanged).all() or not self._holds(self._permuted(latent, order)):
            return unchanged
        self.params = self._permuted(latent, order)
        return order

    def fix_references(self) -> None:
        """Adding a number to all the arguments of a softmax changes nothing, so the first is made zero."""
        for unknown in (u for u in self.program.unknowns if u.is_real and u.is_numeric):
            name = unknown.name
            for axis in range(len(unknown.shape)):
                value = self.params[name]
                first = value.take([0], axis)
                uneven = np.linspace(1, 2, first.size).reshape(first.shape)
                if self._holds({name: value + uneven * (1 + np.abs(value).max())}) and self._holds(
                    {name: value - first}
                ):
                    before = self.fixed.get(name, np.zeros(unknown.shape, bool))
                    self.params[name], self.fixed[name] = value - first, before | (np.indices(unknown.shape)[axis] == 0)
                    self.lost += int(self.fixed[name].sum() - before.sum())

    def rotate_loadings(self) -> None:
        """Loadings on a standard normal vector can be rotated freely. They are turned to their principal axes."""
        for factor in (factor for factor in self.program.factors if factor.axes):
            size = factor.size
            turn = -np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
            by_class = [c for c in self.program.classes if all((name, 0) in c.axes for name, _ in factor.axes)]
            for places in [[np.s_[k : k + 1] for k in range(c.size)] for c in by_class[:1]] + [[np.s_[:]]]:
                if self._holds(self._turned(factor, places[0], turn)):
                    for place in places:
                        parts = [
                            np.moveaxis(self.params[name][place], axis, -1).reshape(-1, size)
                            for name, axis in factor.axes
                        ]
                        axes = np.linalg.eigh(np.vstack(parts).T @ np.vstack(parts))[1][:, ::-1]
                        loadings = np.vstack(parts) @ axes
                        signs = np.where(loadings[np.abs(loadings).argmax(0), range(size)] < 0, -1, 1)
                        self.params |= self._turned(factor, place, axes * signs)
                    self.lost += len(places) * size * (size - 1) // 2
                    self.rotated += [name for name, _ in factor.axes if size > 1]
                    break

    def _turned(self, factor: Latent, place: slice, turn: np.ndarray) -> Params:
        changed = {name: np.array(self.params[name]) for name, _ in factor.axes}
        for name, axis in factor.axes:
            changed[name][place] = np.moveaxis(np.moveaxis(changed[name][place], axis, -1) @ turn, -1, axis)
        return changed
