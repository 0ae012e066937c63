"""Draws from a model, one variable after another."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from emdsl.algebra.evaluate import Values, evaluate, tabulate
from emdsl.algebra.identities import tidy
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import ROW, Array, Index
from emdsl.errors import FitError
from emdsl.language import laws
from emdsl.language.model.ir import Model, Variable
from emdsl.language.model.quadrature import as_function, mass
from emdsl.language.model.recording import record
from emdsl.rows.blocks import Arrays, Block

Rng = np.random.Generator
Positions = dict[Index, np.ndarray]
CELLS = 2**21  # numbers in hand at a time
REDRAWS = 40
ALL, LOG_KEPT = np.array([[-np.inf], [np.inf], [0]]), Array("#log kept", "const")


def _poisson(rng: Rng, rate: np.ndarray) -> np.ndarray:
    """NumPy refuses a rate past its whole numbers. A count that large is its mean to nine digits."""
    return np.where(rate < 1e18, rng.poisson(np.minimum(rate, 1e18)), rate)


# NumPy's own generators, by the name of the distribution and of its last argument. Any other density is inverted.
GENERATORS: dict[tuple[str, str], Callable[..., np.ndarray]] = {
    ("Bernoulli", "p"): lambda rng, p: rng.binomial(1, p),
    ("Binomial", "p"): lambda rng, n, p: rng.binomial(n.astype(int), p),
    ("Poisson", "rate"): _poisson,
    ("Geometric", "p"): lambda rng, p: rng.geometric(p) - 1,
    ("Normal", "sd"): Rng.normal,
    ("Normal", "var"): lambda rng, mean, var: rng.normal(mean, var**0.5),
    ("Normal", "precision"): lambda rng, mean, precision: rng.normal(mean, precision**-0.5),
    ("LogNormal", "sd"): Rng.lognormal,
    ("LogNormal", "var"): lambda rng, mean, var: rng.lognormal(mean, var**0.5),
    ("LogNormal", "precision"): lambda rng, mean, precision: rng.lognormal(mean, precision**-0.5),
    ("Gamma", "rate"): lambda rng, shape, rate: np.maximum(rng.gamma(shape, 1 / rate), 1e-300),
    ("Gamma", "scale"): lambda rng, shape, scale: np.maximum(rng.gamma(shape, scale), 1e-300),
    ("InverseGamma", "scale"): lambda rng, shape, scale: scale / rng.gamma(shape),
    ("Exponential", "rate"): lambda rng, rate: rng.exponential(1 / rate),
    ("Exponential", "scale"): Rng.exponential,
    ("Beta", "b"): lambda rng, a, b: np.clip(rng.beta(a, b), 1e-300, 1 - 2**-53),
    ("Uniform", "b"): Rng.uniform,
    ("NegativeBinomial", "size"): lambda rng, mean, size: _poisson(rng, rng.gamma(size, mean / size)),
    ("Weibull", "scale"): lambda rng, shape, scale: np.maximum(scale * rng.weibull(shape), 1e-300),
    ("LogLogistic", "scale"): lambda rng, shape, scale: np.exp(rng.logistic(np.log(scale), 1 / shape).clip(-300, 300)),
    ("StudentT", "scale"): lambda rng, df, location, scale: location + scale * rng.standard_t(df),
    ("Laplace", "scale"): Rng.laplace,
    ("VonMises", "concentration"): Rng.vonmises,
}


def known_values(model: Model, params: Mapping[str, np.ndarray], sizes: Mapping[str, int]) -> dict[Array, np.ndarray]:
    return model.known(sizes) | {param.array: params[param.name] for param in model.params}


def totals_key(variable: Variable) -> str:
    return f"#total {variable.name}"


def as_given(model: Model, rows: Block) -> Block:
    """Without the outcomes, but with those of their totals that a draw takes as given."""
    cells = {name: own for name, own in rows.cells.items() if name not in [v.name for v in model.observed]}
    totals = {totals_key(v): np.nansum(rows[v.name], 0) for v in model.observed if v.has_total}
    return replace(rows, cells=cells | totals)


def draw(
    model: Model, known: Values, given: Block, rng: Rng, table: Block | None = None, begun: Arrays | None = None
) -> Arrays:
    """Every variable that `given` lacks. Those that are drawn once for a group have one entry for each.

    Censored variables have their true values, unless there is a `table` of these rows to be censored like. A series
    takes from that the first values which the model does not explain. `begun` has more such, with NaN for the rest.
    """
    sampler = _Sampler({**known, **{v.array: given[v.name] for v in model.variables if v.name in given.cells}}, rng)
    steps = given.steps(model.series)
    kept = {**(begun or {}), **(_unexplained(model, table, steps) if table else {})}
    waiting = [variable for variable in model.variables if variable.law and variable.name not in given.cells]
    needed = _needed_as_recorded(model, waiting)
    true: dict[Array, np.ndarray] = {}  # their values before the limits

    def places(rows: np.ndarray) -> Positions:
        return {own.plate: given.per(own.name).group[rows] + 1 for own in model.groupings} | {ROW: rows + 1}

    def drawn(variable: Variable, rows: np.ndarray) -> np.ndarray:
        sampler.totals = given[totals_key(variable)] if variable.has_total else np.empty(0)
        try:
            found = sampler.variable(variable, places(rows), steps[rows] == 1)
        except (ValueError, np.linalg.LinAlgError) as error:
            raise FitError(
                f"cannot draw {variable.name}: an argument of its distribution is out of range ({error})"
            ) from None
        own = kept[variable.name][..., rows] if variable.name in kept else np.nan
        found = np.where(np.isnan(own), found, own)
        if variable.array in needed:
            true.setdefault(variable.array, np.empty((*found.shape[:-1], len(given))))[..., rows] = found
            return sampler.as_recorded(variable, found, places(rows))
        return found

    looped = _fed_back(model, waiting, kept)
    for variable in sorted(waiting, key=lambda own: bool(looped) and own.unit == ROW):
        if variable not in looped:
            sampler.values[variable.array] = drawn(variable, _rows_with_a_value(variable, given))
        elif variable is looped[0]:
            sampler.values |= {own.array: sampler.before_the_first(own, len(given)) for own in looped}
            order = np.argsort(steps, kind="stable")
            for rows, own in itertools.product(np.split(order, np.flatnonzero(np.diff(steps[order])) + 1), looped):
                sampler.values[own.array][..., rows] = drawn(own, rows)
        if variable.censoring and table is not None:
            record(model, variable, sampler.values, table, rng)
        _keep_one_for_each_group(variable, given, sampler.values, true)
    found = sampler.values | (true if table is None else {})
    return {array.name: values for array, values in found.items() if array.role in ("data", "latent")}


def _rows_with_a_value(variable: Variable, rows: Block) -> np.ndarray:
    return np.arange(len(rows)) if variable.held_by == ROW else rows.per(variable.group).starts


def _keep_one_for_each_group(variable: Variable, rows: Block, *tables: dict[Array, np.ndarray]) -> None:
    """An outcome of a group is drawn and censored in every row, and all rows then take the values of the first."""
    if variable.unit != variable.held_by:
        groups = rows.per(variable.group)
        for table in tables:
            table |= {a: table[a][..., groups.starts[groups.group]] for a in variable.recorded_in if a in table}


def can_be_drawn(model: Model, variable: Variable) -> bool:
    """Limits can be put on each value as it comes. Other censoring has to wait for all the rows."""
    return not variable.censoring or variable.is_clipped or variable.name not in model.looked_back_at


def _needed_as_recorded(model: Model, waiting: list[Variable]) -> set[Array]:
    """Those of which later lines or rows take what was recorded."""
    for variable in (own for own in waiting if not can_be_drawn(model, own)):
        raise FitError(f"cannot draw {variable.name}: later rows need its recorded value, which no limits settle")
    clipped = (own for own in waiting if own.is_clipped)
    return {own.array for own in clipped if own.name in model.looked_back_at or model.children(own)}


def _unexplained(model: Model, table: Block, steps: np.ndarray) -> Arrays:
    """The outcomes of the first rows, whose lines would need a row before them."""
    looking_back = (own for own in model.observed if own.reach and own.name in table.cells)
    return {own.name: np.where(steps <= own.reach, table[own.name], np.nan) for own in looking_back}


def _fed_back(model: Model, waiting: list[Variable], begun: Arrays) -> list[Variable]:
    """Those to be drawn a step at a time: from the first that needs an earlier row, to the last that is needed."""
    own = [variable for variable in waiting if variable.unit == ROW]
    ends = [at for at, variable in enumerate(own) if variable.name in begun]
    for at, variable in enumerate(own):
        later = [
            to for to, other in enumerate(own) if to >= at and any(r.array == other.array for r in variable.lagged)
        ]
        ends += [at, *later] if later else []
    return own[min(ends) : max(ends) + 1] if ends else []


class _Sampler:
    def __init__(self, values: dict[Array, np.ndarray], rng: Rng) -> None:
        self.values, self.rng = values, rng
        self.totals = np.empty(0)  # of the rows of the variable in hand, if it takes them as given

    def _table(self, tensor: laws.Tensor, at: Positions) -> np.ndarray:
        return tabulate(tensor.body, tensor.axes, self.values, at)

    def before_the_first(self, variable: Variable, count: int) -> np.ndarray:
        """What a row with no past takes for one: zero, if the variable can be that."""
        low, high, columns = variable.array.low, variable.array.high, filter(None, [variable.axis])
        value = np.clip(0, low, high) if variable.states or low < 0 < high else min(low + 1, (low + high) / 2)
        return np.full((*(int(evaluate(axis.size, self.values)) for axis in columns), count), float(value))

    def as_recorded(self, variable: Variable, values: np.ndarray, at: Positions) -> np.ndarray:
        assert variable.censoring
        axes = (variable.axis,) if variable.axis else ()
        lower, upper = (self._table(laws.Tensor(own, axes), at) for own in variable.censoring.limits)
        return np.clip(values, lower, upper)

    def variable(self, variable: Variable, at: Positions, first: np.ndarray) -> np.ndarray:
        """A continuous chain is asked for one step of its series at a time."""
        law = variable.law
        assert law
        if isinstance(law, laws.Markov):
            return self._chain(variable, at, first)
        if isinstance(law, laws.Evolving):
            law = law.first if first[0] else law.later
        size = int(evaluate(variable.axis.size, self.values)) if variable.axis else 1
        step, parts = max(1, CELLS // size**2 if not variable.independent else CELLS // size), []
        for start in range(0, len(at[ROW]), step):
            part = {index: places[start : start + step] for index, places in at.items()}
            if variable.axis and variable.independent:
                cells = {index: np.tile(places, size) for index, places in part.items()}
                cells[variable.axis] = np.repeat(np.arange(size) + 1, len(part[ROW]))
                parts.append(self._from(law, cells, ()).reshape(size, -1))
            else:
                parts.append(self._from(law, part, (size,) if variable.axis else ()))
        return np.concatenate(parts, -1).astype(float)

    def _from(self, law: laws.Law, at: Positions, event: tuple[int, ...]) -> np.ndarray:
        count, rng = len(at[ROW]), self.rng
        if isinstance(law, laws.Cases):
            result, chosen = np.empty((*event, count)), self._table(laws.Tensor(law.selector), at)
            for number, option in enumerate(law.options, 1):
                if (rows := chosen == number).any():
                    result[..., rows] = self._from(option, {index: places[rows] for index, places in at.items()}, event)
            return result
        if event and not law.event:
            return np.stack([self._from(law, at, ()) for _ in range(event[0])])
        arguments = [self._table(value, at) for _, value in law.arguments]
        if isinstance(law, laws.Truncated):
            return self._truncated(law, at)
        if isinstance(law, laws.Density):
            generator = _generator(law)
            return generator(rng, *arguments) if generator else self._by_inversion(law.distribution, arguments, count)
        if isinstance(law, laws.Categorical):
            return _choice(self._table(law["p"], at), rng.random(count)) + 1
        if isinstance(law, laws.Box):
            return rng.uniform(*arguments)
        if isinstance(law, laws.Multinomial):
            return rng.multinomial(self.totals[at[ROW] - 1].astype(int), arguments[0].T).T
        if isinstance(law, laws.Dirichlet):
            gammas = np.maximum(rng.gamma(arguments[0]), 1e-300)
            return gammas / gammas.sum(0)
        if isinstance(law, laws.MvNormal):
            matrices = np.moveaxis(arguments[1], -1, 0)
            matrices = np.linalg.inv(matrices) if law.arguments[1][0].name == "precision" else matrices
            certain = (matrices == 0) * np.eye(event[0])  # as a state is in a step of no length
            root = np.linalg.cholesky(matrices + certain) - certain
            return arguments[0] + (root @ rng.normal(size=(count, *event, 1)))[..., 0].T
        return arguments[0]

    def _truncated(self, law: laws.Truncated, at: Positions) -> np.ndarray:
        """Draws outside the bounds are made again. Where few fall inside, the density is inverted."""
        tensors = (law.support.low, law.support.high, stable(tidy(law.log_kept)))
        low, high, log_kept = (self._table(laws.Tensor(own), at) for own in tensors)
        arguments = np.reshape([self._table(value, at) for _, value in law.inner.arguments], (-1, len(low)))
        result, left, generator = np.empty(len(low)), np.arange(len(low)), _generator(law.inner)
        for _ in range(REDRAWS if generator else 0):
            assert generator
            result[left] = generator(self.rng, *arguments[:, left])
            left = left[(result[left] < low[left]) | (result[left] > high[left])]
        if len(left):
            kept = np.array([np.ceil(low), np.floor(high), log_kept] if law.support.whole else [low, high, log_kept])
            result[left] = self._by_inversion(law.inner.distribution, [*arguments[:, left]], len(left), kept[:, left])
        return result

    def _by_inversion(
        self, distribution: laws.Distribution, arguments: list[np.ndarray], count: int, kept: np.ndarray = ALL
    ) -> np.ndarray:
        """Each different set of arguments gets its distribution function on a fine grid.

        `kept` has the bounds of a truncation, and the log of the probability between them.
        """
        sets, which = np.unique([*arguments, *np.broadcast_to(kept, (3, count))], axis=1, return_inverse=True)
        cells, result = 20_000 if sets.shape[1] < 200 else 1000, np.empty(count)
        order = np.argsort(which, kind="stable")
        rows_of = np.split(order, np.flatnonzero(np.diff(which[order])) + 1)
        support, step = distribution.support, CELLS // cells // 4
        for start in range(0, sets.shape[1], step):
            own = sets[:, start : start + step]
            known = self.values | {formal.symbol.array: line for formal, line in zip(distribution.formals, own)}
            low = np.maximum(evaluate(support.low, known), own[-3])
            high = np.minimum(evaluate(support.high, known), own[-2])
            log_density = tidy(distribution.log_density) - LOG_KEPT[()]
            function = as_function(log_density, distribution.x.symbol.array, known | {LOG_KEPT: own[-1]})
            edges, shares = mass(function, low, high, support.whole, cells)
            # Where a density has no bound at its upper end, some of its mass lies within rounding of that end.
            shares[-1] += np.isclose(edges[-1], high, 1e-12, 0) * (1 - shares.sum(0)).clip(0) * (not support.whole)
            totals, edges = np.cumsum(np.pad(shares, ((1, 0), (0, 0))), 0), np.minimum(edges, _short_of(high, support))
            if not (np.abs(totals[-1] - 1) < 0.02).all():
                raise ValueError(f"{distribution.name} does not integrate to one there")
            for column, rows in enumerate(rows_of[start : start + step]):
                result[rows] = np.interp(
                    self.rng.random(len(rows)) * totals[-1, column], totals[:, column], edges[:, column]
                )
        return np.floor(result) if support.whole else result

    def _chain(self, variable: Variable, at: Positions, first: np.ndarray) -> np.ndarray:
        assert variable.law
        start, moves = (self._table(value, at) for _, value in variable.law.arguments)
        chance = self.rng.random(len(first))
        following = np.where(first, _choice(start, chance), [_choice(row, chance) for row in moves])
        if variable.array in self.values:  # one step of each series
            return following[self.values[variable.array][at[ROW] - 2].astype(int) - 1, np.arange(len(first))] + 1.0
        states = [0]
        for options in following.T.tolist():
            states.append(options[states[-1]])
        return np.array(states[1:]) + 1.0


def _short_of(end: np.ndarray, support: laws.Support) -> np.ndarray:
    """Returns the highest edge of a cell. A count owns the cell above it, and a density may lack its very end."""
    return end + 1 if support.whole else np.nextafter(end, -np.inf)


def _generator(law: laws.Density) -> Callable[..., np.ndarray] | None:
    return GENERATORS.get((law.name, law.arguments[-1][0].name)) if law.distribution.built_in else None


def _choice(probabilities: np.ndarray, chance: np.ndarray) -> np.ndarray:
    totals = np.cumsum(probabilities, 0)
    return (totals <= chance * totals[-1]).sum(0)
