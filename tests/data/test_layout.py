"""What is in a file but is no data. No rule may depend on how long the file is."""

import threading
import weakref

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from helpers.files import ANSWER, MEANS, NORMAL, lines, written
from helpers.sweeps import examples
from helpers.world import bundled, parsed
from hypothesis import given
from hypothesis import strategies as st

import emdsl
from emdsl.data.sources import text

LENGTHS = [40, 1000]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """So that a thousand lines cross all the borders that a million would."""
    monkeypatch.setattr(text, "MAX_LINE", 2048)
    monkeypatch.setattr(text, "CHUNK", 256)


def heights(count):
    return np.random.default_rng(count).normal(10, 1, count).round(2)


def mean_of(tmp_path, rows, **options):
    return parsed(NORMAL).fit(emdsl.read(written(tmp_path, lines(*rows)), **options)).params["mu"]


@pytest.mark.parametrize("count", LENGTHS)
@pytest.mark.parametrize("form", ["{x},{note}", "{note},{x}", "a;{note};{x}", "{x}, {note}"])
@pytest.mark.parametrize(
    "notes",
    [{0: '"about 5'}, {0: '"', 1: '"'}, {0: '"', 7: '"'}, {0: '"about 5', 3: '6"'}, {0: '"a', 5: '"b"'}],
    ids=["open", "dittos", "dittos apart", "closed by inches", "closed by the next"],
)
def test_a_stray_quotation_mark_swallows_no_rows(count, form, notes, tmp_path):
    first = count * 3 // 4
    rows = [form.format(x=x, note=notes.get(at - first, "fine")) for at, x in enumerate(heights(count))]
    with pytest.raises(emdsl.Error, match=f"line {first + 2} has a quotation mark"):
        mean_of(tmp_path, [form.format(x="x", note="note"), *rows])


@pytest.mark.parametrize("note", ['"two\nlines"', '"Thanks,\nbye, now"', '5" disk', '"a ""b""\n"', '"1,5\n\n2"'])
def test_quotation_marks_that_mean_what_they_say(note, tmp_path):
    x = heights(400)
    rows = [f"{value},{note if at % 90 == 80 else 'fine'}" for at, value in enumerate(x)]
    assert mean_of(tmp_path, ["x,note", *rows]) == pytest.approx(x.mean())


@pytest.mark.parametrize("form", ['{x},"a\nb\n\nc"', '"\n\n\n",{x}', '"\r\n\r\n",{x}', "{x},é\n ", '{x},a\n,"",'])
def test_no_row_is_lost_where_the_file_is_cut_into_parts(form, tmp_path):
    x = heights(1000)
    for shift in range(4):
        rows = [form.format(x=" " * shift * (at == 0) + str(value)) for at, value in enumerate(x)]
        path = written(tmp_path, lines("x,note" if form[0] == "{" else "note,x", *rows).encode("cp1252"))
        fit = parsed(NORMAL).fit(emdsl.read(path, encoding="cp1252"), restarts=1)
        assert (fit.n, fit.params["mu"]) == (1000, pytest.approx(x.mean()))


def test_a_late_line_that_is_too_long_is_not_cut_in_two(tmp_path):
    with pytest.raises(emdsl.Error, match="has a line of over 2,048 characters"):
        parsed(ANSWER).fit(written(tmp_path, lines("answer", *"ab" * 500, "c" * 5000, *"ab" * 500)))


def test_arrow_calls_python_on_no_thread_of_its_own(tmp_path, monkeypatch):
    """Such a thread aborts the process if it wants the interpreter while that exits."""
    threads, options = [], pyarrow.csv.ParseOptions

    def watched(invalid_row_handler, **others):
        def handler(row):
            threads.append(threading.get_ident())
            return invalid_row_handler(row)

        weakref.finalize(handler, lambda: threads.append(threading.get_ident()))
        return options(invalid_row_handler=handler, **others)

    monkeypatch.setattr(pyarrow.csv, "ParseOptions", watched)
    with pytest.raises(emdsl.Error, match="line 1002 has 3 fields"):
        mean_of(tmp_path, ["id,x", *(f"a,{x}" for x in heights(1000)), "a,1,2"])
    assert set(threads) == {threading.get_ident()}


@pytest.mark.parametrize("count", LENGTHS)
@pytest.mark.parametrize(
    "sep, cells, want",
    [
        (";", ["1.200;1", "3;2,5"], [1200, 3]),
        (";", ["1.200;1", "3;2.5"], [1.2, 3]),
        (";", ["1.234,5;1", "1\u00a0000;2"], [1234.5, 1000]),
        (";", ["1,200;1", "3;2"], [1.2, 3]),
        (";", ["1.200;1", "3;2"], "'1.200' can be read in two ways"),
        ("\t", ["1,200\t1", "3\t2.5"], "'1,200' can be read in two ways"),
        (";", ["1,234;01.2020", "2,345;02.2020"], "'1,234' can be read in two ways"),
        (",", ['"1,200","1,2"', '"3,400","2,3"'], "'1,200' can be read in two ways"),
        ("\t", ["1.200\t1", "3\t2,5"], "'1.200' can be read in two ways"),
        (",", ['"1,5",1', "3,2"], [1.5, 3]),
        (",", ['"1,234.5",1', '"2,000.0",2'], [1234.5, 2000]),
        (";", ["1,5;1", "2.5;2"], "is not a number.*--decimal"),
    ],
)
def test_the_decimal_mark_is_found_wherever_it_first_shows(count, sep, cells, want, tmp_path):
    rows = [f"x{sep}share", cells[0], *[f"7{sep}7"] * count, cells[1]]
    if isinstance(want, str):
        with pytest.raises(emdsl.Error, match=want):
            mean_of(tmp_path, rows)
    else:
        assert mean_of(tmp_path, rows) == pytest.approx((7 * count + sum(want)) / (count + 2))


@pytest.mark.parametrize("header", ["length, cm", "x, cm"])
def test_a_comma_in_the_header_over_decimal_commas(header, tmp_path):
    path = written(tmp_path, lines(header, "1,5", "2,25", "3,75"))
    with pytest.raises(emdsl.Error, match="two columns or one number.*--decimal ,.*--sep ,"):
        parsed(MEANS).fit(path)
    assert parsed(MEANS).fit(emdsl.read(path, decimal=",")).params["mu"] == pytest.approx([2.5])
    assert parsed(MEANS).fit(emdsl.read(path, sep=",")).params["mu"] == pytest.approx([2, 35])


@pytest.mark.parametrize("count", LENGTHS)
def test_a_one_word_title_over_one_column_of_labels(count, tmp_path):
    answers = ["yes", "no"] * (count // 2)
    assert parsed(ANSWER).fit(written(tmp_path, lines("Survey", "answer", *answers))).n == count
    path = written(tmp_path, lines("Survey", "vote", *answers))
    with pytest.raises(emdsl.Error, match="line 2 .*'vote'.*--subheader 0.*--skip 1"):
        parsed(ANSWER).fit(path)
    assert parsed(ANSWER).fit(emdsl.read(path, skip=1)).levels["answer"] == [["no", "yes"]]
    rare = parsed(ANSWER).fit(written(tmp_path, lines("vote", "maybe", *answers, "maybe")))
    assert rare.params["p"][0] == pytest.approx(2 / (count + 2))


@pytest.mark.parametrize("count", LENGTHS)
@pytest.mark.parametrize(
    "label, place",
    [
        ("Total (all sites)", "last"),
        ("Yhteensä", "last"),
        ("", "last"),
        ("Sum", "first"),
        ("All ages", "first"),
        ("England", "first"),
        ("ИТОГО", "mid-file"),
    ],
)
def test_a_total_is_no_observation(count, label, place, tmp_path):
    x = heights(count + 1)
    rows = [f"s{at},{value}" for at, value in enumerate(x)]
    rows.insert({"last": len(rows), "first": 0, "mid-file": count // 2}[place], f"{label},{x.sum():.2f}")
    with pytest.raises(emdsl.Error, match="looks like a total.*--footer 0"):
        mean_of(tmp_path, ["site,x", *rows])
    assert mean_of(tmp_path, ["site,x", *rows], footer=0) == pytest.approx(2 * x.sum() / len(rows))


@pytest.mark.parametrize("sizes", [[3, 5, 4], [400, 700]])
@pytest.mark.parametrize("label", ["{} Total", "{}小计"])
@pytest.mark.parametrize("above", [False, True])
def test_nor_are_subtotals(sizes, label, above, tmp_path):
    rows = []
    for site, size in zip("abc", sizes):
        section, total = [f"{site},{x}" for x in heights(size)], f"{label.format(site)},{heights(size).sum():.2f}"
        rows += [total, *section] if above else [*section, total]
    with pytest.raises(emdsl.Error, match=f"line {2 if above else sizes[0] + 2} looks like a total"):
        mean_of(tmp_path, ["site,x", *rows, "Source: us,"], footer=1)


@pytest.mark.parametrize("row", ["# recalibrated,500", "#s11,55.0"])
def test_a_comment_among_the_data_is_no_observation(row, tmp_path):
    rows = [f"s{at},{value}" for at, value in enumerate(heights(30))]
    with pytest.raises(emdsl.Error, match="line 12 begins with #.*--footer 0"):
        mean_of(tmp_path, ["site,x", *rows[:10], row, *rows[10:]])
    assert mean_of(tmp_path, ["rank,x", *(f"#{row}" for row in rows)]) == pytest.approx(heights(30).mean())
    assert mean_of(tmp_path, ["site,x", "#N/A" + rows[0][2:], *rows[1:]]) == pytest.approx(heights(30).mean())


def test_the_total_of_a_table_of_counts_does_not_double_it(tmp_path):
    counts = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]
    rows = [f"{y},{count}" for y, count in enumerate(counts)]
    with pytest.raises(emdsl.Error, match="line 12 looks like a total: 1096 in the column 'count'"):
        parsed(NORMAL).fit(written(tmp_path, lines("x,count", *rows, "45,1096")), weights="count")


@examples(150)
@given(st.integers(0, 10**6), st.sampled_from([6, 30, 400]), st.sampled_from(["normal", "poisson", "likert", "skewed"]))
def test_plain_data_raise_no_doubt(tmp_path_factory, seed, count, law):
    rng, shape = np.random.default_rng(seed), (count, 3)
    draws = {"normal": rng.normal(size=shape), "poisson": rng.poisson(2, shape), "likert": rng.integers(1, 6, shape)}
    frame = pd.DataFrame(draws.get(law, rng.lognormal(2, 1, shape)).round(2), columns=list("abc"))
    frame["surgery"] = rng.choice(["total", "none"], count)
    frame.loc[count - 2 :, "surgery"] = "total"
    path = tmp_path_factory.mktemp("plain") / "data.csv"
    frame.to_csv(path, index=False)
    assert f"has {count} rows" in str(parsed(MEANS).check(path))


def test_a_total_among_other_rows_that_say_so(tmp_path):
    rows = [f"Total,{'Sum Valley' if at == 5 else 'plain'},{x}" for at, x in enumerate(heights(30))]
    rows.insert(20, f"Total,UK total,{heights(30).sum():.2f}")
    with pytest.raises(emdsl.Error, match="line 22 looks like a total"):
        mean_of(tmp_path, ["sex,site,x", *rows])


@pytest.mark.parametrize("place", [1, 12, 29])
def test_a_heavy_tail_is_no_total(place, tmp_path):
    x = np.insert(np.arange(1, 31) * 7, place, 7 * 465)
    assert mean_of(tmp_path, ["x", *x]) == pytest.approx(x.mean())
    assert mean_of(tmp_path, ["x", *x, x.sum() + 3]) == pytest.approx((2 * x.sum() + 3) / 32)


def test_a_design_that_adds_up_is_no_total(tmp_path):
    frame = pd.DataFrame({"subject": np.repeat(range(30), 4), "t": [1, 2, 3, 6] * 30, "y": heights(120)})
    frame.to_csv(tmp_path / "data.csv", index=False)
    assert "has 120 rows" in str(bundled("random_slopes").check(tmp_path / "data.csv"))


@pytest.mark.parametrize("first, second", [("1.1", "1.10"), ("1", "01"), ("10", "1e1")])
def test_labels_that_are_equal_as_numbers_stay_apart(first, second, tmp_path):
    path = written(tmp_path, lines("answer", first, second, second, "2.20"))
    fit = parsed(ANSWER).fit(path)
    assert dict(zip(*fit.levels["answer"], fit.params["p"])) == {first: 0.25, second: 0.5, "2.20": 0.25}
    assert np.exp(fit.predict(path)["loglik"]) == pytest.approx([0.25, 0.5, 0.5, 0.25])
    assert first in fit.warnings[0] and second in fit.warnings[0]
    groups = {"batch": np.repeat([first, second, "3"], 3), "y": heights(9)}
    assert bundled("random_intercept").fit(groups, restarts=1).n == 3


def test_a_number_that_is_written_in_one_way_is_known_in_any(tmp_path):
    fit = parsed(ANSWER).fit(written(tmp_path, lines("answer", "01", "02", "02", "02")))
    assert fit.levels["answer"] == [["1", "2"]]
    assert np.exp(fit.predict({"answer": ["1.0", "002"]})["loglik"]) == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize("gap", ["#NULL!", ".", "<NA>", "\\N"])
def test_other_programs_missing_cells_are_no_levels(gap, tmp_path):
    path = written(tmp_path, lines("x,answer", "1,a", f"2,{gap}", f"{gap},b", "6,b"))
    assert parsed(ANSWER).fit(path).params["p"] == pytest.approx([1 / 3, 2 / 3])
    assert parsed(NORMAL).fit(path).params["mu"] == pytest.approx(3)


def test_what_may_be_no_answer_is_named(tmp_path):
    with pytest.raises(emdsl.Error, match="line 3, column 'answer': the value '#REF!' is a spreadsheet's error"):
        parsed(ANSWER).fit(written(tmp_path, lines("answer", "a", "#REF!", "b", "a")))
    assert "'?' in the column 'answer' is taken as a label" in parsed(ANSWER).fit({"answer": list("yn?y")}).warnings[0]


SLOPE = "param b : real\nparam s2 : positive\ndata t\nobserved y ~ Normal(b * t, var=s2)"
SWITCHING = """param start[2] : simplex
param move[2, 2] : simplex
param b[2] : real
data t
latent s per series ~ Markov(start, move)
observed y ~ Normal(b[s] * t, var=1)"""


def test_rows_with_no_outcome_do_not_count_whatever_else_they_lack():
    data = {"t": [1, 2, 3, 4, None], "y": [1.0, 2.5, 2.5, None, None]}
    fit = parsed(SLOPE).fit(data)
    assert (fit.n, fit.params["b"]) == (3, pytest.approx(13.5 / 14))
    assert fit.bic == pytest.approx(-2 * fit.loglik + 2 * np.log(3))
    assert fit.predict(data)["loglik"][3:] == pytest.approx([0, np.nan], nan_ok=True)


def test_a_step_with_no_outcome_needs_no_covariate_but_stays_a_step():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"series": np.repeat([1, 2], 30), "t": rng.uniform(1, 2, 60)})
    frame["y"] = (frame.t * np.tile(np.repeat([0, 3], 10), 3) + rng.normal(size=60)).mask(frame.index % 10 == 0)
    gapped = frame.assign(t=frame.t.mask(frame.y.isna()))
    whole, fit = (parsed(SWITCHING).fit(data, restarts=1, init={"b": [0, 3]}) for data in (frame, gapped))
    assert fit.loglik == pytest.approx(whole.loglik)
    assert fit.predict(gapped)["s_1"] == pytest.approx(whole.predict(frame)["s_1"], abs=1e-4)


@pytest.mark.parametrize("label, place, option", [("UK total", 30, "--footer 1"), ("Insgesamt", 0, "--subheader 1")])
def test_a_labelled_total_need_not_be_exact_and_its_advice_works(label, place, option, tmp_path):
    counts = np.random.default_rng(0).integers(100, 900, 30)
    rows = [f"s{at},{count}" for at, count in enumerate(counts)]
    rows.insert(place, f"{label},{counts.sum() + 300}")
    with pytest.raises(emdsl.Error, match=f"Leave it out with {option}"):
        mean_of(tmp_path, ["name,x", *rows])
    assert mean_of(tmp_path, ["name,x", *rows], **{option[2:-2]: 1}) == pytest.approx(counts.mean())


def test_a_footer_that_is_longer_than_was_said(tmp_path):
    with pytest.raises(emdsl.Error, match="'Mean, 10'.*--footer 2"):
        mean_of(tmp_path, ["name,x", *(f"s,{x}" for x in heights(20)), "Mean,10", "SD,1"], footer=1)


@pytest.mark.parametrize(
    "rows, count",
    [
        (["name,answer", *["a,yes", "b,no"] * 10, "Max,yes"], 21),
        (["answer,other", *["yes,a", "no,b"] * 10, "not sure,"], 21),
        (["answer", *["answer", "none"] * 10], 20),
        (["order,answer", *(f"#{1000 + at},{'yn'[at % 2]}" for at in range(20))], 20),
        (["Your answer", *["Option 1", "Option 2"] * 10], 20),
        (["DK", *"1212", "DK", *"3123", "DK"], 11),
    ],
)
def test_answers_that_only_look_like_something_else(rows, count, tmp_path):
    assert parsed(ANSWER).fit(written(tmp_path, lines(*rows))).n == count


def test_a_double_spaced_series_has_no_gaps(tmp_path):
    path = written(tmp_path, "".join(f"{row}\r\r\n" for row in ("x", *heights(30))))
    assert "has 30 rows" in str(bundled("normal_hmm").check(path))
