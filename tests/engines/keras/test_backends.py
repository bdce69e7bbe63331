"""A process can have only one Keras backend, so the other two get processes of their own."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

# The torch backend has optimisers of its own. TensorFlow shares JAX's, and is slow to trace.
TRANSLATIONS = {"torch": "train_as_in_keras", "tensorflow": "(train_as_in_keras and 3)"}


@pytest.mark.parametrize("backend", TRANSLATIONS)
def test_other_backends(backend):
    if find_spec(backend) is None:
        pytest.skip(f"{backend} is not installed")
    chosen = f"every_backend or on_{backend} or are_clipped or {TRANSLATIONS[backend]}"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        Path(__file__).parent,
        "-k",
        chosen,
    ]
    done = subprocess.run(
        command, env=os.environ | {"KERAS_BACKEND": backend}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
