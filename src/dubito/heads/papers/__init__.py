"""LaDiNE, MC-dropout, and the methods that their papers compare them with."""
