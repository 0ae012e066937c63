"""What several tests share: the oracles, the models that they run on, and small files."""
