"""A column of times, and the order and the gaps that it gives to the steps of a series."""
