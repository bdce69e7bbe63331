"""Each script in examples/ runs as written, in this process, so that its imports are paid for once."""

import os
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest

EXAMPLES = sorted(Path(__file__).parent.parent.glob("examples/*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_runs(example, tmp_path, monkeypatch, capsys):
    """An example asserts its own claims. With `-p skip_missing`, one that lacks a library is skipped."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example)])
    with mock.patch.dict(os.environ):
        runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.strip()
    if example.name.startswith("digits_"):
        assert re.search(r"^Engine +compiled", printed, re.MULTILINE)
        assert 0.92 < float(re.search(r"^accuracy +(\S+)", printed, re.MULTILINE)[1]) < 0.96
