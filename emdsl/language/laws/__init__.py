"""What stands to the right of a `~`. Each law knows its density, how to draw from it, and its mean.

To the derivation a law is only its log-density and its support.
"""

# ruff: noqa: F401
from emdsl.language.laws.cases import Cases, Evolving, Point
from emdsl.language.laws.densities import Density, Distribution, Truncated
from emdsl.language.laws.labels import Categorical, Markov, OrderedLogistic, OrderedProbit, Ordinal
from emdsl.language.laws.law import Formal, Law, Support, Tensor, Window, index_over, larger, smaller
from emdsl.language.laws.limits import Flat, Limit, Noiseless, multiplier_of
from emdsl.language.laws.vectors import Box, Dirichlet, InverseWishart, Multinomial, MvNormal
