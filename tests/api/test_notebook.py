"""What a real kernel shows."""

import os
from pathlib import Path

import pytest
from helpers.world import DATA, bundled
from jupyter_client.manager import start_new_kernel
from matplotlib import pyplot

import emdsl

SETUP = f"""
import emdsl
from matplotlib import pyplot
selection = emdsl.load("normal_mixture").select({str(DATA / "faithful.csv")!r}, K=[1], columns={{"x": "waiting"}})
fit = emdsl.load("coins").fit({str(DATA / "coins.csv")!r}, restarts=1)
"""
CELLS = [
    "fit.plot()",
    "pyplot.plot([1, 2]);",
    "figure = fit.plot()",
    "figure",
    "fit.plot(); pyplot.show()",
    "selection.plot()",
    "display(selection.plot())",
    "import io; selection.plot().savefig(io.BytesIO())",
    "pyplot.plot([2, 1]);",
]


@pytest.fixture
def pictures(tmp_path):
    """Runs a cell, and counts the pictures that it shows."""
    env = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"} | {"IPYTHONDIR": str(tmp_path)}
    manager, client = start_new_kernel(env=env, cwd=Path(emdsl.__file__).parents[1])

    def run(cell):
        messages = []
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=120)["content"]
        assert reply["status"] == "ok", reply
        return sum("image/png" in message["content"].get("data", {}) for message in messages)

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.slow
def test_each_cell_shows_one_picture(pictures):
    pictures(SETUP)
    assert {cell: pictures(cell) for cell in CELLS} == dict.fromkeys(CELLS, 1)


def test_outside_a_notebook_the_figure_stays_open_for_show():
    figure = bundled("coins").fit(DATA / "coins.csv", restarts=1).plot()
    figure._repr_mimebundle_()  # as IPython does in a terminal
    assert pyplot.gcf() is figure
    pyplot.close(figure)
