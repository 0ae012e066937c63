"""Workbooks, Parquet, the files of other statistics programs, and frames."""

import bz2
import gzip
import json
import zipfile
from datetime import date, datetime, time
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from helpers.files import ANSWER, MEANS, NORMAL, X, lines, written
from helpers.sweeps import examples
from helpers.world import DATA, bundled, parsed
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

import emdsl
from emdsl.rows import cluster

FORMATS = DATA / "formats"
BY_SITE = "param mu[S] : real\ndata site in S\nobserved x ~ Normal(mu[site], var=1)"


def workbook(tmp_path, rows, merged=(), **other_sheets):
    book = openpyxl.Workbook()
    for sheet, sheet_rows in (
        (book.active, rows),
        *((book.create_sheet(name), other_rows) for name, other_rows in other_sheets.items()),
    ):
        for row in sheet_rows:
            sheet.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    return tmp_path / "a.xlsx"


def edited(path, part, change):
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, content in parts.items():
            new.writestr(name, change(content) if name.endswith(part) else content)
    return path


def with_results(path, *results):
    """As a spreadsheet stores them beside the formulas."""

    def stored(xml):
        first, *rest = xml.replace(b"<v></v>", b"<v />").replace(b"<v/>", b"<v />").split(b"<v />")
        return first + b"".join(b"<v>%s</v>%s" % pair for pair in zip(results, rest, strict=True))

    return edited(path, "sheet1.xml", stored)


FORMULAS = [["a", "x"], [1, 3], [2, "=A3*2"], [4, "=A4*2"]]


def test_a_formula_counts_by_its_stored_value(tmp_path):
    assert parsed(NORMAL).fit(with_results(workbook(tmp_path, FORMULAS), b"4", b"8")).params["mu"] == pytest.approx(5)


@pytest.mark.parametrize("stand_ins", [False, True])
@pytest.mark.parametrize("model", [NORMAL, MEANS])
def test_a_formula_that_was_never_calculated_is_neither_missing_nor_zero(model, stand_ins, tmp_path):
    path = workbook(tmp_path, FORMULAS)
    with pytest.raises(emdsl.Error, match="column 'x': B3 is a formula that has not been calculated"):
        parsed(model).fit(with_results(path, b"0", b"0") if stand_ins else path)
    assert parsed(NORMAL).fit(path, columns={"x": "a"}).params["mu"] == pytest.approx(7 / 3)


def test_a_formula_that_gives_empty_text_is_missing(tmp_path):
    path = workbook(tmp_path, [["a", "x"], [1, 3], [2, '=""'], [4, 5]])
    fit = parsed(NORMAL).fit(edited(path, "sheet1.xml", lambda xml: xml.replace(b'r="B3"', b'r="B3" t="str"')))
    assert (fit.n, fit.params["mu"]) == (2, pytest.approx(4))


def test_merged_labels_stand_for_each_row_and_merged_outcomes_are_refused(tmp_path):
    frame = pd.DataFrame({"site": list("aaabb"), "plot": [1, 2, 3, 1, 2], "x": X})
    frame.set_index(["site", "plot"]).to_excel(tmp_path / "b.xlsx", engine="openpyxl")
    assert parsed(BY_SITE).fit(tmp_path / "b.xlsx").params["mu"] == pytest.approx([0, 6.25])
    rows = [["Heights"], ["w", "x"], *zip(range(5), X)]
    assert parsed(NORMAL).fit(workbook(tmp_path, rows, ["A1:B1"])).n == 5
    assert parsed(MEANS).fit(workbook(tmp_path, [*rows, ["South"], [5, 2.5]], ["A8:B8"])).n == 6
    for cells in ("B4:B5", "A4:B4"):
        with pytest.raises(emdsl.Error, match=f"column 'x': the cells {cells} are merged"):
            parsed(NORMAL).fit(workbook(tmp_path, rows, [cells]))


def test_a_true_number_is_not_read_in_the_notation_of_typed_ones(tmp_path):
    path = workbook(tmp_path, [["x"], [1.234], ["2,5"], ["1.000,5"]])
    for source in (path, emdsl.read(path, decimal=",")):
        assert parsed(NORMAL).fit(source).params["mu"] == pytest.approx((1.234 + 2.5 + 1000.5) / 3)


def test_a_sheet_of_notes_is_passed_over_but_a_second_table_is_asked_about(tmp_path):
    rows = [["x"], *zip(X)]
    assert parsed(NORMAL).fit(workbook(tmp_path, [["Read me"], ["x", "the height"]], data=rows)).n == 5
    path = workbook(tmp_path, [["x"], [1], [2]], later=rows)
    with pytest.raises(emdsl.Error, match="Sheet, later.*--sheet"):
        parsed(NORMAL).fit(path)
    assert parsed(NORMAL).fit(emdsl.read(path, sheet="Later")).n == 5


@pytest.mark.parametrize("part", ["sheet1.xml", "workbook.xml", "styles.xml", "[Content_Types].xml"])
def test_a_damaged_workbook(part, tmp_path):
    path = edited(workbook(tmp_path, [["x"], *zip(X * 40)]), part, lambda xml: xml[: len(xml) * 2 // 3])
    with pytest.raises(emdsl.Error, match="cannot read .* as a workbook"):
        parsed(NORMAL).fit(path)


@examples(60)
@given(st.sampled_from(["a.xlsx", "a.parquet", "a.csv.gz", "survey.dta", "survey.sav", "haven.rds"]), st.floats(0, 1))
def test_a_file_that_was_cut_short_is_never_fitted_in_part(tmp_path_factory, name, share):
    path, frame = tmp_path_factory.mktemp("cut") / name, pd.DataFrame({"height": X})
    writers = {"a.xlsx": frame.to_excel, "a.parquet": frame.to_parquet, "a.csv.gz": frame.to_csv}
    writers.get(name, lambda path: path.write_bytes((FORMATS / name).read_bytes()))(path)
    path.write_bytes(path.read_bytes()[: 12 + int(share * (path.stat().st_size - 12))])
    try:
        assert parsed(NORMAL).fit(path, columns={"x": "height"}).params["mu"] == pytest.approx(np.mean(X))
    except emdsl.Error as error:
        assert name in str(error)


@pytest.mark.parametrize("index", [[7, 3, 9, 1, 4], pd.Index([7.5, 3, 9, 1, 4], name="key")])
def test_a_stored_index_is_no_variable(index, tmp_path):
    frame = pd.DataFrame({"height": X}, index=index)
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", pa.Table.from_pandas(frame)):
        assert parsed(MEANS).fit(source).params["mu"] == pytest.approx([np.mean(X)])


def test_a_folder_of_parquet_files_keeps_its_order_and_its_partition_columns(tmp_path):
    frame = pd.DataFrame({"site": list("aaab" * 6), "x": np.arange(24.0)})
    dd.from_pandas(frame, npartitions=12).to_parquet(tmp_path / "parts", compute_kwargs={"scheduler": "sync"})
    (tmp_path / "parts" / "_SUCCESS").touch()
    frame.to_parquet(tmp_path / "sites", partition_cols=["site"])
    fit = parsed(BY_SITE).fit(tmp_path / "sites")
    assert fit.params["mu"] == pytest.approx(frame.groupby("site").x.mean().tolist())
    assert fit.predict(tmp_path / "parts")["x"].tolist() == frame.x.tolist()
    written(tmp_path / "parts", "x\n1\n")
    with pytest.raises(emdsl.Error, match="is a folder.*Give a pattern"):
        parsed(BY_SITE).fit(tmp_path / "parts")


def test_compression_is_known_by_its_content(tmp_path, cli):
    text = lines("x", *X).encode()
    for name, content in (("A.CSV.GZ", gzip.compress(text)), ("a.csv", bz2.compress(text)), ("plain.gz", text)):
        assert parsed(NORMAL).fit(written(tmp_path, content, name)).params["mu"] == pytest.approx(np.mean(X))
    written(tmp_path, NORMAL, "m.em")
    assert json.loads(cli("fit", "m.em", "-", "--json", stdin=gzip.compress(text)).stdout)["params"]["mu"] == 2.5


def test_the_files_of_a_pattern_share_their_decimal_mark(tmp_path):
    written(tmp_path, lines("id;x", "1;950", "2;1.200"), "part1.csv")
    written(tmp_path, lines("id;x", "3;2,5", "4;7"), "part2.csv")
    assert parsed(NORMAL).fit(tmp_path / "part*.csv").params["mu"] == pytest.approx((950 + 1200 + 2.5 + 7) / 4)
    written(tmp_path, lines("id;x", "5;2.5", "6;7"), "part3.csv")
    with pytest.raises(emdsl.Error, match="part2.csv has decimal commas, but .*part3.csv has decimal points"):
        parsed(NORMAL).fit(tmp_path / "part*.csv")


@pytest.mark.parametrize("name", ["survey.sav", "survey.dta", "haven.rds", "factors.rds"])
def test_value_labels_and_declared_missing_codes(name):
    fit = parsed(ANSWER).fit(FORMATS / name)
    assert fit.levels["answer"] == [["never", "sometimes", "always"]]
    assert fit.params["p"] == pytest.approx([2 / 8, 4 / 8, 2 / 8])
    assert fit.predict(FORMATS / name)["loglik"].sum() == pytest.approx(fit.loglik)
    assert fit.predict({"answer": ["sometimes"]})["loglik"] == pytest.approx(np.log(0.5))
    assert parsed(NORMAL).fit(FORMATS / name, columns={"x": "height"}).params["mu"] == pytest.approx(np.mean(X))
    assert "day (no numbers)" in str(parsed(MEANS).check(FORMATS / name))


def test_labelled_codes_serve_as_numbers_and_keep_a_fixed_scale():
    assert parsed(NORMAL).fit(FORMATS / "survey.sav", columns={"x": "answer"}).params["mu"] == pytest.approx(20 / 8)
    fit = parsed(ANSWER.replace("[C]", "[5]")).fit(FORMATS / "survey.sav")
    assert fit.levels["answer"] == [["never", "sometimes", "3", "4", "always"]]
    assert fit.params["p"] == pytest.approx([0.25, 0.5, 0, 0, 0.25])


def test_a_workspace_of_r():
    path = FORMATS / "workspace.RData"
    with pytest.raises(emdsl.Error, match="contains doses, grid, scaled. Choose one with --sheet"):
        parsed(NORMAL).fit(path)
    assert parsed(MEANS).fit(emdsl.read(path, sheet="doses")).params["mu"] == pytest.approx([25])  # not codes 1 to 3
    scaled = emdsl.read(path, sheet="scaled")
    assert parsed(NORMAL).fit(scaled).params["mu"] == pytest.approx(4)  # not the x of the matrix beside it
    assert parsed(NORMAL).fit(scaled, columns={"x": "big"}).params["mu"] == pytest.approx(17)
    assert parsed(NORMAL).fit(emdsl.read(path, sheet="grid")).params["mu"] == pytest.approx(3)


AGES = pd.Series([3, 4, 7, 12, 15, 18, 9, 11])
LABELS = {
    "cut": (pd.cut(AGES, [0, 5, 10, 20]), ["(0, 5]", "(5, 10]", "(10, 20]"]),
    "qcut": (pd.qcut(AGES, [0, 0.25, 0.5, 1], precision=1), ["(2.9, 6.2]", "(6.2, 10.0]", "(10.0, 18.0]"]),
    "periods": (pd.Series(pd.PeriodIndex(np.repeat(["2024Q1", "2024Q2", "2024Q4"], [2, 2, 4]), freq="Q")), None),
    "int8": (pd.Series(np.repeat([-100, 0, 100], [2, 2, 4]), dtype="int8"), ["-100", "0", "100"]),
    "uint64": (pd.Series(np.repeat(np.array([1, 2**63, 2**63 + 1], "uint64"), [2, 2, 4])), None),
    "ids with a gap": (pd.Series([*[2**60] * 2, *[2**60 + 1] * 2, *[2**60 + 2] * 4, None], dtype="Int64"), None),
    "numbers and text": (pd.Series([1, 1.0, "b", "b", *"cccc", pd.NA]), ["1", "b", "c"]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_any_type(kind):
    series, levels = LABELS[kind]
    for data in (series.to_frame("answer"), {"answer": series}, series.rename("answer")):
        fit = parsed(ANSWER).fit(data)
        assert fit.params["p"] == pytest.approx([0.25, 0.25, 0.5])
        assert fit.levels["answer"] == [levels or list(map(str, series.dropna().unique()))]
    assert fit.predict(data)["answer"][:8].tolist() == series[:8].tolist()


class OnlyAStream:
    def __arrow_c_stream__(self, requested_schema=None):
        return pa.table({"x": X}).__arrow_c_stream__(requested_schema)


def test_a_frame_is_known_by_its_type_whatever_its_columns_are_called():
    frame = pd.DataFrame({"x": X} | dict.fromkeys(["collect", "column_names", "to_arrow", "iloc", "scheduler"], "a"))
    views = pa.table({"x": X, "note": pa.array(list("abcde"), pa.string_view())})
    sources = [frame, pl.from_pandas(frame).lazy(), pl.Series("x", X), views, views.to_reader(), OnlyAStream()]
    for source in (*sources, dd.from_pandas(frame, npartitions=2), dd.from_pandas(frame, npartitions=2).x):
        assert parsed(MEANS).fit(source).params["mu"] == pytest.approx([np.mean(X)])


def test_labels_as_arrows_views():
    views = pa.array(list("abbb"), pa.string_view())
    for column in (views, pl.Series(list("abbb"), dtype=pl.Categorical)):
        assert parsed(ANSWER).fit({"answer": column}).params["p"].tolist() == [0.25, 0.75]


def test_a_column_of_a_type_that_arrow_lacks():
    frame = pl.DataFrame({"x": X, "key": pl.Series([2**100] * 5, dtype=pl.Int128)})
    assert parsed(NORMAL).fit(frame).predict(frame)["key"].tolist() == [2**100] * 5


def test_a_frame_too_can_have_its_labels_folded():
    frame = pd.DataFrame({"answer": ["Yes", "yes.", "no", "no"]})
    assert parsed(ANSWER).fit(emdsl.read(frame, case="fold")).params["p"].tolist() == [0.5, 0.5]
    with pytest.raises(emdsl.Error, match="only `case`"):
        emdsl.read(frame, sep=";")


@pytest.mark.parametrize("ids", [lambda n: np.arange(n) * 7 + 1001, lambda n: [f"R{i}" for i in range(n)]])
def test_a_leftover_column_of_ids_is_warned_of(ids):
    frame = pd.read_csv(DATA / "gss82.csv")[::40]
    model = bundled("latent_class", K=1)
    assert not model.fit(frame, restarts=1).warnings
    assert "'uniqueid' has a different" in model.fit(frame.assign(uniqueid=ids(len(frame))), restarts=1).warnings[0]


def test_only_whole_numbers_that_nobody_named_are_suspected():
    frame = pd.DataFrame({"uniqueid": np.arange(20) * 3, "height": np.arange(20) / 7})
    (warning,) = parsed(MEANS).fit(frame).warnings
    assert "'uniqueid' has a different whole number" in warning and "uniqueid" in str(parsed(MEANS).check(frame))
    assert not parsed(MEANS).fit(frame, columns={"x": ["uniqueid", "height"]}).warnings


def test_weights_in_another_order_than_the_frame_get_a_warning():
    frame, weights = pd.DataFrame({"x": [4.0, 1, 7, 2]}), pd.Series([1, 2, 3, 4])
    model, by_x = parsed(NORMAL), frame.sort_values("x")
    assert "matched to its rows by position" in model.fit(by_x, weights=weights).warnings[0]
    aligned = model.fit(by_x, weights=weights.loc[by_x.index])
    assert not aligned.warnings
    assert next(iter(aligned.params.values())) == pytest.approx(np.average(frame.x, weights=weights))


def test_a_table_of_r_is_read_whatever_stands_in_it_and_beside_it():
    path = FORMATS / "models.RData"
    assert parsed(NORMAL).fit(path).predict(path)["x"].tolist() == [1, 2, 9, 4]
    for column, levels in (("answer", ["no", "yes"]), ("named", ["u", "v"])):
        fit = parsed(ANSWER).fit(path, columns={"answer": column})
        assert fit.levels["answer"] == [levels] and fit.params["p"] == pytest.approx([1 / 3, 2 / 3])


def test_r_text_is_in_the_encoding_that_the_file_or_the_user_declares():
    undeclared = FORMATS / "undeclared.rds"
    for source in (FORMATS / "latin.rds", emdsl.read(undeclared, encoding="cp1252")):
        assert parsed(ANSWER).fit(source).levels["answer"] == [["café", "tea"]]
    assert parsed(NORMAL).fit(undeclared).params["mu"] == pytest.approx(4)
    with pytest.raises(emdsl.Error, match="column 'answer'.*--encoding"):
        parsed(ANSWER).fit(undeclared)


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_an_encoding_overrides_what_spss_or_stata_declares(write, tmp_path):
    write(pd.DataFrame({"answer": ["caf?s", "tea"]}), path := tmp_path / "a")
    path.write_bytes(path.read_bytes().replace(b"caf?s", b"caf\xe9s"))
    for encoding in ("cp1252", "latin_1"):
        assert parsed(ANSWER).fit(emdsl.read(path, encoding=encoding)).levels["answer"] == [["cafés", "tea"]]
    with pytest.raises(emdsl.Error, match="--encoding"):
        parsed(ANSWER).fit(path)


@pytest.mark.parametrize(
    "write, form, count, want",
    [
        (pyreadstat.write_sav, "DATE11", 2 * 86400, date(1582, 10, 16)),
        (pyreadstat.write_sav, "DATETIME20", 86461, datetime(1582, 10, 15, 0, 1, 1)),
        (pyreadstat.write_sav, "TIME8", 3661, time(1, 1, 1)),
        (pyreadstat.write_dta, "%td", -1, date(1959, 12, 31)),
        (pyreadstat.write_dta, "%tc", 61000, datetime(1960, 1, 1, 0, 1, 1)),
    ],
)
def test_a_date_out_of_range_matters_only_if_it_is_read(write, form, count, want, tmp_path):
    frame = pd.DataFrame({"height": X, "day": [count, 1e18, None, count, count]})
    write(frame, path := tmp_path / "a", variable_format={"day": form})
    fit = parsed(MEANS).fit(path)
    assert fit.params["mu"] == pytest.approx([np.mean(X)])
    assert fit.predict(path)["day"][:3].tolist() == [want, "out of range (1e+18)", None]
    with pytest.raises(emdsl.Error, match="row 1, column 'day'"):
        parsed(NORMAL).fit(path, columns={"x": "day"})


@pytest.mark.parametrize("kind", [pa.date32(), pa.timestamp("s"), pa.duration("s"), pa.timestamp("s", "Mars/Base")])
def test_nor_does_a_time_that_python_cannot_hold_block_a_parquet_file(kind, tmp_path, cli):
    days = pa.array([0, 1, 2, None, 2**31 - 1 if kind == pa.date32() else 2**50], kind)
    pq.write_table(pa.table({"height": X, "day": days}), path := tmp_path / "a.parquet")
    fit = parsed(MEANS).fit(path)
    assert fit.params["mu"] == pytest.approx([np.mean(X)]) and fit.predict(path)["day"][3] is None
    fit.save("fit.json")
    assert len(cli("predict", "fit.json", path).stdout.splitlines()) == 6
    with pytest.raises(emdsl.Error, match="row 1, column 'day'"):
        parsed(NORMAL).fit(path, columns={"x": "day"})


@pytest.mark.parametrize("kind", [kind for kind in dir(pa) if kind.startswith("decimal")])
def test_decimals_of_every_width(kind):
    table = pa.table({"answer": pa.array(map(Decimal, X), getattr(pa, kind)(6, 2)), "none": pa.array([{}] * 5)})
    assert parsed(MEANS).fit(table).params["mu"] == pytest.approx([np.mean(X)])
    assert parsed(ANSWER).fit(table).params["p"] == pytest.approx([0.2] * 5)


ORDINAL = "param cuts[C - 1] : ordered\nobserved y ~ OrderedLogistic(0, cuts)"
SCALE = ["low", "mid", "high"]


def graded(labels):
    """Each label comes once, and the highest first."""
    return pd.DataFrame({"y": pd.Categorical(labels[::-1], labels, ordered=True)})


@pytest.fixture(params=["files", "row groups", "chunks", "partitions", "scheduler"])
def in_parts(request, tmp_path, monkeypatch):
    def source(scales):
        frames = list(map(graded, scales))
        tables = [pa.Table.from_pandas(frame) for frame in frames]
        if request.param == "chunks":
            return pa.concat_tables(tables)
        if request.param == "partitions":
            return dd.from_delayed(list(map(dask.delayed, frames)), verify_meta=False)
        if request.param == "row groups":
            with pq.ParquetWriter(tmp_path / "a.parquet", tables[0].schema) as writer:
                for table in tables:
                    writer.write_table(table)
            return tmp_path / "a.parquet"
        for at, table in enumerate(tables):
            pq.write_table(table, tmp_path / f"{at}.parquet")
        monkeypatch.setattr(cluster, "client", lambda address: None)  # the tasks then run on Dask's threads
        return emdsl.read(tmp_path, scheduler="here" if request.param == "scheduler" else None)

    return source


@pytest.mark.parametrize(
    "scales", [[SCALE, SCALE[::2]], [SCALE[::2], SCALE], [SCALE[1:], SCALE[:2]], [["3", "1"], ["3", "2", "1"]]]
)
def test_the_orders_of_a_columns_parts_are_merged(scales, in_parts):
    order = SCALE if "high" in scales[0] else ["3", "2", "1"]
    shares = np.cumsum([sum(label in scale for scale in scales) for label in order]) / sum(map(len, scales))
    fit = parsed(ORDINAL.replace("C - 1", "2")).fit(in_parts(scales), restarts=1)
    assert fit.levels["y"] == [order] and fit.params["cuts"] == pytest.approx(logit(shares[:2]), abs=1e-3)


@pytest.mark.parametrize("scales", [[SCALE, SCALE[::-1]], [SCALE[::2], SCALE[:2]], [["1", "2", "3"], ["3", "2"]]])
def test_parts_that_conflict_or_leave_the_order_open_are_refused(scales, in_parts):
    source, order = in_parts(scales), SCALE if "low" in scales[0] else scales[0]
    with pytest.raises(emdsl.Error, match="need an order.*--levels y="):
        parsed(ORDINAL).check(source)
    assert " < ".join(order) in str(parsed(ORDINAL).check(source, levels={"y": order}))


LOSSES = {
    "no dictionary": lambda path: graded(SCALE).to_parquet(path, use_dictionary=False),
    "numbers": lambda path: graded([3, 2, 1]).to_parquet(path),
    "folders": lambda path: graded([3, 2, 1]).assign(x=0).to_parquet(path, partition_cols=["y"]),
    "a dictionary that lacks a label": lambda path: pq.write_table(
        pa.concat_tables([pa.Table.from_pandas(graded(scale)) for scale in (SCALE[::2], SCALE)]), path
    ),
    "another writer": lambda path: path.write_bytes(graded(SCALE).to_parquet().replace(b"parquet-cpp", b"parquet-rs ")),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_an_order_that_parquet_has_lost_is_asked_for(loss, tmp_path):
    LOSSES[loss](tmp_path / "a")
    with pytest.raises(emdsl.Error, match="need an order.*--levels y="):
        parsed(ORDINAL).check(tmp_path / "a")


def test_the_order_of_an_enum_of_polars_is_kept_in_parquet(tmp_path):
    pl.DataFrame({"y": pl.Series(SCALE[::-1], dtype=pl.Enum(SCALE))}).write_parquet(tmp_path / "a.parquet")
    assert "low < mid < high" in str(parsed(ORDINAL).check(tmp_path / "a.parquet"))


def test_files_share_their_value_labels(tmp_path):
    for name, labels in (("a.sav", {1: "low", 10: "high"}), ("b.sav", {1: "low", 2: "mid"})):
        pyreadstat.write_sav(pd.DataFrame({"y": list(labels)}), tmp_path / name, variable_value_labels={"y": labels})
    assert "low < mid < high" in str(parsed(ORDINAL).check(tmp_path / "*.sav"))
