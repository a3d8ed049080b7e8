"""Pretrained networks, the views that they see, and the features that they give."""
