"""Medical image classifiers that know when to ask a human."""
