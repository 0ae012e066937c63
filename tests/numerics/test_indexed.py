"""Indexed arrays against the same with their zeros, and large matrices against their eigenvalues."""

import numpy as np
import pytest

from emdsl.data.columns.design import Design
from emdsl.numerics.indexed import Indexed, NeedsZeros, completed, staying_indexed
from emdsl.numerics.matrices import LARGE, diagonalised, solve
from emdsl.numerics.moments import moments

RNG, N, P = np.random.default_rng(0), 90, 9
G, Z = RNG.integers(1, 6, N), RNG.normal(size=N)
DESIGN = Design(sources=["g", "z"], terms=[[0], [1], [0, 1]], levels=[list("abcde"), None], unused=[[], []])
X = DESIGN.indexed(np.array([G, Z]))
PLAIN = np.vstack([np.arange(2, 6)[:, None] == G, Z, (np.arange(2, 6)[:, None] == G) * Z])
R, B = RNG.random((2, N)), RNG.normal(size=(2, P))
ALONG = np.stack([np.eye(P, 30, 3) * B[0, :, None] + np.eye(P, 30, 20), np.eye(P, 30, 11)])  # [2, P, direction]


def curvature(change):
    return np.einsum("...in,...jn->...ij", R[:, None] * change, change)


OPERATIONS = [
    lambda x, along: B @ x,
    lambda x, along: x @ Z,
    lambda x, along: np.einsum("kn,pn->pk", R, -x / 2),
    lambda x, along: np.tensordot(x, R, ([1], [1])),
    lambda x, along: (B[:, :, None] * x).sum(1),
    lambda x, along: np.where(Z > 0, x, 0.0)[:, 5:40:3],
    lambda x, along: x[None, ..., Z > 0],
    lambda x, along: x[5],
    lambda x, along: x[np.array([[0], [4], [-1]]), np.arange(7)],
    lambda x, along: x - 3.0 * (np.arange(P) == 4)[:, None],
    lambda x, along: np.concatenate([x, x[:, :1], x[:, 3:9]], -1),
    lambda x, along: curvature(along.mT @ x + along[:, 0][:, :, None] * Z),
    lambda x, along: curvature(along.mT @ PLAIN - along.mT.take(G, -1)),
    lambda x, along: np.einsum("kdn,kn->dk", along.mT @ x, R).T + along[:, 1],
    lambda x, along: along[0, 2][:, None] * along[1, 3] + np.ones((30, 30)),
]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_products_and_subscripts_need_no_zeros(operation):
    with staying_indexed(N):
        result = completed(operation(X, Indexed.of(ALONG)))
    np.testing.assert_allclose(result, operation(PLAIN, ALONG), atol=1e-12, strict=True)


@pytest.mark.parametrize(
    "operation", [np.exp, lambda x: x + 1, lambda x: x[2:5], lambda x: x.mean(1), lambda x: np.vstack([x])]
)
def test_other_operations_get_the_zeros_unless_that_is_forbidden(operation):
    np.testing.assert_allclose(operation(X), operation(PLAIN))
    with pytest.raises(NeedsZeros), staying_indexed(N):
        operation(X)


def test_a_row_that_lacks_a_source_lacks_every_column():
    x = DESIGN.indexed(np.array([[2, np.nan, 3], [1, 1, np.nan]]))
    assert (np.isnan(x) == [False, True, True]).all() and (np.isnan(np.asarray(x)) == np.isnan(x)).all()


@pytest.mark.parametrize("weight", [R[0], (G == 2) + 1e-12])
def test_moments_keep_their_digits(weight):
    far = np.where(np.arange(P) == 4, 1e8, 0)[:, None]
    scatter = moments(weight[None], X + far).scatters[0]
    expected = np.cov(PLAIN, aweights=weight, bias=True) * weight.sum()
    np.testing.assert_allclose(scatter.diagonal(), expected.diagonal(), rtol=1e-6)
    np.testing.assert_allclose(scatter, expected, atol=1e-6)


def test_a_large_singular_system_gets_the_shortest_solution():
    root = RNG.normal(size=(LARGE + 10, 2 * LARGE))
    root[7], root[-1] = root[1] - root[2], root[10:100].sum(0)
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    matrix, vector = root @ root.T, root @ RNG.normal(size=2 * LARGE)
    values, vectors = diagonalised(matrix)
    np.testing.assert_allclose(vectors.T @ matrix @ vectors, np.diag(values), atol=1e-10)
    assert (values < 1e-13).sum() == 2
    np.testing.assert_allclose(solve(matrix, vector), np.linalg.pinv(matrix, 1e-10) @ vector, atol=1e-8)
