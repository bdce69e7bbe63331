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
    options = dict(locals())
    from foldwise.cli import arguments
    from foldwise.reporting.csv import write_csv
    from foldwise.reporting.terminal import paragraph
    from foldwise.reporting.text import printable, with_any_text

    if out is not None and out.exists() and data.exists() and out.samefile(data):
        raise InputError(f"--out would overwrite the data, {data}. Name another file.")
    result = arguments.load_result(run, trust)
    rows, groups = arguments.read_for(result, options)
    for note in rows.notes:
        print(paragraph(note), file=sys.stderr)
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
