"""Threads, samples, streaming and Dask change how the rows are reached, and not the answer."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from helpers.world import bundled

import emdsl
from emdsl.data import binding
from emdsl.data.sources import parquet


def clusters(count):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(count, 3)) + 3 * np.eye(3)[rng.integers(2, size=count)], columns=list("abc"))


@pytest.fixture(scope="module")
def alone():
    return bundled("gaussian_mixture").fit(clusters(60_000), threads=1)


@pytest.mark.parametrize("backend", ["numpy", "fast"])
@pytest.mark.slow
def test_threads_change_no_digit(backend):
    rows, model = clusters(700_000), bundled("gaussian_mixture")
    one, *others = (model.fit(rows, restarts=2, threads=threads, backend=backend).to_dict() for threads in (1, 2, 5))
    assert others == [one, one] and one["backend"] == backend


def test_starts_on_a_sample_cost_few_passes_and_find_the_maximum(alone):
    start = {"pi": [0.5, 0.5], "mu": 3 * np.eye(3)[:2], "Sigma": 1}
    assert alone.loglik == pytest.approx(
        bundled("gaussian_mixture").fit(clusters(60_000), init=start, restarts=1).loglik, abs=1e-6
    )
    assert alone.passes < 5 * alone.to_dict()["starts"]["tried"]


def test_a_level_that_the_sample_lacks_is_still_fitted():
    frame = clusters(40_000)[["a"]].assign(kind=["rare"] + ["common"] * 39_999)
    text = "param mu : real\nparam p[C] : simplex\nobserved a ~ Normal(mu, sd=1)\nobserved kind ~ Categorical(p)"
    assert emdsl.parse(text).fit(frame).params["p"][1] == pytest.approx(1 / 40_000)


def test_a_pass_needs_no_more_memory_for_more_rows():
    def peak(count):
        x, model = clusters(count).to_numpy(), bundled("gaussian_mixture")
        start = {"pi": [0.5, 0.5], "mu": 3 * np.eye(3)[:2], "Sigma": 1}
        tracemalloc.start()
        model.fit(x, init=start, restarts=1, max_iter=1, threads=1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(1_000_000) - peak(200_000) < 800_000 * 12  # the rows' weights take 8 bytes each


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.slow
def test_streaming(alone, suffix, tmp_path, monkeypatch):
    getattr(clusters(60_000), f"to_{suffix}")(tmp_path / f"rows.{suffix}")
    monkeypatch.setattr(binding, "MAX_CELLS_IN_MEMORY", 1000)
    monkeypatch.setattr(parquet, "BATCH_CELLS", 30_000)
    fit = bundled("gaussian_mixture").fit(tmp_path / f"rows.{suffix}")
    assert type(fit._bound.data).__name__ == "Spooled"
    assert fit.loglik == pytest.approx(alone.loglik, abs=1e-6)


def test_dask_frames_with_labels_and_gaps():
    frame = clusters(3000).round().clip(-1, 2).astype(str).mask(lambda table: table == "0.0")
    on_dask, in_memory = (
        bundled("latent_class").fit(source, restarts=2) for source in (dd.from_pandas(frame, npartitions=3), frame)
    )
    assert (on_dask.n, on_dask.loglik) == (in_memory.n, pytest.approx(in_memory.loglik, abs=1e-5))


def test_a_column_that_begins_empty_is_still_read_on_dask():
    frame = clusters(3000).assign(c=lambda table: table.c.mask(table.index < 2000))
    fit = bundled("gaussian_diag", K=1).fit(dd.from_pandas(frame, npartitions=3), restarts=1)
    assert fit.params["mu"][0] == pytest.approx(frame.mean().tolist())


def test_weights_and_prediction_on_a_dask_frame():
    frame = clusters(300).assign(count=np.arange(300) % 4)
    rows, model = dd.from_pandas(frame, npartitions=3), bundled("gaussian_diag", K=1)
    cells = frame[list("abc")]
    for weights in (rows["count"], rows["count"].repartition(npartitions=2), frame["count"], list(frame["count"])):
        fit = model.fit(rows[list("abc")], weights=weights, restarts=1)
        assert fit.params["mu"][0] == pytest.approx(np.average(cells, 0, frame["count"]))
    with pytest.raises(emdsl.Error, match="300 rows, but 2 values"):
        model.fit(rows, weights=[1, 2])
    pd.testing.assert_frame_equal(fit.predict(rows).to_pandas(), fit.predict(frame).to_pandas())


def test_a_scheduler_that_comes_back_is_used_again(tmp_path):
    clusters(100).to_parquet(tmp_path / "rows.parquet")
    model, port = bundled("gaussian_diag", K=1), 0
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    for _ in range(2):
        with LocalCluster(scheduler_port=port, silence_logs=50, **options) as cluster:
            port = cluster.scheduler.port
            fit = model.fit(emdsl.read(tmp_path, scheduler=cluster.scheduler_address), restarts=1)
        assert fit.params["mu"][0] == pytest.approx(clusters(100).mean().tolist())
