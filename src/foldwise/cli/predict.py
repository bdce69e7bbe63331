"""`foldwise predict`."""

import io
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foldwise.cli import options as o
from foldwise.errors import InputError


def predict(
    run: o.RunFolder,
    data: Annotated[Path, Argument(metavar="DATA", help="A table file, or a folder of images.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write. [default: standard output]")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Predict each group, from its rows' predictions averaged.")
    ] = None,
    group_pattern: o.GroupPattern = None,
    trust: o.Trust = False,
    header: o.Header = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
) -> None:
    """Predict new rows with a run's models, as CSV.

    Columns are matched by name, and any others are ignored.

    \b
    Examples:
      foldwise predict runs/churn new.csv
      foldwise predict runs/churn new.xlsx --sheet March --out answers.csv
      foldwise predict runs/scans new.csv --group patient
    """
    from foldwise import load
    from foldwise.data.images.loader import read_path
    from foldwise.data.raw import Part, column_named
    from foldwise.data.reader import read_file
    from foldwise.reporting.csv import write_csv
    from foldwise.reporting.terminal import paragraph
    from foldwise.reporting.text import printable, with_any_text

    if out is not None and out.exists() and data.exists() and out.samefile(data):
        raise InputError(f"--out would overwrite the data, {data}. Name another file.")
    if group_pattern and not group:
        raise InputError("--group-pattern needs --group, the column that it applies to.")
    result = load(run, trust=trust)
    file_format = {
        "header": header,
        "decimal": decimal,
        "day_first": day_first,
        "sheet": sheet,
        "encoding": encoding,
    }
    rows = read_file(result.run.metadata.reader, data, file_format)
    for note in rows.notes:
        print(paragraph(note), file=sys.stderr)
    groups = None
    if group is not None:  # Read again as text, so that 007 and 7 stay two groups.
        frame = read_path(data, **file_format, text_columns=[group]).frame
        groups = frame[column_named(group, frame)]
        groups = Part(group, group_pattern).of(groups) if group_pattern else groups
    answers = result.predict_table(rows, groups)
    table = with_any_text(answers.rename_axis(answers.index.name or "row").reset_index)()
    if out is not None:
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("wb") as file:
            write_csv(table, file)
    elif sys.stdout.isatty():  # A file or pipe gets the labels exactly, but a terminal would obey them.
        table = table.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
        write_csv(table.rename(columns=printable), lines := io.BytesIO())
        print(lines.getvalue().decode(), end="")
    else:
        write_csv(table, sys.stdout.buffer)
