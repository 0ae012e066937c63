"""The kernels for linked normal latents, against full matrices."""

import numpy as np
import pytest
from helpers.sweeps import examples
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

from emdsl.numerics import sparse
from emdsl.numerics.kalman import Kalman
from emdsl.numerics.sparse import Link, Sparse


def crossed_design(rng, counts, sizes, rows):
    """Links, with the full precision that they add up to and each entry's place in it."""
    groups = [rng.permutation(np.arange(max(rows, *counts)) % count) for count in counts]
    loadings = [rng.normal(size=(size, len(groups[0]))) * (rng.random(len(groups[0])) < 0.9) for size in sizes]
    starts = np.cumsum([0, *np.multiply(counts, sizes)])
    design, links = np.zeros((len(groups[0]), starts[-1])), []
    for side, (members, count, size) in enumerate(zip(groups, counts, sizes)):
        design[np.arange(len(members)), starts[side] + np.arange(size)[:, None] * count + members] = loadings[side]
        blocks = np.einsum("in,jn,ng->ijg", loadings[side], loadings[side], np.eye(count)[members])
        links.append(Link((side, 0), (side, 0), blocks + np.eye(size)[..., None], np.arange(count), np.arange(count)))
    for a, b in zip(*np.triu_indices(len(counts), 1)):
        links.append(Link((a, 0), (b, 0), loadings[a][:, None] * loadings[b], groups[a], groups[b]))

    def along(side, members):
        return starts[side[0]] + np.arange(sizes[side[0]])[:, None] * counts[side[0]] + members

    places = [(along(link.left, link.left_groups)[:, None], along(link.right, link.right_groups)) for link in links]
    return links, design.T @ design + np.eye(starts[-1]), places


@examples(25)
@given(st.lists(st.tuples(st.integers(1, 160), st.integers(1, 2)), min_size=2, max_size=3), st.integers(1, 400))
def test_a_sparse_system_is_that_of_the_full_matrix(groupings, rows):
    rng = np.random.default_rng(rows)
    links, precision, places = crossed_design(rng, *zip(*groupings), rows)
    system, inverse = Sparse({}, *links), np.linalg.inv(precision)
    assert system.log_det == pytest.approx(np.linalg.slogdet(precision)[1])
    parts = [rng.normal(size=(size, count)) for count, size in groupings]
    solution = np.concatenate([part.ravel() for part in system.solve(*parts)])
    np.testing.assert_allclose(solution, inverse @ np.concatenate([part.ravel() for part in parts]), atol=1e-9)
    for block, at in zip(system.covariances(), places):
        np.testing.assert_allclose(block, inverse[at], atol=1e-9)


def test_a_thin_table_takes_several_stages_and_a_wide_product_several_parts(monkeypatch):
    monkeypatch.setattr(sparse, "MOST_HELD", 500)
    links, precision, places = crossed_design(np.random.default_rng(0), (400, 300, 200), (2, 1, 1), 600)
    system, inverse = Sparse({}, *links), np.linalg.inv(precision)
    assert len(system.layout.stages) > 2
    for block, at in zip(system.covariances(), places):
        np.testing.assert_allclose(block, inverse[at], atol=1e-9)


@examples(30)
@given(st.integers(1, 3), st.integers(1, 40), st.integers(0, 99))
def test_the_smoother_is_the_posterior_of_the_whole_path(size, count, seed):
    rng = np.random.default_rng(seed)
    first = np.r_[True, rng.random(count - 1) < 0.15]
    roots, vectors = rng.normal(size=(4, count, size, size)), rng.normal(size=(3, count, size, 1))
    start_variance, noise = roots[:2] @ roots[:2].mT + 0.1 * np.eye(size)
    information, transition = roots[2, ..., :1] @ roots[2, ..., :1].mT * (rng.random((count, 1, 1)) < 0.7), roots[3] / 2
    inputs = start_variance, vectors[0], noise, transition, vectors[1], information, vectors[2]
    smoother = Kalman(
        first, *(np.moveaxis(table, 0, -1) for table in inputs), np.eye(size)[..., None], *np.zeros((2, size, 1, 1))
    )

    opens = first[:, None, None]
    moves = np.eye(size * count) - np.roll(block_diag(*np.where(opens, 0, transition)), -size, 1)
    prior = moves.T @ block_diag(*np.linalg.inv(np.where(opens, start_variance, noise)))
    covariance = np.linalg.inv(prior @ moves + block_diag(*information))
    mean = covariance @ (prior @ np.where(opens, *vectors[:2]).ravel() + vectors[2].ravel())
    blocks, steps = covariance.reshape(count, size, count, size), np.arange(count)
    np.testing.assert_allclose(smoother.mean[:, 0].T.ravel(), mean, 1e-6, 1e-7)
    np.testing.assert_allclose(np.moveaxis(smoother.variance, -1, 0), blocks[steps, :, steps], 1e-6, 1e-7)
    np.testing.assert_allclose(np.moveaxis(smoother.cross, -1, 0)[1:], blocks[steps, :, steps - 1][1:], 1e-6, 1e-7)
