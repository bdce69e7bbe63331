"""What is to be trained, as plain data."""
