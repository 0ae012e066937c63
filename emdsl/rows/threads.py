"""What the fits of one process share: a pool of threads, and the number of threads that BLAS may use."""

import functools
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from threadpoolctl import ThreadpoolController


@functools.cache
def pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "emdsl")


class _Keeper(threading.Thread):
    """Holds BLAS to one thread until it is told to stop.

    A limit on the whole process must outlast the fit that asked for it, yet only the thread that set it can lift it.
    """

    def __init__(self, blas: ThreadpoolController) -> None:
        super().__init__(name="emdsl", daemon=True)
        self.blas, self.is_holding, self.may_stop = blas, threading.Event(), threading.Event()

    def run(self) -> None:
        with self.blas.limit(limits=1):
            self.is_holding.set()
            self.may_stop.wait()


class _SharedLimit:
    """A limit on BLAS's threads that the first fit to begin sets, and the last to end lifts."""

    def __init__(self) -> None:
        self.lock, self.fits = threading.Lock(), 0

    @contextmanager
    def held(self, blas: ThreadpoolController) -> Iterator[None]:
        with self.lock:
            if not self.fits:
                self.keeper = _Keeper(blas)
                self.keeper.start()
            self.fits += 1
        try:
            self.keeper.is_holding.wait()
            yield
        finally:
            with self.lock:
                self.fits -= 1
                if not self.fits:
                    self.keeper.may_stop.set()
                    self.keeper.join()


_shared_limit = _SharedLimit()


@functools.lru_cache(maxsize=1)
def _blas(modules: int) -> ThreadpoolController:
    """Finds the libraries. That takes milliseconds, so it is done again only after an import, which may bring one."""
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _keep_freed_arrays() -> None:
    """Once it has freed this, glibc keeps arrays of up to that size for reuse, and does not map each one anew."""
    np.empty(31 * 2**20, np.uint8)


@contextmanager
def computing() -> Iterator[None]:
    _keep_freed_arrays()
    # Blocks are too small for BLAS to share out, so each of our threads takes whole blocks.
    # Some builds have one limit for the process, and others one for each thread.
    blas = _blas(len(sys.modules))
    with np.errstate(all="ignore"), _shared_limit.held(blas), blas.limit(limits=1):
        yield


def _begin_anew() -> None:
    """Resets a forked child, which has none of its parent's other threads and would wait for them for ever."""
    global _shared_limit
    _shared_limit = _SharedLimit()
    pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_begin_anew)
