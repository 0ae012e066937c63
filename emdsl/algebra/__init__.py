"""Scalar expressions over indexed arrays. Nothing here knows about models or EM.

sympy sees `mu[k, d]` as one opaque symbol and does the scalar algebra. Indices, sums and matrices are handled here,
because sympy's own `Sum`, `Indexed` and matrix derivatives are slow or wrong on them.
"""
