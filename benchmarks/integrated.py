"""A logistic mixed model beside glmer, and a two-parameter logistic model beside mirt. Needs R with lme4 and mirt.

    python benchmarks/integrated.py [glmer] [mirt]

Each side is timed from a table in memory to its estimates, with its defaults. Neither time includes loading the
library, and emdsl's includes deriving the model.
Set RSCRIPT if R is not the one on the path.
"""

import os
import subprocess
import sys
import tempfile

import numpy as np
from scipy import special

READ = """
given <- commandArgs(TRUE)
d <- as.data.frame(matrix(readBin(given[1], "double", 1e8), nrow = as.integer(given[2])))
suppressMessages(library(%s))
seconds <- system.time(fit <- %s)[["elapsed"]]
cat(format(c(seconds, logLik(fit)), digits = 15))
"""
FIT = """
import sys, time, numpy as np
from emdsl import load
d = np.fromfile(sys.argv[1]).reshape(-1, int(sys.argv[2]))
began = time.perf_counter()
fit = load("%s").fit(%s, backend=sys.argv[3])
print(time.perf_counter() - began, fit.loglik, fit.passes, fit.integration["nodes"], fit.integration["error"])
"""


def outcomes_in_groups(rng, rows=50_000, groups=5000):
    group, x = np.arange(rows) * groups // rows, rng.normal(size=(3, rows))
    odds = -0.5 + np.array([0.8, -0.5, 0.3]) @ x + rng.normal(size=groups)[group]
    return np.vstack([rng.random(rows) < special.expit(odds), group, x])


def answers(rng, people=100_000, items=40):
    odds = rng.normal(size=(items, 1)) + rng.uniform(0.6, 2, (items, 1)) * rng.normal(size=people)
    return 1.0 * (rng.random(odds.shape) < special.expit(odds))


JOBS = {
    "glmer": (
        outcomes_in_groups,
        ("lme4", "glmer(V1 ~ V3 + V4 + V5 + (1 | V2), d, binomial, nAGQ = 15)"),
        ("logistic_mixed", '{"y": d[0], "group": d[1].astype(int), "x": d[2:].T}'),
    ),
    "mirt": (answers, ("mirt", "mirt(d, 1, '2PL', verbose = FALSE)"), ("two_parameter_logistic", '{"x": d.T}')),
}


def run(*command):
    return list(map(float, subprocess.check_output(command, text=True).split()))


def compare(peer):
    make, theirs, ours = JOBS[peer]
    with tempfile.NamedTemporaryFile() as file:
        (table := make(np.random.default_rng(0))).tofile(file.name)
        given = file.name, str(table.shape[1])
        their_time, their_loglik = run(os.environ.get("RSCRIPT", "Rscript"), "-e", READ % theirs, *given)
        print(f"{peer:6} {their_time:6.2f} s  log-likelihood {their_loglik:.4f}")
        for backend in ("auto", "numpy"):
            seconds, loglik, passes, nodes, error = run(sys.executable, "-c", FIT % ours, *given, backend)
            figures = (
                f"{their_time / seconds:.1f} times as fast, {passes:.0f} passes, {nodes:.0f} nodes, error {error:.0e}"
            )
            print(f"{backend:6} {seconds:6.2f} s  log-likelihood {loglik:.4f}  {figures}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or JOBS:
        compare(name)
