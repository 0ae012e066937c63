"""A Weibull regression with right censoring, by emdsl and by survreg. Needs R with survival.

    python benchmarks/survival.py [ROWS]

Both give standard errors. Each is timed from a table in memory to its result; emdsl's time includes deriving the model.
"""

import subprocess
import sys
import tempfile

import numpy as np

COLUMNS, ROUNDS = 5, 3
SURVREG = """
library(survival)
given <- commandArgs(TRUE)
d <- as.data.frame(matrix(readBin(given[1], "double", 1e9), nrow = as.integer(given[2])))
seconds <- system.time(fit <- survreg(Surv(V1, V2) ~ ., d))[["elapsed"]]
cat(format(c(seconds, fit$loglik[2], sqrt(diag(vcov(fit)))[2]), digits = 15))
"""
EMDSL = """
import sys, time, numpy as np, emdsl
d = np.fromfile(sys.argv[1]).reshape(-1, int(sys.argv[2]))
began = time.perf_counter()
fit = emdsl.load("weibull_regression").fit({"time": d[0], "event": d[1], "x": d[2:].T}, se=True, backend=sys.argv[3])
print(time.perf_counter() - began, fit.loglik, fit.se["b"][0])
"""


def table(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(COLUMNS, rows))
    times, ends = np.exp(3 + np.linspace(-0.5, 0.5, COLUMNS) @ x) * rng.weibull(1.5, rows), rng.exponential(50, rows)
    return np.vstack([np.minimum(times, ends), times <= ends, x])


def main(rows=1_000_000):
    with tempfile.NamedTemporaryFile() as file:
        table(rows).tofile(file.name)
        commands = {"survreg": ["Rscript", "-e", SURVREG, file.name, str(rows)]}
        commands |= {
            backend: [sys.executable, "-c", EMDSL, file.name, str(rows), backend] for backend in ("auto", "numpy")
        }
        runs = {name: [] for name in commands}
        for name, command in list(commands.items()) * ROUNDS:
            runs[name].append(list(map(float, subprocess.check_output(command, text=True).split())))
    for name, timings in runs.items():
        (seconds, loglik, error), theirs = min(timings), min(runs["survreg"])[0]
        print(
            f"{name:8} {seconds:6.2f} s  {theirs / seconds:4.1f} times  log-likelihood {loglik:.4f}  error {error:.7f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
