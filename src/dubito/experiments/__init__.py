"""Experiments that train and compare several models."""
