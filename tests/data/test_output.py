"""A row out for each row in, in the format that was named; and no file is lost on the way."""

import csv
import datetime
import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from helpers.files import NORMAL, X, lines
from helpers.world import DATA, bundled, parsed
from pyarrow import parquet
from scipy import stats

import emdsl
from emdsl.data.output.columns import Columns
from emdsl.data.output.export import writer_for
from emdsl.data.output.parts import Part
from emdsl.fit.search import driver as engine

IDS = [2**60 + 1, None, 2**60 + 2, 2**60 + 3, -5]
LOGLIKS = stats.norm(np.mean(X), np.std(X)).logpdf(X)
posix = pytest.mark.skipif(os.name != "posix", reason="modes, signals and /dev")


@pytest.fixture
def saved(cli):
    Path("m.em").write_text(NORMAL)
    Path("data.csv").write_text(lines("x", *X))
    cli("fit", "m.em", "data.csv", "-o", "fit.json")
    return emdsl.load_fit("fit.json")


def shell(command):
    return subprocess.run(f"{sys.executable} -m emdsl {command}", shell=True, capture_output=True, text=True)


def test_the_inputs_columns_come_back_untouched(saved, cli):
    days = [datetime.date(2024, 1, day) for day in range(1, 6)]
    table = pa.table({"id": IDS, "big": pa.array([1, 2, 3, 2**63, 2**63 + 1], pa.uint64()), "day": days, "x": X})
    parquet.write_table(table, "in.parquet")
    for source in ("in.parquet", table, table.to_pandas(types_mapper=pd.ArrowDtype), table.to_pydict()):
        predicted = saved.predict(source)
        assert {name: predicted[name].tolist() for name in table.column_names} == table.to_pydict()
    cli("predict", "fit.json", "in.parquet", "-o", "out.parquet")
    assert parquet.read_table("out.parquet").drop_columns("loglik").equals(table)
    printed = pd.read_csv(io.StringIO(cli("predict", "fit.json", "in.parquet").stdout), dtype=str, na_filter=False)
    assert printed.id.tolist() == [str(label or "") for label in IDS]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "OUT.XLSX", "out.parquet"])
def test_the_suffix_names_the_format(saved, cli, name):
    labels = ["007", "1.10", str(2**60 + 1), "a,b", "é"]
    pd.DataFrame({"label": labels, "x": X}).to_csv("in.csv", sep=";", decimal=",", index=False)
    cli("predict", "fit.json", "in.csv", "-o", name)
    if name == "OUT.XLSX":
        written = pd.read_excel(name, dtype=object)
    else:
        sep = "\t" if "tsv" in name else ","
        written = pd.read_parquet(name) if "parquet" in name else pd.read_csv(name, sep=sep, dtype={"label": str})
    assert (written.label.tolist(), written.x.tolist()) == (labels, X)
    assert written.loglik.tolist() == pytest.approx(LOGLIKS)
    cli("sample", "fit.json", "-n", "7", "-o", name)
    assert parsed(NORMAL).fit(name).params["mu"] == pytest.approx(saved.sample(7)["x"].mean())


def test_a_format_that_is_not_written_is_refused(saved, cli):
    assert "the formats are" in cli("predict", "fit.json", "data.csv", "-o", "out.sav", status=2).stderr
    assert not Path("out.sav").exists()


def test_text_stays_text_in_a_workbook(saved, cli):
    Path("in.csv").write_text(lines("=note,x", "=1+1,1", "#N/A,2", "a\x07b,4"))
    cli("predict", "fit.json", "in.csv", "-o", "out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active["A"]
    assert [(cell.data_type, cell.value) for cell in cells] == [("s", t) for t in ("=note", "=1+1", "#N/A", "a\\x07b")]


def test_characters_that_xml_forbids_are_spelt_out_in_a_workbook():
    file, notes = io.BytesIO(), np.array(["a\uffff", "\ufffe", "\ud800", "\x0b", "\ufffd\t\U0001f600"], object)
    writer_for("out.xlsx")([Part({"\uffff": notes})], file)
    texts = [cell.value for cell in openpyxl.load_workbook(file).active["A"]]
    assert texts == [r"\uffff", r"a\uffff", r"\ufffe", r"\ud800", r"\x0b", "\ufffd\t\U0001f600"]


def test_a_header_that_begins_like_a_formula_is_found_again(saved, cli):
    Path("in.csv").write_text(lines("=1+1,other", *(f"{x},a" for x in X)))
    cli("fit", "m.em", "in.csv", "-o", "fit.json")
    cli("sample", "fit.json", "-o", "drawn.csv")
    assert cli("predict", "fit.json", "drawn.csv").stdout.startswith("'=1+1,loglik\n")


def test_a_prediction_joins_its_frame_by_the_index(saved):
    frame = pd.DataFrame({"x": X}, index=[40, 10, 30, 0, 20])
    predicted = saved.predict(frame)
    assert isinstance(predicted, dict) and predicted["loglik"][0] == pytest.approx(LOGLIKS[0])
    joined = frame.sort_index().join(predicted.to_pandas()[["loglik"]])
    assert joined.loglik.tolist() == pytest.approx(LOGLIKS[[3, 1, 4, 2, 0]])


def test_the_empty_end_of_a_series_is_forecast(tmp_path):
    y = np.r_[np.random.default_rng(0).poisson(np.repeat([2, 9, 2, 9], 25)), [np.nan] * 3]
    fit = bundled("poisson_hmm").fit(y, restarts=1)
    pd.DataFrame({"day": range(103), "y": y}).to_csv(tmp_path / "two.csv", index=False)
    pd.DataFrame({"y": y}).to_csv(tmp_path / "one.csv", index=False)
    (transitions,) = (value for value in fit.params.values() if value.ndim == 2)
    for source in (y, tmp_path / "two.csv", tmp_path / "one.csv"):
        predicted = fit.predict(source)
        states = np.c_[predicted["s_1"], predicted["s_2"]]
        assert len(states) == 103 and states[100:] == pytest.approx(states[99:102] @ transitions)


def test_rows_that_cannot_be_predicted_keep_their_place(tmp_path):
    fit = bundled("random_slopes").fit(DATA / "sleepstudy.csv", restarts=1)
    rows = pd.DataFrame({"subject": ["a", "", "a", "b"], "t": [0, None, 1, None], "y": [250, None, 260, None]})
    assert np.isnan(fit.predict(rows)["loglik"]).tolist() == [False, True, False, True]
    assert np.isnan(fit.predict(rows[3:])["b_1"]).tolist() == [True]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert fit.predict(tmp_path / "rows.csv")["subject"].tolist() == ["a", "a", "b"]  # a blank row of a sheet is none


@pytest.mark.parametrize("data", ["*.csv", "./data.csv", "link.csv"])
def test_no_input_is_overwritten(saved, cli, data):
    os.link("data.csv", "link.csv")
    for command in (["fit", "m.em"], ["predict", "fit.json"], ["sample", "fit.json"], ["report", "fit.json"]):
        assert "would be overwritten" in cli(*command, data, "-o", "data.csv", status=2).stderr
    assert Path("data.csv").read_text() == lines("x", *X)


@posix
def test_a_file_keeps_its_mode_and_a_link_its_target(saved, cli):
    Path("fit.json").chmod(0o640)
    Path("link.json").symlink_to("fit.json")
    cli("fit", "coins", DATA / "coins.csv", "-o", "link.json")
    assert Path("fit.json").stat().st_mode & 0o777 == 0o640 and emdsl.load_fit("fit.json").model == "coins"
    Path("fit.json").chmod(0o444)
    assert "read-only" in cli("fit", "m.em", "data.csv", "-o", "fit.json", status=1).stderr
    with pytest.raises(emdsl.Error, match="read-only"):
        saved.save("fit.json")
    assert emdsl.load_fit("fit.json").model == "coins"


@posix
@pytest.mark.slow
def test_standard_output_under_another_name_is_added_to(saved):
    Path("log").write_text("earlier\n")
    shell("predict fit.json data.csv -o /dev/stdout >> log")
    assert Path("log").read_text().startswith("earlier\nx,loglik\n1.5,")
    assert "would be overwritten" in shell("fit m.em - -o data.csv < data.csv").stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("stream, cause", [("> /dev/full", "No space left on device"), (">&-", "it is closed")])
def test_a_standard_output_that_takes_nothing(stream, cause):
    done = shell(f"models {stream}")
    assert (done.returncode, done.stderr) == (1, f"error: cannot write to standard output: {cause}\n")


@pytest.mark.parametrize("command", [["fit"], ["select", "--vary", "K=2,3"]])
def test_an_interrupted_fit_replaces_no_file(saved, cli, monkeypatch, command):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(engine._Fit, "_final", interrupt)
    before, job = Path("fit.json").read_text(), [*command, "poisson_mixture", DATA / "deaths.csv", "--weights", "count"]
    result = cli(*job, "-o", "fit.json", status=130)
    assert "the fit was interrupted" in result.stdout and "left as it is" in result.stderr
    assert Path("fit.json").read_text() == before
    cli(*job, "-o", "new.json", status=130)
    assert not emdsl.load_fit("new.json").converged


@posix
def test_being_told_to_end_leaves_nothing_half_written(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    script = lines("import os", "from emdsl.files import writing", "with writing('out.csv'): os.kill(os.getpid(), 15)")
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGTERM
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.csv": "old"}


def test_saving_from_several_threads_at_once(saved):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(saved.save, ["shared.json"] * 64))
    assert emdsl.load_fit("shared.json").to_dict() == saved.to_dict() and not list(Path().glob(".*"))


def test_columns_that_were_chosen_from_an_array_are_chosen_again():
    rows = np.c_[np.zeros(5), X, np.ones(5)]
    assert parsed(NORMAL).fit(rows, columns={"x": "c2"}).predict(rows)["loglik"] == pytest.approx(LOGLIKS)


def test_what_the_model_does_not_read_is_not_taken_for_a_number(saved, tmp_path):
    Path("in.csv").write_text(lines("code;address;share;x", "1.100;192.168.100.200;0,5;1.200", "a;b;1;2,5"))
    assert [column[0] for column in saved.predict("in.csv").values()][:4] == ["1.100", "192.168.100.200", "0.5", "1200"]
    Path("in.csv").write_text(lines("ticks,x", '"1,2",9', '"1,10",10'))
    assert saved.predict("in.csv")["ticks"].tolist() == ["1,2", "1,10"]


@pytest.mark.slow
def test_cells_keep_their_types(saved, cli):
    cells = [datetime.datetime(2020, 1, 1), True, "12345", 9.5]
    pd.DataFrame([cells], columns=["day", "flag", "zip", "x"]).to_excel("in.xlsx", index=False)
    cli("predict", "fit.json", "in.xlsx", "-o", "out.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook("out.xlsx").active[2]][:4] == cells
    times = [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 5, 6)]
    assert saved.predict(pd.DataFrame({"t": times, "x": [1, 2]}))["t"].tolist() == times
    pd.DataFrame({"month": pd.period_range("2020", periods=2, freq="M"), "x": [1, 2]}).to_parquet("in.parquet")
    assert shell("predict fit.json in.parquet").stdout.splitlines()[1].startswith("2020-01,1,")


def test_a_report_is_not_written_over_the_data(tmp_path):
    (data := tmp_path / "tosses.csv").write_text("heads\n3\n15\n4\n16\n")
    with pytest.raises(emdsl.Error, match="would be overwritten"):
        emdsl.load("coins").fit(data, restarts=1).report(data)
    assert data.read_text().startswith("heads")


def test_csv_keeps_every_digit_and_every_cell():
    rng = np.random.default_rng(0)
    numbers = np.r_[rng.normal(size=3000) * 10.0 ** rng.integers(-20, 20, 3000), np.inf, -np.inf, 5e-324, 3, np.nan]
    texts = np.resize(np.array(["a,b", 'say "c"', "d\re", "f\ng", ""], object), len(numbers))
    _, *rows = csv.reader(io.StringIO(Columns(x=numbers, text=texts).render("csv"), newline=""))
    assert np.array_equal([float(row[0] or "nan") for row in rows], numbers, equal_nan=True)
    assert [row[1] for row in rows] == list(texts) and rows[-2][0] == "3"


@pytest.mark.parametrize("suffix, read", [("parquet", pd.read_parquet), ("xlsx", pd.read_excel)])
def test_words_that_the_model_reads_as_numbers_stay_words(cli, suffix, read):
    table = pd.DataFrame({"arm": ["old", "new"] * 4, "smokes": ["yes", "yes", "no", "no"] * 2, "dose": range(8)})
    table["y"] = ["well", "ill", "ill", "well", "ill", "well", "well", "ill"]
    table.to_csv("in.csv", index=False)
    text = "param b[P] : real\ndata x[P] from arm, smokes, dose\nobserved y ~ Bernoulli(logistic(b @ x))"
    parsed(text).fit("in.csv", levels={"y": ["well", "ill"]}).save("fit.json")
    cli("predict", "fit.json", "in.csv", "-o", f"out.{suffix}")
    assert read(f"out.{suffix}")[list(table)].to_dict("list") == table.to_dict("list")
