"""The files of an evaluation: its report, its table and its figures."""
