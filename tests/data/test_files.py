"""Tables as people save them give the same fit, or a message that names the cause."""

import csv
import gzip
import io
import os
import sys
from types import SimpleNamespace

import click
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers.files import NORMAL, X, lines, written
from helpers.sweeps import examples
from helpers.world import DATA, bundled, parsed
from hypothesis import given
from hypothesis import strategies as st

import emdsl
from emdsl.api.cli.main import main


def numbered(sep=","):
    return [f"{i}{sep}{x}" for i, x in enumerate(X, 1)]


SAME = {
    "no header": lines(*X),
    "another name": lines("高さ", *X),
    "BOM, CRLF, case and spaces": "\ufeff" + lines("id, X ", *numbered(", ")).replace("\n", "\r\n"),
    "CR alone": lines("id,x", *numbered()).replace("\n", "\r"),
    "no last newline": lines("id\tx", *numbered("\t")).rstrip(),
    "empty rows": lines("", "id,x", ",", *numbered()[:2], "", " ", ",,", *numbered()[2:], ",", ""),
    "R's write.csv": lines('"","height"', *(f'"{i}",{x}' for i, x in enumerate(X, 1))),
    "R's write.table": lines('"height"', *(f'"{i}" {x}' for i, x in enumerate(X, 1))),
    "aligned with spaces": lines("  id     x", *(f"{i:4}{x:7}" for i, x in enumerate(X))),
    "a title": lines("Heights, in March", "", "id;x", *numbered(";")),
    "a padded title": lines("Heights,", "id,height", *numbered()),
    "a title with a comma": lines("Heights, in March", "", "id,height", *numbered()),
    "a title over one column": lines("Heights in March", "height", *X),
    "comments": lines("# made on a Monday", "# by hand", "id|x", *numbered("|")),
    "Excel's hint": lines("sep=;", "id;x", *numbered(";")),
    "decimal commas": lines("id;x", *numbered(";")).replace(".", ","),
    "quoted decimal commas": lines("id,x", *(f'{i},"{x}"'.replace(".", ",") for i, x in enumerate(X))),
    "a separator at each end": lines("id,x", *(f"{row}," for row in numbered())),
    "a text column with newlines": lines("note,height", *(f'"a;\nb",{x}' for x in X)),
    "spaces and decimal commas": lines("id x", *numbered(" ")).replace(".", ","),
    "a separator after the header": lines("id,x,", *numbered()),
    "a space after each comma": lines("id, x", *numbered(", ")),
    "and quoted text": lines("note, x", *(f'"a, b", {x}' for x in X)),
    "NumPy's header": lines("# x,other", *(f"{x},{i}" for i, x in enumerate(X))),
    "details of the export": lines("Exported,today", "User,Ann", "", "id,height", *numbered()),
    "two rows of names": lines("Site,Measures,", "id,kind,height", *numbered(",a,")),
    "the variable's name among the labels": lines("axis,height", *(f"{a},{x}" for a, x in zip("xyzuv", X))),
    "comments as wide as the table": lines("#Patient,Height", "#Who.,How tall.", "#1,1", "id,x", *numbered()),
    "a wide comment that names the column too": lines("#Patient,X", "#STRING,NUMBER", "id,x", *numbered()),
    "wide comments over another name": lines("#Patient,Height", "#1,1", "id,height", *numbered()),
    "many wide comments of numbers": lines("#Patient,Height", *["#1,1"] * 5, "id,x", *numbered()),
    "a header that begins with #": lines("#id,x", *numbered()),
    "a comment over such a header": lines("#made,today", "#id,x", *numbered()),
    "more comments than rows": lines(*(f"# note {i}" for i in range(80)), "id,x", *numbered()),
    "R's row names, sorted and with some dropped": lines(
        '"height"', *(f'"{i}" {x}' for i, x in zip((1, 15, 5, 6, 11), X))
    ),
    "a name that begins as Parquet does": lines("PAR1", *X),
    "one site, between spaces": lines("site x", *(f"north {x}" for x in X)),
    "a typographic minus": lines("x", *X).replace("-", "−"),
    "missing cells": lines("id,x", *numbered(), "6,NA", "7,n/a", "8,NULL", "9,"),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_numbers_saved_another_way(form, tmp_path):
    fit = parsed(NORMAL).fit(written(tmp_path, SAME[form]))
    assert fit.params == {"mu": pytest.approx(np.mean(X)), "s2": pytest.approx(np.var(X))}


REFUSED = [
    (lines("x", "1,5", "2,25", "3,75"), "--decimal ,"),
    (lines("x", "1", "2,25", "3", "4"), "line 3 has 2 fields.*--decimal ,"),
    (lines("id\tx", "1\t1,200", "2\t2,400"), "line 2, column 'x': the value '1,200'.*thousands"),
    (lines("id,x", "1,2", "2,4", "3,6", "4,9,1"), "line 5 has 3 fields where 2"),
    (lines("#id,height", "a,oops", *numbered()), "line 2 is under the header but unlike the rest"),
    (lines("id,x", "1,2", "2", "3,6", "4,5"), "line 3 has 1 field where 2"),
    (lines("id,x", '"a\nb",2', "", " ", "3,about 6"), "line 6, column 'x': the value 'about 6' is not a number"),
    (lines("x", "1", "inf", "3"), "line 3, column 'x': the value 'inf' is not finite"),
    (lines("x", "1", "2", "1_000"), "line 4.*not a number"),
    (lines("0", *X), "--header or --no-header"),
    (lines("a,b", "1,2", "3,5"), "It has: a, b.\nSay so, as in: --columns x=a"),
    (lines("x,x", "1,2", "3,5"), "2 columns called 'x'"),
    (lines("id,x", "1,", "2,"), "'x' is empty|no rows"),
    (lines("x"), "no rows"),
    (lines("id,x", *numbered(), "Total,12.5"), "looks like a total.*--footer 1"),
    (lines("id,x", *numbered() * 100, "Mean,2.5", "SD,5.8"), "--footer 2"),
    (lines("id,x,y", *(f"{row},1" for row in numbered()), ",12.5,5"), "--footer 1"),
    (lines("x,t", "cm,s", *numbered()), "under the header.*--subheader 1"),
    (lines("name,2020,2019", "a,1.5,2", "b,3,4", "c,5,6"), "--header or --no-header"),
    (lines("len", "1,5", "2,25", "3,75", "4,5"), "--decimal ,"),
    (lines("width,depth", "1,2 cm", "2,3.5 cm"), "It has: width, depth.$|It has: width, depth.\n"),
    (lines("sample,400,410", "a,0.5,0.4", "b,0.6,0.3", "c,0.4,0.5"), "line 1 .*--header or --no-header"),
    (lines(",0", *(f"{i},{x}" for i, x in enumerate(X))), "line 1 .*--header or --no-header"),
    (lines("name,x,", ",4,8", "a,5.5,6", "b,3,9.5", "c,7,2"), "line 2 .*--subheader 1"),
    (lines("id,x", *numbered() * 2, "Mean,2.5", "SD,5.8", "Min,-4", "Max,12", "N,10", "Skew,1"), "--footer 6"),
    (lines("id,x", *numbered(), "", "Max,12"), "--footer 1"),
    (lines("a,b", "1.5kg,2", "2.5kg,3"), "It has: a, b.\n"),
    ("", "is empty"),
    (lines("größe", *X).encode("cp1252"), "not UTF-8.*--encoding"),
    (lines("x", *X).encode("utf-16"), "not UTF-8.*--encoding"),
    (b"PK\x03\x04 nothing", "cannot read"),
    (b"PAR1\x15 nothing", "cannot read"),
]


@pytest.mark.parametrize("content, message", REFUSED)
def test_what_cannot_be_read_says_why_and_where(content, message, tmp_path):
    with pytest.raises(emdsl.Error, match=message):
        parsed(NORMAL).fit(written(tmp_path, content))


@pytest.mark.parametrize(
    "content, options",
    [
        (lines("x", *X).replace(".", ","), {"decimal": ","}),
        (lines("0", *X), {"header": True}),
        (lines("3", "x", *X), {"skip": 1}),
        (lines("id,x", "no,cm", *numbered(), "", "Total,12.5", "Source: us"), {"subheader": 1, "footer": 2}),
        (lines("x", *X).encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_options_settle_it(content, options, tmp_path):
    assert parsed(NORMAL).fit(emdsl.read(written(tmp_path, content), **options)).params["mu"] == pytest.approx(
        np.mean(X)
    )


def test_a_late_decimal_is_not_rounded(tmp_path):
    x = np.r_[np.tile([1, 2], 50_000), 1000.5]
    assert parsed(NORMAL).fit(written(tmp_path, lines("x", *(f"{v:g}" for v in x)))).params["mu"] == pytest.approx(
        x.mean(), 1e-12
    )


@examples(60)
@given(
    st.integers(0, 999),
    st.sampled_from(",;\t|"),
    st.sampled_from(["", "A title\n", "Survey, wave 2\n\n"]),
    st.booleans(),
    st.booleans(),
)
def test_generated_layouts(tmp_path_factory, seed, sep, title, commas, quoted):
    rng = np.random.default_rng(seed)
    x, text = rng.normal(size=(rng.integers(4, 9), rng.integers(2, 4))).round(2), io.StringIO(title)
    text.seek(0, 2)
    writer = csv.writer(text, delimiter=sep, quoting=csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL)
    writer.writerows(
        [
            ["width", "depth", "mass"][: x.shape[1]],
            *([str(v).replace(".", "," if commas else ".") for v in row] for row in x),
        ]
    )
    fit = bundled("gaussian_diag", K=1).fit(written(tmp_path_factory.mktemp("layout"), text.getvalue()), restarts=1)
    assert fit.params["mu"][0] == pytest.approx(x.mean(0)) and fit.n == len(x)


def test_every_kind_of_source_gives_the_same_fit(tmp_path):
    frame = pd.read_csv(DATA / "gss82.csv")
    frame.iloc[::7, 1] = None
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "bare.csv", header=False, index=False)
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    frame[:500].to_csv(tmp_path / "part1.csv")
    frame[500:].to_csv(tmp_path / "part2.csv")
    polars = pl.from_pandas(frame)
    sources = [
        frame,
        frame.astype("category"),
        polars,
        polars.cast(pl.Categorical).lazy(),
        frame.to_numpy(),
        dict(frame.items()),
    ]
    sources += [tmp_path / name for name in ("a.parquet", "bare.csv", "a.xlsx", "part*.csv")]
    sources += [written(tmp_path, gzip.compress(frame.to_csv(sep=";").encode()), "a.csv.gz")]
    want = sum(
        (counts * np.log(counts / counts.sum())).sum() for counts in (frame[name].value_counts() for name in frame)
    )
    for source in sources:
        fit = bundled("latent_class", K=1).fit(source, restarts=1)
        assert (fit.loglik, fit.n, fit.n_params) == (pytest.approx(want), 1202, 6)


ANSWERS = ["yes,né", "no,a b", "yes,a b", "no,né"] * 8


@pytest.mark.parametrize(
    "rows, message",
    [
        (["p,", *ANSWERS], None),
        (["Attitudes,", "p,q", *ANSWERS], None),
        (["p,q", *ANSWERS[:-2], "yes,a\u00a0b", "no,ne\u0301"], None),
        (["p,q", "Do you agree?,Which one?", *ANSWERS], "--subheader 1"),
        (["p,q", "How?,Why?", "{Id: 1},{Id: 2}", *ANSWERS[:6]], "--subheader 2"),
        (["p,q", *ANSWERS, "", "Source: GSS,"], "--footer 1"),
        (["p,q", *ANSWERS, "p,q", *ANSWERS], "header comes again"),
    ],
)
def test_what_is_no_answer_never_becomes_a_level(rows, message, tmp_path):
    model, path = bundled("latent_class", K=1), written(tmp_path, lines(*rows))
    if message:
        with pytest.raises(emdsl.Error, match=message):
            model.fit(path)
    else:
        assert model.fit(path, restarts=1).loglik == pytest.approx(64 * np.log(0.5))


def test_labels_that_differ_in_case_are_never_merged_or_split_in_silence(tmp_path):
    model, path = (
        parsed("param p[C] : simplex\nobserved a ~ Categorical(p)"),
        written(tmp_path, lines("a", "Yes", " yes", "no", "no")),
    )
    with pytest.raises(emdsl.Error, match="'Yes' and 'yes'.*--case fold"):
        model.fit(path)
    assert model.fit(emdsl.read(path, case="fold")).params["p"].tolist() == [0.5, 0.5]
    assert model.fit(emdsl.read(path, case="keep")).n_params == 2


def test_numeric_levels_sort_as_numbers_and_fixed_sizes_keep_theirs():
    data = {"a": ["10", "9", "9.0", "2"]}
    assert parsed("param p[C] : simplex\nobserved a ~ Categorical(p)").fit(data).params["p"].tolist() == [
        0.25,
        0.5,
        0.25,
    ]
    assert parsed("param p[3] : simplex\nobserved a ~ Categorical(p)").fit([3, 3, 1, 3]).params["p"].tolist() == [
        0.25,
        0,
        0.75,
    ]


@pytest.mark.parametrize(
    "model, data, message",
    [
        ("coins", {"heads": [3, 21]}, "row 2, column 'heads': the value '21' is impossible.*from 0 to 20"),
        ("coins", {"heads": [2.5, 1]}, "row 1.*'2.5' is impossible"),
        ("binomial_mixture", {"n": [5, 4], "y": [5, 5]}, "row 2, column 'y'.*from 0 to 4"),
        ("binomial_mixture", {"n": [5, -4], "y": [5, 0]}, "row 2, column 'n'.*must be a whole number"),
        ("binomial_mixture", {"n": [5, None], "y": [5, 0]}, "row 2, column 'n': the cell is missing"),
        ("bernoulli_mixture", {"q1": [1, 0], "q2": [0, 2]}, "row 2, column 'q2'"),
        ("gamma_mixture", [1.0, 0.0], "row 2.*but not 0 itself"),
        ("abo", [1, 5], "row 2.*'5' is impossible"),
        ("zero_inflated_poisson", [1, -1], "row 2.*gives 0 or a whole number"),
        ("meta_analysis", {"y": [1, 2], "v": [1, 0]}, "row 2, column 'v'.*must be above 0"),
        ("random_intercept", {"batch": ["a", None], "y": [1, 2]}, "row 2, column 'batch': the cell is missing"),
    ],
)
def test_impossible_values_are_reported_with_their_place(model, data, message):
    with pytest.raises(emdsl.Error, match=message):
        bundled(model).fit(data)


def test_an_empty_row_is_a_step_of_a_chain(tmp_path):
    x = np.loadtxt(DATA / "geyser_waiting.csv", skiprows=1)[:60]
    x[[5, 6, 30]] = np.nan
    path = written(tmp_path, lines("x", *("" if np.isnan(v) else v for v in x), "", ""))
    from_file, from_array = (bundled("normal_hmm").fit(source, restarts=1) for source in (path, x))
    assert (from_file.n, from_file.loglik, len(from_file.predict(path)["s"])) == (60, from_array.loglik, 60)


def test_groups_may_come_in_any_order():
    frame = pd.read_csv(DATA / "sleepstudy.csv").sample(frac=1, random_state=0)
    fit = bundled("random_slopes").fit(frame.assign(subject="s" + frame.subject.astype(str)))
    assert (fit.n, fit.loglik) == (18, pytest.approx(-875.969672))


def test_a_pattern_reaches_the_command_whole_on_windows(tmp_path, monkeypatch, capsys):
    model = written(tmp_path, NORMAL, "m.em")
    for name in ("a.csv", "b.csv"):
        written(tmp_path, lines("x", *X), name)
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["emdsl", "check", str(model), str(tmp_path / "*.csv")])
    main(standalone_mode=False)
    assert "has 10 rows" in capsys.readouterr().out
