"""Delimited text: every test reads its file both at once and in small blocks, as a large file is read."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foldwise.data.tables import delimited, read_table
from foldwise.errors import InputError

CLEAN = "city,size,count\nKöln,1.5,3\nOslo,-2.25,4000\nMálaga,1300.5,5\n"
EXPECTED = {"city": ["Köln", "Oslo", "Málaga"], "size": [1.5, -2.25, 1300.5], "count": [3, 4000, 5]}


@pytest.fixture(params=["small", "large"])
def read(request, tmp_path, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(delimited, "_CHARACTERS_PER_COLUMN", 1)

    def write_and_read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if request.param == "large":
            monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", max(1, len(content) // 8))
        return read_table(path, **options)

    return write_and_read


def assert_clean(table):
    pd.testing.assert_frame_equal(table.frame, pd.DataFrame(EXPECTED))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace("ö", "o\u0308"),
        CLEAN.replace("-", "−"),
        CLEAN.replace("-2.25", "(2.25)"),
        CLEAN.replace("4000", "4000.0"),
        CLEAN.replace("3\n", "3,\n"),
        "# " + CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
    ],
)
def test_spellings_of_the_same_table(read, content):
    table = read(content)
    assert_clean(table)
    assert table.has_header
    assert table.notes == ()


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN.encode("cp1252"), "encoding was taken to be cp1252"),
        ("Sales report\n\n" + CLEAN, "above the table was skipped (line 1)"),
        ("Report,,\nExported,2024-01-31,\n" + CLEAN, "(lines 1 to 2)"),
        (",measures,measures\n" + CLEAN, "above the table"),
        (CLEAN.replace("count\n", "count\n,m,pieces\n"), "second header in line 2"),
        (CLEAN.replace("3\n", "3\n\n") + ",,\n", "2 empty rows were skipped."),
        (CLEAN.replace("\n", ",,\n"), "2 empty columns were skipped."),
        (CLEAN.replace("count\n", "count\n,-,-\n"), "second header in line 2"),
        (CLEAN + "Total,1299.75,4008\n", "totals in line 5"),
        (CLEAN.replace(",", ";").replace(".", ","), "decimal comma"),
        (CLEAN.replace(",", ";").replace(".", ",").replace("4000", "4.000"), "'.' between thousands"),
        (CLEAN.replace("4000", '"4,000"'), "',' between thousands"),
    ],
)
def test_what_is_skipped_or_reinterpreted_is_noted(read, content, note):
    table = read(content)
    assert_clean(table)
    assert note in " ".join(table.notes)


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("table.csv", content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zip", zipped)],
)
def test_compressed_files(read, suffix, compress):
    assert_clean(read(compress(CLEAN.encode()), f"it's [1]*.csv.{suffix}"))
    with pytest.raises(InputError, match="cannot be read"):
        read(compress(CLEAN.encode())[:-20], f"cut.csv.{suffix}")


@pytest.mark.parametrize("word", ["Жизнь Бибигуль", "练稽枷窟"])
def test_valid_utf8_is_never_taken_for_another_encoding(read, word):
    assert read(f"name,x\n{word},1\nBob,2\n").frame["name"][0] == word


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1252", "£5"),
        ("cp1252", "°C"),
        ("cp1252", "São João"),
        ("cp1251", "Москва"),
        ("gbk", "酒精灰分色调"),
    ],
)
def test_older_encodings_are_recognised(read, encoding, word):
    assert list(read(f"{word} a,x\nBob,1\nAnn,2\n".encode(encoding)).frame) == [f"{word} a", "x"]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp932", ["年齢 性別", "東京都", "アルコール", "データの名前"]),
        ("cp949", ["나이 성별", "서울특별시", "이름"]),
    ],
)
def test_japanese_and_korean_are_told_from_chinese(read, encoding, words):
    lines = (f"{row},{word},{0.37 * row:.2f}\n" for row, word in enumerate(words * 10))
    assert read("".join(["id,w,x\n", *lines]).encode(encoding)).frame["w"].tolist() == words * 10


def test_encoding_option_settles_the_encoding(read):
    content = "city,x\nŁódź,1\nBrno,2\n".encode("cp1250")
    table = read(content, encoding="windows-1250")
    assert (table.frame["city"][0], table.notes) == ("Łódź", ())
    for encoding, message in ("utf-8", "not utf-8 throughout"), ("polish", "no text encoding"):
        with pytest.raises(InputError, match=message):
            read(content, encoding=encoding)


def test_a_windows_character_far_into_the_file(read):
    content = "name,x\n" + ("a" * 2000 + ",1\n") * 600 + "Zoë,2\n"
    assert read(content.encode("cp1252")).frame["name"].iloc[-1] == "Zoë"


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("1.5,2,a\n3.5,4,b\n", ["column1", "column2", "column3"], 2),
        ("0,1,2\n3,4,5\n", ["column1", "column2", "column3"], 2),
        ("1,,,\n5,6,7,8\n9,1,2,3\n", ["column1", "column2", "column3", "column4"], 3),
        ("p,x\ne,y\np,y\n", ["column1", "column2"], 3),
        ("kind,cap\ne,y\np,y\n", ["kind", "cap"], 2),
        ("0,1,2\n0.5,0.1,0.7\n0.2,0.9,0.3\n", ["0", "1", "2"], 2),
        ("land,2019,2020,2021\nUK,5,3,4\nUS,1,7,2\n", ["land", "2019", "2020", "2021"], 2),
        (",a, a ,a_2\n1,2,3,4\n5,6,7,8\n", ["column1", "a", "a_3", "a_2"], 2),
        ("x\n1,5\n2,25\n", ["x"], 2),
        ("# a b\n1 2\n3 4\n", ["a", "b"], 2),
        ("# made today\n# here\n1 2 3\n4 5 6\n1 5 2\n", ["column1", "column2", "column3"], 3),
        ("place\nNew York\nOslo\n", ["place"], 2),
    ],
)
def test_header_is_found(read, content, names, rows):
    frame = read(content).frame
    assert (list(frame), len(frame)) == (names, rows)


def test_header_option_settles_the_first_row(read):
    content = "x,7,3\n1,2,3\n4,5,6\n"
    with pytest.raises(InputError, match=r"line 1.*--header or --no-header"):
        read(content)
    assert list(read(content, header=True).frame) == ["x", "7", "3"]
    assert not read("a,b\nc,d\n", header=False).has_header


LONG = "a,b,c\n" + "".join(f"{row},{row}.5,x\n" for row in range(300))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LONG + "1,2\n3,4,x\n", "line 302 has 2 fields where the table has 3"),
        (LONG + "1,2,x,y\n", "line 302 has 4 fields"),
        (LONG + '1,"2,x"\n', "line 302 has 2 fields"),
        ("1,2\n3,4,5\n6,7,8\n9,1,2\n", "line 1 has 2 fields"),
        (LONG + '1,2,"x\n3,4,y\n', "line 302 cannot be split"),
        (LONG + '\n1,2,"x\ny"\n1,oops,x\n', "'b' holds numbers, except for 'oops' in line 305"),
        (LONG + "1,2024-03-01,x\n", "except for '2024-03-01' in line 302"),
        (LONG + '1,"2,5",x\n', "decimal mark '.', except for '2,5' in line 302"),
        ("", "empty"),
        ("a,b\n", "no rows"),
        (bytes(100), "not text"),
    ],
    ids=range(11),
)
def test_faults_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("code", ["00123", "12345678901234567891", "9007199254740993"])
def test_a_code_far_into_a_column_is_not_mangled(read, code):
    table = read(LONG + f"{code},1,x\n")
    assert table.frame["a"].tolist()[-2:] == ["299", code]
    assert "'a' was kept as text" in table.notes[0]


def test_a_limit_far_into_a_column_is_a_number(read):
    table = read(LONG + "1,>1000,x\n")
    assert table.frame["b"].tolist()[-2:] == [299.5, 1000]
    assert "'>1000' read as the limit" in table.notes[0]


def test_missing_marks_among_numbers(read):
    frame = (table := read(LONG + "NA,?,x\n,#DIV/0!,x\n")).frame
    assert "Column 'a' had 'NA' read as missing." in table.notes
    np.testing.assert_array_equal(frame[["a", "b"]].tail(3), [[299, 299.5], [np.nan] * 2, [np.nan] * 2])


@pytest.mark.parametrize(("mark", "other"), [(",", "."), (".", ",")])
def test_decimal_option_settles_ambiguous_numbers(read, mark, other):
    content = f"a;b\nx;1{mark}234\ny;12{mark}500\n"
    with pytest.raises(InputError, match=r"in line 2.*--decimal"):
        read(content)
    assert read(content, decimal=mark).frame["b"].tolist() == [1.234, 12.5]
    assert read(content, decimal=other).frame["b"].tolist() == [1234, 12500]


def test_day_first_option_settles_ambiguous_dates(read):
    content = "day,x\n01/02/2024,1\n03/04/2024,2\n"
    with pytest.raises(InputError, match=r"'01/02/2024' in line 2.*--day-first or --month-first"):
        read(content)
    assert read(content, day_first=True).frame["day"][0] == pd.Timestamp("2024-02-01")
    assert read(content, day_first=False).frame["day"][0] == pd.Timestamp("2024-01-02")


def test_text_columns_stay_text(read):
    frame = read("Size,x\n1.50,1\n2,2\n", text_columns=["size"]).frame
    assert frame.to_dict("list") == {"Size": ["1.50", "2"], "x": [1, 2]}


WORDS = st.text('abé字 ,;|\t"\n', max_size=6).map(lambda middle: f"w{middle}w")
ROWS = st.tuples(
    st.integers(-(10**12), 10**12),
    st.floats(allow_nan=False, allow_infinity=False),
    WORDS,
    st.booleans(),
    st.dates() if pd.__version__ >= "3" else st.dates(datetime.date(1678, 1, 1), datetime.date(2261, 1, 1)),
)


@settings(derandomize=True, max_examples=30, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(ROWS, min_size=1, max_size=8), st.sampled_from(",;\t|"), st.sampled_from(["utf-8", "utf-16"]))
def test_written_rows_come_back(read, rows, separator, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("whole", "real", "word", "flag", "day"), *rows])
    frame = read(text.getvalue().encode(encoding), decimal=".").frame
    frame["day"] = frame["day"].dt.date
    assert list(frame.itertuples(index=False, name=None)) == rows
