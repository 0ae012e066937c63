"""The time of one EM pass beside the peers': python benchmarks/passes.py [--alone] [--nearby] [WORKLOAD ...]

Everyone gets float64, the same data and start, and all cores. A pass is the difference between a short and a long run
divided by the difference in iterations, so that set-up is left out for all; runs take turns, and the best of five
counts. Everyone's estimates after the same iterations are compared with the fast back end's by their log-likelihood.
"""

import argparse
import time
from functools import partial

import numpy as np
import peers
from threadpoolctl import threadpool_limits
from workloads import WORKLOADS

SHORT, LONG = 1, 5
SECONDS = 1.5  # of emdsl's long run, so that its passes stand out from its set-up


def product_rate():
    """Multiply-adds a second of one large matrix product, on all cores."""
    a = np.random.default_rng(0).normal(size=(2000, 2000))
    with threadpool_limits(None):
        return 2000**3 / min(peers.timed(lambda: a @ a) for _ in range(4))


def measure(job, rivals, rounds):
    """Each one's seconds a pass, and how far its log-likelihood is from the fast back end's."""
    model = job.loaded()

    def ours(backend, iterations):
        options = {"restarts": 1, "accelerate": False, "tol": 0, "max_iter": iterations}
        began, fit = time.perf_counter(), model.fit(job.data, init=job.start, backend=backend, **options)
        assert (fit.backend, fit.iterations) == (backend, iterations)
        return time.perf_counter() - began, fit

    def loglik_at(params):
        module, rows = {}, job.data if job.data.shape[1] > 1 else job.data[:, 0]
        exec(model.source(), module)
        return module["fit"]({"x": rows}, params, max_iter=0)[1]

    runs, logliks = {}, {}
    for backend in ("fast", "numpy"):
        logliks[backend] = ours(backend, LONG)[1].loglik
        guess = (ours(backend, 21)[0] - ours(backend, SHORT)[0]) / 20
        runs[backend] = partial(ours, backend), max(10, int(SECONDS / max(guess, 0.002)))
    for peer in rivals:
        try:
            logliks[peer.__name__] = loglik_at(peer(job.data, job.start, LONG)[1])
            runs[peer.__name__] = partial(peer, job.data, job.start), LONG
        except ImportError:
            print(f"{peer.__name__} is not installed")
    times, others = {who: [] for who in runs}, list(runs)[2:]

    def a_pass(who):
        short, long = np.min(times[who], 0)
        return (long - short) / (runs[who][1] - SHORT)

    for turn in range(rounds):
        for who, (run, long) in runs.items():
            if not turn or who not in others or a_pass(who) < 1.8 * min(map(a_pass, others)):  # the far slower run once
                times[who].append([run(SHORT)[0], run(long)[0]])
    return {who: (a_pass(who), abs(logliks[who] / logliks["fast"] - 1)) for who in runs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--alone", action="store_true", help="without the peers")
    parser.add_argument("--nearby", action="store_true", help="the other sizes, and not the main one")
    parser.add_argument("--without", metavar="PEER", action="append", default=[], help="leave this peer out")
    parser.add_argument("--rounds", type=int, default=5, help="of which the best counts")
    asked, rate = parser.parse_args(), product_rate()
    print(f"matrix product: {2 * rate / 1e9:.0f} GFLOP/s")
    for name in asked.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        rivals = [peer for peer in workload.rivals if peer.__name__ not in asked.without]
        for size in workload.sizes[1:] if asked.nearby else workload.sizes[:1]:
            job = workload.make(np.random.default_rng(0), **size)
            timings = measure(job, [] if asked.alone else rivals, asked.rounds)
            mine = timings.pop("fast")[0]
            share = f" ({job.products / mine / rate:.0%} of the product rate)" if job.products else ""
            print(f"{name}, {size}: fast {1000 * mine:.3g} ms{share}")
            for who, (seconds, gap) in timings.items():
                ratio = f"{1000 * seconds:.4g} ms, {seconds / mine:.1f}x"
                print(f"    {who}: {ratio}; log-likelihoods differ by {gap:.0e}", flush=True)
