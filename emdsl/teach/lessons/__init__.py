"""A derivation as a lesson: in text, Markdown, LaTeX or HTML."""
