"""Rows on their way out: as columns for programs, and as files."""
