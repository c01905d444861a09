"""A table of results as CSV, with a row for each row of the file that was read."""

import csv
import io
from typing import BinaryIO

import numpy as np

from edgectl.journal.export import _inert as inert
from edgectl.learn.description import written_times
from edgectl.learn.reading.spelling import number_in
from edgectl.learn.samples import chunks
from edgectl.learn.table import Column, Indices, Table


def write_csv(table: Table, file: BinaryIO) -> tuple[int, int]:
    """Returns the number of rows, and of those that have a result."""
    rows = np.arange(len(table)) if table.file_rows is None else table.file_rows
    columns = list(table.columns.values())
    times = _time_column(table)
    text = io.StringIO()
    # The writer quotes a lone empty cell, so that such a row is not lost as an empty line.
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(inert, [column.name for column in times + columns]))
    for part in chunks(len(rows), 50_000):
        writer.writerows(zip(*(_cells(column, rows[part]) for column in times + columns), strict=True))
        file.write(text.getvalue().encode())
        text.seek(0)
        text.truncate()
    return len(rows), int((np.isfinite(columns[0].values[rows]) & (rows >= 0)).sum())


def _time_column(table: Table) -> list[Column]:
    name = "time" if "time" not in table.columns else "row_time"
    if table.times_s is None:
        return []
    if not table.dated:
        return [Column(name, table.times_s)]
    return [
        Column(
            name, np.arange(len(table), dtype=float), categories=tuple(written_times(table, table.times_s))
        )
    ]


def _cells(column: Column, rows: Indices) -> list[object]:
    values = np.where(rows >= 0, column.values[rows], np.nan).tolist()
    if not column.categories:
        return [value if value == value else "" for value in values]
    labels = (column.categories[int(value)] if value == value else "" for value in values)
    return [
        label
        if label[:1].isdigit()
        and label.isprintable()
        and ";" not in label
        or number_in(label)
        and label[0] != "="
        else inert(label)
        for label in labels
    ]
