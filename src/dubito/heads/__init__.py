"""Heads that turn features into `Samples`: the diffusion maths, then one file per method."""
