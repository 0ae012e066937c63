"""Write a latent-variable model in a few lines; get its EM algorithm derived, explained and fitted.

The names in `__all__`, and `emdsl.sklearn.EM`, are public. Every other module is private.
"""

from typing import TYPE_CHECKING

from emdsl import garbage
from emdsl.errors import Error

if TYPE_CHECKING:
    from emdsl.api.fit import Fit, load_fit
    from emdsl.api.model import Lesson, Model, load, parse, read, select
    from emdsl.api.selection import Selection

__all__ = ["Error", "Fit", "Lesson", "Model", "Selection", "load", "load_fit", "parse", "read", "select"]
_HOMES = {"Fit": "fit", "load_fit": "fit", "Selection": "selection"}


def __getattr__(name: str) -> object:
    """sympy takes a while to import, and `emdsl --help` should not wait for it."""
    if name == "sklearn":
        return garbage.imported("emdsl.sklearn")
    if name not in __all__:
        raise AttributeError(f"module 'emdsl' has no attribute {name!r}")
    return getattr(garbage.imported(f"emdsl.api.{_HOMES.get(name, 'model')}"), name)


def __dir__() -> list[str]:
    return __all__
