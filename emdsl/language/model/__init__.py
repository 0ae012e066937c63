"""From a syntax tree to the checked, frozen model."""
