"""Runs an emitted module on data: EM, its acceleration, and when to stop. It knows no algebra and no model."""
