"""Model text to a tree whose nodes know their place in the text."""
