"""Each file in bad/ holds a model, a line of dashes, and its message. EMDSL_REGOLD=1 rewrites the messages."""

import os
from pathlib import Path

import pytest

import emdsl

DASHES = "\n" + "-" * 20 + "\n"
NORMAL = "param mu : real\nobserved x ~ Normal({}, sd=1)"


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("bad").glob("*.txt")), ids=lambda path: path.stem)
def test_message(path):
    text, _, message = path.read_text("utf-8").partition(DASHES)
    with pytest.raises(emdsl.Error) as caught:
        emdsl.parse(text)
    if os.environ.get("EMDSL_REGOLD"):
        path.write_text(f"{text}{DASHES}{(message := str(caught.value))}\n", "utf-8")
    assert str(caught.value) == message.rstrip("\n")


@pytest.mark.parametrize(
    "text, message",
    [
        (NORMAL.format("-(" * 5000 + "mu" + ")" * 5000), "nested"),
        (NORMAL.format("mu" + " + mu^2" * 40_000), "characters"),
        ("".join(f"const c{i} = 1\n" for i in range(400)) + NORMAL.format("mu"), "300 statements"),
        ("param a0 : real\n" + "".join(f"let a{i + 1} = sin(a{i}) + cos(a{i})\n" for i in range(60)), "limit"),
    ],
    ids=["nesting", "length", "statements", "doubling lets"],
)
def test_limits(text, message):
    with pytest.raises(emdsl.Error, match=message):
        emdsl.parse(text)


@pytest.mark.parametrize(
    "text, message",
    [
        ("param mu :\nobserved x ~ Normal(mu, sd=1)", "1:10: a name should follow here"),
        ("param mu : real\nlet a = mu + # to do\n\nconst b = 1", "2:12: an expression should follow here"),
        ("param data : real", "1:7: 'data' is a keyword"),
    ],
)
def test_an_unfinished_statement_is_not_blamed_on_the_next(text, message):
    with pytest.raises(emdsl.Error, match=message):
        emdsl.parse(text)


@pytest.mark.parametrize(
    "lines, message",
    [
        ("observed y ~ Normal(besseli(mu, 1), sd=1)", "order of besseli cannot be estimated"),
        ("observed y ~ Truncated(Uniform(0, 100), lower=previous(y) + 1)", "have no fixed range"),
        ("latent z ~ Bernoulli(0.5) observed y ~ Truncated(Cases(z + 1, Point(0), Poisson(1)), lower=1)", "outside"),
        ("observed y ~ IntervalCensored(Censored(Normal(mu, sd=1), lower=1))", "censored twice"),
        ("observed y[2, 2] ~ Normal(mu, sd=1)", "at most one axis"),
        ("distribution F(x) on interval(0, 1) pdf 1 distribution F(x) on interval(0, 1) pdf 1", "already a"),
    ],
)
def test_refusals_that_take_a_check(lines, message):
    with pytest.raises(emdsl.Error, match=message):
        emdsl.parse(f"param mu : real {lines}")
