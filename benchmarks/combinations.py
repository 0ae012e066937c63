"""Do the language's parts work together? python benchmarks/combinations.py [FIRST..LAST or SEED ...]

Each seed composes a model and draws a table from it. The model must be refused with a reason, or pass: its likelihood
is the oracle's, its score averages zero, it fits no worse than a model that it contains, a column's origin and unit
change nothing, its posterior and its forecasts are calibrated, and no command ends in an internal
error.
"""

import argparse
import functools
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the oracles

from composed.checks import Trial, tried  # noqa: E402
from composed.composer import compose  # noqa: E402


def seeds_in(text: str) -> range:
    first, _, last = text.partition("..")
    return range(int(first), int(last or first) + 1)


def show(trial: Trial, is_verbose: bool) -> None:
    lines = [f"FAULT {fault}" for fault in trial.faults]
    if is_verbose:
        lines += [f"refused {trial.refusal}"] * bool(trial.refusal)
        lines += [f"declined {line}" for line in trial.declined] + [f"unchecked {name}" for name in trial.unchecked]
        lines.append("seconds " + " ".join(f"{name}={spent:.1f}" for name, spent in trial.seconds.items()))
    print("".join(f"{trial.seed}: {line}\n" for line in lines), end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seeds", nargs="*", type=seeds_in, default=[range(1000)])
    parser.add_argument("--print", action="store_true", help="print the models, and try none")
    parser.add_argument("--only", nargs="+", help="the checks to make (default: all)")
    parser.add_argument("--seconds", type=float, default=10, help="of processor time for each check; 0 for no limit")
    parser.add_argument("--verbose", action="store_true", help="add refusals, what went unchecked, and timings")
    parser.add_argument("--jobs", type=int, help="processes (default: one for each core)")
    options = parser.parse_args()

    seeds, trials = [seed for run in options.seeds for seed in run], list[Trial]()
    if options.print:
        print("\n".join(f"# {seed}\n{compose(seed).text()}" for seed in seeds))
        return
    with ProcessPoolExecutor(options.jobs) as pool:
        only = frozenset(options.only).__contains__ if options.only else bool
        for trial in pool.map(functools.partial(tried, seconds=options.seconds, only=only), seeds):
            trials.append(trial)
            show(trial, options.verbose)
    print(
        f"{len(trials)} models: {sum(bool(trial.faults) for trial in trials)} with a fault, "
        f"{sum(bool(trial.refusal) for trial in trials)} refused, "
        f"{sum(any('slow' in name for name in trial.unchecked) for trial in trials)} with a check out of time, "
        f"{sum('likelihood' in trial.unchecked for trial in trials)} beyond the oracle"
    )


if __name__ == "__main__":
    main()
