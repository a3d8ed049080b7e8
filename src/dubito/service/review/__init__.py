"""What a reader reviews, and the database of their labels."""
