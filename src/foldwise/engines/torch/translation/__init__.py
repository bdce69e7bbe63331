"""Torch modules as networks for the compiled engine."""
