"""The time of one EM pass beside the peers': python benchmarks/passes.py [WORKLOAD ...]

Everyone gets float64, the same data and start, and all cores. A pass is the difference between a short and a long run
divided by the difference in iterations, so that set-up is left out for all; runs take turns, and the best of five
counts. A peer's estimates after the long run are compared with emdsl's by their log-likelihood.
"""

import sys
import time
from functools import partial

import numpy as np
import peers
from threadpoolctl import threadpool_limits

import emdsl


def clusters(n, d, k, rng):
    centres = rng.normal(0, 6 / d**0.5, (k, d))
    return centres[rng.integers(k, size=n)] + rng.normal(size=(n, d)), centres + rng.normal(0, 0.3 / d**0.5, (k, d))


def normal(model, n, d, k):
    def make(rng):
        x, mu = clusters(n, d, k, rng)
        start = {
            "gaussian_mixture": {"mu": mu, "Sigma": np.tile(np.eye(d), (k, 1, 1))},
            "gaussian_diag": {"mu": mu, "sigma2": np.ones((k, d))},
            "normal_mixture": {"mu": mu[:, 0], "sigma": np.ones(k)},
        }[model]
        return model, x, {"pi": np.full(k, 1 / k), **start}

    return make, [peers.scikit_learn, peers.pomegranate, peers.mclust]


def bernoulli(rng):
    mu = rng.uniform(0.2, 0.4, (10, 784))
    x = 1.0 * (rng.random((60_000, 784)) < mu[rng.integers(10, size=60_000)])
    return "bernoulli_mixture", x, {"pi": np.full(10, 0.1), "mu": 0.5 * mu + 0.15}


def heavy_tails(rng):
    centres = rng.normal(0, 3, (4, 4))
    x = centres[rng.integers(4, size=200_000)] + rng.normal(size=(200_000, 4)) / np.sqrt(
        rng.gamma(3, 1 / 3, (200_000, 1))
    )
    return (
        "t_mixture",
        x,
        {"pi": np.full(4, 0.25), "mu": centres + 0.2, "Sigma": np.tile(np.eye(4), (4, 1, 1)), "nu": np.full(4, 4.0)},
    )


def answers(rng):
    p = rng.dirichlet([2, 2, 2], (4, 7))
    x = 1.0 + (rng.random((10**6, 7, 1)) > p.cumsum(-1)[rng.integers(4, size=10**6)][..., :2]).sum(-1)
    return "latent_class", x, {"pi": np.full(4, 0.25), "p": (p + 1 / 3) / 2}


def chain(rng):
    states = np.cumsum(rng.random(10**6) < 0.05) % 3
    start = {
        "start": np.full(3, 1 / 3),
        "A": 0.7 * np.eye(3) + 0.1,
        "mu": np.array([-0.5, 2.5, 3.5]),
        "sigma2": np.ones(3),
    }
    return "normal_hmm", (2.0 * states + rng.normal(size=10**6))[:, None], start


WORKLOADS = {
    "full-8": normal("gaussian_mixture", 500_000, 8, 8),
    "full-32": normal("gaussian_mixture", 100_000, 32, 16),
    "full-200": normal("gaussian_mixture", 20_000, 200, 5),
    "diagonal": normal("gaussian_diag", 500_000, 16, 8),
    "one-dimension": normal("normal_mixture", 2_000_000, 1, 3),
    "bernoulli": (bernoulli, [peers.stepmix, peers.pomegranate]),
    "t-mixture": (heavy_tails, [peers.studenttmixture]),
    "latent-classes": (answers, [peers.stepmix, peers.pomegranate]),
    "chain": (chain, [peers.hmmlearn]),
}
SHORT, LONG, ROUNDS = 1, 5, 5


def product_rate():
    """Floating-point operations a second of one large matrix product, on all cores."""
    a = np.random.default_rng(0).normal(size=(2000, 2000))
    with threadpool_limits(None):
        return 2 * 2000**3 / min(peers.timed(lambda: a @ a) for _ in range(4))


def measure(name, rate, with_peers):
    make, rivals = WORKLOADS[name]
    model_name, x, start = make(np.random.default_rng(0))
    model = emdsl.load(model_name, K=len(next(iter(start.values()))))

    def ours(iterations, init=start):
        began = time.perf_counter()
        fit = model.fit(x, init=init, restarts=1, accelerate=False, tol=0, max_iter=iterations)
        return time.perf_counter() - began, fit

    def loglik_at(params):
        module, rows = {}, x if x.shape[1] > 1 else x[:, 0]
        exec(model.source(), module)
        return module["fit"]({"x": rows}, params, max_iter=0)[1]

    wanted, gaps = ours(LONG)[1].loglik, {}
    runs = {"emdsl": (ours, 2000 if name == "latent-classes" else 16)}
    for peer in rivals if with_peers else ():
        try:
            gaps[peer.__name__] = abs(loglik_at(peer(x, start, LONG)[1]) / wanted - 1)
            runs[peer.__name__] = partial(peer, x, start), LONG
        except ImportError:
            print(f"{peer.__name__} is not installed")
    times = {who: [] for who in runs}

    def a_pass(who):
        short, long = np.min(times[who], 0)
        return (long - short) / (runs[who][1] - SHORT)

    for turn in range(ROUNDS):
        for who, (run, long) in runs.items():
            if not turn or who == "emdsl" or a_pass(who) < 1.8 * min(map(a_pass, gaps)):  # the far slower run once
                times[who].append([run(SHORT)[0], run(long)[0]])
    mine = a_pass("emdsl")
    line = f"{name}: emdsl {1000 * mine:.3g} ms"
    if name.startswith("full"):  # a quadratic form and a scatter for each row and class, each using symmetry
        operations = 2 * len(x) * len(start["pi"]) * (x.shape[1] + 1) * (x.shape[1] + 2)
        line += f" ({operations / mine / rate:.0%} of the product rate)"
    print(line)
    for who, gap in gaps.items():
        ratio = f"{1000 * a_pass(who):.0f} ms, {a_pass(who) / mine:.1f}x"
        print(f"    {who}: {ratio}; log-likelihoods differ by {gap:.0e}", flush=True)


if __name__ == "__main__":
    rate = product_rate()
    print(f"matrix product: {rate / 1e9:.0f} GFLOP/s")
    for workload in [name for name in sys.argv[1:] if name != "--alone"] or WORKLOADS:
        measure(workload, rate, "--alone" not in sys.argv)
