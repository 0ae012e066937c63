"""Fits beside other threads, and in forked processes."""

import itertools
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from helpers.world import DATA, EVERY_MODEL, bundled, parsed
from threadpoolctl import threadpool_info, threadpool_limits

import emdsl

PATIENCE = 60  # seconds, after which a hang becomes a failure
NORMAL = "param m : real\nobserved y ~ Normal(m, sd=1)"
Y = np.random.default_rng(0).normal(3, 1, 200_000)  # several blocks, so that threads share them

forks = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")


def in_a_fork(function):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function).get(PATIENCE)


def threaded_mean():
    return parsed(NORMAL).fit(Y, threads=2, restarts=1).params["m"]


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def set_blas_threads(count):
    """In a thread that ends, since no other may change the limit while the one that set it lives."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threadpool_limits, count, "blas").result()


@pytest.fixture
def three_blas_threads():
    before = max(blas_threads(), default=1)
    set_blas_threads(3)
    if blas_threads() != {3}:
        pytest.skip("this BLAS has no limit for the whole process")
    yield
    set_blas_threads(before)


@contextmanager
def fit_under_way():
    """Holds a fit in another thread halfway. Gives a function that lets it end."""
    statuses, reached, released = [], threading.Event(), threading.Event()
    parsed(NORMAL).fit(Y[:50], progress=statuses.append)
    passes = itertools.count()

    def progress(status):
        if next(passes) == len(statuses) // 2:
            reached.set()
            released.wait()

    def end():
        released.set()
        fit.result(PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(parsed(NORMAL).fit, Y[:50], progress=progress)
        try:
            assert reached.wait(PATIENCE)
            yield end
        finally:
            end()


@forks
def test_a_fork_fits_in_threads_after_its_parent_has():
    assert [threaded_mean(), in_a_fork(threaded_mean), threaded_mean()] == pytest.approx([Y.mean()] * 3)


@forks
def test_a_fork_fits_while_its_parent_does():
    with fit_under_way():
        assert in_a_fork(threaded_mean) == pytest.approx(Y.mean())


def test_blas_gets_its_threads_back_when_the_last_fit_ends(three_blas_threads):
    with fit_under_way() as end_first, fit_under_way() as end_second:
        end_first()
        assert blas_threads() == {1}
        end_second()
        assert blas_threads() == {3}


def test_a_fit_within_the_callers_own_limit():
    seen = []
    with threadpool_limits(3, "blas"):
        before = blas_threads()
        parsed(NORMAL).fit(Y[:50], progress=lambda status: seen.append(blas_threads()))
        assert seen[-1] <= {1} and blas_threads() == before


def test_blas_gets_its_threads_back_after_a_failed_fit(three_blas_threads):
    with pytest.raises(emdsl.Error, match="collapsed"):
        bundled("normal_mixture").fit([1.0] * 9, restarts=1)
    assert blas_threads() == {3}


@pytest.mark.parametrize("names", [["gaussian_mixture"] * 3, ["gaussian_mixture", "t_mixture", "ppca"]])
@pytest.mark.slow
def test_concurrent_fits_equal_serial_ones(names):
    # Each text is new, so that the threads also compile the models together.
    models = {name: emdsl.parse(f"{EVERY_MODEL[name]}# among {names}") for name in names}

    def fit(name, seed):
        rows = np.loadtxt(DATA / "faithful.csv", delimiter=",", skiprows=1)[seed::3]
        rows = np.c_[rows, np.random.default_rng(seed).normal(size=(len(rows), 2))]
        return models[name].fit(rows, seed=seed, restarts=2, se=True).to_dict()

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(fit, names, range(3)))
    assert together == list(map(fit, names, range(3)))
