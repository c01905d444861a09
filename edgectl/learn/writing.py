"""A table of results as CSV, with a row for each row of the file that was read."""

import csv
import io
import re
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from edgectl.journal.export import inert
from edgectl.learn.description import written_times
from edgectl.learn.samples import chunks
from edgectl.learn.table import Column, Indices, Table

# A grade such as -1 or ++ is no formula.
PLAIN_GRADE = re.compile(r"[-+]?\d+([.,]\d+)?|[-+]+")


def write_csv(table: Table, file: BinaryIO) -> tuple[int, int]:
    """Returns the number of rows, and of those that have a result."""
    rows = np.arange(len(table)) if table.file_rows is None else table.file_rows
    columns = list(table.columns.values())
    times = _time_cells(table)
    time_names = [] if times is None else ["row_time" if "time" in table.columns else "time"]
    file.write(_lines([map(inert, [*time_names, *table.columns])]))
    for part in chunks(len(rows), 50_000):
        cells = [_cells(column, rows[part]) for column in columns]
        if times is not None:
            cells.insert(0, [times[row] if row >= 0 else "" for row in rows[part].tolist()])
        file.write(_lines(zip(*cells, strict=True)))
    return len(rows), int((np.isfinite(columns[0].values[rows]) & (rows >= 0)).sum())


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    # The writer quotes a lone empty cell, so that such a row is not lost as an empty line.
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _time_cells(table: Table) -> list[object] | None:
    if table.times_s is None:
        return None
    return list(written_times(table, table.times_s) if table.dated else table.times_s.tolist())


def _cells(column: Column, rows: Indices) -> list[object]:
    values = np.where(rows >= 0, column.values[rows], np.nan).tolist()
    if not column.categories:
        return [value if value == value else "" for value in values]
    labels = [label if PLAIN_GRADE.fullmatch(label) else inert(label) for label in column.categories]
    return [labels[int(value)] if value == value else "" for value in values]
