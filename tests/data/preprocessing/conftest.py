import numpy as np
import pytest


@pytest.fixture
def rare():
    rng, y = np.random.default_rng(0), np.arange(200) % 8 == 0
    return rng.normal(size=(200, 4)) + 0.8 * y[:, None], np.where(y, "rare", "usual")
