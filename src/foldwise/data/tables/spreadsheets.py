"""Read Excel and OpenDocument workbooks."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.tables import names, numerals
from foldwise.data.tables.cells import cell_text
from foldwise.data.tables.layout import Row, find_layout, first_rows, trimmed
from foldwise.data.tables.table import RawTable
from foldwise.errors import InputError


def read_spreadsheet(path: Path, header: bool | None, sheet: str | None) -> RawTable:
    """Read the named sheet, or else the one visible sheet that holds data."""
    grid = _read_grid(path, sheet)
    margin = min(
        (next(i for i, cell in enumerate(row) if cell != "") for row in grid if any(map(str, row))), default=0
    )
    rows = (
        Row(number, [cell_text(cell) for cell in row[margin:]]) for number, row in enumerate(grid, start=1)
    )
    layout = find_layout(first_rows(rows), header, "row")
    columns = [
        _column(cells) for cells in islice(zip(*grid[layout.first_line - 1 :], strict=True), margin, None)
    ]
    lines = np.arange(layout.first_line, len(grid) + 1)
    return trimmed(RawTable(layout.header, columns, lines, "row", layout.notes))


def _read_grid(path: Path, sheet: str | None) -> list[list[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            if sheet:
                titles = [name for name in workbook.sheet_names if names.folded(name) == names.folded(sheet)]
            else:
                titles = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            if sheet and not titles:
                raise InputError(
                    f"{path} has no sheet {sheet!r}. Its sheets are {names.listed(workbook.sheet_names)}."
                )
            grids = {
                title: workbook.get_sheet_by_name(title, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for title in titles
            }
    except CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). Save it again, with no password."
        ) from error
    filled = [title for title, grid in grids.items() if any(cell != "" for row in grid for cell in row)]
    if len(filled) > 1:
        raise InputError(f"{path} has data in the sheets {names.listed(filled)}. Choose one with --sheet.")
    return grids[filled[0]] if filled else []


def _column(cells: Sequence[Any]) -> pd.Series:
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        numbers = np.array([np.nan if cell == "" else cell for cell in cells], dtype=float)
        return pd.Series(numerals.narrowed(numbers))
    return pd.Series([cell_text(cell) for cell in cells], dtype=object)
