import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("KERAS_BACKEND", "jax")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def blobs():
    """150 rows of three classes that overlap a little."""
    rng = np.random.default_rng(0)
    y = np.arange(150) % 3
    return (rng.normal(size=(150, 5)) + 2.5 * np.eye(3, 5)[y]).astype("float32"), y


@pytest.fixture
def slope():
    """150 rows whose target is a noisy linear function, far from zero."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 4))
    return X, 1000 + 50 * (X @ [1, -2, 0.5, 0] + 0.3 * rng.normal(size=150))
