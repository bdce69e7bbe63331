"""Results as terminal text, HTML, plots, CSV and TensorBoard curves."""
