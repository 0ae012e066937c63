"""Reads a lesson from top to bottom, and evaluates both sides of every displayed equation on a few made-up rows.

A symbol has a value only once the lesson has defined it. Slopes are checked by differences of the printed Q, the boxed
algorithm against the compiled module, and implied moments against simulated rows. `truths.py` gives the rest.
"""

import math
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import sympy

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import arrays, free, refs, rename, walk
from emdsl.algebra.nodes import Delta, Inverse, Over
from emdsl.algebra.plates import STEP, is_place
from emdsl.algebra.symbols import ROW, Array, Index, Ref, lag_of
from emdsl.derive.definitions import Definition, inlined
from emdsl.derive.elimination.normal.states import SMOOTHED
from emdsl.derive.elimination.operations import Kalman
from emdsl.derive.implied import implied
from emdsl.derive.updates import System
from emdsl.language.laws import Dirichlet, Point
from emdsl.language.model.sampling import draw, known_values
from emdsl.rows.blocks import Block
from emdsl.teach.lessons.numbers.calculator import Calculator, axes_of
from emdsl.teach.lessons.posteriors import Solution
from emdsl.teach.lessons.recursions import WIDTH
from emdsl.teach.lessons.sections.bound import jensen
from emdsl.teach.lessons.sections.implications import implications
from emdsl.typeset.blocks import Box, Display
from emdsl.typeset.formats.text import written
from emdsl.typeset.forms import exp_of
from emdsl.typeset.formulas import phrases as p
from emdsl.typeset.formulas import shapes
from helpers.layered_truths import LayeredTruths
from helpers.truths import COARSE, TooLarge, Truths, toy_sides
from helpers.world import World

WIDE = 1e5  # the variance that stands for a flat start


class Proofreader(Truths):
    rounding = 1e-6

    def read(self):
        sections, writer = self.sections, self.writer
        sections = sections | {"implied": list(implications(writer)), "Why not": list(jensen(writer))}
        for title, blocks in sections.items():
            for block in blocks:
                if isinstance(block, Box):
                    self.box([line for line in block.blocks if isinstance(line, Display) and line.equation])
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
        equation = without_shorthands(equation)
        self.calculator.define(*equation.computed)
        left, *_, right = equation.sides
        if isinstance(left, p.Density) and refs(left)[0].array.role == "param":
            return self.check_prior(left, right)
        if isinstance(left, p.Density) and self.world.missing:
            return None  # it is the same line as without gaps, and is read there
        if isinstance(left, p.Probability) and left.has(p.Latents):  # it is far below any absolute tolerance
            return self.agree((Log(left), Log(right)), axes_of(right))
        if isinstance(left, p.Mean | p.Covariance):
            return self.check_implied(equation)
        if isinstance(left, p.Expect) and (isinstance(left.args[0], Ref) or not isinstance(right, Ref)):
            self.printed[left] = right  # Q's comparison with the oracle judges it
            return self.value(right, axes_of(right))
        if isinstance(left, p.Expected) and left not in self.printed or left == Log(p.Probability.of([p.THETA])):
            self.printed[left] = right
        if equation.relations == "←":
            return self.agree(equation.sides[1:], axes_of(left))
        if left in (exp_of(nodes.log_weight) for nodes in self.derivation.nodes) and equation.relations == "≈":
            # The first and the last node have one neighbour.
            weights, widths = (self.value(side, left.indices)[1:-1] for side in equation.sides)
            return same(weights, widths, 2e-2)
        if isinstance(left, Ref) and left.array not in self.values:
            self.calculator.assign(left, self.value(right, left.indices))
        elif isinstance(right, shapes.Ratio) and not right.has(p.Probability):
            # It had the oracle's value, and gets its own.
            self.agree(equation.sides, axes_of(left), self.accuracy)
            return self.calculator.assign(left, self.value(right, left.indices))
        if left == p.Likelihood(p.THETA) and any(side.has(p.Density) for side in equation.sides):
            return self.check_marginal(*equation.sides[2:])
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

    def check_prior(self, left, kernel):
        """Between two values of its parameter, the printed prior must change as the module's does."""
        here, gaps = (self.params, self.hidden), []
        for place in (self.elsewhere(refs(left)[0]), here):
            self.enter(*place)
            printed = self.value(kernel.args[0], axes_of(left, kernel)).sum()
            gaps.append(printed - self.program.module.log_prior(self.params, self.program.sizes))
        same(*gaps, 1e-8)

    def agree(self, sides, axes, tolerance=1e-8):
        mask = sympy.Mul(*(gaps.mask(axis) for gaps in self.calculator.posteriors.gaps.values() for axis in axes))
        uses_oracle = any(side.has(p.Probability, p.Likelihood, p.Expect) for side in sides)
        *others, last = (self.value(side, axes) for side in sides)
        where = (self.value(mask, axes) > 0) & np.all([~np.isnan(table) for table in others], 0)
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
        for place in (here, self.elsewhere(entry)):
            self.enter(*place)
            self.put_in(equation.given)
            tables.append([self.value(side, axes, by_oracle) for side in equation.sides])
        self.enter(*here)
        self.put_in([])
        *changes, last = (second - first for first, second in zip(*tables))
        if is_hidden and free(equation.up_to) & set(entry.indices[:-1]):  # only the first column's latent has moved
            *changes, last = (change.take(0, axes.index(entry.indices[0])) for change in (*changes, last))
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
            unknown.variable is variable and unknown.plates[-1] == variable.axis
            for unknown in self.derivation.joint.continuous
        )
        return self.params, self.hidden | {name: np.where(moves, 0.8 * value, value)}

    def refresh(self):
        """Works out again the sums that hold parameters."""
        sums = self.writer.sums
        for statistic in (*sums.sums, *sums.means, *sums.scatters, *sums.squares):
            if statistic.ref.array in self.values and arrays(statistic.value, "param", "statistic"):
                self.calculator.define(statistic)

    def put_in(self, definitions):
        self.enter(self.params, self.hidden)
        self.refresh()
        for definition in definitions:
            self.calculator.define(*self.writer.sums.needed_by(definition.value), definition)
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
        """Checks a slope against differences of the printed Q, along a random direction."""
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

    def check_marginal(self, *formulas):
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
        self.hidden = {name: values for name, values in hidden.items() if name not in self.rows.cells}
        try:
            for formula in formulas:
                same(self.value(self.unsummed(formula), ()), expected, 1e-8)
        finally:
            self.hidden = hidden

    def box(self, displays):
        """Run as printed, from nothing but the data and the old values, it must do what the module does."""
        sizes = self.program.model.with_nodes(self.world.params, self.rows)
        calculator = Calculator(self.writer, self.world.params, sizes, self.rows)
        solved = (ref for step in calculator.posteriors.steps if isinstance(step, Solution) for ref in step.results)
        for array in (array for ref in solved for array in (ref.array, exp_of(ref).array) if array in self.values):
            calculator.values[array] = self.values[array]  # the box states these in words
        point = self.world.problem.at(self.world.params)
        new, stated = (
            self.world.problem.update(point),
            {refs(display.equation.sides[0])[0].array for display in displays},
        )
        for display in displays:
            try:
                with np.errstate(all="ignore"):
                    self.box_line(calculator, display.equation, point, new, stated)
            except Exception as error:
                error.add_note("in the box: " + written(display.math))
                raise
            self.counts["evaluated"] += 1

    def box_line(self, calculator, equation, point, new, stated):
        left, right = without_shorthands(equation).sides[:2]
        if left in (short.ref for short in self.writer.updates.shorthands.values()):
            return  # it has been put into the equations that use it
        if isinstance(left, p.Slope):
            entry = left.args[1]
            (system,) = (
                update
                for update in self.derivation.updates
                if isinstance(update, System) and entry.array in update.arrays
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
            if not any(arrays(statistic.value, "param") for statistic in self.writer.sums.needed_by(right)):
                np.testing.assert_allclose(printed[where], computed[where], 1e-5, 1e-5)
            calculator.values |= there
        elif equation.relations == "←":
            axes, domain = axes_of(left), self.model.param(left.array.name).domain
            calculator.values[final := Array("#new", "const")] = new[left.array.name]
            printed, computed = calculator.table(right, axes), calculator.table(final[left.indices], axes)
            is_inside = (domain.low <= printed) & (printed <= domain.high) & (computed != calculator.table(left, axes))
            is_inside &= np.isfinite(printed) & all(
                np.all(np.abs(calculator.values[array]) > 1e-30) or array.low < 0
                for array in arrays(right, "statistic")
            )
            same(
                printed[is_inside], computed[is_inside], 1e-5 if self.derivation.nodes else self.rounding
            )  # nodes may move
            calculator.assign(
                left, calculator.table(final[left.indices], [i for i in left.indices if not i.is_Integer])
            )
        else:
            array = left.array
            if array.role == "statistic":
                calculator.define(*equation.computed or [Definition(left, right)])
                return
            for ref in refs(right):
                is_recursive = ref.indices[-1:] in ((ROW - 1,), (ROW + 1,)) and ref.array in stated
                assert ref.array in calculator.values or is_recursive, f"{ref} is not in the box"
                calculator.values.setdefault(ref.array, self.values[ref.array])
            calculator.values[array] = self.values[array]
            axes = axes_of(left, right)
            mask = sympy.Mul(*(g.mask(axis) for g in calculator.posteriors.gaps.values() for axis in axes))
            known, value = (calculator.table(side * mask, axes) for side in (left, right))
            if equation.over:  # it must be the weight that is scaled
                (bayes,) = (
                    step for step in calculator.posteriors.steps if getattr(step, "classes", ()) == equation.over
                )
                known = self.calculator.table(bayes.weight.ref.array[left.indices], axes)
            same(known, value, 1e-8)

    def check_toy(self, equation):
        """The general argument is read on a model with two hidden values, whose EM is known."""
        sides = [toy_sides(side, 0.6) for side in equation.sides]
        if equation.up_to is not None:
            sides = [side - toy_sides(formula, 0.2) for side, formula in zip(sides, equation.sides)]
        for sign, left, right in zip(equation.relations.ljust(len(sides), "="), sides, sides[1:]):
            assert {"=": abs(left - right) < 1e-12, "≥": left >= right, "≤": left <= right + 1e-12}[sign], sides

    def check_implied(self, equation):
        left, right = equation.sides
        variable, count = self.model.variable(refs(left)[0].array.name), 20_000
        (moments,) = (moments for moments in implied(self.model, self.derivation.joint) if moments.variable is variable)
        params = dict(self.params)
        for array in {array for need in moments.variance_needs for array in arrays(need, "param")}:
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
        printed = self.value(right, (*moments.axes[: terms.ndim - 1], ROW))[..., 0]
        assert (
            np.abs(printed - terms.mean(-1)) <= 6 * terms.std(-1) / math.sqrt(count) + 0.01 * np.abs(printed) + 1e-3
        ).all(), (printed, terms.mean(-1))


class Rerunner(LayeredTruths, Proofreader):
    """A reader for layered models. Their recursions and sparse systems cannot be read line by line, so it first works
    the whole E-step as the lesson states it. Then it reads every line, against `layers.py`.
    """

    rounding = 1e-4  # the textbook's filter loses digits under a wide start

    def read(self):
        world, place = self.world, (self.params, self.hidden)
        self.enter(world.params, self.hidden)
        same(self.calculator.e_step(), world.problem.at(world.params).loglik, 1e-8)
        self.wide, limits = {}, dict(self.values)
        is_open = world.problem.latents(world.params, world.rows).leaves_flat_values_open  # so no limit is claimed
        for step, recursions in self.calculator.posteriors.spelt.items():
            if isinstance(step, Kalman) and step.flat.value != 0:
                self.check_limit(step, recursions, is_open)
                self.wide |= {line.ref.array: self.values[line.ref.array] for line in recursions.definitions}
        self.values |= limits
        self.enter(*place)
        return super().read()

    def agree(self, sides, axes, tolerance=1e-8):
        """A density that looks back is stated for the rows that can, and a start for those that cannot."""
        if isinstance(sides[0], p.Density) and ROW in axes:
            given = sides[0].args[1]
            earlier = [self.value(ref, axes_of(ref)) for ref in refs(given) if lag_of(ref)]
            steps, reach = self.values[STEP.array], max(map(lag_of, refs(given)), default=0)
            is_stated = (steps > reach) & ~np.isnan(sum(table.reshape(-1, len(steps)).sum(0) for table in earlier))
            for place in filter(is_place, given):
                is_stated &= self.value(place, [ROW]) > 0
            sides = (sides[0] * self.stored(np.where(is_stated, 1, np.nan), [ROW]), *sides[1:])
        return super().agree(sides, axes, tolerance)

    def check_marginal(self, formula):
        """Each variable has one factor, and each latent stands only inside its own sum or integral."""
        hidden = {variable.name for variable in self.derivation.joint.hidden if not variable.censoring}
        factors = []

        def visit(node, inside):
            if isinstance(node, p.Density):
                factors.append(refs(node.args[0])[0].array.name)
                fixed = {refs(part)[0].array.name for part in node.atoms(Delta) if free(part.args[1]) <= inside}
                assert {ref.array.name for ref in refs(node)} & hidden <= inside | fixed, node
            elif isinstance(node, p.Summed):
                visit(node.args[0], inside | {refs(node.args[1])[0].array.name})
            else:
                assert not (isinstance(node, Log) and inside & hidden), "the log must stand outside"
                for part in node.args:
                    visit(part, inside | set(node.bound) if isinstance(node, Over) else inside)

        visit(formula, set())
        assert sorted(factors) == sorted(variable.name for variable in self.model.variables if variable.law)

    @contextmanager
    def at_a_wide_start(self, values, equation):
        """The recursions for a flat start are stated at a large variance, and all other lines in the limit."""
        left = equation.sides[0]
        wide = self.wide if isinstance(left, Ref) and left.array in self.wide else {}
        limits = {array: self.values[array] for array in wide}
        for table in (values, self.values):
            table |= wide | {WIDTH.array: np.array(WIDE)}
        yield
        for table in (values, self.values):
            table |= limits

    def check(self, equation):
        posteriors = self.calculator.posteriors
        if self.wide and posteriors.by_innovations and equation.sides[0] == p.Likelihood(p.THETA_OLD):
            # The innovations have no limit. So they are compared, at a wide start, with the form whose limit is known.
            limits = {array: self.values[array] for array in self.wide}
            self.values |= self.wide
            same(self.value(equation.sides[1], ()), self.value(p.old(posteriors.total_loglik), ()), 1e-4)
            self.values |= limits
            equation = replace(equation, sides=(equation.sides[0], p.old(posteriors.total_loglik)))
        with self.at_a_wide_start(self.values, equation):
            return super().check(equation)

    def box_line(self, calculator, equation, *more):
        with self.at_a_wide_start(calculator.values, equation):
            return super().box_line(calculator, equation, *more)

    def check_limit(self, step, recursions, is_open):
        """The recursions for a flat start, at a large variance, come near what the module has in the limit."""
        names = [name for name in step.results if name in (*SMOOTHED, "evidence", "volume")]
        limits = [self.values[step.results[name].array] for name in names]
        self.values[WIDTH.array] = np.array(WIDE)
        self.calculator.define(*recursions.definitions)
        for name, limit in () if is_open else zip(names, limits):
            wide, over = self.values[step.results[name].array], () if name in SMOOTHED else -1
            np.testing.assert_allclose(wide.sum(over), limit.sum(over), 1e-2, 1e-2, err_msg=name)


def without_shorthands(equation):
    return replace(equation, sides=tuple(inlined(side, *equation.where) for side in equation.sides))


def slices(entry):
    return tuple(int(at) - 1 if at.is_Integer else slice(None) for at in entry.indices)


def same(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * 1e-1)


def world_for(text, **more):
    """Few rows, as the oracle lists every path of a chain."""
    has_chain = "Markov" in text
    return World(text, count=4 if has_chain else 8, group_size=2 if has_chain else 3, spread=0.3, **more)
