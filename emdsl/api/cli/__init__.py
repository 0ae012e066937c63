"""The command line: arguments and screens, over the Python API."""
