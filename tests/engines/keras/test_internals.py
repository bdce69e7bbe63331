"""A change inside Keras stops only what depends on it."""

import re
import runpy
from pathlib import Path

import keras
import pytest
from keras import layers

import foldwise as fw
from foldwise.engines.keras import internals

from .helpers import chain, run


def test_a_name_that_has_moved_stops_only_its_feature(blobs, monkeypatch):
    monkeypatch.delitem(vars(internals), "CompileMetrics", raising=False)
    monkeypatch.delattr("keras.src.trainers.compile_utils.CompileMetrics")
    model = chain(layers.Dense(3, "softmax"))
    assert run(model, *blobs).engine == "compiled"
    with pytest.raises(fw.InputError, match="cannot record accuracy"):
        run(model, *blobs, engine="framework")


def test_an_old_keras_is_named(monkeypatch):
    monkeypatch.setattr(keras, "__version__", "3.9.2")
    with pytest.raises(fw.InputError, match=r"needs Keras 3\.13 or later, but 3\.9\.2"):
        runpy.run_path(internals.__file__)


def test_no_other_file_imports_internals():
    for file in Path(fw.__file__).parent.rglob("*.py"):
        assert not re.search(r"(from|import) keras\.src", file.read_text(encoding="utf-8")), file


def test_private_attributes_are_read_in_few_files():
    allowed = {"internals.py", "copying.py", "identity.py", "losses.py", "layers.py"}
    for file in Path(internals.__file__).parent.rglob("*.py"):
        found = re.findall(r"(?<!self)\._[a-z]\w*", file.read_text(encoding="utf-8"))
        assert file.name in allowed or not found, (file, found)
