"""The sections of a lesson, one to a file."""
