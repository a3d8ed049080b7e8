"""From labelled files to a certified model: survey, split, encode, fit heads, certify."""
