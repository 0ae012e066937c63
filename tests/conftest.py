import gc
import os
import re

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from emdsl.api.cli.main import main

os.environ["MPLBACKEND"] = "agg"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each worker has one core, so more threads would only spin


def pytest_configure(config):
    """The usual run draws a sixth of Hypothesis's examples."""
    settings.register_profile(
        "seeded",
        max_examples=16 if "not exhaustive" in config.option.markexpr else 100,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Three of the 14 covariance structures have all their rules between them."""
    for item in items:
        if re.search(r"clusters_(?!eve|vee|vev)[evi]{3}", item.name):
            item.add_marker(pytest.mark.exhaustive)


def pytest_collection_finish():
    """Spares the garbage collector all that has been imported, and most of its rounds, as the command line does."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        assert "internal error" not in result.stderr
        return result

    return run
