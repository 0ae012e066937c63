"""Reads a lesson from top to bottom, and evaluates both sides of every displayed equation on a few made-up rows.

A symbol has a value only once the lesson has defined it. What is no formula has its value from outside the derivation:
densities and probabilities from `oracle.py`, Q as the oracle's average of the log joint, slopes by differences of the
printed Q, the algorithm's result from the compiled module, and implied moments from simulated rows.
"""

import collections
import math
from dataclasses import replace

import numpy as np
import sympy
from oracle import Oracle
from scipy import special
from world import World, random_params

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import arrays, free, rebuild, refs, rename, walk
from emdsl.algebra.nodes import Delta, Inverse, Over, Rows
from emdsl.algebra.symbols import ROW, Array, Index, Ref
from emdsl.derive.definitions import Definition
from emdsl.derive.implied import implied
from emdsl.derive.joint import FIRST
from emdsl.derive.updates import System
from emdsl.explain.calculator import Calculator, axes_of
from emdsl.explain.formats.document import Box, Display
from emdsl.explain.formats.text import written
from emdsl.explain.lesson import Course
from emdsl.explain.sections.bound import jensen
from emdsl.explain.sections.implications import implications
from emdsl.explain.typesetting import phrases as p
from emdsl.model.laws import Dirichlet, Point
from emdsl.model.sampling import draw, known_values
from emdsl.runtime.blocks import Block

MAX_GRID = 60_000  # points of the oracle's grid for one row
COARSE = 4  # points on each line, where both sides use the same grid and it need not be accurate


class TooLarge(Exception):
    """For the oracle."""


class Clamped(Oracle):
    """With some hidden values fixed: `clamps` maps (name, row) to {entry or None: value}."""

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


class Proofreader:
    def __init__(self, world):
        self.world, self.model, self.rows, self.rng = world, world.ir, world.rows, world.rng
        self.derivation = world.compiled.derivation
        self.course = Course(self.derivation)
        self.calculator = Calculator(self.course.writer, world.params, world.problem.program.sizes, world.rows)
        self.values, self.program = self.calculator.values, world.problem.program
        self.oracle = Oracle(self.model, world.params, world.sizes)
        self.printed = {}  # the formulas that the lesson has given for Q and the like
        self.counts = collections.Counter()
        self.params = self.nearby()
        self.enter(self.params, {v.name: world.drawn[v.name] for v in self.derivation.joint.hidden})
        self.marginals = {}
        self.points, self.is_coarse_enough = self.grid_size()

    # What is held fixed.

    def nearby(self):
        for _ in range(50):
            params = {
                u.name: u.domain.jittered(self.world.params[u.name], u.slots, self.rng) for u in self.program.unknowns
            }
            if self.world.problem.at(params).is_valid:
                return params
        return random_params(self.program, self.rng)

    def enter(self, params, hidden):
        self.params, self.hidden = params, hidden
        self.values |= {param.array: params[param.name] for param in self.model.params}
        self.values |= {replace(self.model.variable(name).array, role="latent"): own for name, own in hidden.items()}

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
            not lines or np.ptp([self.oracle.loglik(self.rows, own) for own in (points, points - 7)]) < 1e-5
        )
        return points if is_accurate else None, states * COARSE**lines <= MAX_GRID

    @property
    def accuracy(self):
        return 3e-3 if self.derivation.joint.continuous else 1e-6

    def grid_points(self):
        if not self.points:
            raise TooLarge
        return self.points

    # Reading.

    def read(self):
        sections, writer = self.course.sections, self.course.writer
        sections = sections | {"implied": list(implications(writer)), "Why not": list(jensen(writer))}
        for title, blocks in sections.items():
            for block in blocks:
                if isinstance(block, Box):
                    self.box([own for own in block.blocks if isinstance(own, Display) and own.equation])
                elif isinstance(block, Display) and block.equation:
                    self.line(block, self.check_toy if title.startswith("Why") else self.check)
        return self.counts

    def line(self, display, check):
        try:
            with np.errstate(all="ignore"):
                check(display.equation)
            self.counts["evaluated"] += 1
        except TooLarge:
            self.counts["too large for the oracle"] += 1
        except Exception as error:
            error.add_note(written(display.math))
            raise

    def check(self, equation):
        self.calculator.define(*equation.computed)
        left, *_, right = equation.sides
        if isinstance(left, p.Density) and self.world.missing:
            return None  # it is the same line as without gaps, and is read there
        if isinstance(left, p.Mean | p.Covariance):
            return self.check_implied(equation)
        if isinstance(left, p.Expect) and not isinstance(right, Ref):
            self.printed[left] = right  # Q's comparison with the oracle judges it
            return self.value(right, axes_of(right))
        if isinstance(left, p.Expected) and left not in self.printed or left == Log(p.Probability.of([p.THETA])):
            self.printed[left] = right
        if equation.relations == "←":
            return self.agree(equation.sides[1:], axes_of(left))
        if isinstance(left, Ref) and left.array not in self.values:
            self.calculator.assign(left, self.value(right, left.indices))
        elif isinstance(right, p.Ratio) and not right.has(p.Probability):  # it had the oracle's value, and gets its own
            self.agree(equation.sides, axes_of(left), self.accuracy)
            return self.calculator.assign(left, self.value(right, left.indices))
        if left == p.Likelihood(p.THETA) and right.has(p.Density):
            return self.check_marginal(right)
        if left == p.Likelihood(p.THETA) and left not in self.printed:
            self.printed[left] = right
            return self.check_constant(replace(equation, sides=(p.Complete(p.THETA), right)))
        if isinstance(left, p.Complete):  # the missing cells that are classes are known too
            self.values |= {
                v.array: self.hidden[v.name] for v in self.model.observed if v.states and v.name in self.hidden
            }
            self.check_constant(equation)
            self.values |= {v.array: self.rows[v.name] for v in self.model.observed}
            return None
        if equation.up_to is not None:
            return self.check_constant(equation)
        if any(side.has(p.Slope) for side in equation.sides) or equation.root:
            return self.check_slope(equation)
        return self.agree(equation.sides, axes_of(*equation.sides))

    def agree(self, sides, axes, tolerance=1e-8):
        mask = sympy.Mul(*(gaps.mask(axis) for gaps in self.calculator.posteriors.gaps.values() for axis in axes))
        uses_oracle = any(side.has(p.Probability, p.Likelihood, p.Expect) for side in sides)
        *others, last = (self.value(side, axes) for side in sides)
        where = (self.value(mask, axes) > 0) & np.all([~np.isnan(own) for own in others], 0)
        where &= ~(np.isnan(last) & (others[0] == 0)) if others else True  # a density's formula outside its support
        where &= ~np.isnan(last) if sides[-1].has(p.Probability) else True  # given what is impossible
        assert where.any() or mask != 1 or self.world.missing, "nothing to compare"
        for table in others:
            same(table[where], last[where], self.accuracy if uses_oracle else tolerance)

    def check_constant(self, equation):
        """The sides differ by the same at two values of what the constant does not hold."""
        here, axes = (self.params, self.hidden), axes_of(*equation.sides)
        entry = None if equation.up_to == p.THETA else refs(equation.up_to)[0]
        is_hidden = entry is not None and entry.array.role == "latent"
        # Q and the log prior are first given like this. Later lines are compared with what was printed here.
        by_oracle = entry is None and not isinstance(equation.sides[0], p.Complete)
        tables = []
        for place in (here, self.elsewhere(entry), here):
            self.enter(*place)
            self.put_in(equation.given if len(tables) < 2 else ())
            tables += [[self.value(side, axes, by_oracle) for side in equation.sides]] if len(tables) < 2 else []
        *changes, last = (second - first for first, second in zip(*tables))
        if is_hidden and free(equation.up_to) & set(entry.indices[:-1]):  # only the first column's latent has moved
            *changes, last = (own.take(0, axes.index(entry.indices[0])) for own in (*changes, last))
        for change in changes:
            where = np.isfinite(change)
            assert where.any() or is_hidden and self.is_idle(entry), "nothing to compare"
            same(change[where], last[where], max(self.accuracy, 1e-5) if by_oracle or is_hidden else 1e-7)

    def is_idle(self, entry):
        return any(isinstance(law, Point) for law in self.model.variable(entry.array.name).law.branches)

    def elsewhere(self, entry):
        """Other parameters and hidden values, which differ only in this array, or in this part of it."""
        if entry is None:
            return self.nearby(), self.hidden
        name = entry.array.name
        if entry.array.role == "param":
            value, part = np.array(self.params[name]), slices(entry)
            value[part] = self.nearby()[name][part]
            return self.params | {name: value}, self.hidden
        value, variable = self.hidden[name], self.model.variable(name)
        if isinstance(variable.law, Dirichlet):
            return self.params, self.hidden | {name: np.roll(value, 1, 0)}
        moves = np.isnan(self.rows.cells.get(name, np.nan * value))
        moves[1:] &= not any(
            own.variable is variable and own.plates[-1] == variable.axis for own in self.derivation.joint.continuous
        )
        return self.params, self.hidden | {name: np.where(moves, 0.8 * value, value)}

    def refresh(self):
        """The sums that hold parameters."""
        sums = self.course.writer.sums
        for own in (*sums.sums, *sums.means, *sums.scatters, *sums.squares):
            if own.ref.array in self.values and arrays(own.value, "param", "statistic"):
                self.calculator.define(own)

    def put_in(self, definitions):
        self.enter(self.params, self.hidden)
        self.refresh()
        for own in definitions:
            self.calculator.define(*self.course.writer.sums.needed_by(own.value), own)
        self.refresh()

    def check_slope(self, equation):
        known = set(self.values)
        sides = [side for side in equation.sides if side != 0]
        slope = next((node for node in walk(sides[0]) if isinstance(node, p.Slope)), None)
        axes = axes_of(*sides)
        self.put_in(equation.given)
        if slope is not None and np.isfinite(self.value(slope.args[0], ())):
            printed = self.value(
                sympy.Add(sides[1], -self.calculator.posteriors.formula(sides[0].xreplace({slope: sympy.S.Zero}))),
                axes_of(slope),
            )
            self.check_direction(*slope.args, printed)
        if equation.root:
            self.put_in(equation.root)
            size = max(np.abs(self.value(term, axes)).max() for term in sympy.Add.make_args(sides[-1]))
            zero, target = self.value(sides[-1], axes), equation.root[0].ref
            solution = self.value(target, axes_of(target, *sides))
            if np.isfinite(zero).all() and ((target.array.low < solution) & (solution < target.array.high)).all():
                assert np.abs(zero).max() < 1e-6 * (1 + size), zero
            else:
                self.counts["with a root on an edge"] += 1
        self.put_in([])
        for array in set(self.values) - known:
            if array.look:
                del self.values[array]

    def check_direction(self, goal, by, printed):
        """Against differences of the printed Q, along a random direction."""
        entry = refs(by)[0]
        axes, here = axes_of(by), self.values[entry.array]
        domain, is_inverse = self.model.param(entry.array.name).domain, isinstance(by, Inverse)
        running = [index for index in entry.indices if isinstance(index, Index)]
        printed = printed.transpose([axes.index(index) for index in running])
        base = np.linalg.inv(here) if is_inverse else here
        place = slices(entry)
        direction = np.zeros(np.shape(here))
        direction[place] = self.rng.normal(size=printed.shape) * (np.abs(base[place]) + 1e-3 * domain.is_real)
        direction = direction + direction.mT if domain.is_symmetric else direction
        terms = np.where(direction[place] != 0, printed * direction[place], 0)

        def height(step):
            moved = base + step * direction
            self.values[entry.array] = np.linalg.inv(moved) if is_inverse else moved
            return self.value(goal, ())

        errors = [abs((height(step) - height(-step)) / (2 * step) - terms.sum()) for step in (1e-6, 1e-9)]
        rounding = 1e-7 * (1 + abs(height(0)))
        self.values[entry.array] = here
        assert min(errors) < 1e-4 * np.abs(terms).sum() + rounding, (errors, terms)

    # Values.

    def value(self, expr, axes, by_oracle=False):
        return self.calculator.table(self.resolved(expr, by_oracle), axes)

    def stored(self, table, axes=()):
        array = Array(f"#table {len(self.values)}", "const")
        self.values[array] = np.asarray(table, float)
        return array[tuple(axes)]

    def resolved(self, expr, by_oracle=False):
        """With a table of values in place of each part that is no formula."""
        if expr in self.printed and not by_oracle:
            return self.resolved(self.printed[expr])
        if not any(isinstance(node, p.Phrase) and not isinstance(node, p.Shape) for node in walk(expr)):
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
            case p.Product():
                logs = Log(self.resolved(expr.body))
                return sympy.exp(Rows(logs, *expr.args[2:]) if expr.args[1] == ROW else Over(logs, expr.args[1]))
        return rebuild(expr, map(self.resolved, expr.args))

    def loglik(self, params):
        if self.points:
            return self.at(params).loglik(self.rows, self.points)
        self.counts["against the compiled module, not the oracle"] += 1
        return self.world.problem.at(params).loglik

    def q(self):
        """Less its value at the old parameters."""
        params = self.current()
        if self.points and not self.calculator.posteriors.gaps:  # the oracle leaves no missing normal cell to average
            ends = (
                Tilted(self.model, self.world.params, self.world.sizes).toward(self.at(params), t)
                for t in (1e-5, -1e-5)
            )
            return np.subtract(*(own.loglik(self.rows, self.points) for own in ends)) / 2e-5
        # Fisher's identity makes the module's score the slope of Q, and `test_oracle.py` holds the module to that.
        self.counts["against the compiled module, not the oracle"] += 1
        point, change = self.world.problem.at(self.world.params), {n: params[n] - self.world.params[n] for n in params}
        nodes, weights = special.roots_legendre(12)
        path = ({n: self.world.params[n] + (t + 1) / 2 * change[n] for n in params} for t in nodes)
        slopes = [
            sum((own[n] * change[n]).sum() for n in params)
            for own in (self.world.problem.score(point, at) for at in path)
        ]
        priors = (self.program.module.log_prior(at, self.program.sizes) for at in (params, self.world.params))
        return weights @ slopes / 2 - np.subtract(*priors)

    def cells(self):
        """By row, with the hidden values filled in."""
        cells = self.rows.cells | self.hidden
        return {
            v.name: cells[v.name] if v.unit == ROW else cells[v.name][..., self.rows.group]
            for v in self.model.variables
        }

    def complete(self):
        oracle, cells, chain = self.at(self.current()), self.cells(), self.model.chain
        count, first = len(self.rows), self.calculator.first
        total = oracle.log_joint([v for v in self.model.variables if v.unit == ROW], cells, count).sum()
        total += oracle.log_joint([v for v in self.model.variables if v.unit != ROW], cells, count)[first].sum()
        if chain:
            start, moves = oracle.moves(cells, np.arange(count) + 1)
            s, n = cells[chain.name].astype(int) - 1, np.arange(count)
            total += np.where(first, start[s, n], moves[np.roll(s, 1), s, n]).sum()
        return total

    def density(self, expr):
        """By the oracle, for every value of the indices in it."""
        (event,), given = expr.args
        name = refs(event)[0].array.name
        variable, is_start = (
            self.model.variable(name),
            FIRST in given or expr.has(p.Nth) or any(isinstance(i, p.Nth) for i in refs(event)[0].indices),
        )
        fixed = [item for item in (event, *given) if isinstance(item, Delta)]
        axes = [axis for axis in axes_of(expr) if not axis.is_unit]
        oracle, count = self.at(self.current()), len(self.rows)
        table = np.empty([*map(self.calculator.interpreter.size, axes), count])
        for place in np.ndindex(table.shape[:-1]):
            at, cells = {axis: own + 1 for axis, own in zip(axes, place)}, self.cells()
            before = np.roll(cells[name], 1, -1)
            for ref, value in (item.args for item in fixed):
                value = float(rename(value, at))
                if ref.indices[-1] == ROW - 1:
                    before = np.full(count, value)
                else:
                    cells[ref.array.name] = np.full(np.shape(cells[ref.array.name]), value)
            values = oracle.known | {v.array: cells[v.name] for v in self.model.variables}
            where = dict.fromkeys(self.model.units, np.arange(count) + 1)
            if variable.is_chain:
                (start, moves), s = oracle.moves(cells, where[ROW]), cells[name].astype(int) - 1
                opens = is_start | self.calculator.first & (given[:1] == (variable.array[ROW - 1],))
                table[place] = np.where(
                    opens, start[s, where[ROW] - 1], moves[before.astype(int) - 1, s, where[ROW] - 1]
                )
            elif variable.independent:
                column = at[variable.axis]
                x = cells[name][column - 1]
                table[place] = oracle.density(variable.law, x, values, where | {variable.axis: np.full(count, column)})
            else:  # row by row, as the oracle takes one pattern of missing cells at a time
                rows = ({unit: own[[n]] for unit, own in where.items()} for n in range(count))
                table[place] = [
                    oracle.density(variable.law, cells[name][..., at[ROW] - 1], values, at).sum() for at in rows
                ]
        unit = refs(event)[0].indices[-1]
        return self.stored(np.exp(table if variable.unit == ROW else table[..., self.calculator.first]), (*axes, unit))

    def probability(self, event, given):
        """At the old parameters, as a ratio of two of the oracle's sums."""
        items = [item for item in (*event, *given) if not isinstance(item, p.Parameters)]
        axes = axes_of(*items)
        table = np.empty([self.calculator.interpreter.size(axis) for axis in axes])
        for place in np.ndindex(table.shape):
            at = {axis: own + 1 for axis, own in zip(axes, place)}
            table[place] = self.marginal(items, at) - self.marginal(items[len(event) :], at)
        return self.stored(np.exp(table), axes)

    def marginal(self, items, at):
        group = self.rows.group[at[ROW] - 1] if ROW in at else next(own - 1 for axis, own in at.items() if axis.is_unit)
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
            if isinstance(item, Delta):
                column = int(rename(entry.indices[0], at)) - 1 if variable.axis else None
                clamps[variable.name, row][column] = float(rename(item.args[1], at))
            else:
                clamps[variable.name, row][None] = self.hidden[variable.name][..., group if row is None else row]
        key = (group, frozenset(seen), repr(sorted(clamps.items(), key=str)))
        if key not in self.marginals:
            oracle = Clamped(self.model, self.world.params, self.world.sizes)
            oracle.clamps, rows = clamps, []
            for m in members:
                cells = {name: np.asarray(own[..., m]) for name, own in self.rows.cells.items()}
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

    def check_marginal(self, formula):
        """The printed sums and integrals are taken over the oracle's grid, and must come to what it does."""
        if (
            self.points is None
            and not self.is_coarse_enough
            or any(self.model.children(self.model.variable(name)) for name in self.world.missing)
        ):
            raise TooLarge
        hidden, expected = self.hidden, self.at(self.params).loglik(self.rows, COARSE)
        if expected < -600:  # the printed product would underflow on so coarse a grid
            raise TooLarge
        self.hidden = {name: own for name, own in hidden.items() if name not in self.rows.cells}
        try:
            same(self.value(self.unsummed(formula), ()), expected, 1e-8)
        finally:
            self.hidden = hidden

    def unsummed(self, expr):
        if not expr.has(p.Summed):
            return self.resolved(expr)
        if not isinstance(expr, p.Summed):
            return self.resolved(rebuild(expr, map(self.unsummed, expr.args)))
        body, variable = expr.args[0], self.model.variable(refs(expr.args[1])[0].array.name)
        hidden, axes, total = self.hidden, axes_of(body), 0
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

    # The parts that stand by themselves.

    def box(self, displays):
        """Run as printed, from nothing but the data and the old values, it must do what the module does."""
        calculator = Calculator(self.course.writer, self.world.params, self.program.sizes, self.rows)
        point = self.world.problem.at(self.world.params)
        new, stated = self.world.problem.update(point), {refs(own.equation.sides[0])[0].array for own in displays}
        for display in displays:
            try:
                with np.errstate(all="ignore"):
                    self.box_line(calculator, display.equation, point, new, stated)
            except Exception as error:
                error.add_note("in the box: " + written(display.math))
                raise
            self.counts["evaluated"] += 1

    def box_line(self, calculator, equation, point, new, stated):
        left, right = equation.sides[:2]
        if isinstance(left, p.Slope):
            entry = left.args[1]
            (system,) = (
                own for own in self.derivation.updates if isinstance(own, System) and entry.array in own.arrays
            )
            there = calculator.values | {array: new[array.name] for array in system.arrays}
            calculator.values |= {array: self.world.params[array.name] for array in system.arrays}
            calculator.define(*equation.given)
            slope = self.world.problem.score(point, {p.name: calculator.values[p.array] for p in self.model.params})
            printed = calculator.table(right, [index for index in entry.indices if not index.is_Integer])
            computed = slope[entry.array.name][slices(entry)]
            if self.model.param(entry.array.name).domain.is_symmetric:
                printed, computed = printed + printed.mT, computed + computed.mT
            where = np.isfinite(printed) & (np.abs(printed) < 1e8)
            if not any(arrays(own.value, "param") for own in self.course.writer.sums.needed_by(right)):
                np.testing.assert_allclose(printed[where], computed[where], 1e-5, 1e-5)
            calculator.values |= there
        elif equation.relations == "←":
            axes, domain = axes_of(left), self.model.param(left.array.name).domain
            calculator.values[final := Array("#new", "const")] = new[left.array.name]
            printed, computed = calculator.table(right, axes), calculator.table(final[left.indices], axes)
            is_inside = (domain.low <= printed) & (printed <= domain.high) & (computed != calculator.table(left, axes))
            is_inside &= all(
                np.all(np.abs(calculator.values[own]) > 1e-30) or own.low < 0 for own in arrays(right, "statistic")
            )
            same(printed[is_inside], computed[is_inside], 1e-6)
            calculator.assign(
                left, calculator.table(final[left.indices], [i for i in left.indices if not i.is_Integer])
            )
        else:
            array = left.array
            if array.role == "statistic":
                calculator.define(*equation.computed or [Definition(left, right)])
                return
            for own in refs(right):
                is_recursive = own.indices[-1:] in ((ROW - 1,), (ROW + 1,)) and own.array in stated
                assert own.array in calculator.values or is_recursive, f"{own} is not in the box"
                calculator.values.setdefault(own.array, self.values[own.array])
            calculator.values[array] = self.values[array]
            axes = axes_of(left, right)
            mask = sympy.Mul(*(g.mask(axis) for g in calculator.posteriors.gaps.values() for axis in axes))
            known, value = (calculator.table(side * mask, axes) for side in (left, right))
            if equation.over:
                if not set(equation.over) <= set(axes):  # one case of several: it must be the weight that is scaled
                    weight = next(
                        s.weight.ref
                        for s in calculator.posteriors.steps
                        if getattr(s, "posterior", None) and s.posterior.ref.array == array
                    )
                    known = self.calculator.table(weight.array[left.indices], axes)
                else:
                    over = tuple(map(axes.index, equation.over))
                    known, value = (np.nan_to_num(own / own.sum(over, keepdims=True)) for own in (known, value))
            same(known, value, 1e-8)

    def check_toy(self, equation):
        """The general argument is read on a model with two hidden values, whose EM is known."""
        sides = [toy_sides(side, 0.6) for side in equation.sides]
        if equation.up_to is not None:
            sides = [side - toy_sides(own, 0.2) for side, own in zip(sides, equation.sides)]
        for sign, left, right in zip(equation.relations.ljust(len(sides), "="), sides, sides[1:]):
            assert {"=": abs(left - right) < 1e-12, "≥": left >= right, "≤": left <= right + 1e-12}[sign], sides

    def check_implied(self, equation):
        left, right = equation.sides
        variable, count = self.model.variable(refs(left)[0].array.name), 20_000
        (found,) = (own for own in implied(self.model, self.derivation.joint) if own.variable is variable)
        params = dict(self.params)
        for array in {array for need in found.variance_needs for array in arrays(need, "param")}:
            params[array.name] = params[array.name] + 30  # so that the sample's moments settle
        self.enter(params, self.hidden)
        given = {v.name: np.repeat(self.rows[v.name][..., :1], count, -1) for v in self.model.read if v.kind == "data"}
        block = Block(cells=given, weight=np.ones(count), first=np.ones(count, bool) if self.model.ties_rows else None)
        x = draw(self.model, known_values(self.model, params, self.world.sizes), block, self.rng)[variable.name]
        if isinstance(left, p.Mean):
            self.mean, terms = (left, right), x
        else:
            centred = x - x.mean(-1, keepdims=True)
            terms = centred[:, None] * centred if variable.axis else centred**2
            means = {
                node: rename(self.mean[1], dict(zip(self.mean[0].args[0].indices, node.args[0].indices)))
                for node in walk(right)
                if isinstance(node, p.Mean)
            }
            right = right.xreplace(means)
        printed = self.value(right, (*found.axes[: terms.ndim - 1], ROW))[..., 0]
        assert (
            np.abs(printed - terms.mean(-1)) <= 6 * terms.std(-1) / math.sqrt(count) + 0.01 * np.abs(printed) + 1e-3
        ).all(), (printed, terms.mean(-1))


def slices(entry):
    return tuple(int(at) - 1 if at.is_Integer else slice(None) for at in entry.indices)


def same(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance * 1e-1)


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
            case p.Ratio():
                return of(node.args[0]) / of(node.args[1])
            case p.Factors() | sympy.Mul():
                return math.prod(map(of, node.args))
            case p.Terms():
                return sum(map(of, node.args))
        return float(node)

    return of(expr)


def world_for(text, **more):
    """Few rows, as the oracle lists every path of a chain."""
    has_chain = "Markov" in text
    return World(text, count=4 if has_chain else 8, group_size=2 if has_chain else 3, spread=0.3, **more)
