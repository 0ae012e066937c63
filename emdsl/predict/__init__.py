"""The posterior under a fit, and what follows from it: fitted values, forecasts, imputations and simulated tables."""
