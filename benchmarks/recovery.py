"""Does the default fit find the maximum? python benchmarks/recovery.py [MODEL or FIELD ...] [--sets 5]

For each model: draw true values, simulate, and fit twice, from the true values and by default. A miss is a default fit
that ends more than 0.001 below the other. On its first data set the model is also fitted as it could have been written
otherwise, and in other units. Intervals come from the fit from the true values, whose classes are in the true order.
"""

import argparse
import functools
import time
import warnings
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from fields import Case, every_case

import emdsl

MISS = 1e-3
Table = dict[str, np.ndarray]
parsed = functools.cache(emdsl.parse)


@dataclass
class Trial:
    """One model on one data set."""

    case: str
    number: int
    miss: str = ""
    variants: int = 0
    changed: list[str] = field(default_factory=list)  # how the variants that gave another fit differed
    covered: list[bool] = field(default_factory=list)
    seconds: float = 0  # of the default fit
    is_judged: bool = True  # not where the true values lead to no maximum


def simulate(case: Case, number: int) -> tuple[dict, Table]:
    rng = np.random.default_rng([zlib.crc32(case.name.encode()), number])
    truth = case.truth(rng)
    if truth.is_drawn:
        return truth.params, truth.data
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # any first values will do
        table = dict(parsed(case.text).sample(truth.params, truth.n, data=truth.data, seed=int(rng.integers(2**31))))
    for name in table:
        if case.gaps and name not in (truth.data or {}) and name not in parsed(case.text)._ir.group_columns:
            table[name] = np.where(rng.random(len(table[name])) < case.gaps, np.nan, table[name])
    return truth.params, table


def variants(case: Case, table: Table, fit: emdsl.Fit) -> Iterator[tuple[str, str, Table, float]]:
    """Each with its text, its data, and what its units take from the log-likelihood."""
    for number, text in enumerate(case.rewritten, 1):
        yield f"rewriting {number}", text, table, 0
    if case.moved:
        moved, jacobian = dict(table), 0.0
        observed = {variable.name: variable.reach for variable in parsed(case.text)._ir.observed}
        for name, (origin, unit) in case.moved.items():
            for column in fit.columns[name]:
                moved[column] = origin + unit * table[column].astype(float)
                if name in observed:  # the first rows of an autoregression add no term
                    jacobian += np.isfinite(moved[column][observed[name] :]).sum() * np.log(abs(unit))
        yield "other units", case.text, moved, jacobian


def coverage(case: Case, params: dict, fit: emdsl.Fit) -> Iterator[bool]:
    table = fit.table()
    for name, index, low, high in zip(table["parameter"], table["index"], table["low"], table["high"]):
        if name not in case.arbitrary and not np.isnan(low):
            entry = tuple(int(at) - 1 for at in index.split(",") if at)
            yield bool(low <= np.broadcast_to(params[name], np.shape(fit.params[name]))[entry] <= high)


def run(name: str, number: int, seed: int = 0, backend: str = "auto") -> Trial:
    case, trial = every_case()[name], Trial(name, number)
    model, options = parsed(case.text), {"threads": 1, "backend": backend}
    params, table = simulate(case, number)
    began = time.process_time()
    try:
        fit = model.fit(table, seed=seed, **options)
    except emdsl.Error as error:
        trial.miss = f"no fit: {str(error).splitlines()[0]}"
        return trial
    trial.seconds = time.process_time() - began
    try:
        guided = model.fit(table, init=params, restarts=1, se=True, **options)
    except emdsl.Error:
        trial.is_judged = False
    else:
        trial.covered = list(coverage(case, params, guided))
        if (short := guided.trace[-1] - fit.trace[-1]) > MISS:
            trial.miss = f"{short:.4f} below, reached by {fit.starts['agreed']} of {fit.starts['tried']} starts"
    for how, text, data, jacobian in variants(case, table, fit) if number == 0 else ():
        trial.variants += 1
        try:
            other = parsed(text).fit(data, seed=seed, **options)
        except emdsl.Error as error:
            trial.changed.append(f"{how}: no fit: {str(error).splitlines()[0]}")
            continue
        if abs(gain := other.loglik + jacobian - fit.loglik) > MISS or other.n_params != fit.n_params:
            trial.changed.append(f"{how}: {gain:+.4f}, with {other.n_params} parameters for {fit.n_params}")
    return trial


def run_sets(name: str, numbers: range, seed: int, backend: str) -> list[Trial]:
    return [run(name, number, seed, backend) for number in numbers]


def report(title: str, trials: list[Trial]) -> None:
    judged, covered = [t for t in trials if t.is_judged], [is_covered for t in trials for is_covered in t.covered]
    misses, changed = sum(bool(t.miss) for t in judged), sum(len(t.changed) for t in trials)
    print(
        f"{title}: {len({t.case for t in trials})} models; {misses} misses in {len(judged)} data sets "
        f"({misses / len(judged):.1%}), {len(trials) - len(judged)} not judged; "
        f"{changed} of {sum(t.variants for t in trials)} variants differ; "
        f"{np.mean(covered):.1%} of {len(covered)} intervals cover; "
        f"a default fit takes {np.median([t.seconds for t in trials]):.2f} s at the median, "
        f"{max(t.seconds for t in trials):.1f} s at most"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="models or fields (default: all)")
    parser.add_argument("--sets", type=int, default=5, help="data sets for each model")
    parser.add_argument("--first", type=int, default=0, help="the number of the first data set")
    parser.add_argument("--seed", type=int, default=0, help="of the search")
    parser.add_argument("--backend", choices=["auto", "numpy", "fast"], default="auto")
    parser.add_argument("--jobs", type=int, help="processes (default: one for each core)")
    options = parser.parse_args()

    cases = every_case()
    chosen = [name for name, case in cases.items() if not options.names or {name, case.subject} & {*options.names}]
    numbers = range(options.first, options.first + options.sets)
    work = functools.partial(run_sets, numbers=numbers, seed=options.seed, backend=options.backend)
    trials: list[Trial] = []
    with ProcessPoolExecutor(options.jobs) as pool:
        for case_trials in pool.map(work, chosen):
            trials += case_trials
            for trial in case_trials:
                for fault in filter(None, [trial.miss, *trial.changed]):
                    print(f"{trial.case}, data set {trial.number}: {fault}", flush=True)
    if hard := [trial for trial in trials if cases[trial.case].hard]:
        report("hard", hard)
    report("all", trials)
    slowest = sorted(trials, key=lambda trial: -trial.seconds)[:5]
    print("slowest:", ", ".join(f"{trial.case} {trial.number} ({trial.seconds:.1f} s)" for trial in slowest))


if __name__ == "__main__":
    main()
