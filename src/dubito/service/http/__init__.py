"""The HTTP door: the prediction API and the pages."""
