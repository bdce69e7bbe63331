"""The public functions, over one configuration."""
