"""Volumes and clips: from a source to an even sample of its frames."""
