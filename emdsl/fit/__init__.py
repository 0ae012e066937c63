"""From a compiled model and its rows to the highest maximum, and the record of it."""
