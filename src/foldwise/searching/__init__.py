"""Trying many settings on shared folds, and scoring the choice fairly."""
