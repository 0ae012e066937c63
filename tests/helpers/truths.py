"""The values of what a lesson writes that is no formula, from outside the derivation.

Densities and probabilities come from `oracle.py`, and Q is the oracle's average of the log joint.
"""

import collections
import math
from dataclasses import replace

import numpy as np
import sympy
from scipy import special

from emdsl.algebra.evaluate import tabulate
from emdsl.algebra.functions import Log
from emdsl.algebra.indices import free, rebuild, refs, rename, walk
from emdsl.algebra.nodes import Delta, Groups, Over, Rows
from emdsl.algebra.plates import FIRST
from emdsl.algebra.symbols import ROW, Array, Index
from emdsl.derive.truncation import hidden_sums
from emdsl.teach.lessons.lesson import core_sections
from emdsl.teach.lessons.numbers.calculator import Calculator, axes_of
from emdsl.teach.lessons.writer import Writer
from emdsl.typeset.formulas import phrases as p
from emdsl.typeset.formulas import shapes
from helpers.layers import Layers
from helpers.oracle import Oracle
from helpers.world import random_params

MAX_GRID = 60_000  # points of the oracle's grid for one row
COARSE = 4  # points on each line, where both sides use the same grid and it need not be accurate


class TooLarge(Exception):
    """The model is too large for the oracle."""


class Clamped(Oracle):
    """An oracle with some hidden values fixed: `clamps` maps (name, row) to {entry or None: value}."""

    clamps = {}

    def fixed(self, variable, row, grid):
        values, log_weights = grid
        wanted = self.clamps.get((variable.name, row), {})
        if wanted and not variable.states:
            return np.asarray(wanted[None], float)[..., None], np.zeros(1)
        for entry, value in wanted.items():
            log_weights = np.where((values if entry is None else values[entry]) == value, log_weights, -np.inf)
        return values, log_weights

    def grid(self, variable, points):
        return self.fixed(variable, None, super().grid(variable, points))

    def row_grids(self, row, points):
        grids = super().row_grids(row, points)
        for name in (name for name, at in self.clamps if at == row["#row"]):
            variable = self.model.variable(name)
            grids[name] = self.fixed(variable, row["#row"], grids.get(name) or self.grid(variable, points))
        return grids


class Tilted(Oracle):
    """Each density times its ratio at other parameters to the power t. The result's slope in t is a change in Q."""

    def toward(self, other, t):
        self.other, self.t = other, t
        return self

    def mixed(self, here, there):
        return np.where(np.isfinite(here) & np.isfinite(there), here + self.t * (there - here), here)

    def log_joint(self, *given):
        return self.mixed(super().log_joint(*given), self.other.log_joint(*given))

    def moves(self, *given):
        return list(map(self.mixed, super().moves(*given), self.other.moves(*given)))


class Truths:
    def __init__(self, world):
        self.world, self.derivation, self.rows, self.rng = world, world.compiled.derivation, world.rows, world.rng
        self.model = self.derivation.model if world.ir.behind else world.ir
        self.writer = Writer(self.derivation)
        self.sections = core_sections(self.writer)
        self.calculator = Calculator(
            self.writer,
            world.params,
            world.problem.program.model.with_nodes(world.params, world.rows),
            world.rows,
        )
        self.values, self.program = self.calculator.values, world.problem.program
        self.oracle = Oracle(self.model, world.params, world.sizes)
        self.printed = {}  # the formulas that the lesson has given for Q and the like
        self.counts = collections.Counter()
        self.unseen = {v: self.unseen_values(v) for v in self.model.observed if self.derivation.joint.hides_rows(v)}
        self.params = self.nearby()
        hidden = (variable for variable in self.derivation.joint.hidden if variable not in self.unseen)
        self.enter(self.params, {variable.name: world.drawn[variable.name] for variable in hidden})
        self.marginals = {}
        self.points, self.is_coarse_enough = self.grid_size()

    def nearby(self):
        for _ in range(50):
            params = {
                u.name: u.domain.jittered(self.world.params[u.name], u.slots, self.rng) for u in self.program.parameters
            }
            if self.world.problem.at(params).is_valid:
                return params
        return random_params(self.program, self.rng)

    def unseen_values(self, variable):
        """Makes up two values that truncation hid before each row, and gives the lesson their sums."""
        sums, shape = hidden_sums(variable.law, variable.entry), (2, *self.rows[variable.name].shape)
        values = self.rng.choice([part.value for part in sums if part.value is not None] or [-0.7, 0.4, 1.5], shape)
        for part in sums:
            self.values[part.entry.array] = (values**part.power * (part.value is None or values == part.value)).sum(0)
        return 1.0 * values

    def log_unseen(self, variable, cells):
        """The log-density of those values, and of there being no more."""
        oracle, law = self.at(self.current()), variable.law
        values, at = oracle.named(cells), {ROW: np.arange(len(self.rows)) + 1}
        low, high = (tabulate(end, (), values, at) for end in (law.lower, law.upper))
        kept = oracle.mass(law.inner, np.nextafter(low, -np.inf), high, values, at)
        logs = np.log(kept) + sum(oracle.density(law.inner, x, values, at) for x in self.unseen[variable])
        return np.where(np.isnan(self.rows[variable.name]), 0, logs)

    def enter(self, params, hidden):
        self.params, self.hidden = params, hidden
        self.values |= {param.array: params[param.name] for param in self.model.params}
        self.values |= {
            replace(self.model.variable(name).array, role="latent"): values for name, values in hidden.items()
        }
        self.values |= {unknown.array: hidden[name] for name, unknown in self.derivation.joint.true_values.items()}
        for unknown in (u for u in self.derivation.joint.continuous if u.variable.unit != u.variable.held_by):
            self.values[unknown.array] = self.values[unknown.array][..., self.rows.starts]

    def current(self):
        return {param.name: self.values[param.array] for param in self.model.params}

    def at(self, params):
        return Oracle(self.model, params, self.world.sizes)

    def grid_size(self):
        """The points on a line of an accurate grid, if the oracle can afford one; and whether it can a coarse one."""
        size, lines, states = self.oracle.size, 0, 1
        for v in self.model.variables:
            is_summed = v.kind == "latent" or v.name in self.world.missing and bool(self.model.children(v))
            count = is_summed * (size(v.axis.size) if v.axis else 1)
            lines, states = lines + count * (not v.states), states * (size(v.states[1]) ** count if v.states else 1)
        if self.model.chain:
            states = max(states, 50 * size(self.model.chain.states[1]) ** len(self.rows))
        points = 601 if lines == 1 else 101
        is_accurate = states * points**lines <= MAX_GRID and (
            not lines or np.ptp([self.oracle.loglik(self.rows, count) for count in (points, points - 7)]) < 1e-5
        )
        return points if is_accurate else None, states * COARSE**lines <= MAX_GRID

    @property
    def accuracy(self):
        return 3e-3 if self.derivation.joint.continuous else 1e-6

    def grid_points(self):
        if not self.points:
            raise TooLarge
        return self.points

    def value(self, expr, axes, by_oracle=False):
        return self.calculator.table(self.resolved(expr, by_oracle), axes)

    def stored(self, table, axes=()):
        array = Array(f"#table {len(self.values)}", "const")
        self.values[array] = np.asarray(table, float)
        return array[tuple(axes)]

    def resolved(self, expr, by_oracle=False):
        """Puts a table of values in place of each part that is no formula."""
        if expr in self.printed and not by_oracle:
            return self.resolved(self.printed[expr])
        if not any(isinstance(node, p.Phrase) and not isinstance(node, shapes.Shape) for node in walk(expr)):
            return expr
        if expr == Log(p.Probability.of([p.THETA])):
            return self.stored(self.program.module.log_prior(self.current(), self.program.sizes))
        match expr:
            case p.Complete():
                return self.stored(self.complete())
            case p.Likelihood():
                return self.stored(self.loglik(self.world.params if expr.args[0] == p.THETA_OLD else self.current()))
            case p.Expected():
                return self.stored(self.q())
            case p.Density():
                return self.density(expr)
            case p.Probability() if expr.has(p.Latents):
                return sympy.exp(self.stored(self.complete()))
            case p.Probability():
                return self.probability(*expr.args)
            case p.Expect():
                return self.probability(sympy.Mul.make_args(expr.args[0]), [p.Observed()])
            case p.PosteriorCovariance():
                return sum(self.covariance(a, b) for a in refs(expr.args[0]) for b in refs(expr.args[1]))
            case p.Tail():
                return self.tail(*expr.args)
            case p.Product():
                logs = Log(self.resolved(expr.body))
                if expr.args[1] == ROW:
                    return sympy.exp(Rows(logs, *expr.args[2:]))
                return sympy.exp((Groups if expr.args[2:] else Over)(logs, *expr.args[1:]))
        return rebuild(expr, map(self.resolved, expr.args))

    def covariance(self, *pair):
        """Nested normal latents have a quadratic log joint, so differences give its curvature exactly."""
        latents = self.model.latents
        if any(latent.states for latent in latents):
            raise TooLarge
        count, places = 0, {}
        for latent in latents:
            values = self.hidden[latent.name]
            places[latent], count = count + np.arange(values.size).reshape(values.shape), count + values.size
        oracle, steps = Layers(self.model, self.world.params, self.world.sizes), np.eye(count)

        def at(points):
            return oracle.log_joints(self.rows, {v: points.reshape(-1, count)[:, place] for v, place in places.items()})

        both = at(steps + steps[:, None]).reshape(steps.shape)
        covariance = np.linalg.inv(at(steps) + at(steps)[:, None] - both - at(0 * steps[0]))
        axes = axes_of(*pair)
        entries = (self.stored(places[self.model.variable(ref.array.name)], ref.indices) for ref in pair)
        return self.stored(covariance[tuple(self.value(entry, axes).astype(int) for entry in entries)], axes)

    def tail(self, body, limit, side):
        """Integrates over 30 standard units from the limit, which need lie no further out than 15."""
        axes, (points, weights) = axes_of(limit), special.roots_legendre(200)
        start, node = self.stored(self.value(side * limit, axes).clip(-15), axes), Index("#node", 200)
        score = side * (start + 15 * (self.stored(points, [node]) + 1))
        return Over(15 * self.stored(weights, [node]) * body.xreplace({p.SCORE: score}), node)

    def loglik(self, params):
        if self.points:
            return self.at(params).loglik(self.rows, self.points)
        self.counts["against the compiled module, not the oracle"] += 1
        return self.world.problem.at(params).loglik

    def q(self):
        """Returns Q less its value at the old parameters."""
        params = self.current()
        # The oracle leaves no missing normal cell to average, and no censored value.
        if (
            self.points
            and not self.calculator.posteriors.gaps
            and not (self.derivation.joint.true_values or self.unseen)
        ):
            ends = (
                Tilted(self.model, self.world.params, self.world.sizes).toward(self.at(params), t)
                for t in (1e-5, -1e-5)
            )
            return np.subtract(*(oracle.loglik(self.rows, self.points) for oracle in ends)) / 2e-5
        # Fisher's identity makes the module's score the slope of Q, and `test_oracle.py` holds the module to that.
        self.counts["against the compiled module, not the oracle"] += 1
        point, change = self.world.problem.at(self.world.params), {n: params[n] - self.world.params[n] for n in params}
        nodes, weights = special.roots_legendre(12)
        path = ({n: self.world.params[n] + (t + 1) / 2 * change[n] for n in params} for t in nodes)
        slopes = [
            sum((score[n] * change[n]).sum() for n in params)
            for score in (self.world.problem.score(point, at) for at in path)
        ]
        priors = (self.program.module.log_prior(at, self.program.sizes) for at in (params, self.world.params))
        return weights @ slopes / 2 - np.subtract(*priors)

    def cells(self, is_true=True):
        """Returns the cells by row, with the hidden values filled in."""
        cells = self.rows.cells | self.hidden
        for name in self.derivation.joint.true_values:
            cells[name] = np.where(np.isnan(self.rows[name]) | (not is_true), self.rows[name], cells[name])
        return cells | {v.name: cells[v.name][..., self.rows.group] for v in self.model.variables if v.held_by != ROW}

    def complete(self):
        oracle, cells, chain = self.at(self.current()), self.cells(), self.model.chain
        count, first, oracle.true_values = len(self.rows), self.calculator.first, self.derivation.joint.true_values
        total = oracle.log_joint([v for v in self.model.variables if v.unit == ROW], cells, count).sum()
        total += oracle.log_joint([v for v in self.model.variables if v.unit != ROW], cells, count)[first].sum()
        total += sum(self.log_unseen(variable, cells).sum() for variable in self.unseen)
        if chain:
            start, moves = oracle.moves(cells, np.arange(count) + 1)
            s, n = cells[chain.name].astype(int) - 1, np.arange(count)
            total += np.where(first, start[s, n], moves[np.roll(s, 1), s, n]).sum()
        return total

    def density(self, expr):
        """Evaluates a density by the oracle, for every value of the indices in it."""
        (event,), given = expr.args
        hiding = {u.array.name: u.outcome.name for u in self.derivation.joint.behind if u.variable in self.unseen}
        name = hiding.get(refs(event)[0].array.name, refs(event)[0].array.name)
        variable, is_start = (
            self.model.variable(name),
            FIRST in given or expr.has(shapes.Nth) or any(isinstance(i, shapes.Nth) for i in refs(event)[0].indices),
        )
        fixed = [item for item in (event, *given) if isinstance(item, Delta)]
        axes = [axis for axis in axes_of(expr) if not axis.is_unit]
        oracle, count = self.at(self.current()), len(self.rows)
        table = np.empty([*map(self.calculator.interpreter.size, axes), count])
        is_true = refs(event)[0].array.role == "latent" or not variable.censoring
        oracle.true_values = [name] if is_true else []
        for place in np.ndindex(table.shape[:-1]):
            at, cells = {axis: offset + 1 for axis, offset in zip(axes, place)}, self.cells(is_true)
            before = np.roll(cells[name], 1, -1)
            for ref, value in (item.args for item in fixed):
                value = float(rename(value, at))
                if ref.indices[-1] == ROW - 1:
                    before = np.full(count, value)
                else:
                    cells[ref.array.name] = np.full(np.shape(cells[ref.array.name]), value)
            values = oracle.named(cells)
            where = dict.fromkeys(self.model.units, np.arange(count) + 1)
            if refs(event)[0].array.name in hiding:
                table[place] = self.log_unseen(variable, cells)
            elif variable.is_chain:
                (start, moves), s = oracle.moves(cells, where[ROW]), cells[name].astype(int) - 1
                opens = is_start | self.calculator.first & (given[:1] == (variable.array[ROW - 1],))
                table[place] = np.where(
                    opens, start[s, where[ROW] - 1], moves[before.astype(int) - 1, s, where[ROW] - 1]
                )
            elif variable.independent:
                column = at[variable.axis]
                x = cells[name][column - 1]
                table[place] = oracle.recorded(variable, x, values, where | {variable.axis: np.full(count, column)})
            else:  # row by row, as the oracle takes one pattern of missing cells at a time
                rows = ({unit: numbers[[n]] for unit, numbers in where.items()} for n in range(count))
                table[place] = [
                    oracle.recorded(variable, cells[name][..., at[ROW] - 1], values, at).sum() for at in rows
                ]
        unit = refs(event)[0].indices[-1]
        return self.stored(np.exp(table if variable.unit == ROW else table[..., self.calculator.first]), (*axes, unit))

    def probability(self, event, given):
        """Evaluates a probability at the old parameters, as a ratio of two of the oracle's sums."""
        items = [item for item in (*event, *given) if not isinstance(item, p.Parameters)]
        axes = axes_of(*items)
        table = np.empty([self.calculator.interpreter.size(axis) for axis in axes])
        for place in np.ndindex(table.shape):
            at = {axis: offset + 1 for axis, offset in zip(axes, place)}
            table[place] = self.marginal(items, at) - self.marginal(items[len(event) :], at)
        return self.stored(np.exp(table), axes)

    def marginal(self, items, at):
        group = (
            self.rows.group[at[ROW] - 1]
            if ROW in at
            else next(number - 1 for axis, number in at.items() if axis.is_unit)
        )
        members, n = np.flatnonzero(self.rows.group == group), at.get(ROW, 0) - 1
        seen, clamps = set(), collections.defaultdict(dict)
        for item in items:
            entry = None if isinstance(item, p.Observed) else refs(item)[0]
            variable = entry is not None and self.model.variable(entry.array.name)
            if (
                not variable
                or variable.kind == "observed"
                and entry.array.role == "data"
                and not isinstance(item, Delta)
            ):
                spans = {p.UpTo: members <= n, p.Before: members < n, p.After: members > n}
                seen |= set(members[spans.get(type(item), members == n if ROW in free(item) else members >= 0)])
                continue
            row = int(rename(entry.indices[-1], at)) - 1 if variable.unit == ROW else None
            if row is not None and row not in members:
                return -np.inf
            if isinstance(item, Delta) and not variable.states:  # it is at a node
                if variable.axis and variable.kind == "observed":  # the oracle holds a whole vector, or none of it
                    raise TooLarge
                node = self.value(item.args[1], list(at))[tuple(place - 1 for place in at.values())]
                clamps[variable.name, row][None] = node
            elif isinstance(item, Delta):
                column = int(rename(entry.indices[0], at)) - 1 if variable.axis else None
                clamps[variable.name, row][column] = float(rename(item.args[1], at))
            else:
                clamps[variable.name, row][None] = self.hidden[variable.name][..., group if row is None else row]
        key = (group, frozenset(seen), repr(sorted(clamps.items(), key=str)))
        if key not in self.marginals:
            oracle = Clamped(self.model, self.world.params, self.world.sizes)
            oracle.clamps, rows = clamps, []
            for m in members:
                cells = {name: np.asarray(column[..., m]) for name, column in self.rows.cells.items()}
                cells |= {v.name: cells[v.name] * np.nan for v in self.model.observed if m not in seen}
                rows.append(cells | {"#weight": 1, "#row": m})
            if (
                any(self.model.children(v) and not v.states for v in self.model.observed)
                and len(seen) < len(members)
                and self.grid_points() < 601
                and self.derivation.joint.continuous
            ):
                raise TooLarge
            self.marginals[key] = oracle.group(rows, self.grid_points())
        return self.marginals[key]

    def unsummed(self, expr):
        if not expr.has(p.Summed):
            return self.resolved(expr)
        if not isinstance(expr, p.Summed):
            return self.resolved(rebuild(expr, map(self.unsummed, expr.args)))
        if isinstance(expr.args[1], p.Missing):  # the oracle's density is that of the cells that were seen
            return self.unsummed(expr.args[0])
        body, variable = expr.args[0], self.model.variable(refs(expr.args[1])[0].array.name)
        hidden, axes, total = self.hidden, axes_of(body), 0
        if variable.unit != ROW:  # a sum over a chain inside it names the row, and yet is one for the whole group
            axes = (*(axis for axis in axes if not axis.is_unit), variable.unit)
        if variable.is_chain:
            lengths = np.bincount(self.rows.group)
            paths = np.ndindex(*[self.oracle.size(variable.states[1])] * lengths.max())
            position = np.arange(len(self.rows)) - self.rows.starts[self.rows.group]
            share = float(self.oracle.size(variable.states[1])) ** (lengths - lengths.max())
            points = [(np.array(path)[position] + 1.0, share if axes else 1) for path in paths]
        else:
            values, log_weights = self.oracle.grid(variable, COARSE)
            points = [
                (values[..., m, None] + 0 * hidden[variable.name], math.exp(w)) for m, w in enumerate(log_weights)
            ]
        if len(points) > 300:
            raise TooLarge
        for value, weight in points:
            self.hidden = hidden | {variable.name: value}
            total = total + weight * self.calculator.table(self.unsummed(body), axes)
        self.hidden = hidden
        return self.stored(total, axes)


def toy_sides(expr, theta):
    """Z is 1 with probability theta. The data have the density 0.2 then, and 0.9 if not. The prior is Beta(2, 2)."""
    old = 0.5

    def joint(at):
        return np.array([0.2 * at, 0.9 * (1 - at)])

    q = joint(old) / joint(old).sum()
    places = {p.THETA: theta, p.THETA_OLD: old, p.THETA_NEW: (q[0] + 1) / 3}

    def of(node):
        match node:
            case p.Likelihood():
                return np.log(joint(places[node.args[0]]).sum())
            case p.Expected():
                return q @ np.log(joint(places[node.args[0]]))
            case p.Bound():
                return q @ np.log(joint(places[node.args[1]]) / q)
            case p.Divergence():
                return special.rel_entr(q, joint(theta) / joint(theta).sum()).sum()
            case p.Trial():
                return q
            case p.Probability():
                event, given = node.args
                if not given:
                    return 6 * places[event[0]] * (1 - places[event[0]])
                table = joint(places[given[-1]])
                return table if len(event) == 2 else table / table.sum()
            case Over():
                return of(node.body).sum()
            case Log():
                return np.log(of(node.args[0]))
            case shapes.Ratio():
                return of(node.args[0]) / of(node.args[1])
            case shapes.Factors() | sympy.Mul():
                return math.prod(map(of, node.args))
            case shapes.Terms():
                return sum(map(of, node.args))
        return float(node)

    return of(expr)
