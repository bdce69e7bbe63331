"""Engines train fits and yield what came of them."""
