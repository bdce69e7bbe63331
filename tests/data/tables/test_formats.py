"""Workbooks, Parquet, JSON Lines and NumPy files."""

import gzip
import subprocess
import sys
import zipfile

import duckdb
import numpy as np
import pandas as pd
import pytest

from foldwise.data.tables import read_table
from foldwise.errors import InputError


def write_ods(path, sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        if value is None:
            return "<table:table-cell/>"
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    tables = "".join(
        f'<table:table table:name="{name}">'
        + "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
        + "</table:table>"
        for name, rows in sheets.items()
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f"<office:document-content>{tables}</office:document-content>")
    return path


def test_sheet_with_a_title_a_margin_and_an_empty_row(tmp_path):
    rows = [[None, "Report"], [None, "code", "n", "x"], [None, "007", 1, 1.234], [None], [None, "12", 2, 5]]
    table = read_table(write_ods(tmp_path / "book.ods", {"Data": rows}))
    pd.testing.assert_frame_equal(
        table.frame, pd.DataFrame({"code": ["007", "12"], "n": [1, 2], "x": [1.234, 5]})
    )
    assert "1 empty row was skipped." in table.notes


def test_sheet_must_be_chosen_among_several(tmp_path):
    path = write_ods(tmp_path / "book.ods", {"About": [["Hello"]], "Data": [["x"], [1], [2]]})
    with pytest.raises(InputError, match=r"'About', 'Data'.*--sheet"):
        read_table(path)
    with pytest.raises(InputError, match="no sheet 'Other'"):
        read_table(path, sheet="Other")
    assert read_table(path, sheet="data").frame["x"].tolist() == [1, 2]


def write_with_pyarrow(frame, path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pandas(frame), path)


def write_with_duckdb(frame, path):
    duckdb.from_df(frame.astype({"word": object}).reset_index(drop=True)).write_parquet(str(path))


@pytest.mark.parametrize("write", [write_with_pyarrow, write_with_duckdb])
def test_parquet_keeps_its_types_and_needs_no_pyarrow(tmp_path, write):
    days = pd.to_datetime(["2024-01-31", "2024-02-03"]).as_unit("us")
    expected = pd.DataFrame({"n": [1, np.nan], "word": ["a", np.nan], "flag": [True, False], "day": days})
    written = expected.astype({"n": "Int64"}).assign(day=days.tz_localize("UTC"))
    path = tmp_path / "year=2024" / "it's [1]*.parquet"
    path.parent.mkdir()
    write(written.set_axis([7, 7]), path)
    write(written.head(1), path.with_name("it's 1.parquet"))
    pd.testing.assert_frame_equal(read_table(path).frame, expected)

    script = (
        "import sys; sys.modules['pyarrow'] = None; from foldwise.data.tables import read_table;"
        "assert 'duckdb' not in sys.modules; assert read_table(sys.argv[1]).frame['word'][0] == 'a'"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_json_lines(tmp_path):
    path = tmp_path / "rows.jsonl.gz"
    path.write_bytes(gzip.compress(b'{"x": 1.5, "at": {"city": "Oslo"}}\n\n{"x": null, "late": "2"}\n'))
    expected = pd.DataFrame({"x": [1.5, None], "at.city": ["Oslo", None], "late": [None, 2]})
    pd.testing.assert_frame_equal(read_table(path).frame, expected)


def test_numpy_files(tmp_path):
    X = np.array([[0.5, 1], [2, 3]])
    np.save(tmp_path / "X.npy", X)
    table = read_table(tmp_path / "X.npy")
    assert (table.frame.to_dict("list"), table.has_header) == (
        {"column1": [0.5, 2], "column2": [1, 3]},
        False,
    )
    np.savez(tmp_path / "both.npz", y=np.array(["a", "b"]), X=X)
    assert list(read_table(tmp_path / "both.npz").frame.iloc[1].items()) == [("X1", 2), ("X2", 3), ("y", "b")]


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.array([{}], dtype=object), "Python objects"), (np.zeros((2, 2, 2)), "not a table")],
)
def test_arrays_that_are_refused(tmp_path, array, message):
    np.save(tmp_path / "X.npy", array)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "X.npy")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"x": 1}\n{"x": \n', "line 2 is not valid JSON"),
        ("a.json", '{"x": {"0": 1, "1": 2}}', "one JSON object"),
        ("a.parquet", "text", "cannot be read as Parquet"),
        ("a.xlsx", "text", "cannot be read as a workbook"),
        ("a.npz", "text", "damaged"),
    ],
)
def test_files_that_are_not_what_they_claim(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


def test_options_that_cannot_apply_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text("x\n1\n")
    with pytest.raises(InputError, match="--sheet"):
        read_table(tmp_path / "a.csv", sheet="Data")
