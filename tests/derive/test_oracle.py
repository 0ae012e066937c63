"""The derived algorithm against brute force, on written and on generated models."""

import numpy as np
import pytest
from helpers.generated import models
from helpers.sweeps import examples, standing, with_and_without_gaps
from helpers.world import BUNDLED, EVERY_MODEL, LAYERED, World
from hypothesis import given
from hypothesis import strategies as st


def check(text, gaps, seed=0, compare=True):
    """Both back ends meet the oracle. To `compare` all their other functions takes most of the time, in compiling."""
    with np.errstate(all="ignore"):
        World(text, seed, gaps=gaps).check_likelihood()
        world = World(text, seed, count=150, gaps=gaps)
        world.check_score()
        world.check_ascent()
        if compare:
            world.check_back_ends()


@pytest.mark.parametrize("name, gaps", with_and_without_gaps(EVERY_MODEL))
def test_written_models(name, gaps):
    check(EVERY_MODEL[name], gaps, compare=name in BUNDLED or gaps == len(name) % 2)


@pytest.mark.parametrize("name", standing(LAYERED))
def test_layered_models(name):
    check(LAYERED[name], gaps=len(name) % 2, compare=len(name) % 3 == 0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", LAYERED)
def test_layered_models_otherwise(name):
    check(LAYERED[name], gaps=not len(name) % 2)


@examples(40)
@given(models(), st.booleans(), st.integers(0, 99))
@pytest.mark.slow
def test_generated_models(text, gaps, seed):
    check(text, gaps, seed, compare=seed % 3 == 0)
