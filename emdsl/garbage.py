"""Holds back the garbage collector, which would walk the whole heap many times while lasting objects pile up."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


@contextmanager
def uncollected() -> Iterator[None]:
    if was_on := gc.isenabled():  # so only a thread that will turn it on again turns it off
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def imported(name: str) -> ModuleType:
    """Imports a module. What that makes lives to the end, so it goes straight to the oldest generation."""
    is_new = name not in sys.modules
    with uncollected():
        module = import_module(name)
        if is_new and not gc.get_freeze_count():  # what the user has frozen must stay so
            gc.freeze()
            gc.unfreeze()
    return module
