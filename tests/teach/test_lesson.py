"""The printed derivation and the emitted code. Set EMDSL_REGOLD=1 to rewrite the golden files, then read their diff."""

import itertools
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers.sweeps import STANDING, only, standing
from helpers.world import BUNDLED, DATA, EVERY_MODEL, World, bundled, parsed

import emdsl
from emdsl.typeset.blocks import Drawing
from emdsl.typeset.formats.text import written

GOLDEN = Path(__file__).with_name("golden")
HOSTILE = """# 100% of <b>$x$</b> & \\input{/etc/passwd} ``` \"\"\" \x1b[31m 表
param 平均_1 : real  # \\end{quote} </pre><script>
param σ2 : positive
latent __class__ ~ Categorical([0.5, 0.5])
observed ﬁ ~ Normal(平均_1 * __class__, var=σ2) from "a'b\\c"
"""


@pytest.mark.parametrize("name", sorted(path.stem for path in GOLDEN.iterdir()))
def test_golden(name):
    """The kernels at the end of a module are copies of the runtime, and are left out."""
    model, path = bundled(name), GOLDEN / f"{name}.txt"
    text = f"{model.derive()}\n{model.source().split('# What follows is the same')[0].rstrip()}\n"
    if os.environ.get("EMDSL_REGOLD"):
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8")


@pytest.mark.slow
def test_output_does_not_depend_on_the_hash_seed():
    names, seed = ["abo", "t_mixture", "factor_mixture", "raters", "normal_hmm"], os.environ.get("PYTHONHASHSEED")
    script = f"import emdsl\nfor m in map(emdsl.load, {names}): print(m.derive(), m.source())"
    env = os.environ | {"PYTHONHASHSEED": "2" if seed == "1" else "1"}
    elsewhere = subprocess.check_output([sys.executable, "-X", "utf8", "-c", script], env=env, encoding="utf-8")
    assert elsewhere == "".join(f"{model.derive()} {model.source()}\n" for model in map(bundled, names))


@pytest.mark.parametrize("is_all", only([False], [False, True]))
@pytest.mark.slow
def test_every_module_passes_ruff(is_all, tmp_path):
    texts = {name: text for name, text in EVERY_MODEL.items() if is_all or name in STANDING}
    for name, text in (texts | {"hostile": HOSTILE}).items():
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
@pytest.mark.slow
def test_latex_compiles(text, tmp_path):
    data = World(text, count=40).data if text != HOSTILE else {"a'b\\c": [1.0, 2, 4, 2.5]}
    lesson = parsed(text).derive(why=True, exercises="Markov" in text, data=data)
    (tmp_path / "lesson.tex").write_text(lesson.render("latex"), "utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "lesson"],
        cwd=tmp_path,
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-600:]


def test_the_logistic_function_and_its_logs_are_spelt_out_in_latex_too():
    latex = parsed(EVERY_MODEL["crossed_logistic"]).derive().render("latex")
    assert "1/(1 + exp($-$t))" in latex and "We use that log logistic(t)" in latex and "U+" not in latex


def test_two_numbers_in_a_product_do_not_run_together():
    lesson = parsed("param a : real\ndata t\nobserved y ~ Normal(a + 3 * 2^t, sd=1)").derive()
    assert "3·2^t" in lesson.render("text")
    assert re.search(r"3\s*\\cdot\s*\{?2", lesson.render("latex"))


def test_a_parameter_called_varpi_is_not_printed_as_pi():
    lesson = parsed("param ϖ : positive\nobserved y ~ Poisson(ϖ)").derive()
    assert "<mi>ϖ</mi>" in lesson.render("html") and "π" not in lesson.render("html")
    assert r"\uppi" not in lesson.render("latex")


def test_a_long_line_of_the_model_is_broken_without_a_blank():
    mean = "+".join(f"a[{power}]*x^{power}" for power in range(1, 13))
    listing = str(parsed(f"param a[12] : real\ndata x\nobserved y ~ Normal({mean}, sd=1)").derive())
    assert mean in re.sub(r"\n +", "", listing)


def told(text, **options):
    return " ".join(str(parsed(text).derive(**options)).split())


def test_the_listing_shows_a_const_as_it_was_set():
    model = emdsl.load("coins", M=7)
    for text in (str(model.derive()), model.source(), repr(model)):
        assert "const M = 7\n" in text and "M = 20" not in text


def test_a_lesson_claims_only_what_the_derivation_knows():
    assert "no formula" not in told(EVERY_MODEL["ppca"]) + told(EVERY_MODEL["linkage"])
    assert "mean exists only if ν > 1, and the covariance only if ν > 2" in told(EVERY_MODEL["student_t"])
    assert "R_k depends on μ, so it is not a statistic" in told(EVERY_MODEL["gaussian_mixture"])
    with_priors = told(EVERY_MODEL["bernoulli_mixture_map"], why=True)
    assert "log posterior cannot fall" in with_priors and not re.search(
        r"likelihood (cannot|does not) fall", with_priors
    )


@pytest.mark.parametrize(
    "name, line",
    [
        ("poisson_mixture", "(λ_k^y_n/y_n!) exp(−λ_k)"),
        ("latent_class", "s_nk = π_k^old ∏_d p_{k,d,x_nd}^old"),
        ("multivariate_normal", "V_{n,mis,mis} = Σ_{mis,mis} − Σ_{mis,obs} Σ_{obs,obs}⁻¹ Σ_{obs,mis}"),
        ("normal_hmm", "A_jk ← N_jk / (∑_k′ N_jk′)"),
        ("abo", "/(2 N)"),
        ("gaussian_mixture", "(2 π)^(−D/2)"),
        ("inverse_gaussian", "m_k ← ∑_n r_nk x_n / N_k ("),
        ("two_parameter_logistic", "T_ld = ∑_n ρ_nl x_nd"),
        ("two_parameter_logistic", "∂Q/∂b_d = ∑_l (T_ld − N_l P_ld) = 0"),
        ("two_parameter_logistic", "(a_d, b_d) together solve ∂Q/∂a_d ="),
        ("two_parameter_logistic", "a\u0302bility_n ≈ ∑_l ρ_nl"),
        ("two_parameter_logistic", "Q(θ, θ^old) ≈ ∑_n ∑_l ρ_nl"),
        ("logistic_mixed", "ρ_gm (y_n − B_nm) = 0"),
        ("local_level", "K_n = P_n/S_n"),
        ("local_level", "− 2 C_n] / (N − 1)"),
        ("local_level", "ℓ(θ^old) = −(1/2) ∑_{n>1} (log(2 π S_n) + v_n²/S_n) ("),
        ("stochastic_volatility", "+ φ 1[n < N] (h\u0303_{n+1} − μ − φ (h\u0303_n − μ)) / q"),
        ("stochastic_volatility", "− (1/2) log D − (N/2) log(2 π) − (1/2) ∑_n"),
        ("crossed_logistic", "(V_g^u + u\u0302_g² − (δ_g^u)²) / G"),
        ("nested_intercepts", "= 1/v_school + ∑_{h∈g} M_h/(v + M_h v_class)"),
        ("nested_intercepts", "= ∑_{h∈g} w\u0304_h/v_class"),
        ("nested_intercepts", "So its variance given u_g, and its mean with u_g at zero"),
        ("nested_intercepts", "Cov[u_g, w_h | Y] = K_h V⁽²⁾_g"),
        ("multistate", "∂P_{n,state_{n−1},state_n}/∂q_j = 0"),
        ("multistate", "upper right block of expm [[gap_n Q, gap_n ∂Q/∂q_j], [0, gap_n Q]]"),
        ("multistate", "all the q_j together take a Newton step"),
        ("local_level", "backwards, m_n = f_n if n = N"),
        ("weibull_mixture", "exp(−(t_n/scale_k)^shape_k)"),
        ("stochastic_volatility", "Here q is the function of φ in"),
        ("stochastic_volatility", "degree 3, whose formula is too long to be useful"),
        ("bayesian_regression", "∂Q/∂τ² = (1/2) ((w\u0302ᵀ w\u0302 + tr(V))/(τ²)²"),
        ("multistate", "ℓ(q) = ∑_{n not first} log P_{n,state_{n−1},state_n} + const (3) where P_n = expm(gap_n Q)"),
        ("multistate", "Q = [[−q₁ − q₂, q₁, q₂], [q₃, −q₃ − q₄, q₄], [0, 0, 0]]"),
        ("stochastic_volatility", "/(φ + (N − 1) (1 − φ) + 1)"),
        ("stochastic_volatility", "│ q ← (R + R⁽²⁾ (1 − φ²))/N"),
        ("stochastic_volatility", "R⁽²⁾ = (h\u0302₁ − μ)² + V₁^h − (δ₁^h)²"),
        ("bayesian_regression", "+ tr(V))/P"),
        ("poisson_signal", "= ∑_n (s_n log λ − λ) + const (6)"),
        ("crossed_intercepts", "m_g^u Λ_g^u + ∑_{n∈g} m_h^w Λ_n^uw = η_g^u"),
        ("nested_intercepts", "w\u0302_h = w\u0304_h + K_h u\u0302_g"),
        ("tobit", "if y_n > L, else Φ((L − a − bᵀ x_n)/σ)"),
        ("censored_normal_cases", "r_n1 belongs to the value 0"),
    ],
)
def test_formulas_have_a_textbooks_shape(name, line):
    assert line in told(EVERY_MODEL[name])


def test_a_lesson_with_nothing_hidden_does_not_speak_of_em():
    lesson = told(EVERY_MODEL["multistate"], exercises=True)
    assert "We condition on the first row" in lesson and not re.search("M-step|generalised EM|EM for", lesson)


def test_the_filter_is_worked_from_a_flat_start():
    """In the limit the first row gives the mean 10 and the variance r, so the gain is (3 + 1)/(3 + 1 + 3)."""
    lesson = told(EVERY_MODEL["local_level"], data={"y": [10.0, 17, 4, 12, 9]}, init={"q": 1, "r": 3})
    assert "K₂ = 4/7 = 0.5714" in lesson and "f₂ = 10 + 0.5714 × 7 = 14" in lesson and "P^start" not in lesson


def test_check_names_the_entry_that_each_update_finds():
    text = str(parsed("param m[2] : real\nobserved a ~ Normal(m[1], sd=1)\nobserved b ~ Normal(m[2], sd=1)").check())
    assert "m[1]: closed-form" in text and "m[2]: closed-form" in text


def test_an_approximation_is_marked_as_one_and_promises_nothing():
    lesson, box = (told(EVERY_MODEL["crossed_logistic"], brief=is_brief) for is_brief in (False, True))
    assert "ℓ(θ^old) ≈" in lesson and "E[u_g²] ≈" in lesson and "corrects" in lesson
    assert not re.search(r"likelihood (cannot|does not) fall|from falling|stops rising", lesson)
    assert "Find the mode" in box and "η_g^u =" in box


@pytest.mark.parametrize("name", ["local_level", "stochastic_volatility"])
def test_the_box_has_no_line_that_only_names_a_number(name):
    assert not re.search(r"│ +\S+ = [01] +│", str(bundled(name).derive(brief=True)))


def test_the_students_sheet_is_the_problem_sheet_up_to_its_answers(cli):
    sheet = cli("derive", "coins", "--exercises", "--no-answers").stdout
    whole = str(bundled("coins").derive(exercises=True))
    assert whole.startswith(sheet.rstrip()) and whole[len(sheet.rstrip()) :].split()[0] == "Answers"
    assert "exercises" in cli("derive", "coins", "--no-answers", status=2).stderr


AFFECTED = "param p : probability\ndata m\nobserved y ~ Truncated(Binomial(m, p), lower=1)"
BULBS = "param lambda : positive\ndata d\nobserved t ~ Censored(Exponential(rate=lambda), event=d)"
FRAILTY = (
    "param lambda : positive\nparam alpha : positive\ndata t\nlatent u per clinic ~ Gamma(alpha, rate=alpha)\n"
    "observed y ~ Poisson(lambda * u * t)"
)
ZEROS = "param pi : probability\nparam mu : positive\nlatent z ~ Bernoulli(pi)\nobserved y ~ Poisson(mu * z)"


@pytest.mark.parametrize("text, symbol", [(AFFECTED, "u_n"), (BULBS, "t_n^*")], ids=["truncated", "censored"])
def test_the_students_sheet_defines_the_hidden_values_that_it_asks_about(text, symbol):
    model, questions = told(text, exercises=True, answers=False).split("Questions")
    assert f"Write {symbol} for" in model and f"the posterior of {symbol}" in questions


@pytest.mark.parametrize(
    "text, said, unsaid",
    [
        (EVERY_MODEL["probit"], ["Before truncation", "Separation."], ["V_n", "not enough", "does not need EM"]),
        (EVERY_MODEL["tobit"], ["V_n", "not enough to fill in the means", "hard to maximise"], ["Separation."]),
        (BULBS, ["can be maximised directly"], ["hard to maximise"]),
        (AFFECTED, ["= ∑_n y_n / (∑_n m_n/(1 − (1 − p^old)^m_n))"], ["exp("]),
        (ZEROS, ["r_n1 ∝ (1 − π) 1[y_n = 0] │", "∑_n (log c_n − log y_n!)"], ["0^y_n"]),
        (FRAILTY, ["E[log u_g] is not log(E[u_g])", "(y_n log λ − λ E[u_g] t_n)"], ["quadratic", "E[log λ"]),
        (EVERY_MODEL["crossed_logistic"], ["less terms in δ²"], ["not enough to fill in"]),
        (EVERY_MODEL["local_level"], ["we take its density as 1"], ["The code"]),
        (EVERY_MODEL["normal_hmm"], ["have been worked out."], ["cancelled"]),
    ],
    ids=["probit", "tobit", "censored", "truncated", "zeros", "frailty", "laplace", "flat", "chain"],
)
def test_a_homework_lesson_says_what_is_true_of_its_model(text, said, unsaid):
    lesson = told(text)
    assert [phrase for phrase in (*said, *unsaid) if phrase in lesson] == said


MIXED = "param pi[2] : simplex\nparam mu[2] : real\nlatent z ~ Categorical(pi)\n"


POSITIVE = "param pi[2] : simplex\nparam a[2] : positive\nlatent z ~ Categorical(pi)\n"


def test_a_factor_that_a_column_of_0_and_1_switches_on_is_a_power():
    lesson = told(POSITIVE + "data d\nobserved t ~ Censored(Exponential(rate=a[z]), event=d)", brief=True)
    assert "r_nk ∝ π_k a_k^d_n exp(−a_k t_n)" in lesson


def test_cases_in_a_product_are_closed():
    lesson = parsed(POSITIVE + "observed t ~ Censored(Exponential(rate=a[z]), upper=5)").derive(brief=True)
    assert re.search(r"\\end\{cases\}\s*\\\w+\)", lesson.render("latex")) and "((" not in str(lesson)


def test_the_quadratic_formula_is_written_in_the_statistics():
    law = "distribution Lindley(x | t : positive) on positive\n    pdf t^2 / (1 + t) * (1 + x) * exp(-t * x)\n"
    lesson = told(law + POSITIVE + "observed y ~ Lindley(a[z])")
    assert "│ a_k ← [N_k − T_k + √((T_k − N_k)² + 8 N_k T_k)]/(2 T_k)" in lesson and "it is negative" in lesson


def test_a_rows_own_level_is_not_written_as_any_level():
    lesson = told(MIXED + "param v[L] : positive\ndata lab in L\nobserved y ~ Normal(mu[z], var=v[lab])")
    assert "∑_n r_nk (y_n − μ_k) / v_{lab_n} = 0" in lesson and "N⁽²⁾_l = ∑_{n: lab_n=l} 1" in lesson


def test_the_box_keeps_an_update_in_its_domain():
    lesson = told(MIXED + "param v : interval(1, 100)\nobserved y ~ Normal(mu[z], var=v)", brief=True)
    assert "but at least 1 and at most 100" in lesson


# The lines of those with several long equations for Newton's method.
LONGER = {
    **dict.fromkeys(["cure_fraction", "hurdle_regression", "graded_response"], 32),
    "rasch_mixture": 29,
    "bradley_terry": 35,
    **dict.fromkeys(["negative_binomial_mixed", "ordinal_mixed", "three_parameter_logistic", "survival_joint"], 40),
    **dict.fromkeys(["local_level", "local_trend", "nested_logistic", "crossed_logistic", "stochastic_volatility"], 40),
    **dict.fromkeys(["dynamic_factor", "noisy_autoregression", "switching_autoregression"], 45),
    **dict.fromkeys(["arma", "seasonal_trend"], 70),
}


@pytest.mark.parametrize("name", standing(BUNDLED))
def test_brief_is_one_screen(name):
    assert len(str(bundled(name).derive(brief=True)).splitlines()) <= LONGER.get(name, 28)


@pytest.mark.slow
def test_a_problem_sheet_keeps_each_answer_with_its_question():
    options = {"data": DATA / "geyser_waiting.csv", "why": True}
    sheet, lesson = (told(EVERY_MODEL["normal_hmm"], exercises=is_sheet, **options) for is_sheet in (True, False))
    questions, answers = sheet.split("Answers ───────")
    answers = re.split(r"Answer \d+ ┈+", answers)[1:]
    asked = re.split(r" \d+\. (?=[A-Z])", questions.split("Questions")[1])[1:]
    assert len(asked) == len(answers) and "←" not in questions and "The starting values" in questions
    for question, answer in zip(asked, answers):
        if target := re.search(r"update of (\S+)\.", question):
            assert f"{target[1]} ←" in answer
        assert ("For all the rows" in answer) == ("E-step by hand" in question)
        assert ("Label switching" in answer) == ("go wrong" in question)
    assert re.findall(r"\(\d+\)", sheet) == re.findall(r"\(\d+\)", lesson)


@pytest.mark.parametrize("name", ["growth_mixture", "beta_binomial", "factor_mixture", "normal_hmm"])
def test_the_nodes_of_a_drawing_hold_their_names_and_keep_apart(name):
    text = re.sub(r"\bz\b|\bs\b", "a_rather_long_name_of_a_class", EVERY_MODEL[name])
    lesson = parsed(text).derive()
    (drawing,) = (block for block in lesson._blocks if isinstance(block, Drawing))
    nodes = [figure for figure in drawing.figures if figure.kind != "plate"]
    assert all(node.width > 7.5 * len(written(node.label)) for node in nodes)
    for first, second in itertools.combinations(nodes, 2):
        across, down = np.abs(np.subtract(first.centre, second.centre))
        assert across > (first.width + second.width) / 2 or down > first.height
    assert lesson.render("latex").count(r"\node") == len(drawing.figures)


def test_a_series_that_is_crossed_with_groups_has_a_plate_for_those_and_one_for_its_rows():
    text = """param q : positive\nlatent s per year ~ Normal(0, sd=1)
latent l per firm ~ Markov(Normal(0, sd=1), Normal(previous(l), var=q))\nobserved y ~ Normal(l + s, sd=1)"""
    lesson = parsed(text).derive(data={"firm": [1, 1, 1, 2, 2, 2], "year": [1, 2, 3] * 2, "y": [0.0, 2, 5, 1, -3, 4]})
    (drawing,) = (block for block in lesson._blocks if isinstance(block, Drawing))
    assert sum(figure.kind == "plate" for figure in drawing.figures) == 2
