"""The joint mode of linked latents, at which Laplace's approximation is taken."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from emdsl.codegen.runtime.quadrature import ModuleWrapper
from emdsl.rows.blocks import Arrays, Block

MOST_ASCENTS = 100
MOST_HALVINGS = 40
AT_THE_TOP = 1e-11  # the rise that a step promises. It is still taken, and the next would promise the square of that


class AtMode(ModuleWrapper):
    """A module that is given the joint mode for each block. `shapes` has the shape of each array of latents."""

    def __init__(self, module: Any, shapes: Mapping[str, Callable[[Block, Mapping], tuple[int, ...]]]) -> None:
        super().__init__(module)
        self.shapes = shapes

    def placed(self, params: Arrays, sizes: Mapping, rows: Block) -> dict:
        """Returns the sizes with the mode, sought from the last one and else from zero. With no mode, all is NaN."""
        shapes = {name: shape(rows, sizes) for name, shape in self.shapes.items()}
        key = ("mode", *shapes.items())
        with np.errstate(all="ignore"):
            mode = rows.memory.get(key) and self.climbed(params, sizes, rows, rows.memory[key])
            mode = mode or self.climbed(params, sizes, rows, {name: np.zeros(shape) for name, shape in shapes.items()})
        if mode:
            rows.memory[key] = mode
        return {**sizes, **(mode or {name: np.full(shape, np.nan) for name, shape in shapes.items()})}

    def climbed(self, params: Arrays, sizes: Mapping, rows: Block, mode: Arrays) -> Arrays | None:
        """Returns the mode by Newton's method, with each step halved until it does not fall, or None if that fails."""
        here = self.module.ascent(rows, params, {**sizes, **mode})
        for _ in range(MOST_ASCENTS):
            if (rise := here["promise"]) < AT_THE_TOP:
                return {name: value + here[name] for name, value in mode.items()}
            for length in 0.5 ** np.arange(MOST_HALVINGS if np.isfinite(rise) else 0):
                tried = {name: value + length * here[name] for name, value in mode.items()}
                there = self.module.ascent(rows, params, {**sizes, **tried})
                if there["height"] > here["height"] - 1e-13 * abs(here["height"]):
                    mode, here = tried, there
                    break
            else:
                break
        return None
