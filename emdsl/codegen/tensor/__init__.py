"""Arrays and the operations on them: what an algorithm computes, in no language yet."""
