"""Adversarial examples for Dubito's own classifiers, within an L-infinity distance."""

from dubito.evaluation.attacks.attack import Attack, parse_attack

__all__ = ["Attack", "parse_attack"]
