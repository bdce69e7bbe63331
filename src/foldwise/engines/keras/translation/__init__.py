"""Keras models as networks for the compiled engine."""
