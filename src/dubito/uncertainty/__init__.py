"""The `Samples` type, and the measures, calibration and scores written against it."""
