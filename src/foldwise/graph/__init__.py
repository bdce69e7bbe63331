"""A network and its training, as plain data."""
