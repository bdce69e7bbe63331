"""What each fit learns about its training rows before the model sees them."""
