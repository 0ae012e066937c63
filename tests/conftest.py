import os
import re
import zlib

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from emdsl.api.cli.main import main

os.environ["MPLBACKEND"] = "agg"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


# Sweeps over models, of which the usual run takes half.
HALVED = (
    "test_written_models",
    "test_the_default_fit_reaches_the_fit_from_the_true_values",
    "test_agrees_with_the_emitted_code",
    "test_fit_sample_refit_recovers_the_parameters",
    "test_units_and_origin_change_nothing",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Three of the 14 covariance structures have all their rules between them."""
    for item in items:
        is_spared = item.originalname in HALVED and zlib.crc32(item.name.encode()) % 2
        if is_spared or re.search(r"clusters_(?!eve|vee|vev)[evi]{3}", item.name):
            item.add_marker(pytest.mark.exhaustive)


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
