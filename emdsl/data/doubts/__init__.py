"""What could be fitted as it stands, but may not be what the user means."""
