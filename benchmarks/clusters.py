"""The 14 covariance structures with 1 to 9 classes, by emdsl and by mclust. Needs R with mclust.

    python benchmarks/clusters.py              # 10,000 simulated rows of 2, 5 and 10 columns
    python benchmarks/clusters.py iris         # or faithful, banknote, or a number of columns
    python benchmarks/clusters.py iris --full  # each model by itself, so that every fit gets the full search

Each side is timed as a whole process, from its start to its table, one after the other.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[1] / "tests" / "tables"
PUBLIC = {"iris": range(4), "faithful": range(2), "banknote": range(1, 7)}  # the columns of numbers
ROWS, SHARES = 10_000, [0.4, 0.3, 0.2, 0.1]
SAME = 0.01  # log-likelihoods this close count as equal

MCLUST = """
suppressMessages(library(mclust))
set.seed(1)
x <- read.csv(commandArgs(TRUE))
bic <- mclustBIC(x, verbose = FALSE)
for (model in colnames(bic)) for (k in 1:9) {
  count <- nMclustParams(model, ncol(x), k)
  cat(tolower(model), k, count, format((bic[k, model] + count * log(nrow(x))) / 2, digits = 15), "\\n")
}
"""
EMDSL = """
import json, sys, emdsl
path, *patterns = sys.argv[1:]
for pattern in patterns:
    table = emdsl.select(pattern, path, K=range(1, 10)).table()
    print(json.dumps([table[key].tolist() for key in ("model", "K", "n_params", "loglik")]))
"""


def table(name):
    """A public one, or four normal classes with random means and covariances."""
    if name in PUBLIC:
        return np.loadtxt(DATA / f"{name}.csv", delimiter=",", skiprows=1, usecols=PUBLIC[name])
    rng, size = np.random.default_rng(0), int(name)
    means = rng.normal(0, 2, (len(SHARES), size))
    roots = rng.normal(size=(len(SHARES), size, size)) / np.sqrt(size) + np.eye(size) / 2
    z = rng.choice(len(SHARES), ROWS, p=SHARES)
    return means[z] + np.einsum("nij,nj->ni", roots[z], rng.normal(size=(ROWS, size)))


def timed(*command):
    began = time.perf_counter()
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return time.perf_counter() - began, lines


def by_mclust(path):
    seconds, lines = timed("Rscript", "-e", MCLUST, path)
    cells = (line.replace("NA", "nan").split() for line in lines)
    return seconds, {(model, int(k)): (int(count), float(loglik)) for model, k, count, loglik in cells}


def by_emdsl(path, patterns):
    seconds, lines = timed(sys.executable, "-c", EMDSL, path, *patterns)
    cells = (cell for line in lines for cell in zip(*json.loads(line)))
    return seconds, {(model.removeprefix("clusters_"), k): (count, loglik) for model, k, count, loglik in cells}


def compare(name, is_full):
    x = table(name)
    with tempfile.TemporaryDirectory() as folder:
        with open(path := f"{folder}/x.csv", "w", newline="") as file:
            csv.writer(file).writerows([[f"x{d}" for d in range(x.shape[1])], *x.tolist()])
        their_time, theirs = by_mclust(path)
        patterns = dict.fromkeys(f"clusters_{model if is_full else '*'}" for model, _ in theirs)
        our_time, ours = by_emdsl(path, patterns)

    print(f"{name}: {len(x):,} rows, {x.shape[1]} columns")
    print(f"  emdsl {our_time:.1f} s, mclust {their_time:.1f} s: emdsl is {their_time / our_time:.2f} times as fast")
    for who, fits in (("emdsl", ours), ("mclust", theirs)):
        bics = {
            key: count * np.log(len(x)) - 2 * loglik for key, (count, loglik) in fits.items() if not np.isnan(loglik)
        }
        best = min(bics, key=bics.get)
        print(f"  {who}: {len(bics)} fits; the best is {best} with a BIC of {bics[best]:.2f}")
    gains = {key: gain for key in theirs if not np.isnan(gain := ours[key][1] - theirs[key][1])}
    lower = {key: round(gain, 2) for key, gain in gains.items() if gain < -SAME}
    higher = sum(gain > SAME for gain in gains.values())
    print(f"  log-likelihood: {higher} higher, {len(gains) - higher - len(lower)} the same, {len(lower)} lower {lower}")
    print(
        f"  numbers of parameters that differ: {[key for key in gains if ours[key][0] != theirs[key][0]]}", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["2", "5", "10"])
    parser.add_argument("--full", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.tables:
        compare(name, arguments.full)
