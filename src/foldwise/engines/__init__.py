"""Engines train fits: the compiled one, and one for each framework."""
