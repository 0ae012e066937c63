"""Runs an emitted module on data: starts, acceleration, stopping, threads. It knows no algebra and no model."""
