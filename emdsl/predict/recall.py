"""The numbers of the laws that a fit's groups take when they are recalled in another table."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.special import betaln, gammaln

from emdsl.algebra.evaluate import Values, evaluate
from emdsl.algebra.indices import refs
from emdsl.derive.joint import Continuous
from emdsl.derive.recall import Recalled, is_simplex
from emdsl.fit.record import Groups
from emdsl.predict.groups import moments_of, names_in, shapes_of
from emdsl.predict.posterior import Posterior
from emdsl.predict.slots import SLOT
from emdsl.rows.blocks import Arrays, Block

MOST_ROUNDS, HELD_WITHIN, LEAST_PRECISION = 10, 1e-6, 1e-3  # of `with_once_held`; the last two in units of the fit
IDLE = 0.5, 0.01  # a mean and a variance for a latent that a class does not use


def kept_for(plate: Recalled, kept: Sequence[Groups]) -> Groups | None:
    return next((g for g in kept if (g["per"], g["classes"], g["latents"]) == (plate.unit.of, *names_in(plate))), None)


def with_once_held(
    posterior_given: Callable[[Sequence[Groups]], Posterior], table: Recalled, groups: Sequence[Groups]
) -> Posterior:
    """Returns the posterior in which the table's real latents have the fit's moments, though the rows bear on them.

    What the rows tell of them is taken out of their law beforehand, as in expectation propagation. Under Laplace's
    approximation that depends on the law, so it is repeated. Rows that tell more than the fit did leave a wide law.
    """
    kept = kept_for(table, groups)
    assert kept
    others, posterior = [other for other in groups if other is not kept], posterior_given(groups)
    # In these coordinates the fit's law is the standard normal.
    origin, root = kept["means"][:, 0], np.linalg.cholesky(kept["covariances"][..., 0])
    precision, pull = np.eye(len(root)), np.zeros(len(root))
    for _ in range(MOST_ROUNDS):
        _, means, covariances = moments_of(posterior, table)
        mean = np.linalg.solve(root, means[:, 0] - origin)
        reached = root.T @ np.linalg.solve(covariances[..., 0], root)
        sizes, axes = np.linalg.eigh(precision + np.eye(len(root)) - reached)
        wanted = axes * sizes.clip(LEAST_PRECISION) @ axes.T
        if max(np.abs(mean).max(), np.abs(wanted - precision).max()) < HELD_WITHIN:
            break
        precision, pull = wanted, pull - reached @ mean
        means, covariances = origin + root @ np.linalg.solve(precision, pull), root @ np.linalg.solve(precision, root.T)
        posterior = posterior_given([*others, kept | {"means": means[:, None], "covariances": covariances[..., None]}])
    return posterior


def supplied(plates: Sequence[Recalled], groups: Sequence[Groups], known: Values, rows: Block) -> Arrays:
    """Returns the numbers of the recalled laws for the groups of these rows, by the names of their arrays."""
    tables = Arrays()
    for plate in plates:
        starts, kept = rows.per(plate.unit.of).starts, kept_for(plate, groups)
        shape, lengths = shapes_of(plate, known)
        slot = rows.cells.get(SLOT + plate.unit.of, np.full(len(rows), -1))[starts].astype(int)
        tables[plate.is_kept.array.name] = 1.0 * (slot >= 0) * (kept is not None)
        shares, means = np.ones((*shape, len(starts))), np.zeros((sum(lengths), *shape, len(starts)))
        covariances = means * means[:, None]
        shares = kept["shares"][..., slot] if kept else shares
        if kept and lengths:
            means, covariances = kept["means"][..., slot], kept["covariances"][..., slot]
        axes = {ref.array: ref.indices[:-1] for term in plate.terms() for ref in refs(term.body)}
        for name, table in _laws(plate, lengths, shares, means, covariances):
            array = plate.table(name).array
            sizes = (int(evaluate(axis.size, known)) for axis in axes.get(array, ()))
            tables[array.name] = np.ascontiguousarray(table).reshape(*sizes, -1)
    return tables


def _laws(
    plate: Recalled, lengths: list[int], shares: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    inner = tuple(at for at, latent in enumerate(plate.classes) if latent.plates == plate.plates)
    shares = np.maximum(shares, 1e-300)
    yield "log probability", np.log(shares / shares.sum(inner, keepdims=True))

    # With the entries last, NumPy solves for all groups and classes at once.
    means, covariances = np.moveaxis(means, 0, -1), np.moveaxis(covariances, (0, 1), (-2, -1))
    is_idle = ~(covariances.diagonal(0, -2, -1) > 1e-28 * means**2) | (shares < 1e-12)[..., None]
    covariances = np.where(is_idle[..., None] | is_idle[..., None, :], IDLE[1] * np.eye(sum(lengths)), covariances)
    entries = dict(zip(plate.continuous, np.split(np.arange(sum(lengths)), np.cumsum(lengths))))
    for at, latent in enumerate(plate.continuous):
        if latent.plates != plate.plates:
            continue
        if latent.is_real:
            earlier = {other: entries[other] for other in plate.continuous[:at] if other.is_real}
            yield from _normal(latent, entries[latent], earlier, means, covariances)
        else:
            mean, variance = means[..., entries[latent]], covariances.diagonal(0, -2, -1)[..., entries[latent]]
            yield from _bounded(latent, mean, variance, is_idle[..., entries[latent]])


def _leading(table: np.ndarray, *latents: Continuous) -> np.ndarray:
    """Moves the last axes, one for each latent, to the front."""
    return np.moveaxis(table, range(-len(latents), 0), range(len(latents)))


def _normal(
    latent: Continuous,
    entries: np.ndarray,
    earlier: dict[Continuous, np.ndarray],
    means: np.ndarray,
    covariances: np.ndarray,
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the regression of a real latent on the earlier ones."""
    name, given = latent.array.name, np.concatenate([entries[:0], *earlier.values()])
    across = covariances[..., given[:, None], entries]
    slopes = np.linalg.solve(covariances[..., given[:, None], given], across).mT
    left = covariances[..., entries[:, None], entries] - slopes @ across
    yield f"intercept of {name}", _leading(means[..., entries] - (slopes @ means[..., given, None])[..., 0], latent)
    yield f"precision of {name}", _leading(np.linalg.inv(left), latent, latent)
    yield f"constant of {name}", -np.linalg.slogdet(2 * np.pi * left)[1] / 2
    for other, places in earlier.items():
        yield f"slope of {name} on {other.array.name}", _leading(slopes[..., np.isin(given, places)], latent, other)


def _bounded(
    latent: Continuous, mean: np.ndarray, variance: np.ndarray, is_idle: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the coefficients of the gamma, beta or Dirichlet law that has these moments."""
    name, low, high = latent.array.name, latent.array.low, latent.array.high
    if math.isinf(width := high - low):
        distance = np.where(is_idle, IDLE[0], high - mean if math.isinf(low) else mean - low)
        shape, rate = distance**2 / variance, distance / variance
        powers, constant = [shape - 1, -rate], shape * np.log(rate) - gammaln(shape)
    else:
        share = np.where(is_idle, IDLE[0], (mean - low) / width)
        count = share * (1 - share) / np.where(is_idle, IDLE[1], variance / width**2) - 1
        a, b = share * count, (1 - share) * count
        powers, constant = [a - 1, b - 1], -betaln(a, b) - (count - 1) * np.log(width)
        if is_simplex(latent):
            powers, constant = powers[:1], gammaln(a.sum(-1, keepdims=True)) / a.shape[-1] - gammaln(a)
    yield f"constant of {name}", constant.sum(-1)
    yield from ((f"power {at} of {name}", _leading(power, latent)) for at, power in enumerate(powers))
