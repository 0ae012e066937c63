"""A table and its cells: as numbers, as labels, or as missing. Nothing here knows of files or of models."""
