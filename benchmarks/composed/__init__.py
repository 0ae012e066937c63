"""Models that are put together at random from the language's parts, and the checks that each has to pass."""
