"""Lessons, short code and the page of steps."""
