"""What a fit learnt of its groups: each one's posterior in a few numbers, under a digest of its label."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sympy import Expr, Mul, S

from emdsl.algebra.evaluate import Values, evaluate
from emdsl.algebra.nodes import Delta
from emdsl.algebra.plates import columns_of
from emdsl.algebra.symbols import ROW, TABLE, Array, Index
from emdsl.codegen.compiler import CompiledPosterior
from emdsl.data.binding import Bound
from emdsl.data.encoding.tally import MAX_KEPT_GROUPS
from emdsl.data.tables import labels
from emdsl.derive import marginals
from emdsl.derive.recall import Recalled, recalled
from emdsl.fit.record import Groups
from emdsl.language.laws import Tensor
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.posterior import Posterior
from emdsl.predict.surroundings import STEP, Surroundings, moved
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block, Totals
from emdsl.rows.datasets import Job
from emdsl.rows.threads import computing

MOST_NUMBERS = 5_000_000  # that a fit keeps of one grouping
MOST_SLOPED, MOST_SLOPES = 100, 200_000  # parameters, and slopes in all, up to which it keeps those too
SPELLING = 2**10  # digests that differ by less are of labels that differ only in case or spacing, as a rule
ONE_TABLE = {TABLE.of: [np.empty((0, 1))]}  # one group, with no label


class Moments(NamedTuple):
    """Each group's joint probabilities of the classes, and its means and covariances given those."""

    shares: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @property
    def centres(self) -> np.ndarray:
        """The shares and then the means, along the first axis."""
        return np.concatenate([self.shares[None], self.means])


def digests(columns: np.ndarray) -> np.ndarray:
    """Returns a whole number for each combination of labels [column, group]. A saved fit then names nobody."""

    def digest(texts: Sequence[str]) -> int:
        return int.from_bytes(hashlib.blake2b("\0".join(texts).encode(errors="replace"), digest_size=5).digest())

    def plain(label: str) -> str:
        return labels.folded(labels.shortest(label.removesuffix(" 00:00:00")))  # a date may be typed as a midnight

    spellings = (list(map(str, group)) for group in columns.T.tolist())
    return np.array([digest(list(map(plain, s))) * SPELLING + digest(s) % SPELLING for s in spellings], np.int64)


def names_in(plate: Recalled) -> tuple[list[str], list[str]]:
    """Returns the names of a plate's classes, and of its other latents."""
    return list(map(marginals.key, plate.classes)), [latent.array.name for latent in plate.continuous]


@computing()
def learnt_groups(fitted: FittedModel, bound: Bound) -> list[Groups]:
    """Makes a pass over the rows that were fitted, and one for each slope. Too large a grouping is left out."""
    if all(variable.unit == ROW for variable in fitted.model.inferred) or bound.tally.groups > MAX_KEPT_GROUPS:
        return []
    compiled, groups = fitted.posterior_of_table, list[Groups]()
    plates = [plate for plate in recalled(compiled.derivation.joint) if _is_small(plate, fitted.known, bound)]
    program, units = fitted.linked(compiled), [plate.unit.of for plate in plates]

    def moments_at(params: Params) -> list[Moments]:
        job = _OfGroups(program.backend, program.sizes, params, program.block_rows, compiled=compiled, units=units)
        totals = bound.data.total(job, 1)
        return [Moments(*(np.concatenate(parts, -1) for parts in zip(*totals[str(plate.plates)]))) for plate in plates]

    moments = moments_at(fitted.record.params) if plates else []
    for plate, (shares, means, covariances) in zip(plates, moments):
        keys = np.concatenate([digests(part) for part in (bound.tally.labels | ONE_TABLE)[plate.unit.of]])
        classes, latents = names_in(plate)
        groups.append(
            Groups(
                per=plate.unit.of,
                classes=classes,
                latents=latents,
                digests=keys.tolist(),
                shares=_rounded(shares, 9),
                means=_rounded(means, 13),
                covariances=_rounded(covariances, 11),
            )
        )
    for kept, slopes in zip(groups, _slopes(fitted, moments, moments_at)):
        kept["slopes"] = slopes
    return groups


def _slopes(
    fitted: FittedModel, moments: list[Moments], moments_at: Callable[[Params], list[Moments]]
) -> Iterator[Params]:
    """Yields how each plate's shares and means change with the parameters, if the fit has a covariance for those.

    A group's effect makes up for an error in the intercept, so the two must move together in a standard error.
    """
    record, numbers = fitted.record, sum(plate.centres.size for plate in moments)
    if not (0 < len(record.vcov) <= MOST_SLOPED and 0 < numbers * len(record.vcov) <= MOST_SLOPES):
        return
    around = Surroundings(fitted)
    ahead = [moments_at(moved(record.params, around.move(axis), STEP)) for axis in around.root]
    for at, plate in enumerate(moments if ahead else ()):
        along_axes = np.array([(later[at].centres - plate.centres) / STEP for later in ahead])
        by_entry = _rounded(np.tensordot(around.inverse.T, np.nan_to_num(along_axes), 1), 9)
        slopes = {name: np.zeros((*np.shape(value), *by_entry.shape[1:])) for name, value in record.params.items()}
        for (param, entry), slope in zip(around.entries, by_entry):
            slopes[param.name][entry] = slope
        yield slopes


def _is_small(plate: Recalled, known: Values, bound: Bound) -> bool:
    shape, lengths = shapes_of(plate, known)
    count = sum(part.shape[1] for part in (bound.tally.labels | ONE_TABLE)[plate.unit.of])
    return count * math.prod(shape) * (1 + sum(lengths) ** 2) <= MOST_NUMBERS


def _rounded(values: np.ndarray, digits: int) -> np.ndarray:
    """Keeps so many significant digits, so that a saved fit stays small."""
    return np.array([float(f"{value:.{digits}g}") for value in values.ravel().tolist()]).reshape(values.shape)


@dataclass(frozen=True, kw_only=True)
class _OfGroups(Job):
    """Its totals are lists, which add up to those of all the groups in their order."""

    compiled: CompiledPosterior
    units: list[str]  # the names of the plates that are wanted

    def on_block(self) -> Callable[[Block], Totals]:
        derivation, module = self.compiled.derivation, self.backend.load()
        plates = [plate for plate in recalled(derivation.joint) if plate.unit.of in self.units]

        def moments(rows: Block) -> Totals:
            posterior = Posterior(derivation, module, self.sizes, self.params, rows)
            return {str(plate.plates): [moments_of(posterior, plate)] for plate in plates}

        return moments


@np.errstate(all="ignore")
def moments_of(posterior: Posterior, plate: Recalled) -> Moments:
    starts, column = posterior.rows.per(plate.unit.of).starts, next(iter(columns_of(plate.plates)), None)
    values = [Index(f"#value {at}", latent.index.size) for at, latent in enumerate(plate.classes)]
    in_case = Mul(*(Delta(latent.index, value) for latent, value in zip(plate.classes, values)))

    def mean(formula: Expr, *axes: Index, extra: Values | None = None) -> np.ndarray:
        table = posterior.expect(Tensor(in_case * formula, (*axes, *values)), column, places=starts, extra=extra)
        return table if column else table[..., 0, :]

    def about_centre(at: int, letter: str) -> tuple[Expr, tuple[Index, ...]]:
        """Returns an entry less its centre. A product of two far from zero would lose their covariance."""
        entry, axes = plate.continuous[at].lettered(letter)
        return entry - _centre(at)[plate.continuous[at].place(axes)], axes

    def product(first: int, second: int) -> np.ndarray:
        (left, i), (right, j) = about_centre(first, "#i"), about_centre(second, "#j")
        return mean(left * right, *i, *j, extra=centres).reshape(len(parts[first]), len(parts[second]), *shares.shape)

    shares, count = mean(S.One), len(plate.continuous)
    if not count:
        return Moments(shares, np.empty((0, *shares.shape)), np.empty((0, 0, *shares.shape)))
    parts = [mean(latent.entry, *latent.axes).reshape(-1, *shares.shape) for latent in plate.continuous]
    centres = {_centre(at): part.reshape(len(part), -1).sum(1) / shares.sum() for at, part in enumerate(parts)}
    means = np.concatenate(parts) / shares
    products = [[product(first, second) for second in range(count)] for first in range(count)]
    gaps = (means.T - np.concatenate(list(centres.values()))).T
    covariances = np.concatenate([np.concatenate(row, 1) for row in products]) / shares - gaps[:, None] * gaps
    return Moments(shares, np.nan_to_num(means), np.nan_to_num(covariances, posinf=1e100))


def _centre(at: int) -> Array:
    return Array(f"#centre {at}", "posterior")


def shapes_of(plate: Recalled, known: Values) -> tuple[tuple[int, ...], list[int]]:
    """Returns the sizes of a plate's classes and columns, and the number of entries of each other latent."""
    axes = (*(latent.index for latent in plate.classes), *(index for index in plate.plates if not index.is_unit))
    lengths = [int(evaluate(latent.size, known)) for latent in plate.continuous]
    return tuple(int(evaluate(axis.size, known)) for axis in axes), lengths
