"""Slides: opening them, finding their tissue and cutting it into tiles."""
