"""What a person is shown of a fit: the summary, the charts and the report."""
