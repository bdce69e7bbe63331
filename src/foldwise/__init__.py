"""Cross-validation for neural networks."""
