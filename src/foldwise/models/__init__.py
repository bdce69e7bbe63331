"""The models that foldwise offers: `MLP`, `CNN`, `Torch`, `Lightning` and `Custom`."""
