"""Judging a model: metrics, shifts, attacks, and running them."""
