"""Adversarial examples for Dubito's own classifiers, within an L-infinity distance."""
