"""Every command on each kind of model, at a usual size and at ten times it: python benchmarks/breadth.py --help

Times are CPU seconds. From Python, the model has been derived and the table is in memory. From the command line, each
job is a process that reads CSV. ! marks a usual job that is slow, and ^ one that grows by more than its work must.
"""

import argparse
import resource
import signal
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas
from jobs import EMDSL
from kinds import KINDS, Kind

import emdsl

TIMES = 10
SLOW = 5  # seconds, for a job of the usual size
SLACK = 1.5  # times the growth of the work that is needed
TICK = 0.01  # seconds, below which the clock tells little
NOTICED = 1  # seconds, below which growth does not matter


class Case:
    """A kind of model with a table of one size, and the fits and files that commands start from."""

    def __init__(self, kind: Kind, sizes: dict[str, int], folder: Path):
        self.kind, self.sizes, self.folder = kind, sizes, folder
        self.table = pandas.DataFrame(kind.table(np.random.default_rng(0), **sizes))
        self.consts = {kind.classes: sizes["states"]} if kind.classes else {}
        self.model, self.reading = emdsl.load(kind.model, **self.consts), {"columns": kind.columns or None}
        self.model.source()

    @cached_property
    def fit(self):
        return self.model.fit(self.table, restarts=1, **self.reading)

    @cached_property
    def rival(self):
        return self.model.fit(self.table, restarts=1, max_iter=2, accelerate=False, **self.reading)

    @property
    def choices(self):
        return range(self.sizes["states"] - 1, self.sizes["states"] + 2)

    def words(self, word: str) -> list[str]:
        """Returns the arguments that a word of a command line stands for, and writes any file that they name."""
        path, kind = self.folder / word, self.kind
        settings = [f"--set={name}={value}" for name, value in self.consts.items()]
        match word:
            case "MODEL":
                return [kind.model, *settings]
            case "MODELS":
                return [kind.model, f"--vary={kind.classes}={self.choices[0]}..{self.choices[-1]}"]
            case "COLUMNS":
                return [f"--columns={name}={','.join(columns)}" for name, columns in kind.columns.items()]
            case "table.csv":
                self.table.to_csv(path, index=False)
            case "fit.json" | "rival.json":
                getattr(self, path.stem).save(path)
        return [str(path) if path.suffix else word]


@dataclass(frozen=True)
class Command:
    line: str
    call: Callable[[Case], object]
    applies: Callable[[Kind], object] = lambda kind: True


COMMANDS = {
    "check": Command("check MODEL table.csv COLUMNS", lambda c: c.model.check(c.table, **c.reading)),
    "fit": Command("fit MODEL table.csv COLUMNS", lambda c: str(c.model.fit(c.table, **c.reading))),
    "se": Command("fit MODEL table.csv COLUMNS --se", lambda c: str(c.model.fit(c.table, se=True, **c.reading))),
    "select": Command(
        "select MODELS table.csv",
        lambda c: str(c.model.select(c.table, {c.kind.classes: c.choices})),
        lambda kind: kind.classes,
    ),
    "compare": Command("compare fit.json rival.json table.csv", lambda c: str(c.fit.compare(c.rival, c.table))),
    "predict": Command("predict fit.json table.csv", lambda c: c.fit.predict(c.table)),
    "fitted": Command("predict fit.json table.csv --fitted", lambda c: c.fit.predict(c.table, fitted=True)),
    "forecast": Command(
        "predict fit.json table.csv --ahead 20", lambda c: c.fit.predict(c.table, ahead=20), lambda kind: kind.is_series
    ),
    "sample": Command("sample fit.json table.csv", lambda c: c.fit.sample(data=c.table)),
    "impute": Command("impute fit.json table.csv --latents", lambda c: c.fit.impute(c.table, latents=True)),
    "diagnose": Command("diagnose fit.json table.csv", lambda c: str(c.fit.diagnose(c.table))),
    "report": Command("report fit.json table.csv -o page.html", lambda c: c.fit.report(c.folder / "page.html")),
    "derive": Command(
        "derive MODEL --data table.csv COLUMNS", lambda c: str(c.model.derive(data=c.table, **c.reading))
    ),
    "compile": Command("compile MODEL --short", lambda c: c.model.source(short=True)),
    "steps": Command(
        "steps MODEL table.csv COLUMNS -o page.html",
        lambda c: c.model.steps(c.table, **c.reading).save(c.folder / "page.html"),
    ),
}


class OutOfTime(BaseException):
    """No `except Exception` in the code that is timed can catch it."""


@contextmanager
def limited(seconds: int):
    def stop(*_):
        raise OutOfTime

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def from_python(command: Command, case: Case, limit: int) -> float:
    with limited(limit):
        for word in command.line.split():
            if word.endswith(".json"):
                case.words(word)
    with limited(limit):
        began = time.process_time()
        command.call(case)
        return time.process_time() - began


def from_shell(command: Command, case: Case, limit: int) -> float:
    def spent():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def restrict():
        resource.setrlimit(resource.RLIMIT_CPU, (limit, limit))

    with limited(limit):
        arguments = [argument for word in command.line.split() for argument in case.words(word)]
    began, ended = spent(), subprocess.run([*EMDSL, *arguments], capture_output=True, text=True, preexec_fn=restrict)
    if ended.returncode:
        raise OutOfTime if ended.returncode < 0 else emdsl.Error(ended.stderr)
    return spent() - began


def line_of(run: Callable, command: Command, cases: dict[str, Case], limit: int) -> str:
    """Times one command on the usual case, which comes first, and on the larger ones."""
    cells, usual = [], None
    for axis, case in cases.items():
        try:
            seconds, sign = run(command, case, limit), ""
        except OutOfTime:
            seconds, sign = limit, ">"
        except Exception as error:
            cells.append(f"{axis:>9} {type(error).__name__}: {str(error)[:60]!r}")
            if usual is None:
                break
            continue
        if usual is None:
            usual = max(seconds, TICK)
            cells.append(f"{f'{sign}{seconds:.2f}':>7} {'!' if seconds > SLOW else ' '}")
            if sign:
                break
        else:
            is_steep = seconds > max(NOTICED, SLACK * usual * TIMES ** case.kind.powers.get(axis, 1))
            cells.append(f"{axis:>9} {f'{sign}{seconds:.2f}':>6} {seconds / usual:4.0f}x {'^' if is_steep else ' '}")
    return "".join(cells)


if __name__ == "__main__":
    axes = sorted({axis for kind in KINDS.values() for axis in kind.usual})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=COMMANDS)
    parser.add_argument("--along", nargs="*", choices=axes, default=axes, help="name none for the usual size alone")
    parser.add_argument("--shell", action="store_true", help="from the command line, and not from Python")
    parser.add_argument("--limit", type=int, default=20, help="seconds for each job")
    asked = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in asked.kinds:
        kind = KINDS[name]
        print(f"{name}: {kind.model}, {', '.join(f'{size:,} {axis}' for axis, size in kind.usual.items())}")
        larger = {axis: kind.usual | {axis: TIMES * size} for axis, size in kind.usual.items() if axis in asked.along}
        with tempfile.TemporaryDirectory() as folder:
            cases = {axis: Case(kind, sizes, Path(folder)) for axis, sizes in ({"": kind.usual} | larger).items()}
            for title in (title for title in asked.commands if COMMANDS[title].applies(kind)):
                line = line_of(from_shell if asked.shell else from_python, COMMANDS[title], cases, asked.limit)
                print(f"  {title:9}{line}", flush=True)
