"""The ways to sum or integrate an unknown out of the log joint. `protocol.py` says what each has to provide."""
