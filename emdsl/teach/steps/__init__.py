"""A page that steps through plain EM. Python works out every number, and a small script draws them."""
