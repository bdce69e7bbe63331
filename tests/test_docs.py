"""The code in the manual runs as written."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNABLE = re.compile(
    r"^```python\n(?P<code>.*?)^```|^\$ (?P<command>foldwise [^\n]*)", re.DOTALL | re.MULTILINE
)


def script_of(page):
    """Python blocks, and commands shown after a prompt, in order."""
    steps = []
    for match in RUNNABLE.finditer(page.read_text()):
        command = [sys.executable, "-m", *shlex.split(match["command"] or "")]
        steps.append(match["code"] or f"__import__('subprocess').run({command!r}, check=True)\n")
    return "".join(steps)


def run(script, folder):
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(script_of(page))
    run("page.py", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
