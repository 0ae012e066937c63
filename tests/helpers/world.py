"""Made-up parameters and rows for any model, and the checks that must hold for all of them."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np

import emdsl
from emdsl.algebra.indices import refs
from emdsl.api.backends import with_backend
from emdsl.data.columns.request import Request
from emdsl.derive.updates import Ascent
from emdsl.files import bundled_models
from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.integration import Laplace
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking import link, shapes
from emdsl.infer.recording import unjudged
from emdsl.language.model.groupings import one_in_another
from emdsl.language.model.recording import record
from emdsl.language.model.sampling import draw, draw_origins, known_values, totals_key
from emdsl.language.model.values import as_value
from emdsl.predict.fitted_model import FittedModel
from emdsl.rows.blocks import Block, as_one_unit, combinations_of, in_groupings
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import with_cells, without
from helpers.layers import Layers, is_layered
from helpers.oracle import Oracle

FINE_RULE = {"#level": 5}  # of quadrature, where there is any
DATA = Path(__file__).parents[1] / "tables"
BUNDLED = bundled_models()


def sections(path):
    """A file of models, each under a line "=== name"."""
    parts = Path(__file__).with_name(path).read_text("utf-8").split("=== ")[1:]
    return {name: text.strip() + "\n" for name, _, text in (part.partition("\n") for part in parts)}


ZOO = sections("zoo.txt")
LAYERED = sections("layered.txt")  # with several groupings, continuous states or earlier rows
EVERY_MODEL = {name: path.read_text("utf-8") for name, path in BUNDLED.items()} | ZOO
# A few made-up rows could not determine the flat start of a long season.
EVERY_MODEL["seasonal_trend"] = EVERY_MODEL["seasonal_trend"].replace("period = 12", "period = 2")


@functools.cache
def parsed(text):
    return emdsl.parse(text)


@functools.cache
def bundled(name, **consts):
    return emdsl.load(name, **consts)


def at(text, data, recalls=False, **params):
    """A fit with these values in place of its estimates. If it `recalls`, it keeps what they say of its groups."""
    fit = parsed(text).fit(data, init=params, restarts=1, max_iter=1)
    record = replace(fit._record, params={name: np.asarray(params[name], float) for name in fit.params})
    return emdsl.Fit(fit._compiler, record, fit._bound if recalls else None)


def random_params(program, rng, spread=0.6):
    coords = Coordinates(program.parameters)
    return coords.params(rng.normal(0, spread, len(coords.is_log)) + 0.3 * coords.is_log)


def assert_alike(actual, expected, tolerance=1e-10):
    """Of two dicts of arrays or of moments, as a share of each array's size."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        if hasattr(wanted, "scatters"):
            parts = (
                dict(enumerate([moments.count, *moments.means, *moments.scatters]))
                for moments in (actual[name], wanted)
            )
            assert_alike(*parts, tolerance)
        elif name != "#nodes":  # which are given to a back end, and not found by it
            size = np.abs(wanted, where=np.isfinite(wanted), out=np.zeros(np.shape(wanted))).max(initial=0)
            assert np.shape(actual[name]) == np.shape(wanted), name
            np.testing.assert_allclose(actual[name], wanted, rtol=0, atol=tolerance * (1 + size), err_msg=str(name))


class World:
    def __init__(self, text, seed=0, count=6, gaps=False, group_size=3, size=3, spread=0.6, like=None):
        """`like` is a pair of parameters and a table, whose sizes and covariates take the place of made-up ones."""
        self.model, self.rng = parsed(text), np.random.default_rng(seed)
        self.compiler = compiler = self.model._compiler
        if text.startswith("# Nested") or not compiler.usual.model.is_crossed:
            self.compiler = compiler = compiler.nested(one_in_another(compiler.model.nesting))
        self.compiler = compiler.textbook
        self.ir = ir = compiler.model
        self.sizes = {s.name: ir.known_size(s[()]) or size for s in ir.free_sizes}
        bound = like and self.model._bind(like[1], Request())
        self.sizes = bound.encoder.sizes if bound else self.sizes
        self.shapes = shapes(ir, self.sizes)
        program = link(self.compiler.given(()), self.sizes, {})
        self.params = random_params(program, self.rng, spread)
        if like:
            self.params = {u.name: as_value(ir.param(u.name), like[0][u.name], u.shape) for u in program.parameters}
        self.rows = rows = self.grouped(count, group_size)
        known = known_values(ir, self.params, self.sizes)
        for variable in (v for v in ir.read if v.kind == "data"):
            rows.cells[variable.name] = self.covariate(variable, rows, Oracle(ir, self.params, self.sizes))
            if bound:
                places = self.drawn_at(variable)
                given = bound.data.rows[variable.name]
                rows.cells[variable.name] = given[
                    ..., np.random.default_rng(seed).integers(given.shape[-1], size=count)[places]
                ]
        totals = {totals_key(v): 3 + np.arange(count) % 5 for v in ir.observed if v.has_total}
        self.drawn = drawn = draw(ir, known, with_cells(rows, totals), self.rng)
        drawn |= draw_origins(ir, known, rows, drawn, self.rng)
        rows.cells.update({v.name: drawn[v.name] for v in ir.observed})
        if ir.censored:
            table = self.followed(known)
            values = known | {v.array: drawn[v.name] for v in ir.variables}
            for variable in ir.censored:
                record(ir, variable, values, table, self.rng)
                values |= {array: values[array][..., self.leading_rows(variable)] for array in variable.recorded_in}
            rows.cells.update({cell.array.name: values[cell.array] for cell in ir.cells})
        self.missing = {v.name for v in ir.observed if gaps and self.can_miss(v.name)}
        for name in sorted(self.missing):
            is_gap = self.rng.random(self.rows[name].shape)[..., self.leading_rows(ir.variable(name))] < 0.3
            is_gap = is_gap[0] if ir.variable(name).is_composition else is_gap
            rows.cells[name] = np.where(is_gap, np.nan, self.rows[name])
        self.compiled = self.compiler.given(self.missing)
        self.problem = Problem(link(self.compiled, self.sizes | FINE_RULE, {}), InMemory(self.rows))

    def followed(self, known):
        """A table to be censored like: other draws, of which some are censored, with intervals between them."""
        other = draw(self.ir, known, without(self.rows, [v.name for v in self.ir.observed]), self.rng)
        cells = {v.name: np.nan_to_num(other[v.name], posinf=9) for v in self.ir.read}
        for variable in self.ir.censored:
            y, is_exact = cells[variable.name], self.leading_rows(variable) % 3 == 0
            cuts = np.r_[-np.inf, np.quantile(y, [0.3, 0.6, 0.8]), np.inf]
            ends = cuts[np.searchsorted(cuts, y) - 1], cuts[np.searchsorted(cuts, y)]
            cells |= {end.name: np.where(is_exact, y, cut) for end, cut in zip(variable.ends, ends)}
            for mark in (mark for mark in self.ir.events if mark.array in variable.recorded_in):
                cells[mark.name] = np.broadcast_to(self.leading_rows(variable) % 2.0, cells[mark.name].shape)
        return with_cells(self.rows, cells)

    @functools.cached_property
    def fast(self):
        """The same problem on the other back end."""
        problem = self.problem
        return replace(problem, program=with_backend(problem.program, self.compiled, problem.data, "fast"))

    @functools.cached_property
    def fitted(self):
        """Under the made-up parameters."""
        problem = self.problem
        record = unjudged(
            self.ir, self.model._bind(emdsl.read(self.data, na=""), Request()), problem.program, problem.at(self.params)
        )
        return FittedModel(self.compiler, replace(record, sizes=self.sizes))

    def can_miss(self, name):
        try:
            return bool(self.compiler.given({name}))
        except emdsl.Error:
            return False

    def covariate(self, variable, rows, oracle):
        shape = (*(self.shapes[variable.name] if variable.axis else ()), len(rows))
        bounds = [ref.array for v in self.ir.variables if v.law for b in v.law.branches for ref in refs(b.support.high)]
        if variable.levels is not None:
            values = self.rng.integers(oracle.size(variable.levels), size=shape) + 1.0
        elif variable.array in bounds:
            values = self.rng.integers(3, 12, shape) * 1.0
        else:
            values = self.rng.uniform(0.2, 2.2, shape)
        return values[..., self.drawn_at(variable)]

    def drawn_at(self, covariate):
        """For each row, the one whose value it has. What is drawn for a group needs one value for all its rows."""
        users = [v for v in self.ir.variables if v.group and not v.is_chain and covariate.array in v.parents]
        return self.first_rows([v.group for v in users])

    def leading_rows(self, outcome):
        """For each row, the one that stands for the unit which has this outcome."""
        return self.first_rows([outcome.group])

    def first_rows(self, names):
        groups = [self.rows.per(grouping.name) for grouping in self.ir.groupings if grouping.name in names]
        return groups[0].starts[groups[0].group] if groups else np.arange(len(self.rows))

    def grouped(self, count, size):
        """Of nested groupings, each holds two groups of the next, or one. Crossed ones are drawn at random."""
        ir, rows = self.ir, Block(cells={}, weight=np.ones(count))
        if not ir.group_columns[not ir.is_one_unit :]:
            self.labels = {ir.group: np.arange(count) // size + 1} if ir.group else {}
            return replace(rows, first=np.arange(count) % (size if ir.group else count) == 0) if ir.ties_rows else rows
        self.labels, labels = {}, np.arange(count) * 2 // (2 * size - 1)
        for grouping in reversed(ir.groupings):
            if ir.is_crossed:
                labels = self.rng.permutation(count) % (2 + len(self.labels) % 2 + count // 15)
            self.labels |= dict.fromkeys(grouping.columns, labels)
            labels = labels // 2
        codes = {grouping.name: combinations_of(*map(self.labels.get, grouping.columns)) for grouping in ir.groupings}
        rows = in_groupings(rows, codes, ir.sorted_by)
        return as_one_unit(rows) if ir.is_one_unit else rows

    @property
    def data(self):
        """As a user would pass them."""
        table = {v.name: self.rows[v.name].T for v in self.ir.read}
        for v in (v for v in self.ir.read if v.ends):
            ends = np.where(np.isnan(table[v.name]), np.nan, [self.rows[end.name] for end in v.ends])
            del table[v.name]
            table |= {name: end for (name, _), end in zip(v.columns, ends)} or {v.name: ends.T}
        return table | self.labels

    def check_likelihood(self):
        continuous = [
            u.variable
            for u in self.compiled.derivation.joint.continuous
            if (u.variable.kind == "latent" or self.ir.children(u.variable))
            and u not in self.compiled.derivation.joint.behind
        ]
        is_one_integral = len(continuous) == 1 and not continuous[0].axis
        if is_layered(self.ir):
            want = Layers(self.compiled.model, self.params, self.sizes).loglik(self.rows)
        else:
            want = Oracle(self.ir, self.params, self.sizes).loglik(self.rows, 601 if is_one_integral else 101)
        for problem in (self.problem, self.fast):
            got = problem.at(self.params).loglik
            assert abs(got - want) < 2e-4, (got, want)

    def check_back_ends(self):
        """They agree on all that the engine asks of them."""

        def answers(problem):
            point = problem.at(self.params)
            latents = problem.latents(self.params, self.rows)
            memberships = problem.total(self.params, "memberships") if problem.program.classes else {}
            return point.stats, problem.update(point), latents.posteriors | {"": latents.logliks}, memberships

        for expected, fused in zip(answers(self.problem), answers(self.fast)):
            derivation = self.compiled.derivation  # a curvature by differences magnifies the last digits
            assert_alike(fused, expected, 1e-8 if derivation.nodes[1:] or derivation.joint.in_equations else 1e-10)

    def check_score(self):
        """The gradient of Q is that of the objective."""
        coords, problem = Coordinates(self.problem.program.parameters), self.problem
        here, slope = coords.position(self.params), coords.slope(self.params, problem.score(problem.at(self.params)))
        for _ in range(2):
            step = 1e-6 * self.rng.normal(size=len(here))
            change = (
                problem.at(coords.params(here + step)).objective - problem.at(coords.params(here - step)).objective
            ) / 2
            assert abs(change - slope @ step) < 1e-10 * (10 + np.abs(slope).sum()), (change, slope @ step)

    def check_ascent(self):
        """EM never falls, and repeated M-steps on one posterior end where the gradient of its Q vanishes."""
        problem = self.problem
        point = problem.at(random_params(problem.program, self.rng, 0.3))
        for _ in range(4):
            point, before = problem.at(problem.update(point)), point
            is_laplace = isinstance(problem.program.integration, Laplace)  # its Q has the right slope, but is no bound
            assert is_laplace or point.objective >= before.objective - 1e-8, (before.objective, point.objective)
        module, params = problem.program.module, point.params
        for _ in range(400):
            old, params = (
                params,
                module.m_step(
                    params,
                    point.stats,
                    problem.program.sizes,
                    lambda f, *a: problem.total(point.params, f.__name__, *a),
                ),
            )
            if all(np.allclose(old[name], params[name], 1e-9, 1e-12) for name in params):
                break
        if all(unknown.is_smooth for unknown in problem.program.parameters):
            score, marginal = problem.score(point, params), problem.score(problem.at(params))
            for ascent in (update for update in self.compiled.derivation.updates if isinstance(update, Ascent)):
                score |= {array.name: marginal[array.name] for array in ascent.arrays}  # these climb the likelihood
            slope = Coordinates(problem.program.parameters).slope(params, score)
            assert np.abs(slope).max() < 1e-3, slope
