"""Terminal, HTML and TensorBoard, drawn from tables."""
