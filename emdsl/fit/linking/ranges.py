"""Plausible values for parameters that have no formula, read off from where they stand in a log-density.

In `background + height * exp(-(x - centre)^2 / (2 * width^2))`:

- `centre` is subtracted from data, so it is a *place*: it is tried where that difference is zero for some row.
- `width` scales what a function is applied to, so it is tried where that argument is of order one.
- `height` scales a term of a sum, so it is tried where the term is about as large as the rest.

Inside a sine, a scale is a *frequency*, and is tried at the peaks of the periodogram. Inside `expm` it is a *rate*, and
is tried where a usual gap has a fair chance of a move. Each guess is a value for one part of the expression, and the
operations between that part and the parameter are then undone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import sympy
from scipy.special import logit
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra import nodes
from emdsl.algebra.evaluate import Values, evaluate, tabulate
from emdsl.algebra.functions import Log, Logistic
from emdsl.algebra.indices import all_indices, arrays, free, holds, substitute
from emdsl.algebra.symbols import Array, Index, Ref, ordered
from emdsl.language.laws import Markov, multiplier_of
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block
from emdsl.rows.independence import Rng

Path = tuple[Expr, ...]  # from an expression down to a parameter's entry

ROWS = 300  # that one guess looks at
MAX_PATHS = 64  # followed for one parameter
MAX_CYCLES, PEAKS = 50_000, 8
BINS, PADDING = 8, 6  # for each of the shortest cycles; and frequencies for each cycle more over the span
TRANSPARENT = (Mul, nodes.Over, nodes.Pick, nodes.Masked)  # these leave a part's size as it is, or scale it
IN_RATES = (*TRANSPARENT, Add, Pow, sympy.exp, Ref)


@dataclass(frozen=True)
class Guess:
    kind: Literal["place", "height", "balance", "scale", "slope", "frequency", "exponent", "rate"]
    path: Path
    rest: Expr = S.Zero  # the other terms of the sum

    @property
    def entry(self) -> Ref:
        return self.path[-1]

    @cached_property
    def needs(self) -> int:
        """How many parameters it reads. Those that read fewer are guessed first, and so are the logs of rates."""
        if self.kind == "rate" and any(isinstance(node, sympy.exp) for node in self.path):
            return 0
        return len({*arrays(self.path[0], "param"), *arrays(self.rest, "param")})

    def without(self, pending: set[Array]) -> "Guess":
        """Leaves out the terms of the rest that hold what is still to be guessed, as they could be of any size."""
        terms = Add.make_args(self.rest)
        known = [term for term in terms if not holds(term, *pending) or self.kind == "place" and _varies(term)]
        return replace(self, rest=Add(*known) if known else S.One)


def _varies(expr: Expr) -> bool:
    return bool(arrays(expr, "data", "latent"))


def _paths(expr: Expr, array: Array, seen: set[Expr]) -> Iterator[Path]:
    if isinstance(expr, Ref):
        yield from [(expr,)] if expr.array == array else []
    elif holds(expr, array) and expr not in seen:
        seen.add(expr)
        for part in expr.args:
            yield from ((expr, *path) for path in _paths(part, array, seen))


def _guess(path: Path) -> Guess | None:
    """Classifies a parameter by the innermost operation at which it meets the data."""
    for at, node in enumerate(path):
        if isinstance(node, nodes.Expm) and all(isinstance(part, IN_RATES) for part in path[at + 1 :]):
            return Guess("rate", path[at + 1 :])
    for at in reversed(range(1, len(path))):
        parent, part, below = path[at - 1], path[at], path[at:]
        if not _varies(parent) or isinstance(parent, TRANSPARENT):
            continue
        if isinstance(parent, Pow):
            if part == parent.base:
                continue
            return Guess("scale" if _varies(part) else "exponent", below)
        if not isinstance(parent, Add):
            return Guess("frequency" if isinstance(parent, sympy.sin | sympy.cos) else "scale", below)
        if at == 1:  # the terms of the log-density itself
            return None
        if not _varies(part):
            return Guess("place", below, parent - part)
        if isinstance(path[at - 2], sympy.sin | sympy.cos):
            return Guess("frequency", below)
        if isinstance(path[at - 2], sympy.exp | Logistic | nodes.LogSumExp):
            return Guess("slope", below)
        is_linear = all(isinstance(node, (*TRANSPARENT, Ref)) for node in below)
        return Guess("height" if is_linear else "balance", below, parent - part)
    return None


def _densities(variable: Variable) -> list[Expr]:
    assert variable.law
    if isinstance(variable.law, Markov):
        return [value.body for _, value in variable.law.arguments]
    log_density = variable.law.log_density(variable.draw)  # a multiplier only scales its equation, as the value would
    return [substitute(log_density, multiplier_of(variable.array), lambda ref: variable.array[ref.indices])]


class Ranges:
    """The source of guesses for the named parameters of one model, whose consts and sizes have the values `known`."""

    def __init__(self, model: Model, known: Values, names: list[str]) -> None:
        self.model, self.known, self.names = model, known, names
        self.peaks: dict[tuple[Guess, int], tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def guesses(self) -> list[list[Guess]]:
        """The alternatives for each entry."""
        densities = [density for v in self.model.variables if v.law for density in _densities(v)]
        by_entry: dict[Ref, list[Guess]] = {}
        for name in self.names:
            paths = (path for density in densities for path in _paths(density, self.model.param(name).array, set()))
            for _, guess in zip(range(MAX_PATHS), filter(None, map(_guess, paths))):
                by_entry.setdefault(guess.entry, []).append(guess)
        return list(by_entry.values())

    def draw(self, params: Params, chosen: Params, rows: Block, attention: np.ndarray, rng: Rng) -> Params:
        """Redraws the entries that `chosen` marks, wherever the model suggests values inside their domains.

        A place is at a row that is drawn by its weight in `attention`.
        """
        values = self._values(params, rows, rng)
        count = len(rows)
        guesses = [choices for choices in self.guesses if choices[0].entry.array.name in chosen]
        guesses.sort(key=lambda choices: min(guess.needs for guess in choices) + rng.random())
        places, attention = np.arange(count), attention / attention.sum()
        if count > ROWS:  # some rows for the places, and the rest for the ranges
            places = np.r_[rng.choice(count, ROWS // 10, p=attention), rng.integers(count, size=ROWS)]
            attention = 1e-6 + (np.arange(len(places)) < ROWS // 10)
        for turn, alternatives in enumerate(guesses):
            pending = {choices[0].entry.array for choices in guesses[turn:]}
            guess = alternatives[rng.integers(len(alternatives))].without(pending)
            array, weight = guess.entry.array, attention if guess.kind == "place" else np.ones(len(places))
            entries = np.argwhere(chosen[array.name])
            for axis, index in enumerate(guess.entry.indices):
                entries = entries[entries[:, axis] == int(index) - 1] if index.is_Integer else entries
            if len(entries):
                old, trial = values[array], _Trial(guess, values, entries, places, rng)
                if guess.kind == "frequency" and (guess, count) not in self.peaks:
                    self.peaks[guess, count] = self._periodogram(guess, values, entries[:1], rows, rng)
                values[array] = np.array(old)
                for entry, options in zip(map(tuple, entries), trial.options(self.peaks.get((guess, count)), count)):
                    odds = weight * ((array.low < options) & (options < array.high))
                    values[array][entry] = rng.choice(options, p=odds / odds.sum()) if odds.any() else old[entry]
        return {param.name: values[param.array] for param in self.model.params}

    def _values(self, params: Params, rows: Block, rng: Rng) -> dict[Array, np.ndarray]:
        """Returns a value for every array, with any state for a class, and for a real latent one beside its centre."""
        values = {**self.known, **{param.array: params[param.name] for param in self.model.params}}
        for variable in self.model.variables:
            columns = [int(evaluate(axis.size, self.known)) for axis in variable.axes]
            cells = rows.cells.get(variable.name, np.full((*columns, len(rows)), np.nan))
            if variable.states:
                first, count = variable.states
                states = first + rng.integers(int(evaluate(count, self.known)), size=cells.shape)
                cells = np.where(np.isnan(cells), states, cells)
            elif variable.kind == "latent":
                cells = np.nan_to_num(cells, nan=0.5) + self._centre(variable, values)[..., None]
            values[variable.array] = cells
        return values

    def _centre(self, latent: Variable, values: Values) -> np.ndarray:
        """Returns the location of a latent's law if parameters alone set that, and else zero."""
        locations = [param.array for param in self.model.params if param.domain.is_real]
        centre = latent.law.shift(locations, *latent.axes) if latent.law else None
        is_known = centre is not None and not _varies(centre) and free(centre) <= set(latent.axes)
        return tabulate(centre, latent.axes, values) if is_known else np.zeros(())

    def _periodogram(
        self, guess: Guess, values: dict[Array, np.ndarray], entry: np.ndarray, rows: Block, rng: Rng
    ) -> tuple[np.ndarray, np.ndarray]:
        places = np.arange(len(rows))
        time = _Trial(guess, values, entry, places, rng).part[0]
        if any(holds(guess.path[0], variable.array) for variable in self.model.observed):
            return peaks(time, rows.weight[None, places])  # events, whose own times are periodic
        signals = np.vstack([rows[variable.name][..., places] for variable in self.model.observed])[:8]
        signals = np.nan_to_num(signals - np.nanmean(signals, 1, keepdims=True))
        trend = np.vander(np.nan_to_num(time - np.nanmean(time)), 2)
        signals -= (trend @ np.linalg.lstsq(trend, signals.T)[0]).T
        return peaks(time, signals / (signals.std(1, keepdims=True) + 1e-300))


def peaks(time: np.ndarray, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The angular frequencies at which the signals' periodogram is highest, and their shares of that power."""
    time, signals = time[np.isfinite(time)], signals[:, np.isfinite(time)]
    gaps = np.diff(np.unique(time))
    if len(gaps) < 2:
        return np.ones(1), np.ones(1)
    span = gaps.sum()
    most = int(min(span / gaps.min() / 2 + 0.51, 4 * len(time), MAX_CYCLES))
    bins = np.rint((time - time.min()) / span * BINS * most).astype(int)
    spectra = (np.fft.rfft(np.bincount(bins, signal), PADDING * BINS * most)[: PADDING * most] for signal in signals)
    power = np.pad(sum(np.abs(spectrum[1:]) ** 2 for spectrum in spectra), 1) + 1e-300
    tops = 1 + np.flatnonzero((power[1:-1] >= power[:-2]) & (power[1:-1] >= power[2:]))
    tops = tops[np.argsort(-power[tops])[:PEAKS]]
    return 2 * np.pi * tops / PADDING / span, power[tops] / power[tops].sum()


class _Trial:
    """One guess, worked out for some entries and some rows. Arrays are [entry, row]."""

    def __init__(
        self, guess: Guess, values: dict[Array, np.ndarray], entries: np.ndarray, places: np.ndarray, rng: Rng
    ):
        array = guess.entry.array
        self.guess, self.rng, self.shape = guess, rng, (len(entries), len(places))
        self.values = values | {array: np.array(values[array])}
        self.values[array][tuple(entries.T)] = 1  # so that the part's value is what multiplies the parameter
        indices = all_indices(guess.path[0], guess.rest)
        self.at = {index: places + 1 for index in indices if index.is_unit}
        for index in ordered(indices - self.at.keys()):
            self.at[index] = 1 + rng.integers(int(evaluate(index.size, values)), size=len(places))
        for index, positions in zip(guess.entry.indices, entries.T):
            if isinstance(index, Index):
                self.at[index] = positions[:, None] + 1

    def of(self, expr: Expr) -> np.ndarray:
        return np.broadcast_to(evaluate(expr, self.values, self.at), self.shape)

    @cached_property
    def part(self) -> np.ndarray:
        return self.of(self.guess.path[0])

    def _between(self, low: float, high: float) -> np.ndarray:
        """Draws numbers of either sign, whose sizes are uniform on the log scale."""
        size = self.shape[0], 1
        return np.exp(self.rng.uniform(np.log(low), np.log(high), size)) * self.rng.choice([-1, 1], size)

    def _target(self, periodogram: tuple[np.ndarray, np.ndarray] | None, count: int) -> np.ndarray:
        """Draws the value that the part should come to."""
        guess, rng = self.guess, self.rng
        match guess.kind:
            case "place":
                rest = self.of(guess.rest)
                return -rest + _range(rest) * self._between(1e-3, 1) * (rng.random() < 0.3)
            case "height":
                largest = np.fmax.reduce(np.abs(self.part), 1, keepdims=True)
                return self._between(0.1, 4) * self.of(guess.rest) * self.part / largest
            case "balance":
                return self._between(0.3, 3) * self.of(guess.rest)
            case "rate":
                return self._between(0.03, 2)
            case "exponent":
                return self._between(0.3, 5)
            case "frequency" if periodogram and rng.random() < 0.8:
                return rng.choice(periodogram[0], (self.shape[0], 1), p=periodogram[1]) * self.part
            case "slope" | "frequency":
                return self._between(0.3, 30) * self.part / _range(self.part)
        degree = 2 if any(isinstance(node, Pow) and node.exp in (2, -2) for node in guess.path) else 1
        return self._between(0.3**degree, max(30, count / 8) ** degree)  # a peak may be only a few rows wide

    def options(self, periodogram: tuple[np.ndarray, np.ndarray] | None, count: int) -> np.ndarray:
        """Returns the parameter's value according to each row."""
        value, is_rate, is_log = self._target(periodogram, count), self.guess.kind == "rate", False
        for parent, part in zip(self.guess.path, self.guess.path[1:]):
            if isinstance(parent, Mul):
                factor = self.of(Mul(*(factor for factor in parent.args if factor != part)))
                if is_rate and not is_log:
                    factor = np.nanmean(np.abs(factor), 1, keepdims=True)
                # A covariate begins with no effect on a rate.
                value = np.where(is_rate and _range(factor) > 0, 0, value / factor)
            elif isinstance(parent, Add) and not is_rate:
                value = value - self.of(parent - part)
            elif isinstance(parent, Pow) and part == parent.base:
                value = np.abs(value) ** (1 / self.of(parent.exp))
            elif isinstance(parent, Pow | sympy.exp):
                value, is_log = np.log(np.abs(value)) / np.log(self.of(parent.base)), True
            elif isinstance(parent, Log):
                value = np.exp(value)
            elif isinstance(parent, Logistic):
                value = logit(np.abs(value))
        return np.broadcast_to(np.abs(value) if self.guess.entry.array.low >= 0 else value, self.shape)


def _range(table: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(table, 1, keepdims=True) - np.fmin.reduce(table, 1, keepdims=True)
