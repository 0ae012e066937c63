"""Groups and series give the same fit from memory, from disk and on Dask, however their rows are spread."""

import os
import tracemalloc

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, futures_of
from helpers.world import assert_alike, bundled
from scipy import special, stats

import emdsl
from emdsl.data import binding
from emdsl.data.columns.request import Request
from emdsl.data.encoding import tally
from emdsl.data.groups import shuffle
from emdsl.data.sources import parquet
from emdsl.rows import packing, reserve, spool
from emdsl.rows.blocks import Block
from emdsl.rows.independence import Independence

LINE = """
param a : real
param b : real
param t2 : positive
param s2 : positive
data w
latent u per g ~ Normal(b * w, var=t2)
observed y ~ Normal(a + u, var=s2)
"""
SERIES = """
param start[2] : simplex
param A[2, 2] : simplex
param mu[2] : real init [0, 3]
param b : real
data x
latent s per g ~ Markov(start, A)
observed y ~ Normal(mu[s] + b * x, sd=1)
"""
DRIVEN = """
param start[2] : simplex
param c[2] : real
param mu[2] : real
data x
let p = logistic(c * x)
latent s per g ~ Markov(start, [[p[1], 1 - p[1]], [p[2], 1 - p[2]]])
observed y ~ Normal(mu[s], sd=1)
"""
line, series = emdsl.parse(LINE), emdsl.parse(SERIES)


def groups(count, size, seed=0):
    """Interleaved, and of unequal sizes."""
    rng = np.random.default_rng(seed)
    g, w = rng.integers(count, size=count * size), rng.integers(3, size=count)
    return pd.DataFrame({"g": g, "w": w[g], "y": (w + rng.normal(size=count))[g] + rng.normal(size=len(g))})


def steps(count=12, length=25):
    """Interleaved, with gaps that lack the covariate too, one series with no outcome, and one with nothing at all."""
    rng = np.random.default_rng(0)
    states, x = (rng.random((length, count)) < 0.2).cumsum(0).ravel() % 2, rng.normal(size=count * length)
    frame = pd.DataFrame({"g": [f"s{at}" for at in range(count)] * length, "x": x})
    frame["y"] = 3 * states + x + rng.normal(size=len(x))
    frame.loc[(rng.random(len(x)) < 0.1) | (frame.g == "s3"), ["x", "y"]] = np.nan
    frame.loc[frame.g == "s5", "y"] = np.nan
    return frame


def on_dask(frame, count=4):
    """With an empty partition first, and one among the others."""
    parts = [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), count)]
    return partitions([frame[:0], parts[0], frame[:0], *parts[1:]])


def partitions(parts):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed([dask.delayed(part) for part in parts], meta=parts[0][:0], verify_meta=False)


@pytest.fixture
def on_disk(tmp_path, monkeypatch):
    """Any file is streamed, in so many buckets that they are dealt again."""
    monkeypatch.setattr(binding, "MAX_CELLS_IN_MEMORY", 0)
    monkeypatch.setattr(shuffle, "MAX_BUCKETS", 2)
    monkeypatch.setattr(shuffle, "BUCKET_CELLS", 600)

    def written(frame, suffix="parquet"):
        getattr(frame, f"to_{suffix}")(tmp_path / f"rows.{suffix}", index=False)
        return tmp_path / f"rows.{suffix}"

    with dask.config.set(scheduler="sync"):
        yield written


@pytest.fixture(params=["parquet", "csv", "dask"])
def spread(request, on_disk):
    return on_dask if request.param == "dask" else lambda frame: on_disk(frame, request.param)


def assert_same(fit, other):
    assert type(fit._bound.data).__name__ != "InMemory" == type(other._bound.data).__name__
    for key in ("n", "bic_n", "n_params", "warnings", "converged"):
        assert getattr(fit, key) == getattr(other, key)
    assert fit._bound.notes[-len(other._bound.notes) or len(fit._bound.notes) :] == other._bound.notes
    assert fit.loglik == pytest.approx(other.loglik, abs=1e-6)
    for name, value in other.params.items():
        assert fit.params[name] == pytest.approx(value, abs=1e-4)
        assert not other.se or fit.se[name] == pytest.approx(other.se[name], rel=1e-3, nan_ok=True)


def refusal(model, data, **options):
    with pytest.raises(emdsl.Error) as error:
        model.check(data, **options)
    return str(error.value)


@pytest.mark.slow
def test_weighted_groups_with_gaps(spread):
    frame = groups(60, 6).assign(
        k=np.arange(360) % 3, y=lambda table: table.y.mask((table.g == 7) | (table.index % 11 == 0))
    )
    fit = line.fit(spread(frame), weights="k", se=True, restarts=1)
    assert_same(fit, line.fit(frame, weights="k", se=True, restarts=1))
    p, rows = fit.params, frame.dropna().loc[lambda table: table.index.repeat(table.k)]
    assert fit.n == rows.g.nunique()
    assert fit.loglik == pytest.approx(
        sum(
            stats.multivariate_normal.logpdf(group.y, p["a"] + p["b"] * group.w, p["t2"] + p["s2"] * np.eye(len(group)))
            for _, group in rows.groupby("g")
        )
    )


def test_series_keep_their_order_and_have_their_gaps_bridged(spread):
    frame = steps()
    fit = series.fit(spread(frame), restarts=1)
    assert_same(fit, series.fit(frame, restarts=1))
    p, loglik = fit.params, 0
    for _, group in frame.groupby("g"):
        with np.errstate(divide="ignore"):
            ahead = np.log(p["start"])
        for x, y in zip(group.x, group.y):
            here = ahead + np.nan_to_num(stats.norm.logpdf(y, p["mu"] + p["b"] * x))
            ahead = special.logsumexp(here[:, None] + np.log(p["A"]), 0)
        loglik += special.logsumexp(here)
    assert (fit.loglik, fit.n, fit.bic_n) == (pytest.approx(loglik), 10, frame.y.count())


def test_the_fault_is_the_one_that_the_whole_table_shows(spread):
    frame = groups(60, 6).assign(w=lambda table: table.w + (table.index > 300))
    assert "changes within g" in refusal(line, frame) == refusal(line, spread(frame))
    driven = emdsl.parse(DRIVEN)
    assert "is missing in step" in refusal(driven, steps()) == refusal(driven, spread(steps()))
    assert "the column 'y' is empty" in refusal(series, spread(steps().assign(y=np.nan)), columns={"y": ["y"]})
    assert "cannot have weights" in refusal(series, spread(steps().assign(k=1)), weights="k")


def test_labels_that_look_alike_meet(spread):
    frame = groups(60, 6).assign(g=lambda table: table.g.astype(str).replace({"50": "040", "51": "041", "52": "?"}))
    warnings = str(line.check(spread(frame)))
    assert "'040' and '40' in the column 'g' are taken as two labels" in warnings and "'?' in the column" in warnings
    frame = frame.assign(w=0.0, g=frame.g.replace({"30": "Xy", "31": "xY", "32": "Zz", "33": "zz"}))
    assert "has both 'Xy' and 'xY'" in refusal(line, spread(frame))
    assert line._bind(emdsl.read(spread(frame), case="fold"), Request()).n == frame.g.nunique() - 2


@pytest.fixture(scope="module")
def processes():
    """A cluster of two workers, each with a hash seed of its own."""
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONHASHSEED", "random")
        cluster = LocalCluster(silence_logs=50, **options)
    with cluster:
        yield cluster


@pytest.mark.slow
def test_on_a_cluster_of_processes(processes, tmp_path):
    """Labels are whole numbers in one partition, floats in the next and text in the last. Or all are words."""
    frame = groups(40, 6)
    parts = [frame[:80], frame[80:160].astype({"g": float}), frame[160:].astype({"g": str})]
    for at, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{at}.parquet", index=False)
    local = line.fit(frame, restarts=1)
    with Client(processes):
        assert_same(line.fit(emdsl.read(tmp_path, scheduler=processes.scheduler_address), restarts=1), local)
        assert line._bind(partitions(parts), Request()).n == local.n
        assert line._bind(on_dask(frame.assign(g="no. " + frame.g.astype(str))), Request()).n == local.n
        faulty = frame.assign(w=frame.index)
        assert refusal(line, on_dask(faulty)) == refusal(line, faulty)


@pytest.mark.slow
def test_a_grouped_model_on_a_cluster_gives_the_local_result(processes):
    rng = np.random.default_rng(0)
    subject, t, (intercept, slope) = rng.integers(300, size=2400), rng.normal(size=2400), rng.normal(size=(2, 300))
    frame = pd.DataFrame({"subject": subject, "t": t, "y": rng.normal(intercept[subject] + slope[subject] * t)})
    local = bundled("random_slopes").fit(frame, backend="numpy")
    with Client(processes):
        fit = bundled("random_slopes").fit(dd.from_pandas(frame, npartitions=3), backend="fast")
    assert (fit.backend, fit.n, fit.loglik) == ("fast", local.n, pytest.approx(local.loglik, rel=1e-10))
    assert_alike(fit.params, local.params, 1e-5)


@pytest.mark.slow
def test_on_a_cluster_even_if_a_worker_is_killed(processes, tmp_path):
    rng, model = np.random.default_rng(0), bundled("gaussian_mixture")
    rows = pd.DataFrame(rng.normal(size=(60_000, 3)) + 3 * np.eye(3)[rng.integers(2, size=60_000)], columns=list("abc"))
    frame, alone = dd.from_pandas(rows, npartitions=4), model.fit(rows, threads=1)
    frame.to_parquet(tmp_path, write_index=False, compute_kwargs={"scheduler": "sync"})
    victims = [worker.process.process for worker in processes.workers.values()][:1]

    def kill_one(status):
        if victims and "on all rows, iteration" in status:
            victims.pop().kill()

    with Client(processes):
        assert model.fit(frame).loglik == pytest.approx(alone.loglik, abs=1e-6)
        fit = model.fit(emdsl.read(tmp_path / "*.parquet", scheduler=processes.scheduler_address), progress=kill_one)
    assert not victims and fit.converged and fit.loglik == pytest.approx(alone.loglik, abs=1e-6)


def test_a_label_has_one_key_however_it_is_stored():
    def keys(labels, kind):
        return shuffle.keyed(Block(cells={}, weight=np.ones(4), labels=np.array(labels, kind)), 0)[shuffle.KEY].tolist()

    assert keys([0, -7, 2**53 - 1, 100], int) == keys(["00", "-7", str(2**53 - 1), "1E2"], object)


@pytest.mark.parametrize("kind", ["int8", "uint64", "float32", "str", "object", "Int64", "category"])
def test_whole_numbers_are_labels_like_any_other(kind, on_disk, monkeypatch):
    """Batches with only such labels go a quicker way than those among them that have text, or a gap."""
    monkeypatch.setattr(parquet, "BATCH_CELLS", 1)
    frame = groups(100, 25)
    expected = line._bind(frame.assign(g="no. " + frame.g.astype(str)), Request()).data.rows
    odd = frame.astype({"g": str})
    odd.loc[2000:, "g"] += ".0"
    for data in (frame.astype({"g": kind}), on_disk(odd)):
        rows = line._bind(data, Request()).data.sample(len(frame), None, Independence()).rows
        assert (rows["y"] == expected["y"]).all() and (rows.first == expected.first).all()


def test_one_series_stays_in_memory(on_disk):
    frame, model = steps()[["y"]].dropna(), bundled("normal_hmm")
    assert type(model._bind(on_disk(frame), Request()).data).__name__ == "InMemory"
    assert "needs all the steps of its one series together" in refusal(model, on_dask(frame))


@pytest.mark.parametrize("place", ["disk", "dask"])
def test_the_reserve_holds_whole_groups_and_stretches(place, on_disk, monkeypatch):
    monkeypatch.setattr(reserve, "RESERVE", 1000)
    monkeypatch.setattr(reserve, "FEWEST_SEGMENTS", 8)
    monkeypatch.setattr(shuffle, "BUCKET_CELLS", 20_000)

    def drawn(model, frame):
        return model._bind(on_disk(frame) if place == "disk" else on_dask(frame), Request()).data.reserve.rows

    frame = groups(2000, 8).assign(w=lambda table: table.g)
    rows = drawn(line, frame)
    assert 500 < len(rows) < 2000
    assert (np.bincount(rows.group) == frame.g.value_counts()[rows["w"][rows.starts]]).all()
    rows = drawn(line, groups(4, 4000))
    assert len(rows.starts) == 4 and 500 < len(rows) < 2000
    rows = drawn(series, pd.DataFrame({"g": np.arange(40_000) % 4, "x": np.arange(40_000), "y": 0.5}))
    assert 0 < len(rows) < 12_000 and (np.diff(rows["x"])[~rows.first[1:]] == 4).all()


@pytest.mark.slow
def test_more_groups_need_no_more_memory(on_disk, monkeypatch):
    monkeypatch.setattr(shuffle, "MAX_BUCKETS", 8)
    monkeypatch.setattr(shuffle, "BUCKET_CELLS", 20_000)
    monkeypatch.setattr(parquet, "BATCH_CELLS", 10_000)
    monkeypatch.setattr(tally, "MAX_KEPT_GROUPS", 5000)

    def peak(count):
        path = on_disk(groups(count, 2).sort_values("g").assign(g=lambda table: "no" + table.g.astype(str)))
        tracemalloc.start()
        line._bind(path, Request())
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(40_000) < 2 * peak(10_000)  # keeping the labels would take four times as much


@pytest.mark.slow
def test_a_streamed_series_can_be_plotted_but_not_bootstrapped(on_disk):
    path = on_disk(steps())
    fit = series.fit(path, restarts=1, max_iter=2)
    assert len({len(fit._panels(fit._table(data), None)) for data in (None, path, steps())}) == 1
    with pytest.raises(emdsl.Error, match="rows in memory"):
        path = on_disk(groups(20, 5).rename(columns={"g": "subject", "w": "t"}))
        bundled("growth_mixture").select(path, K=[1, 2], lrt=1, restarts=1, max_iter=2)


def test_narrow_columns_come_back_exactly():
    ends = [0, 127, -127, 128, -128, 32767, -32768, 0.5, 2**24 + 1, 0.1, 1e100, 1e-100, np.nan]
    table = np.c_[np.tile([0.0, 1], (len(ends), 50)), ends]
    for cells in (table, np.c_[table, np.full(len(ends), np.nan)]):
        packs = list(packing.packed(cells))
        np.testing.assert_array_equal(packing.unpacked(packs), cells)
        assert {cells.itemsize: columns.tolist() for columns, cells in packs} == {
            1: [0, 1, 2, 12],
            2: [3, 4, 5],
            4: [6, 7],
            8: [8, 9, 10, 11],
        }


def test_binary_columns_take_a_byte_a_cell(on_disk, monkeypatch):
    monkeypatch.setattr(spool, "PART_CELLS", 1)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((3000, 30)) < 0.3, dtype=float).add_prefix("q").mask(rng.random((3000, 30)) < 0.1)
    fit = bundled("bernoulli_mixture", K=1).fit(on_disk(frame), restarts=1)
    assert os.fstat(fit._bound.data.file.fileno()).st_size < 1.01 * frame.size
    assert fit.loglik == pytest.approx(np.nansum(stats.bernoulli.logpmf(frame, frame.mean())))


def test_a_folder_that_cannot_hold_the_rows(on_disk, monkeypatch, tmp_path):
    path = on_disk(groups(5, 5))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "nowhere"))
    assert "Set TMPDIR" in refusal(line, path)


def test_labels_weights_and_clusters_are_the_same_wherever_the_rows_are(spread):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"site": np.repeat(list("cab"), 200), "age": rng.normal(size=600), "w": rng.uniform(1, 3, 600)}
    )
    frame = frame.assign(y=rng.poisson(2, 600), ward=np.arange(600) % 41, age=frame.age.mask(frame.index % 50 == 7))
    model = emdsl.parse(
        "param a : real\nparam b[P] : real\ndata x[P] from site*age\nobserved y ~ Poisson(exp(a + b @ x))"
    )
    options = {"cluster": "ward", "sampling_weights": "w", "drop_incomplete": True, "levels": {"site": "c"}}
    assert_same(model.fit(spread(frame), **options), model.fit(frame, **options))
    with pytest.raises(emdsl.Error, match="needs the rows in memory"):
        model.fit(spread(frame), bootstrap=5, **options)


def test_rows_stay_on_a_scheduler_whose_client_is_not_the_default(tmp_path):
    for at in range(3):
        groups(10, 6, seed=at).assign(w=0.0).to_parquet(tmp_path / f"{at}.parquet")
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(silence_logs=50, **options) as cluster:
        rows = line._bind(emdsl.read(tmp_path, scheduler=cluster.scheduler_address), Request()).data
        assert rows.parts and all(futures_of(part) for part in rows.parts)
        rows.scheduler.close()
