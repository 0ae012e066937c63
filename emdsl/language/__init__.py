"""From the text of a model to its checked, frozen form."""
