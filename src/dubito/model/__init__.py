"""From cases to decisions: the trained model, its predictions, and certifying it again."""
