"""Crossed and nested groups beside lme4, and series beside statsmodels. Needs R with lme4, and statsmodels.

    python benchmarks/layered.py [crossed] [nested] [level] [airline] [counts] [logistic] [stages] [misread]

`stages` and `misread` are the multistate models of msm's manual on its `cav` data, and need that package.

Each side is timed from a table in memory to its estimates by maximum likelihood, with its defaults. Neither time
includes loading the library, and emdsl's includes deriving the model. The memory is the most that emdsl's process held.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from integrated import READ, run
from scipy import signal, special

TIMED = """
import resource, sys, time, numpy as np
%s
d = np.fromfile(sys.argv[1]).reshape(-1, int(sys.argv[2]))
began = time.perf_counter()
loglik = %s
print(time.perf_counter() - began, loglik, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""
LEVELS = """
param mu : real
param v[4] : positive
latent a per district ~ Normal(0, var=v[1])
latent b per school ~ Normal(0, var=v[2])
latent c per pupil ~ Normal(0, var=v[3])
observed y ~ Normal(mu + a + b + c, var=v[4])
"""
COUNTS = """
param mu : real
param phi : interval(-1, 1)
param q : positive
latent h ~ Markov(Normal(0, var=q / (1 - phi^2)), Normal(phi * previous(h), var=q))
observed y ~ Poisson(exp(mu + h))
"""
STAGES = """
param q[7] : positive
data gap
let Q = [[-q[1] - q[2], q[1], 0, q[2]], [q[3], -q[3] - q[4] - q[5], q[4], q[5]],
         [0, q[6], -q[6] - q[7], q[7]], [0, 0, 0, 0]]
observed y per patient ~ Categorical(expm(Q * gap)[previous(y)])
"""
MISREAD = """
param q[5] : positive
param a[2] : simplex
param b[3] : simplex
param c[2] : simplex
data gap
let Q = [[-q[1] - q[2], q[1], 0, q[2]], [0, -q[3] - q[4], q[3], q[4]], [0, 0, -q[5], q[5]], [0, 0, 0, 0]]
let E = [[a[1], a[2], 0, 0], [b[1], b[2], b[3], 0], [0, c[1], c[2], 0], [0, 0, 0, 1]]
latent z per patient ~ Markov([1, 0, 0, 0], expm(Q * gap))
observed y ~ Categorical(E[z])
"""
STATES = """
from statsmodels.tsa.api import UnobservedComponents
def fitted(y, *parts, **more):
    model = UnobservedComponents(y, *parts, use_exact_diffuse=True, **more)
    return model.fit(disp=False).llf + model.k_states * np.log(2 * np.pi) / 2  # a flat law has a density of one
"""


def crossed_effects(rng, rows, counts):
    groups = [rng.integers(count, size=rows) for count in counts]
    return sum(rng.normal(0, sd, count)[group] for sd, count, group in zip((0.4, 0.6), counts, groups)), *groups


def ratings(rng, rows=70_000):
    mean, *groups = crossed_effects(rng, rows, (3000, 1000))
    return np.vstack([3 + mean + rng.normal(size=rows), *groups])


def answers(rng, rows=20_000):
    odds, *groups = crossed_effects(rng, rows, (1000, 100))
    return np.vstack([rng.random(rows) < special.expit(0.3 + 2 * odds), *groups])


def scores(rng, rows=1_000_000):
    pupil = np.sort(rng.integers(200_000, size=rows))
    groups = pupil // 1000, pupil // 40, pupil
    effects = sum(rng.normal(0, sd, group.max() + 1)[group] for sd, group in zip((0.4, 0.5, 0.7), groups))
    return np.vstack([3 + effects + rng.normal(size=rows), *groups])


def walk(rng, steps=1_000_000):
    return (np.cumsum(rng.normal(0, 0.3, steps)) + rng.normal(size=steps))[None]


def passengers(rng):
    table = Path(__file__).parents[1] / "tests/tables/airline.csv"
    return np.log(np.loadtxt(table, delimiter=",", skiprows=1, usecols=1))[None]


def counts(rng, steps=2000):
    state = signal.lfilter([1], [1, -0.8], rng.normal(0, 0.4, steps))
    return np.vstack([rng.poisson(np.exp(1 + state)), np.arange(steps), np.zeros(steps)])


def visits(rng):
    return np.loadtxt(Path(__file__).parents[1] / "tests/tables/cav.csv", delimiter=",", skiprows=1).T


def of_visits(text, matrices):
    """Returns the job of a multistate model, with errors. The matrices are the starting values in msm's manual."""
    table = '{"patient": d[0].astype(int), "gap": d[1], "y": d[2].astype(int)}'
    ours = f"parse({text!r}).fit({table}, se=True, backend=sys.argv[3]).loglik"
    theirs = f"msm(V3 ~ years, V1, transform(d, years = ave(V2, V1, FUN = cumsum)), {matrices})"
    return visits, in_lme4(theirs, "msm"), in_python("from emdsl import parse", ours)


def in_lme4(call, package="lme4"):
    return os.environ.get("RSCRIPT", "Rscript"), "-e", READ % (package, call)


def in_python(opening, loglik):
    return sys.executable, "-c", TIMED % (opening, loglik)


def in_emdsl(model, *groups, se=False):
    table = ", ".join(['"y": d[0]', *(f'"{name}": d[{at}].astype(int)' for at, name in enumerate(groups, 1))])
    return in_python("from emdsl import load, parse", f"{model}.fit({{{table}}}, se={se}, backend=sys.argv[3]).loglik")


JOBS = {
    "stages": of_visits(STAGES, "rbind(c(0, .25, 0, .25), c(.166, 0, .166, .166), c(0, .25, 0, .25), 0)"),
    "misread": of_visits(
        MISREAD,
        "rbind(c(0, .148, 0, .0171), c(0, 0, .202, .081), c(0, 0, 0, .126), 0), "
        "ematrix = rbind(c(0, .1, 0, 0), c(.1, 0, .1, 0), c(0, .1, 0, 0), 0)",
    ),
    "crossed": (
        ratings,
        in_lme4("lmer(V1 ~ (1 | V2) + (1 | V3), d, REML = FALSE)"),
        in_emdsl("load('crossed_intercepts')", "rater", "item"),
    ),
    "nested": (
        scores,
        in_lme4("lmer(V1 ~ (1 | V2) + (1 | V3) + (1 | V4), d, REML = FALSE)"),
        in_emdsl(f"parse({LEVELS!r})", "district", "school", "pupil"),
    ),
    "level": (
        walk,
        in_python(STATES, "fitted(d[0], 'local level')"),
        in_emdsl("load('local_level')"),
    ),
    "airline": (
        passengers,
        in_python(STATES, "fitted(d[0], 'local linear trend', seasonal=12)"),
        in_emdsl("load('seasonal_trend')", se=True),
    ),
    "counts": (
        counts,
        in_lme4("glmmTMB(V1 ~ ar1(factor(V2) + 0 | V3), d, poisson)", "glmmTMB"),
        in_emdsl(f"parse({COUNTS!r})", se=True),
    ),
    "logistic": (
        answers,
        in_lme4("glmer(V1 ~ (1 | V2) + (1 | V3), d, binomial)"),
        in_emdsl("load('crossed_logistic')", "person", "item"),
    ),
}


def compare(job):
    make, theirs, ours = JOBS[job]
    with tempfile.NamedTemporaryFile() as file:
        (table := 1.0 * make(np.random.default_rng(0))).tofile(file.name)
        given = file.name, str(table.shape[1])
        their_time, their_loglik, *_ = run(*theirs, *given)
        print(f"{job:8} {their_time:6.2f} s  log-likelihood {their_loglik:.4f}")
        for backend in ("auto", "numpy"):
            seconds, loglik, memory = run(*ours, *given, backend)
            figures = f"{their_time / seconds:.1f} times as fast, {memory:.2f} GB"
            print(f"{backend:>8} {seconds:6.2f} s  log-likelihood {loglik:.4f}  {figures}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or JOBS:
        compare(name)
