"""Every line of a lesson is true."""

import re

import numpy as np
import pytest
from fields import every_case
from helpers.generated import models
from helpers.layers import is_layered
from helpers.proofreader import Proofreader, Rerunner, world_for
from helpers.sweeps import examples, only, standing
from helpers.world import BUNDLED, EVERY_MODEL, LAYERED, ZOO, World, parsed
from hypothesis import given
from hypothesis import strategies as st
from recovery import simulate

from emdsl.algebra.indices import refs
from emdsl.derive import hazards
from emdsl.derive.elimination.normal import blocks as normal_blocks
from emdsl.derive.elimination.remarks import LogPosterior
from emdsl.errors import width
from emdsl.teach.lessons import posteriors, recursions
from emdsl.teach.lessons.exercises import without_questions
from emdsl.teach.lessons.sections import likelihood
from emdsl.typeset import updates
from emdsl.typeset.blocks import Display
from emdsl.typeset.formats.text import as_text, written
from emdsl.typeset.formulas.shapes import Exponential

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a few rows leave some sums empty
CASES = every_case()


def proofread(world):
    reader = (Rerunner if is_layered(world.ir) else Proofreader)(world)
    counts = reader.read()
    assert counts["evaluated"] > 3 * counts["too large for the oracle"]
    blocks = [block for section in reader.sections.values() for block in section]
    check_text(as_text(without_questions(blocks)))
    check_letters(reader.writer, [block.equation for block in blocks if isinstance(block, Display) and block.equation])


def check_text(text):
    assert max(map(width, text.splitlines())) <= 80
    assert not re.search(r"Dummy|Over\(|Rows\(|#[a-z]|_bar|\*\*|\{\}|′′′|slots_", text)
    tags = [
        int(line.rsplit("(")[-1][:-1])
        for line in text.splitlines()
        if width(line) == 80 and re.search(r"^    .*\(\d+\)$", line)
    ]
    assert tags == list(range(1, len(tags) + 1))


def check_letters(writer, equations):
    """No two arrays look alike, and none looks like an index."""
    letters, looks = writer.show.letters, {}
    for ref in (ref for equation in equations for side in equation.sides for ref in refs(side)):
        look = ref.array.look
        if look and look.letter and not look.is_log:
            key = written((letters.array(ref),)), len(ref.indices) if look.letter == "N" else None
            assert looks.setdefault(key, ref.array.name) == ref.array.name, key
    ours = [*letters.indices.values(), *(name.text + name.accent for name in letters.ours.values())]
    assert len(set(ours)) == len(ours) and set(ours).isdisjoint(written((script,)) for script in letters.users.values())


@pytest.mark.parametrize("name", [*standing(BUNDLED, 2), *standing(ZOO, 3)])
def test_every_equation_holds(name):
    proofread(world_for(EVERY_MODEL[name]))


@pytest.mark.parametrize(
    "name", ["moves_by_level", "chain_of_mixtures", "paired_comparisons", "labels_with_a_class_for_each_column"]
)
@pytest.mark.slow
def test_every_equation_holds_where_it_is_easy_to_slip(name):
    proofread(world_for(EVERY_MODEL[name]))


@pytest.mark.parametrize("name", standing(LAYERED))
@pytest.mark.slow
def test_every_equation_holds_in_a_layered_model(name):
    proofread(world_for(LAYERED[name], gaps=len(name) % 2))


@pytest.mark.parametrize("name", standing(EVERY_MODEL, 8))
@pytest.mark.slow
def test_every_equation_holds_with_missing_cells(name):
    proofread(world_for(EVERY_MODEL[name], gaps=True))


BEYOND_FLOATS = {
    "shrub_cover": "a printed slope has inf - inf in the rows of weight zero, which the calculator takes as NaN",
    "informed_trading": "a rate of 300 to the power of its count overflows in the calculator",
}


@pytest.mark.parametrize("name", only(list(CASES)[::60], CASES))
def test_every_equation_holds_in_the_recovery_benchmark(name, request):
    request.applymarker(pytest.mark.xfail(name in BEYOND_FLOATS, reason=BEYOND_FLOATS.get(name, ""), strict=True))
    proofread(world_for(CASES[name].text, like=simulate(CASES[name], 0)))


@examples(12)
@given(models(), st.booleans(), st.integers(0, 99))
@pytest.mark.slow
def test_every_equation_holds_in_generated_models(text, gaps, seed):
    proofread(world_for(text, gaps=gaps, seed=seed))


@pytest.mark.parametrize(
    "text",
    [
        "param a : real\nparam b : real\nobserved x ~ Normal(a, sd=1)\nobserved y ~ Normal(b * x, sd=2)",
        "param m[2] : real\nparam b : real\nobserved x[2] ~ MvNormal(m, 1)\nobserved y[2] ~ MvNormal(b * x, 2)",
    ],
    ids=["numbers", "vectors"],
)
def test_every_equation_holds_where_an_outcome_reads_a_missing_normal(text):
    proofread(world_for(text, gaps=True))


def test_the_proofreader_finds_an_intercept_that_was_put_in_without_a_word(monkeypatch):
    monkeypatch.setattr(updates.Updates, "given", lambda self, update: ())
    with pytest.raises(AssertionError) as failure:
        Proofreader(world_for(EVERY_MODEL["regression_mixture"])).read()
    assert "∂Q/∂β_k" in failure.value.__notes__[0]


def test_the_rerunner_finds_a_smoother_that_looks_the_wrong_way(monkeypatch):
    at = recursions._at
    monkeypatch.setattr(recursions, "_at", lambda by, expr: at(-1, expr))
    with pytest.raises(AssertionError):
        Rerunner(world_for(EVERY_MODEL["noisy_autoregression"])).read()


def test_the_rerunner_finds_a_likelihood_that_lacks_an_integral(monkeypatch):
    monkeypatch.setattr(likelihood, "Integrated", lambda body, latent: body)
    with pytest.raises(AssertionError) as failure:
        Rerunner(world_for(EVERY_MODEL["crossed_intercepts"])).read()
    assert failure.value.__notes__[0].startswith("ℓ(θ) =")


def test_the_rerunner_finds_a_wrong_posterior_that_no_later_line_uses(monkeypatch):
    monkeypatch.setattr(
        normal_blocks, "LogPosterior", lambda hidden, terms, scale: LogPosterior(hidden, 1.1 * terms, scale)
    )
    with pytest.raises(AssertionError) as failure:
        Rerunner(world_for(EVERY_MODEL["nested_intercepts"])).read()
    assert failure.value.__notes__[0].startswith("log p(w_h |")


@pytest.mark.slow
def test_the_printed_slope_of_a_series_is_zero_at_the_mode():
    reader = Rerunner(world_for(EVERY_MODEL["stochastic_volatility"]))
    reader.read()
    lines = (block for block in reader.sections["The E-step"] if isinstance(block, Display))
    (slope,) = (line.equation.sides for line in lines if written(line.math).startswith("η"))
    assert np.abs(reader.value(slope[1], slope[0].indices)).max() < 1e-5


def test_the_proofreader_finds_a_wrong_weight(monkeypatch):
    monkeypatch.setattr(posteriors, "Exponential", lambda log: Exponential(1.01 * log))
    with pytest.raises(AssertionError) as failure:
        Proofreader(world_for(EVERY_MODEL["coins"])).read()
    assert "r_nk = s_nk/c_n" in failure.value.__notes__[0]


@pytest.mark.parametrize("name", standing(EVERY_MODEL))
def test_the_symmetries_that_a_lesson_warns_of_leave_the_likelihood_as_it_is(name):
    derivation = parsed(EVERY_MODEL[name])._compiler.given(()).derivation
    classes, factors = list(hazards.exchangeable(derivation)), list(hazards.turnable(derivation))
    if not classes and not factors:
        return
    world = World(EVERY_MODEL[name], count=12)
    changes = []
    for c in classes:
        params = dict(world.params)
        for array, axis in next(
            latent for latent in world.problem.program.classes if latent.name == c.variable.name
        ).axes:
            params[array] = np.roll(params[array], 1, axis)
        scalars = [ref.array for ref in c.variable.inputs if ref.array.role == "param" and not ref.indices]
        changes.append(params | {array.name: 1 - params[array.name] for array in scalars})
    for latent, loadings in factors:
        size = world.params[loadings[0].name].shape[-1] if latent.axis else 0
        turn = np.linalg.qr(world.rng.normal(size=(size, size)))[0]
        turned = {a.name: world.params[a.name] @ turn if size else -world.params[a.name] for a in loadings}
        changes.append(world.params | turned)
    unchanged = pytest.approx(world.problem.at(world.params).objective, abs=1e-5 if derivation.nodes else 1e-8)
    for params in changes:
        assert world.problem.at(params).objective == unchanged


@pytest.mark.parametrize(
    "name, warnings",
    [
        ("coins", ["Label switching"]),
        ("gaussian_mixture", ["Label switching", "Collapse", "Zeros stay"]),
        ("gaussian_tied", ["Label switching", "Zeros stay"]),
        ("ordered_means", ["Zeros stay"]),
        ("zero_inflated_poisson", []),
        ("dependent_tests", ["Label switching"]),
        ("factor_analysis", ["No unique answer", "A variance of zero"]),
        ("random_intercept", ["A variance of zero"]),
        ("poisson_hmm", ["Label switching", "Zeros stay", "The start"]),
    ],
)
def test_a_lesson_warns_of_what_applies(name, warnings):
    leads = [block.lead[:-1] for block in parsed(EVERY_MODEL[name]).derive()._blocks if getattr(block, "lead", "")]
    assert leads == ["Local maxima", *warnings, "Slow convergence"]
