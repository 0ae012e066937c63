"""The lesson's formulas with numbers in them."""
