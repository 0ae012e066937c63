"""The page of steps, its start, true values, and the trace, against EM and its bound written by hand."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers.world import BUNDLED, DATA, World, bundled, parsed
from matplotlib import pyplot
from scipy import special, stats

import emdsl
from emdsl.fit.search.textbook import distant_start
from emdsl.teach.steps import ascent, contours, story

HEADS = np.array([5, 9, 8, 4, 7])
COINS = DATA / "coins_do_batzoglou.csv"
RNG = np.random.default_rng(0)
X = np.r_[RNG.normal(0, 1, 30), RNG.normal(5, 1, 50)]
SHRUNK = """
param w[2] : simplex
param m[2] : real ~ Normal(0, sd=0.3)
latent   z ~ Categorical(w)
observed x ~ Normal(m[z], sd=1)
"""
CORNERED = """
distribution Laplace(x | m) on real
    logpdf -log(2) - abs(x - m)
param m[2] : real
latent   z ~ Categorical([0.5, 0.5])
observed x ~ Laplace(m[z])
"""


@pytest.fixture(autouse=True)
def coarse_maps(monkeypatch):
    monkeypatch.setattr(story, "FINEST_MAP", 19)


def told(page):
    """The numbers that a page draws."""
    return json.loads(re.search(r'id="story">(.*?)</script>', page, re.DOTALL)[1])


def shown(steps):
    return told(html.unescape(steps._repr_html_()))


def layer(chart, label):
    return next(layer for layer in chart["layers"] if layer["label"] == label)


def marks(layer, frame):
    return layer["fixed"] | (layer["frames"] or [{}] * (frame + 1))[frame]


def column(lines, frame):
    return {line["name"]: float(line["values"][frame]) for line in lines}


def curves(chart, frame, objective="log-likelihood"):
    above, below = (marks(layer(chart, label), frame) for label in (objective, "bound"))
    return (np.array(values, float) for values in (above["x"], above["y"], below["y"]))


def along(page, name):
    return next(chart for chart in page["panels"]["bound"] if chart["x"]["label"] == name)


def evidence_and_bound(old, new):
    """From the log joints [class, row] at the E-step's values and at others: E log p − E log r."""
    r = special.softmax(old, 0)
    return special.logsumexp(new, 0).sum(), (r * new + special.entr(r)).sum()


def coin_joint(theta):
    return np.log(0.5) + stats.binom.logpmf(HEADS, 10, np.array(theta)[:, None])


def coin_iterates(count):
    iterates = [np.array([0.6, 0.5])]
    for _ in range(count):
        r = special.softmax(coin_joint(iterates[-1]), 0)
        iterates.append(r @ HEADS / (10 * r.sum(1)))
    return iterates


@pytest.fixture(scope="module")
def coins():
    return bundled("coins", M=10).steps(COINS, init={"theta": [0.6, 0.5]}, truth={"theta": [0.45, 0.8]})


def test_the_frames_are_textbook_em(coins):
    page = shown(coins)
    assert page["iterations"] == list(range(len(page["iterations"]))) and len(page["iterations"]) > 10
    classes = [layer for layer in page["panels"]["data"][0]["layers"] if layer["kind"] == "bars"]
    for t, theta in enumerate(coin_iterates(10)):
        assert list(column(page["estimates"], t).values()) == pytest.approx(theta, abs=1e-4)
        loglik = special.logsumexp(coin_joint(theta), 0).sum()
        assert column(page["heights"], t) == pytest.approx({"log-likelihood": loglik}, abs=1e-4)
        first_coin = np.array(classes[0]["frames"][t]["y"])[HEADS - 4]
        assert 5 * first_coin == pytest.approx(special.softmax(coin_joint(theta), 0)[0], abs=1e-3)


def test_the_bound_touches_and_lies_below(coins):
    chart = along(shown(coins), "theta[z=1]")
    for t, theta in enumerate(coin_iterates(4)):
        x, loglik, bound = curves(chart, t)
        wanted = np.array([evidence_and_bound(coin_joint(theta), coin_joint([at, theta[1]])) for at in x]).T
        assert loglik == pytest.approx(wanted[0], abs=2e-3) and bound == pytest.approx(wanted[1], abs=2e-3)
        here = np.abs(x - theta[0]).argmin()
        assert bound[here] == loglik[here] and (bound <= loglik).all() and (loglik - bound).max() > 3
        assert layer(chart, "next value")["frames"][t]["x"][0] == pytest.approx(x[bound.argmax()], abs=1e-4)


def test_with_priors_the_bound_is_of_the_log_posterior():
    def joint(w, m):
        return np.log(np.array(w))[:, None] + stats.norm.logpdf(X, np.array(m)[:, None])

    w, m = [0.3, 0.7], [0.0, 5.0]
    page = shown(parsed(SHRUNK).steps({"x": X}, init={"w": w, "m": m}, max_iter=3))
    first, second = (column(page["heights"], t) for t in (0, 1))
    assert second["log posterior"] > first["log posterior"] and second["log-likelihood"] < first["log-likelihood"]
    assert {chart["x"]["label"][0] for chart in page["panels"]["bound"]} == {"w", "m"}
    for chart in page["panels"]["bound"]:
        name, k = chart["x"]["label"][0], int(chart["x"]["label"][-2]) - 1
        for x, *plotted in zip(*curves(chart, 0, "log posterior")):
            is_moved = np.arange(2) == k
            new = (np.where(is_moved, x, 1 - x), m) if name == "w" else (w, np.where(is_moved, x, m))
            wanted = np.array(evidence_and_bound(joint(w, m), joint(*new))) + stats.norm.logpdf(new[1], 0, 0.3).sum()
            assert plotted == pytest.approx(wanted, abs=0.03)


def test_the_bound_of_a_continuous_latent():
    start = {"mu": 1.0, "sigma2": 2.0, "nu": 3.0}
    page = shown(bundled("student_t_1d").steps({"x": X}, init=start, max_iter=2))
    shape, rate = 2, (3 + (X - 1) ** 2 / 2) / 2
    h, log_h = shape / rate, special.digamma(shape) - np.log(rate)

    def q(mu, sigma2, nu):
        prior = nu / 2 * np.log(nu / 2) - special.gammaln(nu / 2) + (nu / 2 - 1) * log_h - nu / 2 * h
        return (prior + (log_h - np.log(2 * np.pi * sigma2) - h * (X - mu) ** 2 / sigma2) / 2).sum()

    for name in start:
        x, _, bound = curves(along(page, name), 0)
        wanted = [q(**start | {name: at}) + stats.gamma(shape, scale=1 / rate).entropy().sum() for at in x[::4]]
        assert bound[::4] == pytest.approx(wanted, rel=3e-4)


def test_the_bound_across_corners():
    def joint(m):
        return np.log(0.5) + stats.laplace.logpdf(X[::8], np.array(m)[:, None])

    model = parsed(CORNERED)
    x, _, bound = curves(along(shown(model.steps({"x": X[::8]}, init={"m": [2, 3]}, max_iter=1)), "m[z=1]"), 0)
    assert bound == pytest.approx([evidence_and_bound(joint([2, 3]), joint([at, 3]))[1] for at in x], abs=5e-3)


def test_the_contours_are_the_likelihoods(coins):
    chart = shown(coins)["panels"]["map"][0]
    drops = re.search(r"lie (.*) below", chart["caption"])[1].split(", ")
    areas = [layer["fixed"] for layer in chart["layers"] if layer["kind"] == "area"][::-1]
    points = np.array([areas[drops.index("1")][axis] for axis in "xy"], float).T
    (left, right), (bottom, top) = (chart[axis]["spans"][0] for axis in "xy")
    inside = [p for p in points if left + 1e-3 < p[0] < right - 1e-3 and bottom + 1e-3 < p[1] < top - 1e-3]
    peak, *heights = (special.logsumexp(coin_joint(p), 0).sum() for p in [coin_iterates(50)[-1], *inside])
    assert len(heights) > 20 and heights == pytest.approx([peak - 1] * len(heights), abs=0.05)
    assert "Other parameters" not in chart["caption"]


def test_a_contour_goes_round_a_hole():
    grid = np.linspace(-3, 3, 61)
    rings = list(contours.loops(grid, grid, (np.hypot(grid[:, None], grid) - 2) ** 2, 0.25))
    for ring, radius in zip(sorted(rings, key=np.size), (1.5, 2.5), strict=True):
        assert np.hypot(*ring) == pytest.approx(radius, abs=0.01)
        assert np.hypot(*np.diff(ring)).max() < 0.15


@pytest.mark.parametrize(
    "name, title",
    [
        ("gaussian_mixture", "x. and x."),
        ("latent_class", "answers to x"),
        ("bernoulli_mixture", "each column of x"),
        ("poisson_hmm", "in order"),
        ("random_slopes", "y against t"),
        ("linkage", "y"),
    ],
)
def test_each_kind_of_model_has_its_picture_and_its_bound(name, title):
    world = World(BUNDLED[name].read_text(), count=40, gaps=True, spread=1)
    page = shown(world.model.steps(world.data, init=world.params, truth=world.params, max_iter=1))
    assert re.search(f"{title}$", page["panels"]["data"][0]["title"])
    for chart in page["panels"]["bound"]:
        _, loglik, bound = curves(chart, 0)
        assert np.nanmin(loglik - bound) == 0 and np.isfinite(bound).sum() > 5


def test_what_is_left_out_is_said(monkeypatch):
    monkeypatch.setattr(ascent, "MAX_NUMBERS", 1)
    monkeypatch.setattr(story, "PICTURED_ROWS", 100)
    monkeypatch.setattr(story, "SLICES_WORK", 1)
    x = np.random.default_rng(1).normal(size=2000)
    page = shown(bundled("normal_mixture").steps({"x": x}, init={"mu": [-1, 2], "sigma": 1, "pi": 0.5}, max_iter=70))
    assert page["iterations"][:4] == [0, 1, 2, 3] and page["iterations"][-1] == 70 and len(page["iterations"]) == 8
    assert "not converged" in page["ending"] and "25% of the data" in page["warnings"][0]
    assert "a random 20% of the rows" in page["notes"][0] and "skips 63" in page["notes"][1]
    assert "current values" in page["panels"]["bound"][0]["caption"]
    assert "last values" in page["panels"]["map"][0]["caption"]


def test_a_collapse_is_shown_and_named(cli, tmp_path):
    (tmp_path / "x.csv").write_text("x\n0\n5\n5.5\n6\n7\n8\n")
    start = ["--init", "mu=0,6", "--init", "sigma=2", "--init", "pi=0.5"]
    assert "collapsed" in cli("steps", "normal_mixture", "x.csv", "-o", "a.html", *start).stderr
    assert column(told((tmp_path / "a.html").read_text("utf-8"))["estimates"], -1)["sigma[z=1]"] < 1e-6


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        (["--truth", "thetta=0.5"], 2, "Did you mean theta"),
        (["--truth", "theta=0.5,2"], 2, "true value of theta is outside"),
        (["--truth", "theta=0.1,0.2,0.3"], 2, "shape [2]"),
        (["--init", "theta=0,0"], 1, "likelihood is zero"),
    ],
)
def test_bad_input_writes_nothing(cli, tmp_path, arguments, status, message):
    assert message in cli("steps", "coins", COINS, "-o", "a.html", *arguments, status=status).stderr
    assert not list(tmp_path.iterdir())


# The start


def test_the_start_is_round_far_and_leads_to_the_maximum():
    world = World(BUNDLED["normal_mixture"].read_text(), count=len(X))
    world.rows.cells["x"] = x = 1000 + X
    start = distant_start(world.problem, 0)
    assert all((value == value.round(2)).all() for value in start.values()) and start["pi"].sum() == pytest.approx(1)
    (pi, mu, sigma), logliks = start.values(), []
    for _ in range(100):
        joint = np.log(pi)[:, None] + stats.norm.logpdf(x, mu[:, None], sigma[:, None])
        logliks.append(special.logsumexp(joint, 0).sum())
        r = special.softmax(joint, 0)
        pi, mu = r.mean(1), r @ x / r.sum(1)
        sigma = np.sqrt((r * (x - mu[:, None]) ** 2).sum(1) / r.sum(1))
    assert sorted(mu) == pytest.approx([x[:30].mean(), x[30:].mean()], abs=0.1)
    assert logliks[-1] - logliks[1] > 5


def test_the_start_keeps_what_is_given():
    page = shown(bundled("normal_mixture").steps({"x": X}, init={"mu": [4.321, 1.234]}, max_iter=1))
    assert [column(page["estimates"], 0)[f"mu[z={k}]"] for k in (1, 2)] == [4.321, 1.234]


# True values


def true_column(page):
    return {line["name"]: float(line["true"]) for line in page["estimates"] if line["true"]}


def test_true_classes_are_matched_to_the_fitted_ones(coins):
    assert true_column(shown(coins)) == {"theta[z=1]": 0.8, "theta[z=2]": 0.45}
    assert layer(shown(coins)["panels"]["map"][0], "true")["fixed"] == {"x": [0.8], "y": [0.45]}


def test_classes_that_cannot_switch_keep_their_true_values():
    model = parsed("param m[2] : real\nlatent z ~ Categorical([0.1, 0.9])\nobserved x ~ Normal(m[z], sd=1)")
    page = shown(model.steps({"x": X}, init={"m": [0, 5]}, truth={"m": [5, 0]}, max_iter=1))
    assert true_column(page) == {"m[z=1]": 5, "m[z=2]": 0}


def test_true_loadings_take_the_sign_of_the_estimate():
    model = parsed("param w[3] : real\nlatent f ~ Normal(0, sd=1)\nobserved x[d in 3] ~ Normal(w[d] * f, sd=1)")
    rows = model.sample({"w": [1, 2, -3]}, 50)
    page = shown(model.steps(rows, init={"w": [-1, -1, 1]}, truth={"w": [1, 2, -3]}, max_iter=2))
    assert list(true_column(page).values()) == [-1, -2, 3]


def test_from_chosen_values_to_data_to_estimates(cli, tmp_path):
    truth = {"pi": [0.2, 0.5, 0.3], "mu": [-6, 0, 6], "sigma": [1, 1.5, 0.5]}
    values = [f"{name}={value}" for name, value in truth.items()]
    cli(
        "sample",
        "normal_mixture",
        "--set",
        "K=3",
        "-n",
        300,
        "-o",
        "x.csv",
        *(f"--param={setting}" for setting in values),
    )
    cli("fit", "normal_mixture", "x.csv", "--set", "K=3", "--restarts", 1, "-o", "fit.json")
    cli("report", "fit.json", "x.csv", "-o", "report.html", "--truth", values[1])
    assert "The estimates and the true values" in (tmp_path / "report.html").read_text("utf-8")

    figure = emdsl.load_fit("fit.json").plot("x.csv", truth=truth)
    x, density = figure.axes[0].lines[-1].get_data()
    assert density == pytest.approx(stats.norm.pdf(x[:, None], truth["mu"], truth["sigma"]) @ truth["pi"])
    estimates, true = figure.axes[2].collections[0].get_offsets()[:, 0], figure.axes[2].lines[-1].get_xdata()
    assert list(true) == [0, 6, -6] and list(estimates) == pytest.approx(true, abs=0.4)  # the largest class comes first
    pyplot.close(figure)


# The trace


def test_a_long_trace_thins_out(cli):
    text = cli("fit", "student_t", DATA / "stackloss.csv", "--trace", "--max-iter", 230).stdout
    assert list(map(int, re.findall(r"^Iteration (\d+)", text, re.MULTILINE))) == [*range(1, 11), 20, 50, 100, 200, 230]
    assert "Left out: 215 of the 230" in text and text.count("\n") < 260


def test_with_priors_the_trace_names_what_rises(cli, tmp_path):
    (tmp_path / "m.em").write_text(SHRUNK)
    np.savetxt(tmp_path / "x.csv", X, header="x", comments="")
    text = cli("fit", "m.em", "x.csv", "--trace", "--init", "m=0,5", "--init", "w=0.3,0.7").stdout
    posterior, loglik = np.array(re.findall(r"log posterior (\S+) \(log-likelihood (\S+)\)", text), float).T
    assert posterior[0] - loglik[0] == pytest.approx(stats.norm.logpdf([0, 5], 0, 0.3).sum(), abs=1e-5)
    assert (np.diff(posterior) >= 0).all() and loglik[1] < loglik[0]


# In a browser

USER = """
<script>
const seen = { errors: [] };
addEventListener("error", (event) => seen.errors.push(event.message));
addEventListener("load", async () => {
  const find = (selector) => document.querySelector(selector);
  const state = () => [find("#iteration").textContent, find("#estimates td").textContent, find("#play").textContent];
  const press = (key) => (find("#slider").dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true })), state());
  seen.opened = state();
  seen.keys = ["ArrowLeft", "ArrowRight", "End", "ArrowRight", "ArrowLeft", "Home", " "].map(press);
  await new Promise((done) => setTimeout(done, 20000));
  seen.played = state();
  find("#slider").value = 1;
  find("#slider").dispatchEvent(new Event("input"));
  seen.slid = state();
  seen.charts = document.querySelectorAll(".plot > svg").length;
  seen.broken = document.querySelectorAll('[d*="NaN"], [cx="NaN"], img').length;
  seen.scrolls = find("html").scrollHeight > innerHeight || find("html").scrollWidth > innerWidth;
  seen.label = [...document.querySelectorAll("#data .label")].map((label) => label.textContent)[0];
  const dot = find("#bound .current circle");
  const touched = new DOMPoint(dot.cx.baseVal.value, dot.cy.baseVal.value);
  const curves = [...document.querySelectorAll("#bound .plot .line path")];
  seen.touching = curves.map((curve) => curve.isPointInStroke(touched));
  document.body.textContent = `SEEN${JSON.stringify(seen)}SEEN`;
});
</script>
"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_draws_it_and_follows_the_keys(tmp_path):
    label, path = "</script><img src=x>$a", tmp_path / "steps.html"
    steps = bundled("coins", M=10).steps({label: HEADS}, init={"theta": [0.6, 0.5]}, max_iter=3)
    steps.save(path)
    page = path.read_text("utf-8")
    assert f'srcdoc="{html.escape(page)}"' in steps._repr_html_()
    assert not re.search(r"https?://(?!www.w3.org/2000/svg)", page)
    path.write_text(page.replace("<body>", f"<body>{USER}"), "utf-8")
    flags = ["--headless", "--no-sandbox", "--window-size=1366,768", "--virtual-time-budget=30000", "--dump-dom"]
    flags += ["--disable-background-networking", f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run(["chromium", *flags, path.as_uri()], capture_output=True, text=True, timeout=120).stdout
    at = [[f"Iteration {t} of 3", f"{theta[0]:.4f}", "Play"] for t, theta in enumerate(coin_iterates(3))]
    assert json.loads(html.unescape(dom.split("SEEN")[1])) == {
        "errors": [],
        "opened": at[0],
        "keys": [at[0], at[1], at[3], at[3], at[2], at[0], [*at[0][:2], "Pause"]],
        "played": at[3],
        "slid": at[1],
        "charts": 4,
        "broken": 0,
        "scrolls": False,
        "label": label,
        "touching": [True, True],
    }
