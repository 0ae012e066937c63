"""Each kind of file or frame, as a `Table`. Nothing here knows of models."""
