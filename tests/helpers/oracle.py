"""The log-likelihood of a checked model by brute force, with scipy.stats. It shares nothing with the derivation.

Every hidden value is put on a grid, and the joint density is added up over the whole grid. For tiny data only.
"""

import itertools

import numpy as np
from scipy import special, stats

from emdsl.algebra.evaluate import evaluate, tabulate
from emdsl.algebra.symbols import ROW
from emdsl.language import laws


def spread(var=None, sd=None, precision=None):
    return sd if sd is not None else np.sqrt(var if var is not None else 1 / precision)


SCIPY = {
    "Bernoulli": lambda x, p: stats.bernoulli.logpmf(x, p),
    "Binomial": lambda x, n, p: stats.binom.logpmf(x, n, p),
    "Poisson": lambda x, rate: stats.poisson.logpmf(x, rate),
    "Geometric": lambda x, p: stats.geom.logpmf(x + 1, p),
    "Normal": lambda x, mean, **width: stats.norm.logpdf(x, mean, spread(**width)),
    "LogNormal": lambda x, mean, **width: stats.lognorm.logpdf(x, spread(**width), scale=np.exp(mean)),
    "Gamma": lambda x, shape, rate=None, scale=None: stats.gamma.logpdf(
        x, shape, scale=1 / rate if scale is None else scale
    ),
    "InverseGamma": lambda x, shape, scale: stats.invgamma.logpdf(x, shape, scale=scale),
    "Exponential": lambda x, rate=None, scale=None: stats.expon.logpdf(x, scale=1 / rate if scale is None else scale),
    "Beta": lambda x, a, b: stats.beta.logpdf(x, a, b),
    "Uniform": lambda x, a, b: stats.uniform.logpdf(x, a, b - a),
    "NegativeBinomial": lambda x, mean, size: stats.nbinom.logpmf(x, size, size / (size + mean)),
    "Weibull": lambda x, shape, scale: stats.weibull_min.logpdf(x, shape, scale=scale),
    "LogLogistic": lambda x, shape, scale: stats.fisk.logpdf(x, shape, scale=scale),
    "StudentT": lambda x, df, location, scale: stats.t.logpdf(x, df, location, scale),
    "Laplace": lambda x, location, scale: stats.laplace.logpdf(x, location, scale),
    "VonMises": lambda x, mean, concentration: stats.vonmises.logpdf(x, concentration, mean),
}
FROZEN = {
    "Binomial": lambda n, p: stats.binom(n, p),
    "Poisson": lambda rate: stats.poisson(rate),
    "Geometric": lambda p: stats.geom(p, loc=-1),
    "Normal": lambda mean, **width: stats.norm(mean, spread(**width)),
    "LogNormal": lambda mean, **width: stats.lognorm(spread(**width), scale=np.exp(mean)),
    "Gamma": lambda shape, rate=None, scale=None: stats.gamma(shape, scale=1 / rate if scale is None else scale),
    "InverseGamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "Exponential": lambda rate=None, scale=None: stats.expon(scale=1 / rate if scale is None else scale),
    "Beta": lambda a, b: stats.beta(a, b),
    "Uniform": lambda a, b: stats.uniform(a, b - a),
    "NegativeBinomial": lambda mean, size: stats.nbinom(size, size / (size + mean)),
    "Weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
    "LogLogistic": lambda shape, scale: stats.fisk(shape, scale=scale),
    "StudentT": lambda df, location, scale: stats.t(df, location, scale),
    "Laplace": lambda location, scale: stats.laplace(location, scale),
}
LINKS = {"OrderedLogistic": special.expit, "OrderedProbit": special.ndtr}


def line(low, high, points):
    """Points and log-weights of a trapezoid rule, after a change of variable that makes it converge fast."""
    t = np.linspace(-1, 1, points)
    if low == -np.inf:
        return 1.5 * np.sinh(3 * t), np.log(4.5 * np.cosh(3 * t) * (t[1] - t[0]))
    u, log_weight = 2 * np.sinh(3.5 * t), np.log(7 * np.cosh(3.5 * t) * (t[1] - t[0]))
    if high == np.inf:
        return np.exp(u), log_weight + u
    return special.expit(u), log_weight + special.log_expit(u) + special.log_expit(-u)


class Oracle:
    true_values = ()  # the censored variables whose cells hold those

    def __init__(self, model, params, sizes):
        self.model = model
        self.known = {**model.consts, **{s: sizes[s.name] for s in model.free_sizes}}
        self.known |= {p.array: params[p.name] for p in model.params}

    def size(self, expr):
        return int(evaluate(expr, self.known))

    def grid(self, variable, points):
        """Its values [..., m], and their log-weights."""
        if variable.states:
            values = variable.states[0] + np.arange(self.size(variable.states[1]), dtype=float)
            log_weights = 0 * values
        elif variable.law.support.whole:
            values, log_weights = np.arange(min(points, 40.0)), np.zeros(min(points, 40))
        else:
            values, log_weights = line(variable.array.low, variable.array.high, points)
            if any(isinstance(branch, laws.Point) for branch in variable.law.branches):
                atoms = {float(b["v"].body) for b in variable.law.branches if isinstance(b, laws.Point)}
                values, log_weights = (
                    np.r_[values * (1 + 1e-13) + 1e-300, list(atoms)],
                    np.r_[log_weights, [0] * len(atoms)],
                )
        if not variable.axis:
            return values, log_weights
        is_simplex = isinstance(variable.law, laws.Dirichlet)
        size = self.size(variable.axis.size) - is_simplex
        picks = np.indices([len(values)] * size).reshape(size, -1)
        values, log_weights = values[picks], log_weights[picks].sum(0)
        if is_simplex:  # by breaking a stick
            left = np.vstack([np.ones(values.shape[1]), np.cumprod(1 - values, 0)])
            return np.vstack([values * left[:-1], left[-1:]]), log_weights + np.log(left[:-1]).sum(0)
        return values, log_weights

    def density(self, law, x, values, at):
        def table(tensor):
            return tabulate(tensor.body, tensor.axes, values, at)

        if isinstance(law, laws.Cases):
            options = [self.density(option, x, values, at) for option in law.options]
            options = [option.sum(0) if option.ndim > 1 else option for option in options]
            atoms = [isinstance(option, laws.Point) for option in law.options]
            if not law.support.whole and any(atoms):  # a point mass is not also a point of the density
                on_atom = np.any([option == 0 for option, is_atom in zip(options, atoms) if is_atom], 0) & ~np.isnan(x)
                options = [
                    option if is_atom else np.where(on_atom, -np.inf, option) for option, is_atom in zip(options, atoms)
                ]
            return np.choose(table(laws.Tensor(law.selector)).astype(int) - 1, options)
        if isinstance(law, laws.Truncated):
            lower, upper = (table(laws.Tensor(end)) for end in (law.lower, law.upper))
            kept = self.mass(law.inner, np.nextafter(lower, -np.inf), upper, values, at)
            inside = self.density(law.inner, x, values, at) - np.log(kept)
            return np.where(np.isnan(x), 0, np.where((lower <= x) & (x <= upper) & (kept > 0), inside, -np.inf))
        given = {formal.name: table(value) for formal, value in law.arguments}
        if isinstance(law, laws.MvNormal):
            seen = ~np.isnan(x).T
            cov = np.moveaxis(given.get("cov", given.get("precision")), -1, 0)
            cov, both = cov if "cov" in given else np.linalg.inv(cov), seen[:, None] & seen[..., None]
            cov = np.where(both, cov, np.eye(len(x)) / (2 * np.pi))  # so that a missing cell adds nothing
            residual = np.where(seen, (x - given["mean"]).T, 0)[..., None]
            return (
                -(np.linalg.slogdet(2 * np.pi * cov)[1] + (residual.mT @ np.linalg.solve(cov, residual))[:, 0, 0]) / 2
            )
        if isinstance(law, laws.Dirichlet):
            alpha = given["alpha"]
            return special.gammaln(alpha.sum(0)) + ((alpha - 1) * np.log(x) - special.gammaln(alpha)).sum(0)
        if isinstance(law, laws.Multinomial):
            p = given["p"].T
            return np.nan_to_num(stats.multinomial.logpmf(np.nan_to_num(x).T, np.nansum(x, 0), p), neginf=-np.inf)
        if isinstance(law, laws.Box):
            return np.where(np.isnan(x), 0, SCIPY["Uniform"](x, **given)).sum(0)
        if isinstance(law, laws.Ordinal):
            given["p"] = np.diff(LINKS[law.name](given["cuts"] - given["eta"]), axis=0, prepend=0, append=1)
        if isinstance(law, laws.Categorical):
            result = np.log(np.take_along_axis(given["p"], np.nan_to_num(x, nan=1).astype(int)[None] - 1, 0)[0])
        elif isinstance(law, laws.Point):
            result = np.log(1.0 * (x == given["v"]))
        elif law.distribution.built_in:
            result = SCIPY[law.name](x, **given)
        else:
            distribution = law.distribution
            inside = {
                **values,
                distribution.x.symbol.array: x,
                **{f.symbol.array: given[f.name] for f in distribution.formals},
            }
            is_possible = (evaluate(distribution.support.low, inside) <= x) & (
                x <= evaluate(distribution.support.high, inside)
            )
            result = np.where(is_possible, evaluate(distribution.log_density, inside), -np.inf)
        return np.where(np.isnan(x), 0, result)

    def mass(self, law, low, high, values, at):
        """P(low < Y <= high)."""

        def table(expr):
            return tabulate(expr, (), values, at)

        if isinstance(law, laws.Cases):
            options = [self.mass(option, low, high, values, at) for option in law.options]
            return np.choose(table(law.selector).astype(int) - 1, options)
        if isinstance(law, laws.Point):
            return 1.0 * ((low < table(law["v"].body)) & (table(law["v"].body) <= high))
        if isinstance(law, laws.Truncated):
            lower, upper = np.nextafter(table(law.lower), -np.inf), table(law.upper)
            part = self.mass(law.inner, np.maximum(low, lower), np.minimum(high, upper), values, at)
            return np.maximum(part, 0) / self.mass(law.inner, lower, upper, values, at)
        given = {formal.name: table(value.body) for formal, value in law.arguments}
        if law.support.whole:
            low, high = np.floor(low), np.floor(high)
        if law.distribution.built_in:
            peer = FROZEN[law.name](**given)
            return np.where(peer.cdf(low) < 0.5, peer.cdf(high) - peer.cdf(low), peer.sf(low) - peer.sf(high))
        low, high = (
            np.maximum(low, table(law.support.low) - law.support.whole),
            np.minimum(high, table(law.support.high)),
        )
        if law.support.whole:
            x = low + 1 + np.arange(500)[:, None]
            return np.where(x <= high, np.exp(self.density(law, x, values, at)), 0).sum(0)
        (t, log_weights), (u, more) = (np.array(line(0, end, 301))[..., None] for end in (1, np.inf))
        x = np.where(np.isinf(low), high - u, np.where(np.isinf(high), low + u, low + (high - low) * t))
        log_weights = np.where(np.isinf(high - low), more, log_weights + np.log(high - low))
        return np.nansum(np.exp(self.density(law, x, values, at) + log_weights), 0)

    def recorded(self, variable, x, values, at):
        """The log-likelihood of its cells, which may be censored."""
        law, censoring = variable.law, variable.censoring
        if not censoring or variable.name in self.true_values:
            return self.density(law, x, values, at)
        event, lower, upper = (
            tabulate(part, (), values, at) for part in (censoring.event, censoring.lower, censoring.upper)
        )
        kinds = [event == 0, x <= lower, x >= upper]
        low, high = (
            np.select(kinds, [x, -np.inf, np.nextafter(upper, -np.inf)], x),
            np.select(kinds, [np.inf, lower, np.inf], x),
        )
        if censoring.ends:
            low, high = (tabulate(end[ROW], (), values, at) for end in censoring.ends)
        logs = np.where(low == high, self.density(law, low, values, at), np.log(self.mass(law, low, high, values, at)))
        return np.where(np.isnan(x), 0, np.where(np.isnan(logs), -np.inf, logs))

    def named(self, cells):
        arrays = [array for v in self.model.variables for array in (v.array, *v.ends)]
        return {**self.known, **{array: cells[array.name] for array in arrays if array.name in cells}}

    def log_joint(self, variables, cells, count):
        values = self.named(cells)
        at, total = dict.fromkeys(self.model.units, np.arange(count) + 1), np.zeros(count)
        for variable in (v for v in variables if v.law and not v.is_chain):
            if variable.independent:
                for d, column in enumerate(cells[variable.name], 1):
                    total += self.recorded(variable, column, values, at | {variable.axis: np.full(count, d)})
            else:
                total += self.recorded(variable, cells[variable.name], values, at)
        return np.nan_to_num(total, nan=-np.inf, neginf=-np.inf)

    def moves(self, cells, places):
        """The logs of a chain's start and of its moves, at these places in the cells."""
        values = {**self.known, **{v.array: cells[v.name] for v in self.model.variables}}
        at = dict.fromkeys(self.model.units, places)
        return [np.log(tabulate(value.body, value.axes, values, at)) for _, value in self.model.chain.law.arguments]

    def is_hidden(self, variable, row):
        return np.isnan(row[variable.name]).any() and bool(self.model.children(variable))

    def row_grids(self, row, points):
        grids = {}
        for v in (v for v in self.model.variables if v.unit == ROW and not v.is_chain):
            if v.kind == "latent":
                grids[v.name] = self.grid(v, points)
            elif self.is_hidden(v, row) and v.axis and not v.states:
                whole = line(v.array.low, v.array.high, points)
                lines = [whole if np.isnan(cell) else (cell[None], np.zeros(1)) for cell in row[v.name]]
                entries, log_weights = crossed(dict(enumerate(lines)))
                grids[v.name] = np.array(list(entries.values())), log_weights
            elif self.is_hidden(v, row):
                values, log_weights = self.grid(v, points)
                agrees = np.atleast_2d((values == row[v.name][..., None]) | np.isnan(row[v.name])[..., None]).all(0)
                grids[v.name] = values[..., agrees], log_weights[agrees]
            else:
                grids |= {column.name: (row[column.name][..., None], np.zeros(1)) for column in (v, *v.ends)}
        return grids

    def group(self, rows, points):
        """The log-likelihood of rows that share their group's latents, and a chain."""
        model, chain = self.model, self.model.chain
        shared = [v for v in model.variables if v.unit != ROW]
        outer = {v.name: self.grid(v, points) for v in shared if v.kind == "latent"}
        outer |= {v.name: self.grid(v, points) for v in shared if v.kind == "observed" and self.is_hidden(v, rows[0])}
        read = (column for v in model.read if v.kind == "data" or v in shared for column in (v, *v.ends))
        constant = {v.name: (rows[0][v.name][..., None], np.zeros(1)) for v in read if v.name not in outer}
        cells, total = crossed(outer | constant)
        total = total + self.log_joint(shared, cells, len(total))
        by_row, moves = [], []
        for row in rows:
            grids = (
                outer
                | constant
                | ({chain.name: self.grid(chain, points)} if chain else {})
                | self.row_grids(row, points)
            )
            cells, log_weights = crossed(
                grids | {name: (grid[0], np.zeros(len(grid[1]))) for name, grid in outer.items()}
            )
            joint = log_weights + self.log_joint([v for v in model.variables if v.unit == ROW], cells, len(log_weights))
            states = self.size(chain.states[1]) if chain else 1
            by_row.append(row["#weight"] * special.logsumexp(joint.reshape(len(total), states, -1), 2))
            if chain:
                moves.append(self.moves(cells, np.arange(len(total)) * (len(joint) // len(total)) + 1))
        paths = []
        for path in itertools.product(range(by_row[0].shape[1]), repeat=len(rows)):
            steps = [moves[0][0][path[0]], *(m[1][j, k] for m, j, k in zip(moves[1:], path, path[1:]))] if chain else []
            paths.append(total + sum(steps) + sum(row_logs[:, k] for row_logs, k in zip(by_row, path)))
        return special.logsumexp(paths)

    def loglik(self, rows, points=121):
        count = len(rows)
        columns = rows.cells | {"#weight": rows.weight}
        each = [{name: np.asarray(array[..., n]) for name, array in columns.items()} for n in range(count)]
        starts = [*rows.starts, count]
        with np.errstate(all="ignore"):
            return sum(self.group(each[a:b], points) for a, b in itertools.pairwise(starts))


def crossed(grids):
    """Every combination of the grids' points, with the first grid changing slowest."""
    picks = np.indices([len(weights) for _, weights in grids.values()]).reshape(len(grids), -1) if grids else []
    cells = {name: values[..., pick] for (name, (values, _)), pick in zip(grids.items(), picks)}
    return cells, sum((weights[pick] for (_, weights), pick in zip(grids.values(), picks)), np.zeros(1))
