"""Encoded rows in blocks: which of them are independent, where they are kept, and passes over them."""
