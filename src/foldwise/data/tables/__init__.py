"""Table files and untidy DataFrames become frames of numbers, booleans, dates and text."""

from foldwise.data.tables.names import find_column
from foldwise.data.tables.read import read_table
from foldwise.data.tables.table import Table, tidy

__all__ = ["Table", "find_column", "read_table", "tidy"]
