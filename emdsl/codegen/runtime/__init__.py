"""The numerical kernels that emitted code calls. A module gets a copy of those it needs, so that it stands alone.

Only NumPy, SciPy and the standard library may be imported here, and each top-level name must be unique in the package.
"""
