"""Accepting or referring a case, prediction sets, unfamiliar inputs, and scoring slides."""
