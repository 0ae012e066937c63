"""One form of the answer, among those with the same likelihood. Each change is first tried on a few rows."""

from collections.abc import Iterator

import numpy as np

from emdsl.fit.engine.classes import is_unchanged, relabelled
from emdsl.fit.engine.coordinates import flatten, per_entry, unflatten
from emdsl.fit.engine.lines import Flat
from emdsl.fit.engine.problem import Problem
from emdsl.fit.engine.program import Latent
from emdsl.language.domains import POSITIVE, Orthogonal, UnitProduct
from emdsl.rows.backend import Params


class Conventions:
    def __init__(self, few_rows: Problem, params: Params) -> None:
        self.problem, self.program, self.params = few_rows, few_rows.program, dict(params)
        self.objective = few_rows.at(params).objective
        self.shift: Params = {}

    def _holds(self, changed: Params) -> bool:
        return is_unchanged(self.problem, self.objective, self.params | changed)

    def _adopt(self, changed: Params) -> None:
        if self._holds(changed):
            self.params |= changed

    def sort_classes(self, latent: Latent, sizes: np.ndarray) -> np.ndarray:
        """Renumbers the classes, if the likelihood allows, and returns their order."""
        order = self._order(latent, sizes) if latent.axes else np.arange(latent.size)
        if (np.diff(order) > 0).all() or not self._holds(relabelled(self.params, latent, order)):
            return np.arange(latent.size)
        self.params = relabelled(self.params, latent, order)
        return order

    def _order(self, latent: Latent, sizes: np.ndarray) -> np.ndarray:
        """Orders the classes as the given start does; or by the level that each is mostly rated as; or by size."""

        def first_entries(value: np.ndarray, axis: int) -> np.ndarray:
            return np.moveaxis(value, axis, 0).reshape(latent.size, -1)[:, 0]

        axes = sorted(latent.axes, key=lambda pair: self.program.parameter(pair[0]).is_mixing)
        keys = [first_entries(self.params[name], axis) for name, axis in axes]
        for (name, axis), key in zip(axes, keys):
            init = self.program.parameter(name).init
            if init is not None and len(set(first_entries(init, axis))) == latent.size:
                return np.argsort(key, kind="stable")[np.argsort(np.argsort(first_entries(init, axis)))]
        if latent.names_levels:
            from scipy.optimize import linear_sum_assignment  # slow to import, and few fits come here

            name, axis = latent.names_levels
            tables = np.moveaxis(self.params[name], axis, -1).reshape(-1, latent.size, latent.size)
            return linear_sum_assignment(tables.sum(0), maximize=True)[1]
        return np.lexsort([*keys[::-1], -(sizes / sizes.sum()).round(4)])

    def sort_axes(self) -> None:
        """Sorts the columns of an orthogonal matrix by falling variance, each with its largest entry positive."""
        parameters = self.program.parameters
        for axes in (p for p in parameters if isinstance(p.domain, Orthogonal)):
            size = axes.shape[-1]
            spreads = [p.name for p in parameters if p.shape[-1:] == (size,) and p.domain in (POSITIVE, UnitProduct())]
            # A parameter with one entry for each class may have that length by chance, so each is tried by itself.
            for name in spreads:
                order = np.argsort(-np.log(self.params[name]).reshape(-1, size).mean(0), kind="stable")
                self._adopt({permuted: self.params[permuted][..., order] for permuted in (axes.name, name)})
            value = self.params[axes.name]
            largest = np.take_along_axis(value, np.abs(value).argmax(-2)[..., None, :], -2)
            self._adopt({axes.name: value * np.sign(largest)})

    def fix_references(self, straight: Flat) -> list[int]:
        """Moves along flat lines until first levels and classes are at zero. Returns their coordinates."""
        parameters = self.program.parameters
        places = unflatten(parameters, np.arange(len(straight.units)))
        # As in R: an interaction gives way to its main effects, and a later term to an earlier one.
        ranked = sorted(parameters, key=lambda parameter: len(parameter.label_axes))[::-1]
        firsts = [int(at) for p in ranked for axis in p.label_axes for at in np.ravel(places[p.name].take(0, axis))]
        references = straight.pivots(firsts)
        if not references:
            return []
        vector, is_real = flatten(parameters, self.params), per_entry(parameters, lambda p: p.domain.is_real)
        for _ in range(2):  # the second removes what rounding left of the first
            amounts = np.linalg.lstsq(straight.basis[references], vector[references] / straight.units[references])[0]
            vector = vector - is_real * (straight.directions @ amounts)
        vector[references] = 0
        if not self._holds(unflatten(parameters, vector)):
            return []
        self.shift = unflatten(parameters, vector - flatten(parameters, self.params))
        self.params = unflatten(parameters, vector)
        return references

    def shifted(self, params: Params) -> Params:
        """Returns other values, moved as these were to bring the references to zero. So a path ends at these."""
        return params | {name: np.asarray(params[name] + move) for name, move in self.shift.items()}

    def rotate_loadings(self) -> tuple[list[str], int]:
        """Turns the loadings of standard normal vectors to principal axes. Returns whose, and how many angles."""
        names, turns = list[str](), 0
        for factor in (factor for factor in self.program.factors if factor.axes):
            size = factor.size
            turn = -np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
            for places in self._turning_together(factor):
                if self._holds(self._turned(factor, places[0], turn)):
                    for place in places:
                        self.params |= self._turned(factor, place, self._principal_axes(factor, place))
                    turns += len(places) * size * (size - 1) // 2
                    names += [name for name, _ in factor.axes if size > 1]
                    break
        return names, turns

    def _turning_together(self, factor: Latent) -> list[list[slice]]:
        """Returns the ways in which the loadings may be free to turn: each class's by themselves, or all as one."""
        by_class = [c for c in self.program.classes if all((name, 0) in c.axes for name, _ in factor.axes)]
        return [[np.s_[k : k + 1] for k in range(c.size)] for c in by_class[:1]] + [[np.s_[:]]]

    def choose_signs(self) -> None:
        """Makes a latent's loadings add up to a positive number, where its sign is free in all rows or in a class."""
        for loadings, changes in self._sign_changes():
            if self._felt_sum(loadings) < 0:
                self._negate(changes)

    def _sign_changes(self) -> Iterator[tuple[Params, Params]]:
        """Yields masks of a latent's loadings and of all that changes sign with it: by class, and then as a whole."""
        for loadings, changes in self.program.model.sign_changes():
            for part in [*self._by_class(changes), changes]:
                yield {n: mask & part[n] for n, mask in loadings.items()}, {n: changes[n] & part[n] for n in changes}

    def _negate(self, masks: Params) -> None:
        self._adopt({name: np.where(mask, -self.params[name], self.params[name]) for name, mask in masks.items()})

    def _felt_sum(self, masks: Params) -> float:
        """Adds up the marked entries. One that has no effect may have run anywhere, and is left out."""
        entries = [(name, tuple(entry)) for name, mask in masks.items() for entry in np.argwhere(mask)]
        entries.sort(key=lambda pair: abs(self.params[pair[0]][pair[1]]))
        while len({bool(self.params[name][entry] > 0) for name, entry in entries}) > 1:
            name, entry = entries[-1]
            zeroed = np.array(self.params[name])
            zeroed[entry] = 0
            if not self._holds({name: zeroed}):
                break
            entries.pop()
        return sum(self.params[name][entry] for name, entry in entries)

    def _by_class(self, masks: Params) -> Iterator[Params]:
        """Yields, for each class, masks of the entries that belong to it."""
        for latent in self.program.classes:
            places = {name: np.indices(masks[name].shape)[axis] for name, axis in latent.axes if name in masks}
            for k in range(latent.size if places else 0):
                yield {name: np.asarray(places.get(name, -1) == k) for name in masks}

    @staticmethod
    def _loadings(params: Params, factor: Latent, place: slice) -> np.ndarray:
        parts = [np.moveaxis(params[name][place], axis, -1) for name, axis in factor.axes]
        return np.vstack([part.reshape(-1, factor.size) for part in parts])

    def _principal_axes(self, factor: Latent, place: slice) -> np.ndarray:
        loadings = self._loadings(self.params, factor, place)
        axes = np.linalg.eigh(loadings.T @ loadings)[1][:, ::-1]
        return axes * np.where((loadings @ axes).sum(0) < 0, -1, 1)

    def _turned(self, factor: Latent, place: slice, turn: np.ndarray) -> Params:
        changed = {name: np.array(self.params[name]) for name, _ in factor.axes}
        for name, axis in factor.axes:
            changed[name][place] = np.moveaxis(np.moveaxis(changed[name][place], axis, -1) @ turn, -1, axis)
        return changed
