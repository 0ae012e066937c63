"""Each back end turns a tensor program into something that runs."""
