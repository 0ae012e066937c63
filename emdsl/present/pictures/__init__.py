"""The pictures of a fit, as panels of charts. Nothing here draws."""
