"""Files and frames, to checked arrays that are bound to a model's variables."""
