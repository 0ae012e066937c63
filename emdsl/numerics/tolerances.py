"""The differences in a log-likelihood by which fits are searched, stopped and judged. They have no units."""

NOTICEABLE = 1e-2  # the least that shows a likelihood to rise or fall
SAME_TABLE = 5e-3  # a table that gives a fit's own log-likelihood this nearly is the one that was fitted
NEGLIGIBLE = 1e-3  # maxima this close count as one, and a gain this small means nothing
ACCURACY = 1e-4  # to which a reported log-likelihood should be right
SAMPLED_ACCURACY = 0.05  # likewise, where the integral has too many dimensions for a grid
LEVEL = 1e-5  # a loss this small leaves the likelihood level
