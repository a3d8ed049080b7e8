"""`dubito study`: cross-validation, external validation, and what a paper needs of them."""
