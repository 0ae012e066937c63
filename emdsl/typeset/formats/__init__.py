"""The renderers of a document: text, Markdown, LaTeX and HTML."""
