"""Stacks of matrices against LAPACK, which takes them one at a time."""

import numpy as np
import pytest
from pytest import approx

from emdsl.numerics import matrices


@pytest.mark.parametrize("size", [1, 2, 5, 8, 9])
@pytest.mark.parametrize("stack", [(), (3,), (250,), (20, 15)])
def test_inverses_and_determinants_are_lapacks(stack, size):
    roots = np.random.default_rng(size).normal(size=(*stack, size, size + 2))
    matrix = roots @ roots.mT
    assert np.allclose(matrices.inverse(matrix), np.linalg.inv(matrix), rtol=1e-9)
    assert matrices.log_det(matrix) == approx(np.linalg.slogdet(matrix)[1])


def test_one_matrix_among_many_that_is_not_positive_definite_raises():
    stack = np.tile(np.eye(2), (300, 1, 1))
    stack[17] = [[1, 2], [2, 1]]
    with pytest.raises(np.linalg.LinAlgError):
        matrices.inverse(stack)
