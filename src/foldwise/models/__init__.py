"""The models that foldwise offers: `MLP`, `CNN` and `Torch`."""
