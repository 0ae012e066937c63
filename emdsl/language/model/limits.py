"""Sizes past which a model is refused. docs/language.md lists them."""

MAX_STATEMENTS = 300
MAX_EXPRESSION = 20_000  # nodes, with every `let` written out
MAX_DEPTH = 100  # likewise
MAX_SIZE = 100_000  # of one axis
MAX_ENTRIES = 10_000_000  # of one array
MAX_STATES = 4096  # joint values of the discrete latents
MAX_CASES = 256  # that one line is written out into
MAX_SPLINES = 100  # columns of one spline
MAX_INDICATORS = 2000  # columns that labels and products are expanded into
MAX_UNKNOWNS = 2000  # solved for together
MAX_DERIVED = 100_000  # entries of a derived quantity that is reported
MAX_POWER = 1000
MAX_INTEGRATED = 20  # dimensions of one numerical integral
MAX_GROUPINGS = 8
MAX_STATE_LAG = 60  # rows that a state looks back
MAX_LAG = 1000  # rows back
