"""Errors, progress, safe files and safe text, for every other layer."""
