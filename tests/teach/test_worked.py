"""One iteration with numbers: the arithmetic is redone from the terminal's text, as a student would."""

import math
import re

import numpy as np
import pytest
from helpers.sweeps import STANDING, standing
from helpers.world import BUNDLED, DATA, EVERY_MODEL, World, bundled
from scipy import linalg, special, stats

import emdsl
from emdsl.teach.lessons.numbers import figures
from emdsl.typeset.blocks import Display, Heading, Table
from emdsl.typeset.formats.text import written

SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁽⁾", "0123456789-()")
CALCULATOR = {
    **{name: getattr(math, name) for name in ("exp", "log", "sqrt", "cos", "sin", "atan2")},
    "Γ": special.gamma,
    "ψ": special.digamma,
    "Φ": special.ndtr,
    "φ": stats.norm.pdf,
    "inf": math.inf,
    "logistic": special.expit,
    "I0": special.i0,
    "π": math.pi,
}


def calculated(text):
    text = re.sub(r"[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁽⁾]+", lambda power: f"**({power[0].translate(SUPERSCRIPTS)})", text)
    text = text.translate(str.maketrans({"−": "-", "×": "*", "[": "(", "]": ")", "^": "**", "₀": "0", "∞": "inf"}))
    text = re.sub(r"(log |√)([\d.]+)", r"\1(\2)", text).replace("√", "sqrt")
    text = re.sub(r"([\d.]+|\([^()]*\))!", r"Γ(\1 + 1)", text)
    return eval(text, dict(CALCULATOR))


def worked_part(lesson):
    start = lesson._blocks.index(
        next(b for b in lesson._blocks if isinstance(b, Heading) and "numbers" in str(b.parts))
    )
    rest = lesson._blocks[start + 1 :]
    return rest[: next((at for at, b in enumerate(rest) if isinstance(b, Heading) and b.level == 2), None)]


@pytest.mark.parametrize(
    "name", standing([name for at, name in enumerate(BUNDLED) if at % 2 == 0 or name in STANDING or "hmm" in name])
)
def test_the_printed_arithmetic_comes_to_the_printed_result(name, monkeypatch):
    monkeypatch.setattr(figures, "DIGITS", 12)
    world = World(EVERY_MODEL[name], count=60, size=2, gaps=name == "multivariate_normal")
    lines = [
        written(b.math)
        for b in worked_part(world.model.derive(data=world.data, init=world.params))
        if isinstance(b, Display)
    ]
    spelt = [sides[1:] for line in lines if len(sides := re.split(" [=≈←] ", line)) == 3]
    assert spelt or all(unknown.is_numeric for unknown in world.problem.program.parameters)
    for steps, result in spelt:
        largest = max(map(float, re.findall(r"[\d.]+", steps)), default=0)  # it magnifies the others' rounding
        assert calculated(steps) == pytest.approx(calculated(result), rel=1e-8, abs=1e-9 + 1e-11 * largest), steps


def test_the_coins_of_do_and_batzoglou():
    lesson = bundled("coins", M=10).derive(data=DATA / "coins_do_batzoglou.csv", init={"theta": [0.6, 0.5]})
    heads = np.array([5, 9, 8, 4, 7])
    weights = stats.binom.pmf(heads[:, None], 10, [0.6, 0.5])
    r = weights / weights.sum(1, keepdims=True)
    given, posteriors = (block for block in worked_part(lesson) if isinstance(block, Table))
    assert [int(written(row[1])) for row in given.rows] == heads.tolist()
    np.testing.assert_allclose([[float(written(cell)) for cell in row[-2:]] for row in posteriors.rows], r, atol=1e-4)
    assert "(θ₁, θ₂) ← ({:.4g}, {:.4g})".format(*(heads @ r / (10 * r.sum(0)))) in str(lesson)
    assert f"ℓ(θ^old) = −{-np.log(weights.mean(1)).sum():.4g}" in str(lesson)


def test_equal_rows_are_not_merged_and_weights_count():
    counts = [3, 0, 3, 7, 1] + [0, 1, 2] * 100
    model, init = bundled("poisson_mixture"), {"lambda": [1, 4], "pi": [0.5, 0.5]}
    table = next(b for b in worked_part(model.derive(data={"y": counts}, init=init)) if isinstance(b, Table))
    assert [int(written(row[1])) for row in table.rows] == counts[:5]
    weighted = model.derive(data={"y": [3, 0, 7], "w": [2, 1, 2]}, weights="w", init=init)
    repeated = model.derive(data={"y": [3, 3, 0, 7, 7]}, init=init)
    results = [
        [line for line in str(lesson).splitlines() if re.search(r"\) ← \(", line)] for lesson in (weighted, repeated)
    ]
    assert results[0] == results[1] != []


def test_more_rows_are_taken_where_five_would_not_do():
    x = np.random.default_rng(0).normal(size=(200, 6))
    assert "the first 8 rows" in str(bundled("multivariate_normal").derive(data=x))
    with pytest.raises(emdsl.Error, match="too few"):
        bundled("multivariate_normal").derive(data=np.random.default_rng(0).normal(size=(200, 40)))


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        (["--init", "theta=0.2,0.3"], 2, "needs data"),
        (["--brief", "--exercises"], 2, "cannot be brief"),
        (["--data", "absent.csv"], 1, "absent.csv"),
        (["--data", DATA / "coins.csv", "--init", "theta=2"], 2, "theta"),
    ],
)
def test_bad_options(cli, arguments, status, message):
    assert message in cli("derive", "coins", *arguments, status=status).stderr


@pytest.mark.parametrize(
    "name, data",
    [
        ("poisson_mixture", {"y": [269, 181, 240, 175, 301, 190, 255]}),
        ("poisson_hmm", {"y": [269, 181, 240, 175, 301, 190, 255]}),
        ("normal_mixture", {"x": [1019.62, 1012.31, 1018.05, 1011.48, 1021.77, 1013.2, 1017.9]}),
    ],
)
def test_large_counts_and_close_values_can_be_followed_as_printed(name, data):
    lesson = bundled(name).derive(data=data)
    lines = [written(block.math) for block in worked_part(lesson) if isinstance(block, Display)]
    assert "undefined" not in str(lesson) and ("keep their logs" in " ".join(str(lesson).split())) == ("y" in data)
    for steps, result in (sides[1:] for line in lines if len(sides := re.split(" [=←] ", line)) == 3):
        assert calculated(steps) == pytest.approx(calculated(result), rel=2e-3), steps


def test_a_start_that_rules_out_a_row_is_refused():
    with pytest.raises(emdsl.Error, match="the likelihood is zero"):
        bundled("coins").derive(data={"heads": [1, 5, 7]}, init={"theta": [0, 0]})


def test_an_open_end_is_worked_as_a_limit():
    model = emdsl.parse("param m : real\nobserved y ~ IntervalCensored(Normal(m, sd=1)) from low, high")
    low, high = np.array([-np.inf, 1, 2, 0, 3]), np.array([1, 2, np.inf, 1, 4])
    lesson = str(model.derive(data={"low": low, "high": high}, init={"m": 1}))
    means = stats.truncnorm.mean(low - 1, high - 1, loc=1)
    assert "α₁ = −∞" in lesson and f"= {means[0]:.4g} " in lesson and f"/5 = {means.mean():.4g} " in lesson


def test_labels_are_listed_with_their_numbers():
    lesson = str(emdsl.parse("param p[C] : simplex\nobserved y ~ Categorical(p)").derive(data={"y": list("abcab")}))
    assert "in the order a, b, c" in lesson and "(p₁, p₂, p₃) ← (0.4, 0.4, 0.2)" in lesson


def test_rows_that_are_passed_over_are_owned_up_to():
    lesson = bundled("poisson_mixture").derive(data={"y": [np.nan, 1, 0, 6, 2, 7], "note": list("abcdef")})
    assert "1 row with nothing observed" in " ".join(str(lesson).split())


def test_rows_are_added_until_they_settle_the_slopes_or_it_is_said_that_they_cannot():
    rng, model = np.random.default_rng(0), emdsl.load("robust_regression")
    table = {"y": rng.normal(size=200), "x1": rng.normal(size=200), "x2": 1.0 * (np.arange(200) % 10 == 9)}
    for x2 in (table["x2"], 1.0 * (np.arange(200) > 100)):
        given = next(block for block in worked_part(model.derive(data=table | {"x2": x2})) if isinstance(block, Table))
        assert len(given.rows) <= 12 and {written(row[-2]) for row in given.rows} == {"0", "1"}
    with pytest.raises(emdsl.Error, match="no inverse"):
        model.derive(data=table | {"x2": np.zeros(200)})


def test_rows_are_taken_on_which_the_m_step_has_a_maximum():
    """The table is sorted, so that its first rows all fail the first item."""
    lesson = bundled("two_parameter_logistic").derive(data=DATA / "lsat7.csv", weights="freq")
    given = next(block for block in worked_part(lesson) if isinstance(block, Table))
    answers = np.array([[float(written(cell)) for cell in row[-5:]] for row in given.rows])
    assert np.ptp(answers, axis=0).all() and re.search(r"N₁₆ = .* = [\d.]+", " ".join(str(lesson).split()))


def test_a_table_that_is_sorted_by_class_has_a_worked_iteration():
    x = np.r_[np.zeros(40), np.random.default_rng(0).normal([[3], [9]], 1, (2, 60)).ravel()].round(1)
    lesson = bundled("normal_mixture").derive(data=x, init={"pi": [0.5, 0.5], "mu": [1, 8], "sigma": [2, 2]})
    assert "a sample of 8 rows" in str(lesson)


def test_rows_that_are_all_alike_are_not_taken():
    lesson = bundled("poisson_mixture").derive(data={"y": [0] * 40 + [1, 2, 5, 7] * 20})
    given = next(block for block in worked_part(lesson) if isinstance(block, Table))
    assert len({written(row[1]) for row in given.rows}) > 1


def test_under_laplaces_approximation_the_mode_comes_first_and_no_rounding_error_is_shown():
    y, mu, phi, q = np.array([-1.0, 0.45, -0.4, 1.3, -1.2]), -1.0, 0.5, 0.2
    lesson = bundled("stochastic_volatility").derive(data={"y": y}, init={"mu": mu, "phi": phi, "q": q})
    text = " ".join(str(lesson).split()).split("with numbers")[1]
    mode = np.array(calculated(re.search(r"gives the mode, .*? = (\(.*?\))", text)[1]))
    precision = np.linalg.inv(q / (1 - phi**2) * linalg.toeplitz(phi ** np.arange(5)))
    np.testing.assert_allclose(precision @ (mode - mu), (y**2 * np.exp(-mode) - 1) / 2, atol=1e-2)
    assert "ℓ(θ^old) ≈" in text and "ℓ(θ^new) ≈" in text and not re.search("η|d_n|10⁻¹", text)
    *_, table = (block for block in worked_part(lesson) if isinstance(block, Table))
    blank = [written(name) for name, cell in zip(table.header, table.rows[0]) if not cell]
    assert blank == ["Λ_n^(h,h')", "V_n^(h,h')"] and all(table.rows[1])


def test_with_nothing_hidden_one_row_is_worked_and_the_maximum_is_given(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("example", "multistate")
    model, table = bundled("multistate"), np.genfromtxt("multistate.csv", delimiter=",", names=True)[:96]
    data = {name: table[name] for name in table.dtype.names}
    lesson = model.derive(data=data, init={"q": [0.16, 0.074, 0.67, 0.11]})
    text = " ".join(str(lesson).split())
    moves = linalg.expm(data["gap"][1] * np.array([[-0.234, 0.16, 0.074], [0.67, -0.78, 0.11], [0, 0, 0]]))
    np.testing.assert_allclose(calculated(re.search(r"P₂ = (\[\[.*?]])", text)[1]), moves, atol=1e-4)
    assert f"ℓ₂ = log {moves[0, 0]:.4g}" in text
    np.testing.assert_allclose(calculated(re.search(r"← (\(.*?\))", text)[1]), model.fit(data).params["q"], 1e-3)
    (given,) = (block for block in worked_part(lesson) if isinstance(block, Table))
    assert len(given.rows) == 10 and "The other 86 rows are not shown" in text
