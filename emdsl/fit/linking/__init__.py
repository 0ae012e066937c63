"""Adds the data's sizes to a compiled model, and tells the engine what it needs to know of it."""

from emdsl.fit.linking.program import link, shapes

__all__ = ["link", "shapes"]
