"""The printed derivation and the emitted code. Set EMDSL_REGOLD=1 to rewrite the golden files, then read their diff."""

import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from world import BUNDLED, EVERY_MODEL, World, bundled, parsed

import emdsl
from emdsl.algebra.evaluate import evaluate, tabulate
from emdsl.algebra.indices import free
from emdsl.algebra.nodes import Rows
from emdsl.algebra.symbols import ROW, Array, ordered
from emdsl.derive.definitions import Definition
from emdsl.derive.elimination.operations import Normalise, Patterns
from emdsl.derive.implied import implied
from emdsl.derive.joint import FIRST
from emdsl.derive.updates import Formula
from emdsl.errors import width
from emdsl.explain.forms import Statistics, over_rows_once
from emdsl.model.sampling import draw, known_values
from emdsl.runtime.arrays import patterns
from emdsl.runtime.blocks import Block

GOLDEN = Path(__file__).with_name("golden")
HOSTILE = """# 100% of <b>$x$</b> & \\input{/etc/passwd} ``` \"\"\" \x1b[31m 表
param 平均_1 : real  # \\end{quote} </pre><script>
param σ2 : positive
latent __class__ ~ Categorical([0.5, 0.5])
observed ﬁ ~ Normal(平均_1 * __class__, var=σ2) from "a'b\\c"
"""


class Reader:
    """Works printed formulas out as a student would: from their definitions, entry by entry."""

    def __init__(self, world):
        self.world, self.derivation, rows = world, world.compiled.derivation, world.rows
        self.values = known_values(world.ir, world.params, world.sizes) | {v.array: rows[v.name] for v in world.ir.read}
        self.values[ROW.size.array] = count = len(rows)
        self.levels = {
            index: evaluate(position, self.values, {ROW: np.arange(count) + 1}).astype(int)
            for index, position in self.derivation.joint.lookups
        }
        for groups in self.derivation.model.units[:-1]:
            self.levels[groups] = np.cumsum(rows.first)
            self.values |= {groups.size.array: rows.first.sum()}
        for step in self.derivation.posterior.operations:
            self.infer(step)

    def table(self, expr, axes):
        at = {index: level for index, level in self.levels.items() if index not in axes} if ROW in axes else {}
        at |= {ROW: np.arange(self.values[ROW.size.array]) + 1} if ROW in axes else {}
        return tabulate(self.without_sums_over_rows(expr), [axis for axis in axes if axis != ROW], self.values, at)

    def without_sums_over_rows(self, expr):
        if isinstance(expr, Rows):
            axes, keep = ordered(free(expr) - set(expr.args[1:])), expr.args[1:]
            terms = self.table(expr.args[0], (*axes, ROW))
            members = [
                self.levels[index] == np.arange(evaluate(index.size, self.values))[:, None] + 1 for index in keep
            ]
            array = Array(f"sum {len(self.values)}", "const")
            self.values[array] = terms @ members[0].T if keep else terms.sum(-1)
            return array[(*axes, *keep)]
        return expr.func(*map(self.without_sums_over_rows, expr.args)) if expr.has(Rows) else expr

    def define(self, *definitions):
        for definition in definitions:
            self.values[definition.ref.array] = self.table(definition.value, definition.ref.indices)

    def infer(self, step):
        if isinstance(step, Definition):
            self.define(step)
        elif isinstance(step, Patterns):
            (cells, hidden), *_ = step.lacks
            pattern, lacks = patterns(self.values[cells])
            self.levels[step.index] = pattern + 1
            self.values |= {hidden.array: lacks, step.index.size.array: lacks.shape[-1]}
        elif isinstance(step, Normalise):
            self.define(step.log_joint)
            joint = np.exp(self.values[step.log_joint.ref.array])
            self.values[step.conditional.array] = joint / joint.sum(tuple(range(len(step.classes))))
        else:
            self.forward_backward(step)

    def forward_backward(self, step):
        self.values[FIRST.array] = self.world.rows.first
        self.define(step.log_joint, step.log_transition)
        e, moves = (np.exp(self.values[own.ref.array]) for own in (step.log_joint, step.log_transition))
        alpha, beta = e.copy(), np.ones_like(e)
        for n in range(1, e.shape[1]):
            alpha[:, n] *= alpha[:, n - 1] @ moves
            beta[:, -1 - n] = moves @ (e[:, -n] * beta[:, -n])
        self.values[step.conditional.array] = alpha * beta / alpha[:, -1].sum()
        pairs = np.roll(alpha, 1, 1)[:, None] * moves[..., None] * e * beta / alpha[:, -1].sum()
        self.values[step.pair.array] = pairs * ~self.world.rows.first


@pytest.mark.parametrize("name", BUNDLED)
def test_each_printed_update_is_what_the_code_computes(name):
    world = World(EVERY_MODEL[name], count=40, gaps=name == "multivariate_normal")
    problem, reader = world.problem, Reader(world)
    with np.errstate(all="ignore"):
        point = problem.at(world.params)
        new = problem.update(point)
        slopes = problem.score(point, new)
    statistics = Statistics(reader.derivation)
    reader.values |= {param.array: new[param.name] for param in world.ir.params}
    for update in reader.derivation.updates:
        if isinstance(update, Formula):
            printed = [(update.target, statistics.update(update), new)]
        else:  # one Newton step need not reach the root, so the printed slope is compared with the code's
            printed = [
                (entry, statistics.written_out(over_rows_once(slope)), slopes) for entry, slope in update.equations
            ]
        for entry, expr, computed in printed:
            reader.define(*statistics.needed_by(expr))
            assert np.allclose(reader.table(expr, entry.indices), computed[entry.array.name], 1e-7, 1e-6), entry


@pytest.mark.parametrize(
    "name",
    [
        "bernoulli_mixture",
        "zero_inflated_poisson",
        "negative_binomial",
        "factor_mixture",
        "t_factors",
        "gamma_mixture",
        "contaminated",
    ],
)
def test_implied_moments_are_those_of_simulated_rows(name):
    world = World(EVERY_MODEL[name], spread=0.3)
    known = known_values(world.ir, world.params, world.sizes)
    (found,) = implied(world.ir, world.compiled.derivation.joint)
    x = draw(world.ir, known, Block(cells={}, weight=np.ones(200_000)), world.rng)[found.variable.name]
    mean, second = tabulate(found.mean, found.axes[:1], known), tabulate(found.second, found.axes, known)
    assert np.allclose(mean, x.mean(-1), atol=0.03)
    assert np.allclose(second - np.multiply.outer(mean, mean) * found.is_raw, np.cov(x), atol=0.04, rtol=0.03)


@pytest.mark.parametrize("name", sorted(path.stem for path in GOLDEN.iterdir()))
def test_golden(name):
    """The kernels at the end of a module are copies of the runtime, and are left out."""
    model, path = bundled(name), GOLDEN / f"{name}.txt"
    text = f"{model.derive()}\n{model.source().split('# What follows is the same')[0].rstrip()}\n"
    if os.environ.get("EMDSL_REGOLD"):
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8")


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_lessons_fit_a_terminal_and_leak_no_internals(name):
    text = str(parsed(EVERY_MODEL[name]).derive(why=True))
    assert max(map(width, text.splitlines())) <= 80
    assert not re.search(r"Dummy|Over\(|Rows\(|#[a-z]|_bar|\*\*|\{\}", text)


def test_output_does_not_depend_on_the_hash_seed():
    script = (
        "import emdsl\nfor name in 'abo t_mixture factor_mixture raters normal_hmm'.split(): "
        "m = emdsl.load(name); print(m.derive(), m.source())"
    )
    runs = [
        subprocess.Popen(
            [sys.executable, "-X", "utf8", "-c", script],
            env=os.environ | {"PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
        )
        for seed in "12"
    ]
    first, second = (run.communicate()[0] for run in runs)
    assert first == second and b"def e_step" in first


def test_every_module_passes_ruff(tmp_path):
    for name, text in (EVERY_MODEL | {"hostile": HOSTILE}).items():
        (tmp_path / f"{name}.py").write_text(parsed(text).source(), "utf-8")
    command = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--select",
        "E,F,W,I,B",
        "--ignore",
        "B905",
        "--line-length",
        "120",
    ]
    done = subprocess.run(
        [*command, "--output-format", "concise", tmp_path], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("name", ["t_mixture", "raters", "normal_hmm", "weibull_mixture", "answers_with_priors"])
def test_a_module_runs_without_emdsl(name, tmp_path):
    world = World(EVERY_MODEL[name], count=90)
    (tmp_path / "compiled.py").write_text(world.model.source(), "utf-8")
    np.savez(tmp_path / "data", **world.data)
    np.savez(tmp_path / "start", **world.params)
    script = (
        "import sys; sys.modules.update(emdsl=None, sympy=None, lark=None); import compiled, numpy as np\n"
        "print(compiled.fit(dict(np.load('data.npz')), dict(np.load('start.npz')), max_iter=3, tol=0)[1])"
    )
    loglik = float(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    fit = world.model.fit(world.data, init=world.params, restarts=1, accelerate=False, max_iter=3, tol=0)
    assert loglik == pytest.approx(fit.loglik, rel=1e-12)


def test_users_text_stays_text():
    model, tags = parsed(HOSTILE), []
    lesson, parser = model.derive(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(lesson.render("html"))
    assert "math" in tags and not {"b", "script"} & set(tags)
    assert "\x1b" not in str(lesson) + model.source() and "<b>" not in lesson.render("markdown")
    assert r"\input" not in lesson.render("latex") and lesson.render("latex").count(r"\end{quote}") == 1
    assert model.fit({"a'b\\c": [1.0, 2, 4, 2.5]}, restarts=1).params.keys() == {"平均_1", "σ2"}


@pytest.mark.parametrize(
    "mean, variance",
    [("np", "lambda"), ("E", "I"), ("N", "S"), ("params", "stats"), ("log", "weight"), ("len", "moments"), ("ª", "a")],
)
def test_names_are_only_names(mean, variance):
    model = emdsl.parse(
        f"param {mean} : real\nparam {variance} : positive\nobserved x ~ Normal({mean}, var={variance})"
    )
    assert model.fit([1.0, 2, 6]).params == {mean: pytest.approx(3), variance: pytest.approx(14 / 3)}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize(
    "text", [HOSTILE, *(EVERY_MODEL[name] for name in ("t_mixture", "linkage", "normal_hmm", "priors"))], ids=range(5)
)
def test_latex_compiles(text, tmp_path):
    (tmp_path / "lesson.tex").write_text(parsed(text).derive(why=True).render("latex"), "utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "lesson"],
        cwd=tmp_path,
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-600:]


def test_two_numbers_in_a_product_do_not_run_together():
    lesson = parsed("param a : real\ndata t\nobserved y ~ Normal(a + 3 * 2^t, sd=1)").derive()
    assert "3·2^t" in lesson.render("text")
    assert re.search(r"3\s*\\cdot\s*\{?2", lesson.render("latex"))
