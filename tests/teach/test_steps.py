"""The page of steps, its start, true values, and the trace, against EM and its bound written by hand."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers.world import BUNDLED, DATA, World, bundled, parsed
from matplotlib import pyplot
from scipy import special, stats
from sklearn.mixture import GaussianMixture

import emdsl
from emdsl.fit.search.textbook import distant_start
from emdsl.teach.steps import ascent, contours, starts, story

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
    monkeypatch.setattr(starts, "MOST_STARTS", 1)


def told(page):
    """The numbers that a page draws, with those of its first start at the top."""
    whole = json.loads(re.search(r'id="story">(.*?)</script>', page, re.DOTALL)[1])
    return whole | whole["runs"][0]


def shown(steps):
    return told(html.unescape(steps._repr_html_()))


def layer(chart, label):
    return next(layer for layer in chart["layers"] if layer["label"] == label)


def marks(layer, frame):
    return {name: values for changes in layer["frames"][: frame + 1] for name, values in changes.items()}


def e_step(t):
    """The frame of the E-step at iterate t. The M-step's is the next."""
    return 2 * t + 1


def column(lines, frame):
    return {line["name"]: float(line["values"][frame]) for line in lines}


def curves(chart, t, objective="log-likelihood"):
    above, below = (marks(layer(chart, label), e_step(t)) for label in (objective, "lower bound"))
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
    halves = [step for t in range(10) for step in (["E", t, t], ["M", t, t + 1])]
    assert page["steps"][:21] == [["start", 0, 0], *halves]
    classes = [layer for layer in page["panels"]["data"][0]["layers"] if layer["kind"] == "bars"]
    iterates = coin_iterates(10)
    for frame, (_, old, now) in enumerate(page["steps"][:21]):
        assert list(column(page["estimates"], frame).values()) == pytest.approx(iterates[now], abs=1e-4)
        loglik = special.logsumexp(coin_joint(iterates[now]), 0).sum()
        assert column(page["heights"], frame) == pytest.approx({"log-likelihood": loglik}, abs=1e-4)
        first_coin = np.array(marks(classes[0], frame)["y"])[HEADS - 4]
        assert 5 * first_coin == pytest.approx(special.softmax(coin_joint(iterates[old]), 0)[0], abs=1e-3)
        curve = marks(layer(page["panels"]["data"][0], "z=1"), frame)
        assert curve["y"] == pytest.approx(stats.binom.pmf(curve["x"], 10, iterates[now][0]) / 2, abs=1e-3)


def numbers(page, kind, t):
    """The numbers under each formula of a step, by the name of its first entry."""
    lines = zip(page["formulas"][kind], page["numbers"][str(t)][kind], strict=True)
    return {re.sub("<.*?>", "", line["names"][0]): np.array(list(rows.values()), float) for line, rows in lines if rows}


def test_each_formula_has_its_numbers(coins):
    page, iterates = shown(coins), coin_iterates(4)
    for t in range(4):
        r = special.softmax(coin_joint(iterates[t]), 0)
        assert numbers(page, "E", t) == {"r11": pytest.approx(r.T[:3].reshape(1, 6), 1e-3)}
        wanted = {"N1": r.sum(1)[None], "θ1": np.array(iterates[t : t + 2])}
        assert numbers(page, "M", t) == {name: pytest.approx(values, 1e-3) for name, values in wanted.items()}


def test_the_numbers_of_missing_and_censored_values():
    x, start = np.c_[X, X[::-1]][::4], {"mu": [1, 2], "Sigma": [[2, 1], [1, 4]]}
    x[2, 1] = np.nan
    page = shown(bundled("multivariate_normal").steps({"a": x[:, 0], "b": x[:, 1]}, init=start, max_iter=1))
    mean, variance = (values[0] for values in numbers(page, "E", 0).values())
    assert mean[:2] == pytest.approx([x[2, 0], 2 + (x[2, 0] - 1) / 2], 1e-3) and list(variance[:3]) == [0, 0, 3.5]

    model = parsed("param m : real\nobserved y ~ Censored(Normal(m, sd=1), lower=0)")
    page = shown(model.steps({"y": [0, 1.5, 0, 2.5]}, init={"m": 1}, max_iter=1))
    hidden = stats.truncnorm(-np.inf, -1, 1).mean()
    assert any(
        line[0] == pytest.approx([hidden, 1.5, hidden, 2.5], 1e-3)
        for line in numbers(page, "E", 0).values()
        if line.size == 4
    )
    m, _, bound = curves(along(page, "m"), 0)
    filled = np.array([[hidden, 1.5, hidden, 2.5]]).T
    loglik = 2 * stats.norm.logcdf(-1) + stats.norm.logpdf([1.5, 2.5], 1).sum()
    assert bound == pytest.approx(loglik + ((filled - 1) ** 2 - (filled - m) ** 2).sum(0) / 2, abs=2e-3)


def test_the_first_bound_is_along_the_whole_m_step(coins):
    chart, iterates = shown(coins)["panels"]["bound"][0], coin_iterates(4)
    for t, (old, new) in enumerate(zip(iterates, iterates[1:])):
        x, loglik, bound = curves(chart, t)
        wanted = np.array([evidence_and_bound(coin_joint(old), coin_joint(old + at * (new - old))) for at in x]).T
        wanted -= special.logsumexp(coin_joint(old), 0).sum()
        assert loglik == pytest.approx(wanted[0], abs=2e-3) and bound == pytest.approx(wanted[1], abs=2e-3)
        dots = [marks(chart["layers"][-1], frame) for frame in (e_step(t), e_step(t) + 1)]
        assert [(*dot["x"], *dot["y"]) for dot in dots] == [(0, 0), (1, bound.max())]
    assert "y" not in marks(layer(chart, "lower bound"), 0)


@pytest.mark.slow
def test_on_old_faithful_the_bound_is_visible_and_one_start_ends_lower(monkeypatch):
    monkeypatch.setattr(starts, "MOST_STARTS", 3)
    monkeypatch.setattr(story, "MOST_SLICES", 1)
    page = shown(bundled("gaussian_mixture").steps(DATA / "faithful.csv"))
    chart = page["panels"]["bound"][0]
    for t in range(1, 8):
        _, loglik, bound = curves(chart, t)
        assert np.nanmax(loglik - bound) > np.ptp(chart["y"]["spans"][e_step(t)]) / 4
    assert [run["label"] for run in page["runs"]] == ["Start 1", "Start 2: ends lower", "Start 3"]
    x = np.loadtxt(DATA / "faithful.csv", delimiter=",", skiprows=1)
    ends = []
    for run in page["runs"]:
        start = list(column(run["estimates"], 0).values())
        peer = GaussianMixture(2, tol=1e-10, reg_covar=0, max_iter=1000, init_params="random")
        peer.weights_init, peer.means_init = start[:2], np.reshape(start[2:6], (2, 2))
        peer.precisions_init = np.linalg.inv(np.reshape(start[6:], (2, 3))[:, [[0, 1], [1, 2]]])
        ends.append(len(x) * peer.fit(x).score(x))
        assert column(run["heights"], -1)["log-likelihood"] == pytest.approx(ends[-1], abs=0.01)
    assert f"{ends[0] - ends[1]:.2f} below" in page["runs"][1]["ending"]


@pytest.mark.slow
def test_no_promise_is_made_that_does_not_hold(coins):
    def page_of(name):
        world = World(BUNDLED[name].read_text(), count=14, spread=1)
        return shown(world.model.steps(world.data, init=world.params, max_iter=1))

    assert "No iteration can lower it" in shown(coins)["panels"]["trace"][0]["caption"]
    panels = page_of("crossed_logistic")["panels"]
    assert "can fall" in panels["trace"][0]["caption"] and "can cross" in panels["bound"][0]["caption"]
    assert "lower bound" not in json.dumps(panels)
    assert page_of("multistate")["title"].startswith("Direct maximisation for")
    # Parameters of an equation with no noise have no Q.
    assert {chart["x"]["label"] for chart in page_of("arma")["panels"]["bound"]} <= {"phi", "v"}


def test_the_bound_touches_and_lies_below(coins):
    chart = along(shown(coins), "theta[z=1]")
    assert "keep their old values" in chart["caption"]
    for t, theta in enumerate(coin_iterates(4)):
        x, loglik, bound = curves(chart, t)
        wanted = np.array([evidence_and_bound(coin_joint(theta), coin_joint([at, theta[1]])) for at in x]).T
        assert loglik == pytest.approx(wanted[0], abs=2e-3) and bound == pytest.approx(wanted[1], abs=2e-3)
        here = np.abs(x - theta[0]).argmin()
        assert bound[here] == loglik[here] and (bound <= loglik).all() and (loglik - bound).max() > 3
        assert marks(chart["layers"][-1], e_step(t) + 1)["x"][0] == pytest.approx(x[bound.argmax()], abs=1e-4)


def test_with_priors_the_bound_is_of_the_log_posterior():
    def joint(w, m):
        return np.log(np.array(w))[:, None] + stats.norm.logpdf(X, np.array(m)[:, None])

    w, m = [0.3, 0.7], [0.0, 5.0]
    page = shown(parsed(SHRUNK).steps({"x": X}, init={"w": w, "m": m}, max_iter=3))
    first, second = (column(page["heights"], t) for t in (0, 2))
    assert second["log posterior"] > first["log posterior"] and second["log-likelihood"] < first["log-likelihood"]
    assert {chart["x"]["label"][0] for chart in page["panels"]["bound"][1:]} == {"w", "m"}
    for chart in page["panels"]["bound"][1:]:
        name, k = chart["x"]["label"][0], int(chart["x"]["label"][-2]) - 1
        for x, *plotted in zip(*curves(chart, 0, "log posterior")):
            is_moved = np.arange(2) == k
            new = (np.where(is_moved, x, 1 - x), m) if name == "w" else (w, np.where(is_moved, x, m))
            wanted = np.array(evidence_and_bound(joint(w, m), joint(*new))) + stats.norm.logpdf(new[1], 0, 0.3).sum()
            assert plotted == pytest.approx(wanted, abs=0.03)


def test_the_bound_of_a_continuous_latent(monkeypatch):
    monkeypatch.setattr(story, "MOST_SLICES", 4)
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
    areas = [marks(layer, 0) for layer in chart["layers"] if layer["kind"] == "area"][::-1]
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
    iterations = [now for kind, _, now in page["steps"] if kind == "M"]
    assert iterations[:4] == [1, 2, 3, 4] and iterations[-1] == 70 and len(iterations) == 8
    assert "not converged" in page["ending"] and "25% of the data" in page["warnings"][0]
    assert "a random 20% of the rows" in page["notes"][0] and "skips 62" in page["notes"][1]
    assert "all the parameters move" in page["panels"]["bound"][0]["caption"]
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
    assert marks(layer(shown(coins)["panels"]["map"][0], "true"), 0) == {"x": [0.8], "y": [0.45]}


def test_classes_that_cannot_switch_keep_their_true_values():
    model = parsed("param m[2] : real\nlatent z ~ Categorical([0.1, 0.9])\nobserved x ~ Normal(m[z], sd=1)")
    page = shown(model.steps({"x": X}, init={"m": [0, 5]}, truth={"m": [5, 0]}, max_iter=1))
    assert true_column(page) == {"m[z=1]": 5, "m[z=2]": 0}


def test_true_loadings_take_the_sign_of_the_estimate():
    model = parsed("param w[3] : real\nlatent f ~ Normal(0, sd=1)\nobserved x[d in 3] ~ Normal(w[d] * f, sd=1)")
    rows = model.sample({"w": [1, 2, -3]}, 50)
    page = shown(model.steps(rows, init={"w": [-1, -1, 1]}, truth={"w": [1, 2, -3]}, max_iter=2))
    assert list(true_column(page).values()) == [-1, -2, 3]


@pytest.mark.slow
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

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
# The page is in a frame, since a window cannot be as narrow as a phone.
WINDOW = """
<iframe style="width: {width}px; height: 700px" srcdoc="{page}"></iframe>
<script>addEventListener("message", ({{ data }}) => (document.body.textContent = `SEEN${{data}}SEEN`))</script>
"""
USER = """
<script>
const seen = { errors: [] }, find = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
addEventListener("error", (event) => seen.errors.push(event.message));
addEventListener("load", async () => {
  await document.fonts.load('1em "emdsl math"');
  ACTIONS
  seen.spills = find("html").scrollWidth > innerWidth;
  parent.postMessage(JSON.stringify(seen), "*");
});
</script>
"""
STEPPING = """
  const state = () => [find("#iteration").textContent, find("#estimates td").textContent, find("#play").textContent];
  const press = (key) => (find("#slider").dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true })), state());
  seen.opened = state();
  seen.keys = ["ArrowLeft", "ArrowRight", "ArrowRight", "End", "ArrowRight", "ArrowLeft", "Home", " "].map(press);
  await new Promise((done) => setTimeout(done, 20000));
  seen.played = state();
  find("#slider").value = 2;
  find("#slider").dispatchEvent(new Event("input"));
  seen.slid = state();
  seen.updated = find(".numbers .after td").textContent;
  press("ArrowLeft");
  seen.charts = all(".plot > svg").length;
  seen.broken = all('[d*="NaN"], [cx="NaN"], img').length;
  seen.scrolls = find("html").scrollHeight > innerHeight;
  seen.label = find("#data .label").textContent;
  const dot = all("#bound .current circle").at(-1);
  const touched = new DOMPoint(dot.cx.baseVal.value, dot.cy.baseVal.value);
  seen.touching = all("#bound .plot .line path").map((curve) => curve.isPointInStroke(touched));
  seen.second = [...press("2"), find("#start").selectedIndex];
"""
READING = """
  const heights = all("mo[stretchy=true]").map((bracket) => bracket.getBoundingClientRect().height);
  seen.lowest = Math.min(...heights) / parseFloat(getComputedStyle(find("math")).fontSize);
  const wide = all(".formula").filter((formula) => formula.scrollWidth > formula.clientWidth);
  seen.scrolled = wide.map((formula) => ((formula.scrollLeft = 1000), formula.scrollLeft > 0));
"""


def browsed(folder, page, actions, width):
    """Returns what a script has seen in the page."""
    page = page.replace("<body>", "<body>" + USER.replace("ACTIONS", actions))
    (path := folder / "window.html").write_text(WINDOW.format(width=width, page=html.escape(page)), "utf-8-sig")
    flags = ["--headless", "--virtual-time-budget=30000", "--dump-dom", f"--user-data-dir={folder / 'profile'}"]
    flags += ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-gpu"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    dom = subprocess.run(["chromium", *flags, path.as_uri()], capture_output=True, text=True, timeout=120).stdout
    return json.loads(html.unescape(dom.split("SEEN")[1]))


@needs_browser
@pytest.mark.parametrize("width", [1366, 375])
@pytest.mark.slow
def test_a_browser_draws_it_and_follows_the_keys(tmp_path, monkeypatch, width):
    monkeypatch.setattr(starts, "MOST_STARTS", 2)
    label, path = "</script><img src=x>$a", tmp_path / "steps.html"
    steps = bundled("coins", M=10).steps({label: HEADS}, init={"theta": [0.6, 0.5]}, max_iter=3)
    steps.save(path)
    page = path.read_text("utf-8")
    assert f'srcdoc="{html.escape(page)}"' in steps._repr_html_()
    assert not re.search(r"https?://(?!www.w3.org/2000/svg)", page)
    theta = [f"{values[0]:.4f}" for values in coin_iterates(3)]
    at = [["The start", theta[0], "Play"]]
    at += [[f"{kind}-step {t + 1} of 3", theta[t + (kind == "M")], "Play"] for t in range(3) for kind in "EM"]
    assert browsed(tmp_path, page, STEPPING, width) == {
        "errors": [],
        "opened": at[0],
        "keys": [at[0], at[1], at[2], at[6], at[6], at[5], at[0], [*at[0][:2], "Pause"]],
        "played": at[6],
        "slid": at[2],
        "updated": "0.713",
        "charts": 4,
        "broken": 0,
        "scrolls": width < 720,
        "label": label,
        "touching": [True, True],
        "second": ["The start", told(page)["runs"][1]["estimates"][0]["values"][0], "Play", 1],
        "spills": False,
    }


@needs_browser
@pytest.mark.slow
def test_a_lesson_stretches_its_brackets_and_scrolls_on_a_phone(cli, tmp_path):
    cli("derive", "gaussian_mixture", "-o", "lesson.html")
    # Without the fallback, no font of this machine can stand in for the page's own.
    page = (tmp_path / "lesson.html").read_text("utf-8").replace('"emdsl math", math;', '"emdsl math", serif;')
    seen = browsed(tmp_path, page, READING, 375)
    assert seen["lowest"] > 1.7 and seen["scrolled"] and all(seen["scrolled"]) and not seen["spills"]


def test_a_lone_rotation_has_no_map_and_no_bound():
    model = parsed("param R[2, 2] : orthogonal\nobserved x[2] ~ MvNormal(0, R @ diag([4, 1]) @ transpose(R))")
    page = shown(model.steps(X.reshape(-1, 2), max_iter=2))
    assert page["panels"]["map"] == page["panels"]["bound"] == [] and "there is no map" in page["notes"][0]
