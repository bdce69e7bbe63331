"""Image files become arrays of pixels, or rows of features."""
