"""Any text reaches tables, pages and the terminal, whatever the encoding of standard output."""

import csv
import io
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foldwise as fw
from foldwise.reporting.csv import write_csv
from foldwise.results.folder import write_result

LABELS = np.array(["a\r=4+4", 'b\n"c",', "猫\0é"], object)


def rows_of(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))


@settings(max_examples=20)
@given(st.lists(st.text('a,"\r\n\0\t =+@é猫'), min_size=1, max_size=20))
def test_a_cell_comes_back_whole_and_never_as_a_formula(texts):
    write_csv(pd.DataFrame({"text\r": texts, "TEXT\r": 1 / 3}), file := io.BytesIO())
    header, *rows = rows_of(file.getvalue())
    assert header == ["text\r", "TEXT\r"]
    assert [(text.removeprefix("'"), float(third)) for text, third in rows] == [(t, 1 / 3) for t in texts]
    assert not any(text.lstrip().startswith(("=", "+", "@")) for text, _ in rows)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, codes = tmp_path_factory.mktemp("runs"), np.arange(60) % 3
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)) + 3 * np.eye(3)[codes]).add_prefix("x")
    X.to_csv(folder / "new.csv", index=False)
    fw.cross_validate(fw.MLP(), X, LABELS[codes], cv=2, epochs=60, out=folder / "一")
    fw.cross_validate(fw.MLP(), X, LABELS[codes], cv=2, epochs=1, out=folder / "é")
    return folder


def test_stored_predictions_keep_their_labels(folder):
    header, *rows = rows_of((folder / "一" / "predictions.csv").read_bytes())
    assert [row[header.index("y_true")] for row in rows] == list(LABELS) * 20


def test_undecodable_names_are_escaped(folder, tmp_path):
    stored = fw.load(folder / "一")
    plan = stored.run.metadata.plan
    plan = replace(plan, target=replace(plan.target, labels=np.array(["a", "b", "caf\udce9"], object)))
    run = replace(stored.run, metadata=replace(stored.run.metadata, plan=plan))
    result = fw.Result.of(run, metrics=stored.metrics, estimates=stored.estimates)
    write_result(result, tmp_path)
    for name in "predictions.csv", "report.html":
        assert r"caf\udce9" in (tmp_path / name).read_text("utf-8")
    assert "caf\udce9" in result.predict_table(folder / "new.csv")["prediction"].tolist()
    assert len(result.table("confusion")) == 3
    assert r"run\udce9" in repr(fw.compare({"run\udce9": result, "other": stored}))


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp932"])
def test_results_print_in_any_encoding(folder, result_of, monkeypatch, encoding):
    comparison, amounts = fw.compare([folder / "一", folder / "é"]), result_of("regression")
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
    print(comparison, comparison.verdict, comparison.methods, amounts, amounts.methods, result_of("awkward"))
    stream.seek(0)
    assert "95% interval" in stream.read()
    assert "R²" in amounts.methods and "一" in comparison._repr_html_()


def test_redirected_commands_work_in_any_encoding(folder):
    def output(*words):
        command, narrow = [sys.executable, "-m", "foldwise", *words], {"PYTHONIOENCODING": "ascii"}
        return subprocess.run(
            command, cwd=folder, env=os.environ | narrow, capture_output=True, check=True
        ).stdout

    assert rb"\u4e00 - \xe9" in output("compare", "一", "é")
    assert {row[1] for row in rows_of(output("predict", "一", "new.csv"))[1:]} == set(LABELS)
