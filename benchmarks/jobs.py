"""Whole jobs: python benchmarks/jobs.py [maximum restarts small compile groups stream shuffle]"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import timed
from workloads import clusters

import emdsl

DATA = Path(__file__).parents[1] / "tests" / "tables"
EMDSL = [sys.executable, "-m", "emdsl"]


def maximum():
    """Overlapping classes: the time to come within 0.001 of the maximum."""
    from sklearn.mixture import GaussianMixture

    rng = np.random.default_rng(0)
    x, model = np.r_[rng.normal(0, 1, 160_000), rng.normal(2, 1, 40_000)], emdsl.load("normal_mixture")
    model.source()
    began, fit = time.perf_counter(), model.fit(x)
    mine = time.perf_counter() - began
    # scikit-learn runs once to find how many iterations it needs, and is then timed for just those.
    long = GaussianMixture(2, tol=1e-12, reg_covar=0, max_iter=5000, random_state=0).fit(x[:, None])
    needed = int(np.argmax(np.array(long.lower_bounds_) * len(x) > fit.loglik - 1e-3))
    theirs = timed(lambda: GaussianMixture(2, tol=0, reg_covar=0, max_iter=needed, random_state=0).fit(x[:, None]))
    print(
        f"maximum: emdsl {mine:.2f} s with its default starts; scikit-learn {theirs:.1f} s in {needed} "
        f"iterations; {theirs / mine:.0f}x"
    )
    print(f"    emdsl's log-likelihood is {fit.loglik - long.lower_bound_ * len(x):+.1e} above scikit-learn's last")
    deaths = emdsl.load("poisson_mixture").fit(
        DATA / "deaths.csv", weights="count", init={"pi": [0.3, 0.7], "lambda": [1, 2.5]}, restarts=1
    )
    print(f"    deaths: {deaths.passes} passes")


def restarts():
    x, model = clusters(500_000, 8, 8, np.random.default_rng(0))[0], emdsl.load("gaussian_mixture", K=8)
    model.source()
    one, default = timed(lambda: model.fit(x, restarts=1)), timed(lambda: model.fit(x))
    print(f"restarts: one start {one:.2f} s; the default {default:.2f} s; {default / one:.2f}x")


def small():
    path = DATA / "faithful.csv"
    script = (
        "import pandas, sklearn.mixture as m; print(m.GaussianMixture(2, "
        f"n_init=10).fit(pandas.read_csv({str(path)!r})).means_)"
    )
    commands = [*EMDSL, "fit", "gaussian_mixture", str(path)], [sys.executable, "-c", script]
    runs = [[timed(lambda c=c: subprocess.run(c, capture_output=True, check=True)) for c in commands] for _ in range(9)]
    mine, theirs = np.median(runs, 0)
    print(f"small: emdsl {mine:.2f} s; a scikit-learn script {theirs:.2f} s; {mine / theirs:.2f}x (medians of 9)")


def compile_():
    script = (
        "import emdsl, sys, time; load = emdsl.load; t = time.perf_counter(); load(sys.argv[1]).source(); "
        "print(time.perf_counter() - t)"
    )
    names = [path.stem for path in (Path(__file__).parents[1] / "models").glob("*.em")]
    seconds = {name: float(subprocess.check_output([sys.executable, "-c", script, name])) for name in names}
    slowest = max(seconds, key=seconds.get)
    print(f"compile: the slowest of {len(names)} models is {slowest}, {seconds[slowest]:.2f} s in a fresh process")


def groups():
    model, rng = emdsl.load("random_intercept"), np.random.default_rng(0)
    model.source()
    for count in (10_000, 100_000, 1_000_000):
        batch = rng.integers(count, size=10 * count)
        data = {"batch": batch, "y": rng.normal(size=count)[batch] + rng.normal(size=len(batch))}
        seconds = timed(lambda data=data: model.fit(data))
        print(
            f"groups: {count:,} groups, {len(batch):,} rows: {seconds:.2f} s, {1e6 * seconds / len(batch):.2f} µs a row"
        )


def streamed(title, tables, *arguments):
    """Writes the tables to one file, and fits it in a process of its own."""
    import pyarrow as pa
    from pyarrow import parquet

    peak = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, "
        "capture_output=True); print(resource.getrusage(-1).ru_maxrss)"
    )
    with tempfile.TemporaryDirectory() as folder:
        path, first = Path(folder, "rows.parquet"), pa.table(next(tables))
        with parquet.ParquetWriter(path, first.schema) as writer:
            for table in itertools.chain([first], map(pa.table, tables)):
                writer.write_table(table)
        began = time.perf_counter()
        kilobytes = int(subprocess.check_output([sys.executable, "-c", peak, *EMDSL, "fit", *arguments, path]))
        print(f"{title}: {time.perf_counter() - began:.1f} s, {kilobytes / 1000:.0f} MB at the peak")


def stream():
    rng = np.random.default_rng(0)
    for millions in (5, 50):
        rows = (rng.normal(size=(4, 10**6)) + 2.5 * np.eye(4)[:, rng.integers(3, size=10**6)] for _ in range(millions))
        tables = (dict(zip("abcd", x)) for x in rows)
        streamed(f"stream: {millions} million rows", tables, "--set", "K=3", "gaussian_mixture")


def shuffle():
    """Groups of about ten rows, which are scattered over the whole file."""
    rng = np.random.default_rng(0)
    for millions in (6, 24):
        effects = rng.normal(size=millions * 10**5)
        batches = (rng.integers(len(effects), size=10**6) for _ in range(millions))
        tables = ({"batch": batch, "y": effects[batch] + rng.normal(size=10**6)} for batch in batches)
        streamed(f"shuffle: {millions} million rows", tables, "random_intercept")


if __name__ == "__main__":
    jobs = {job.__name__.rstrip("_"): job for job in (maximum, restarts, small, compile_, groups, stream, shuffle)}
    for name in sys.argv[1:] or jobs:
        jobs[name]()
