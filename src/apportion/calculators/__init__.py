"""The calculators. Each says which metrics to compute, over which columns."""
