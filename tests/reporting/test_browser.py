"""Reports in a real browser."""

import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import foldwise as fw

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")


def complaints(page):
    """Open the page, and list its console messages and the requests that it made."""
    log = page.with_suffix(".netlog")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    logging = ["--enable-logging=stderr", f"--log-net-log={log}", f"--user-data-dir={page}.profile"]
    browser = subprocess.run(
        [CHROMIUM, *QUIET, *as_root, *logging, "--dump-dom", page.as_uri()],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=120,
        check=True,
    )
    assert "<h1" in browser.stdout
    details = (event.get("params", {}) for event in json.loads(log.read_text())["events"])
    # A page from a file has the origin "null". The browser's own requests have none.
    requests = {found["url"] for found in details if found.get("initiator") in ("null", "file://")}
    return re.findall(r":CONSOLE\S* (.*)", browser.stderr), requests


@pytest.mark.parametrize("kind", ["images", "awkward", "targets"])
def test_a_report_opens_without_errors_or_requests(result_of, kind, tmp_path):
    assert complaints(result_of(kind).report(tmp_path / "report.html")) == ([], set())


def test_a_comparison_and_a_search_open_without_errors_or_requests(blobs, tmp_path):
    search = fw.search(fw.MLP(optimizer="sgd"), {"learning_rate": [0.01, 0.1, 1e9]}, *blobs, cv=3, epochs=3)
    comparison = fw.compare([search, fw.cross_validate(fw.MLP(), *blobs, cv=search, epochs=3)])
    for name, outcome in ("search", search), ("comparison", comparison):
        assert complaints(outcome.report(tmp_path / f"{name}.html")) == ([], set())


def test_errors_and_requests_would_be_noticed(result_of, tmp_path):
    page = result_of("regression").report(tmp_path / "report.html")
    html = page.read_text(encoding="utf-8")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/picture.png"
        faulty = html.replace("<main>", f'<main><img src="{address}"><svg><path d="M nan"/></svg>')
        try:
            page.write_text(faulty, encoding="utf-8")
            blocked, no_requests = complaints(page)
            page.write_text(re.sub("<meta http-equiv.*", "", faulty), encoding="utf-8")
            messages, requests = complaints(page)
        finally:
            server.shutdown()
    assert any(address in message for message in blocked) and not no_requests
    assert any("<path>" in message for message in messages) and requests == {address}
