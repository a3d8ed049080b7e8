"""Heads that turn features into `Samples`, and the stages around them."""
