"""Rows that belong together, as those of a group or the steps of a series."""
