"""HTML from the templates. Whatever is not marked as markup here is escaped."""

import base64
import functools
import io
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup

from foldwise.reporting import text
from foldwise.reporting.prose import spoken

LONGEST_CELL = 48


class Column(NamedTuple):
    name: str
    is_number: bool
    cells: list[str]


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def write(path: str | PathLike[str], page: str) -> Path:
    destination = Path(path)
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_text(page, encoding="utf-8", errors="backslashreplace")
    return destination


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("foldwise.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "columns": _columns,
        "svg": _svg,
        "png": _png,
        "printable": text.printable,
        "shortened": text.shortened,
        "counted": text.counted,
        "spoken": spoken,
    }
    environment.globals["interval_texts"] = text.interval_texts
    return environment


def _columns(table: pd.DataFrame, is_ranked: bool, most_rows: int) -> list[Column]:
    """A table's columns as text, cut down to so many rows."""
    rows = np.arange(min(len(table), most_rows)) if is_ranked else text.spaced(len(table), most_rows)
    columns = []
    for name, column in table.iloc[rows].items():
        values = column.to_numpy()
        if values.dtype.kind == "f":
            cells = _figures(values)
        else:
            cells = [text.shortened(value, LONGEST_CELL) for value in values]
        columns.append(Column(text.shortened(name, LONGEST_CELL), values.dtype.kind in "iuf", cells))
    return columns


def _figures(values: np.ndarray) -> list[str]:
    """Numbers as text with the same decimals, except where that would round a small value away."""
    sizes = np.abs(values[np.isfinite(values)])
    largest = sizes.max(initial=0)
    if len(sizes) == len(values) and largest < 1e15 and (sizes == sizes.round()).all():
        return [f"{value:.0f}" for value in values]
    return [
        text.number(value, None if 0 < abs(value) < largest / 1000 else largest) for value in values.tolist()
    ]


def _svg(draw: Callable[[], Any]) -> Markup:
    from foldwise.reporting import plotting

    return Markup(plotting.svg(draw))


def _png(pixels: np.ndarray) -> str:
    from PIL import Image

    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
