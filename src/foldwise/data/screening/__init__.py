"""Finding the columns and rows that would mislead a model or flatter its score."""
