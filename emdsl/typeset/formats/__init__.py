"""A document of such rows, and that as text, Markdown, LaTeX or HTML."""
