"""Training, the trained model, its predictions and its saved form."""
