"""Experiments from a plan: variants by data sets by conditions by seeds, run once and tabulated."""
