"""Scores of out-of-fold predictions: the built-in metrics, and users' functions."""
