"""A model's saved form: the schema of each format, its upgrade, and the folder on disk."""
