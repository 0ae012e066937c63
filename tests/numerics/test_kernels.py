"""The runtime's kernels against plain ways of getting the same numbers."""

import itertools

import mpmath
import numpy as np
import pytest
from helpers.sweeps import examples
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from emdsl.numerics.chains import SCALED, Chain, filtered_states
from emdsl.numerics.functions import falling_root, log_bessel, log_rising
from emdsl.numerics.moments import Products, Squares

seeds = st.integers(0, 10**6)


def step_by_step(log_joint, log_moves, first):
    count = len(first)
    ahead, behind, best = (np.zeros_like(log_joint) for _ in range(3))
    for n in range(count):
        for table, total in ((ahead, logsumexp), (best, np.max)):
            moves = 0 if first[n] else log_moves
            table[:, n] = log_joint[:, n] + (total(table[:, n - 1, None] + moves, axis=0) if n else 0)
    for n in reversed(range(count - 1)):
        behind[:, n] = logsumexp(
            (0 if first[n + 1] else log_moves) + np.atleast_2d(log_joint[:, n + 1] + behind[:, n + 1]), 1
        )
    loglik = logsumexp(ahead[:, -1])
    steps = [ahead[:, n - 1, None] + log_moves + log_joint[:, n] + behind[:, n] for n in range(count) if not first[n]]
    so_far, counts = logsumexp(ahead, 0), sum(np.exp(s - loglik) for s in steps)
    return (
        np.diff(so_far, prepend=0),
        np.exp(ahead - so_far),
        np.exp(ahead + behind - loglik),
        counts,
        best[:, -1].max(),
    )


def check_chain(log_joint, moves, first):
    """Returns the chain, once it has been found to agree with the recursions in logs."""
    with np.errstate(all="ignore"):
        evidence, filtered, smoothed, counts, best = step_by_step(log_joint, np.log(moves), first)
        chain = Chain(log_joint, np.log(moves + 1e-308)[..., None], first, None)
        path = chain.path() - 1
        along = log_joint[path, range(len(first))].sum() + np.log(moves[path[:-1], path[1:]])[~first[1:]].sum()
        assert np.allclose(chain.moves(), counts) and np.allclose(chain.pairs().sum(-1), counts)
        assert not chain.moves()[moves == 0].any()
    assert np.allclose(chain.evidence, evidence)
    assert np.allclose(chain.states, smoothed) and np.allclose(filtered_states(chain), filtered)
    assert along == pytest.approx(best)
    return chain


@examples(60)
@given(seeds, st.sampled_from([1, 2, 3, 4, 7, 14]), st.integers(1, 150), st.booleans(), st.sampled_from([1, 10, 300]))
def test_forward_backward_in_chunks_is_that_step_by_step(seed, states, count, left_to_right, sharpness):
    rng = np.random.default_rng(seed)
    moves = rng.dirichlet(np.ones(states), states)
    moves = np.triu(moves) / np.triu(moves).sum(1, keepdims=True) if left_to_right else moves
    check_chain(sharpness * rng.normal(size=(states, count)), moves, np.r_[True, rng.random(count - 1) < 0.1])


@pytest.mark.parametrize("leaving", [0.5, 0.02, 1e-9])
def test_a_chain_of_many_states_is_right_however_slowly_it_forgets(leaving):
    log_joint = 0.1 * np.random.default_rng(0).normal(size=(6, 500))
    check_chain(log_joint, (1 - leaving) * np.eye(6) + leaving / 6, np.arange(500) == 0)


@pytest.mark.parametrize("tiny", [0, 1e-200, 1e-36])
@pytest.mark.parametrize("steps_astray, is_scaled", [(0, True), (2, False), (20, False)])
def test_tiny_transitions_are_scaled_only_if_no_step_needs_them(tiny, steps_astray, is_scaled):
    """The states go round. Two steps in an earlier state would mislead the filter alone, and twenty the posterior."""
    moves = 0.9 * np.eye(14) + 0.1 * np.roll(np.eye(14), 1, 1) + tiny
    states = np.arange(600) // 40 % 14
    states[290 : 290 + steps_astray] = 0
    log_joint = np.where(np.arange(14)[:, None] == states, 0, -45.0)
    assert (check_chain(log_joint, moves, np.arange(600) == 0).ring is SCALED) == is_scaled


def test_a_state_that_cannot_be_reached_has_no_weight():
    moves = np.c_[np.full((7, 6), 1 / 6), np.zeros(7)]
    log_joint = np.random.default_rng(0).normal(size=(7, 200))
    log_joint[6, 0] = -np.inf
    assert not check_chain(log_joint, moves, np.arange(200) == 0).states[6].any()


@pytest.mark.parametrize("offset, apart", list(itertools.product([0, 1e9], [1, 1e7])))
def test_moments_and_distances_are_accurate_far_from_zero(offset, apart):
    rng = np.random.default_rng(0)
    labels, centres = rng.integers(3, size=6000), offset + apart * rng.normal(size=(3, 2))
    x = (centres[labels] + rng.normal(size=(6000, 2))).T
    weight, root = 1.0 * (labels == np.arange(3)[:, None]), np.tril(rng.normal(size=(3, 2, 2)))
    scatters = np.array([np.cov(x[:, labels == k] - centres[k, :, None], ddof=0) * weight[k].sum() for k in range(3)])
    for kind, wanted in ((Products, scatters), (Squares, scatters.diagonal(0, 1, 2)[..., None, None])):
        pooled = kind(x[:, :4000]).moments(weight[:, :4000]) + kind(x[:, 4000:]).moments(weight[:, 4000:])
        assert np.allclose(pooled.scatters[0], wanted, rtol=1e-6, atol=1e-3)
    residual = x - centres[..., None]
    assert np.allclose(Products(x).distance(centres, root), ((root @ residual) ** 2).sum(1), 1e-9, 1e-8)
    assert np.allclose(
        Squares(x).distance(centres, root[:, 1] ** 2), ((root[:, 1, :, None] * residual) ** 2).sum(1), 1e-9, 1e-8
    )


@pytest.mark.parametrize("a", [0.1, 99.0, 101.0, 1e6, 1e13])
def test_special_functions_keep_their_digits(a):
    with mpmath.workdps(50):
        assert log_rising(np.float64(a), 2.5) == pytest.approx(float(mpmath.log(mpmath.rf(a, 2.5))), rel=1e-12)
        assert log_bessel(1, np.float64(a)) == pytest.approx(float(mpmath.log(mpmath.besseli(1, a))), rel=1e-13)
    assert falling_root(np.float64(-1e-30), np.float64(-2), np.float64(a)) == pytest.approx(a / 2)
