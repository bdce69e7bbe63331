"""Carrying out a `Plan`, and keeping what came of it."""
