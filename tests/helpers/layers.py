"""The oracle for rows that are tied in layers. It takes all latents of a table at once, and knows no elimination.

Classes are listed. For each of their joint values the continuous latents' mode and curvature are found by differences
of the log joint. That gives the integral of a quadratic exactly, and is Laplace's approximation of a crossed table.
Any other integral is a sum over a grid about the mode. A law with no noise is given a little, and the result
is extrapolated to none.
"""

import itertools

import numpy as np
from scipy import special
from sympy import S

from emdsl.algebra.evaluate import tabulate
from emdsl.algebra.symbols import ROW
from emdsl.language.laws import Flat, Limit, Noiseless, Tensor
from emdsl.rows.handling import take
from helpers.oracle import Oracle

STEP = 0.02
STENCIL = {-2: 1 / 12, -1: -8 / 12, 1: 8 / 12, 2: -1 / 12}


def is_layered(model):
    has_two_axes = any(latent.second_axis for latent in model.latents)
    return bool(model.group_columns[1:] or model.has_once or model.evolving or model.looked_back_at or has_two_axes)


class Layers(Oracle):
    blur = 0  # the variance that is added to one that is singular

    def loglik(self, rows):
        if not any(v.has_branch(Noiseless) for v in self.model.variables):
            return self.blurred(rows, 0)
        return (8 * self.blurred(rows, 1e-5) - 6 * self.blurred(rows, 2e-5) + self.blurred(rows, 4e-5)) / 3

    def density(self, law, x, values, at):
        if not isinstance(law, Limit):
            return super().density(law, x, values, at)
        gap = np.atleast_2d(x - tabulate(law.centre.body, law.centre.axes, values, at)).T
        if isinstance(law, Flat):
            return 0 * gap[:, 0]
        formal, spread = law.arguments[1] if law.arguments[1:] else (law.arguments[0][0], Tensor(S.Zero))
        table, unit = (
            tabulate(spread.body, spread.axes, values, at).T ** (1 + (formal.name == "sd")),
            np.eye(len(gap.T)),
        )
        cov = (table if spread.axes else table.reshape(-1, 1, 1) * unit) + self.blur * unit
        squares = (gap * np.linalg.solve(cov, gap[..., None])[..., 0]).sum(1)
        return np.nan_to_num(-(squares + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2)

    def blurred(self, rows, blur):
        self.blur = blur
        with np.errstate(all="ignore"):
            return sum(
                self.unit(take(rows, np.flatnonzero(rows.group == number))) for number in range(len(rows.starts))
            )

    def shape(self, variable, rows):
        count = len(rows) if variable.unit == ROW else len(rows.per(variable.group).starts)
        return (*(self.size(axis.size) for axis in variable.axes), count)

    def unit(self, rows):
        shapes = {v: self.shape(v, rows) for v in self.model.latents}
        classes, others = (
            {v: shape for v, shape in shapes.items() if bool(v.states) == kind} for kind in (True, False)
        )
        ranges = [v.states[0] + np.arange(self.size(v.states[1])) for v in classes for _ in np.ndindex(classes[v])]
        cases = np.array(list(itertools.product(*ranges)), float)
        if not others:
            return special.logsumexp(self.log_joints(rows, apart(cases, classes)))

        def given(case):
            def log_joint(points):
                values, stretch = apart(points, others), 0
                for v in (v for v in others if v.array.low == 0):
                    logs, rest = values[v], 0
                    if v.array.high == 1:
                        logs, rest = special.log_expit(logs), special.log_expit(-logs)
                    stretch += (logs + rest).reshape(len(points), -1).sum(1)
                    values[v] = np.exp(logs)
                return stretch + self.log_joints(rows, values | apart(np.tile(case, (len(points), 1)), classes))

            return integral(log_joint, sum(map(np.prod, others.values())), self.model.is_joint)

        return special.logsumexp(list(map(given, cases)))

    def log_joints(self, rows, latents):
        """For each case of the latents [case, ..., unit]."""
        weighted = [v for v in self.model.observed if v.unit == ROW]
        lines = (logs * (rows.weight if v in weighted else 1) for v, logs in self.lines(rows, latents))
        return sum(logs.sum(-1).reshape(-1, logs.shape[-2]).sum(0) for logs in lines)

    def lines(self, rows, latents):
        """Yields each variable's log-densities [any column, case, unit]. The table is laid out once for each case."""
        model, count = self.model, max(map(len, latents.values()), default=1)
        values = self.named({name: np.tile(column, count) for name, column in rows.cells.items()})
        values |= {v.array: np.concatenate(list(cases), -1) for v, cases in latents.items()}
        for variable in (v for v in model.variables if v.law):
            leaders = np.arange(len(rows)) if variable.unit == ROW else rows.per(variable.group).starts
            at = {ROW: (leaders + len(rows) * np.arange(count)[:, None]).ravel() + 1}
            for plate in model.shared_plates:
                groups = rows.per(plate.of)
                at[plate] = (groups.group[leaders] + len(groups.starts) * np.arange(count)[:, None]).ravel() + 1
            steps = np.tile(rows.steps(model.series)[leaders], count)
            cells = values[variable.array][..., at[variable.held_by] - 1]
            parts = [(cells, at)]
            if variable.independent:
                parts = [(line, at | {variable.axis: np.full(len(steps), d)}) for d, line in enumerate(cells, 1)]
            logs = np.array([self.line(variable, x, values, places, steps).reshape(count, -1) for x, places in parts])
            yield variable, logs if variable.independent else logs[0]

    def line(self, variable, x, values, at, steps):
        law = variable.law
        if variable is self.model.chain:
            start, moves = (tabulate(argument.body, argument.axes, values, at) for _, argument in law.arguments)
            now, places = x.astype(int) - 1, np.arange(len(x))
            return np.log(np.where(steps == 1, start[now, places], moves[np.roll(now, 1), now, places]))
        if variable.is_chain:
            return np.where(
                steps <= law.opening, *(self.density(branch, x, values, at) for branch in (law.first, law.later))
            )
        counts, filled = steps > variable.reach, dict(values)
        counts &= ~np.isnan(np.atleast_2d(x)).any(0) if variable.reach else True
        for ref in variable.lagged:
            axes = [index for index in ref.indices[:-1] if index.is_Symbol and index not in at]
            counts &= ~np.isnan(tabulate(ref, axes, values, at)).reshape(-1, len(steps)).any(0)
            filled[ref.array] = np.nan_to_num(values[ref.array], nan=1)
        return np.where(counts, self.recorded(variable, x, filled, at), 0)


def apart(table, shapes):
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes.values()])
    return {
        v: part.reshape(len(table), *shapes[v]) for v, part in zip(shapes, np.split(table, ends[:-1].astype(int), 1))
    }


def derivatives(log_at, point):
    moves = np.array([side * STEP * np.eye(len(point)) for side in STENCIL])
    weights = np.array(list(STENCIL.values())) / STEP
    slope = weights @ log_at((point + moves).reshape(-1, len(point))).reshape(4, -1)
    pairs = log_at((point + moves[:, :, None, None] + moves).reshape(-1, len(point))).reshape(4, len(point), 4, -1)
    return slope, -np.einsum("a,aibj,b->ij", weights, pairs, weights)


def integral(log_at, size, by_laplace):
    mode = np.zeros(size)
    if log_at(mode[None])[0] == -np.inf:  # these classes cannot give the rows
        return -np.inf
    for _ in range(50):
        slope, precision = derivatives(log_at, mode)
        values, vectors = np.linalg.eigh(precision)
        steps = vectors @ (slope @ vectors / np.abs(values)) * 0.5 ** np.arange(12)[:, None]
        mode = mode + steps[np.nanargmax(log_at(mode + steps))]
        if np.abs(steps[0]).max() < 1e-6:
            break
    root, top = vectors / np.sqrt(values), log_at(mode[None])[0]
    probes = np.random.default_rng(0).normal(size=(5, size))
    if by_laplace or np.allclose(log_at(mode + probes @ root.T), top - (probes**2).sum(1) / 2, 0, 1e-6):
        return top + np.log(2 * np.pi / values).sum() / 2
    assert size <= 4, "too many dimensions for a grid"
    line = np.linspace(-1, 1, 41 if size < 4 else 23)
    points, widths = 2 * np.sinh(2.3 * line), np.log(4.6 * np.cosh(2.3 * line) * (line[1] - line[0]))
    picks = np.indices([len(line)] * size).reshape(size, -1).T
    logs = np.nan_to_num(log_at(mode + points[picks] @ root.T), nan=-np.inf) + widths[picks].sum(1)
    return special.logsumexp(logs) - np.log(values).sum() / 2
