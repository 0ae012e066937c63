"""Which columns of a table each variable of a model reads, and as which terms."""
