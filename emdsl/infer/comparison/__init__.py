"""Two fits to one table."""
