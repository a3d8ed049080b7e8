"""Models that score a slide by its tiles."""
