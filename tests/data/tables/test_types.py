"""How text becomes typed columns, and how a column is found by its name."""

import numpy as np
import pandas as pd
import pytest

from foldwise.data.tables import find_column, tidy
from foldwise.errors import InputError

NAN = np.nan
TICKETS = [f"{'V' * (row % 3 == 0)}{row + 100}" for row in range(60)]
ASSAYS = [f"{row / 7:.2f}" for row in range(60)]
DAYS = pd.to_datetime(["2024-01-31", "2024-02-03"]).as_unit("us")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["29.85", " ", "1889.5 "], [29.85, NAN, 1889.5]),
        (["1", "None", "-"], [1, NAN, NAN]),
        ([1, "2", None], [1, 2, NAN]),
        (["$1,200.50", "-$3"], [1200.5, -3]),
        (["12 kg", "3.5 kg"], [12, 3.5]),
        (["1\u00a0234,5", "2,25"], [1234.5, 2.25]),
        (["'-1'", "'1'"], [-1, 1]),
        (["TRUE", "false"], [True, False]),
        ([True, None, False], [1, NAN, 0]),
        (["18.00.00", "06.30.00"], [18, 6.5]),
        (["12:15 AM", "6:30 pm"], [0.25, 18.5]),
        (["31/01/2024", "03/02/2024"], DAYS),
        (["1/31/24", "2/3/24"], DAYS),
        (["31 Jan 2024", "February 3, 2024"], DAYS),
        (["2024-01-31T01:00:00+01:00", "2024-02-03"], DAYS),
        ([" a", "a ", "NA", "?"], ["a", "a", NAN, NAN]),
        (["None", "Mild", "-"], ["None", "Mild", "-"]),
        (["NA", "EU", "APAC"], ["NA", "EU", "APAC"]),
        (["00123", "45"], ["00123", "45"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["<0.3", "0.5", "1.25", "7", "> 100", "≤0.1"], [0.3, 0.5, 1.25, 7, 100, 0.1]),
        (["<0,3 mg"] * 9 + ["0,5 mg", "1,25 mg", "7 mg"], [0.3] * 9 + [0.5, 1.25, 7]),
        ([*range(60, 90), "90+"] * 3, [*range(60, 91)] * 3),
        (["<30", ">=30", "<30"], ["<30", ">=30", "<30"]),
        (["<18", "18-65", ">65"], ["<18", "18-65", ">65"]),
        (TICKETS, TICKETS),
        (["1", "2", "3+"] * 4, ["1", "2", "3+"] * 4),
        (pd.Categorical([1, 2]), ["1", "2"]),
        (pd.array([1, None], dtype="Int64"), [1, NAN]),
        (pd.array([2**53 + 1, None], dtype="Int64"), ["9007199254740993", NAN]),
        (pd.to_timedelta(["1min", "2s"]), [60.0, 2.0]),
    ],
)
def test_column_types(cells, expected):
    typed = tidy(pd.DataFrame({"x": cells})).frame["x"]
    pd.testing.assert_series_equal(typed, pd.Series(expected, name="x"))


def test_words_read_as_missing_are_noted():
    assert tidy(pd.DataFrame({"sex": ["MALE", "NA", "FEMALE"]})).notes == (
        "Column 'sex' had 'NA' read as missing.",
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "tall", "4"], "'tall' in the row at position 2"),
        (ASSAYS + ["n.d."] * 90, "'n.d.' in the row at position 60"),
        ([*ASSAYS, "<0.3", *["<LOD"] * 20], "'<LOD'"),
        ([f"{value} kg" for value in ASSAYS] + ["trace"] * 20, "'trace'"),
        (ASSAYS + [f"{value}*" for value in ASSAYS[:20]], r"'0\.00\*'"),
        (["2024-01-31", "2024-02-30", "2024-03-01"], "holds dates, except for '2024-02-30'"),
        (["01/02/2024", "03/04/2024"], "pandas.to_datetime"),
        (["1,234", "5,678"], "decimal mark or a thousands mark"),
    ],
)
def test_doubtful_columns_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        tidy(pd.DataFrame({"x": cells}))


def test_a_few_new_rows_of_a_measured_column_are_numbers():
    assert tidy(pd.DataFrame({"x": ["<0.3"]}), measured=True).frame["x"].tolist() == [0.3]


def test_tidy_keeps_names_rows_and_its_argument():
    frame = pd.DataFrame([["2", "a", 1.5], [None, None, NAN]], columns=[" x", 7, 7], index=[9, 9])
    before = frame.copy()
    tidied = tidy(frame).frame
    assert (list(tidied.columns), list(tidied.index)) == ([" x", 7, 7], [9, 9])
    tidied.iloc[0, 2] = 0
    pd.testing.assert_frame_equal(frame, before)


def test_numeric_frames_are_not_copied():
    frame = pd.DataFrame({"x": [1.0, 2.0]})
    assert np.shares_memory(tidy(frame).frame["x"], frame["x"])


def test_find_column():
    assert find_column("age", ["Age", "age"]) == "age"
    assert find_column(" churn ", ["tenure", "Churn"]) == "Churn"
    with pytest.raises(InputError, match="Did you mean 'Churn'"):
        find_column("chrun", ["tenure", "Churn"])
    with pytest.raises(InputError, match="could mean"):
        find_column("AGE", ["Age", "age"])
