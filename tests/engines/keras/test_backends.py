"""What depends on Keras's backend, run again on the other two. Each needs a process of its own."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

# Copying, `fit` and the clipping of probabilities differ on every backend.
EVERYWHERE = ["(every_backend and not False-compiled)", "are_clipped", "(train_score and twice)"]
DENSE = "dense_networks_train_as_in_keras[{}]".format
CONVOLUTIONAL = "convolutional_networks_train_as_in_keras[{}]".format
CHOSEN = {
    # Optimisers of its own, its own padding for pooling, and its own masking.
    "torch": [
        *map(DENSE, (1, 4, 6, 8)),
        *map(CONVOLUTIONAL, (2, 4)),
        "masks_in_recurrent",
        "(test_graphs and attention)",
    ],
    # Lookup layers, and padding for pooling. It shares JAX's optimisers.
    "tensorflow": ["on_tensorflow", CONVOLUTIONAL(3)],
}


@pytest.mark.parametrize("backend", CHOSEN)
def test_other_backends(backend):
    if find_spec(backend) is None:
        pytest.skip(f"{backend} is not installed")
    chosen = " or ".join(EVERYWHERE + CHOSEN[backend])
    options = ["-qx", "-p", "no:cacheprovider", "-k", chosen]
    command = [sys.executable, "-m", "pytest", Path(__file__).parent, *options]
    environment = os.environ | {"KERAS_BACKEND": backend}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
