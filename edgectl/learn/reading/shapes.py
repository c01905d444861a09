"""A sheet as tables in file order. Most have a column for each tag, and some a time column for each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgectl.errors import InputError
from edgectl.learn.names import matching_names
from edgectl.learn.read_options import ReadOptions
from edgectl.learn.reading.cells import Cells, Sheet
from edgectl.learn.reading.clock import find_clock
from edgectl.learn.reading.columns import Typist
from edgectl.learn.reading.heading import Kind
from edgectl.learn.reading.tag_rows import by_tag, tag_and_value
from edgectl.learn.reading.validity import (
    good_rows,
    is_surely_validity,
    is_validity_name,
    owner_of,
    validity_note,
)
from edgectl.learn.table import Column, Mask, Table


def tables_of(sheet: Sheet, options: ReadOptions, needed: Sequence[str]) -> tuple[list[Table], list[str]]:
    """One table for each set of columns that share their times, and the notes on all."""
    typist = Typist(options, sheet.mark)
    notes = list(sheet.notes)
    if roles := tag_and_value(sheet, options):
        tables = by_tag(sheet, *roles, typist, notes)
    else:
        tables = [_by_column(part, typist, needed, notes) for part in _side_by_side(sheet, options)]
    return tables, notes + typist.notes()


def _side_by_side(sheet: Sheet, options: ReadOptions) -> list[Sheet]:
    """A trend export gives each tag a time column of its own."""
    columns = list(sheet.columns.values())
    starts = [place for place, cells in enumerate(columns) if cells.kind is Kind.DATE]
    step = len(columns) // max(len(starts), 1)
    if options.time or len(starts) < 2 or step < 2 or starts != list(range(0, len(columns), step)):
        return [sheet]
    parts = []
    for start in starts:
        part = columns[start : start + step]
        filled = np.logical_or.reduce([cells.filled for cells in part])
        parts.append(replace(sheet, columns={cells.name: cells.take(filled) for cells in part}))
    return parts


def _by_column(sheet: Sheet, typist: Typist, needed: Sequence[str], notes: list[str]) -> Table:
    clock = find_clock(sheet, typist.options)
    kept = {name for wanted in needed for name in matching_names(wanted, sheet.columns)}
    cells = {
        name: each
        for name, each in sheet.columns.items()
        if not clock or name not in clock.used or (name in kept and each.kind is Kind.NUMBER)
    }
    notes += clock.notes if clock else []
    bad: dict[str, Mask] = {}
    for name, owners, good in _validities(cells, sheet, typist.options, kept):
        del cells[name]
        bad |= {owner: bad.get(owner, False) | ~good for owner in owners}
        notes.append(validity_note(name, good))
    columns = [typist.column(each) for each in cells.values()]
    if not columns:
        raise InputError("it has no columns but the time")
    columns = [column.blanked(bad[column.name]) if column.name in bad else column for column in columns]
    return clock.table(columns) if clock else _evenly_spaced(columns, sheet.empty_rows)


def _evenly_spaced(columns: list[Column], empty_rows: Mask) -> Table:
    """With no times, only its place shows that an empty row is a missed sample."""
    table = Table({column.name: column for column in columns})
    if not empty_rows.any():
        return table
    file_rows = np.where(empty_rows, -1, np.cumsum(~empty_rows) - 1)
    return replace(table, row_numbers=np.flatnonzero(~empty_rows), file_rows=file_rows)


def _validities(
    cells: dict[str, Cells], sheet: Sheet, options: ReadOptions, kept: set[str]
) -> list[tuple[str, list[str], Mask]]:
    """Each validity column, the columns that it is about, and where they are good."""
    if options.validity == "none":
        return []
    given = options.validity and sheet.named(options.validity).name
    found = []
    for name, each in cells.items():
        owner = owner_of(name, cells)
        if name in (*options.categories, *kept) or not (
            owner or name == given or (not given and is_validity_name(name))
        ):
            continue
        good = good_rows(
            each,
            options.good,
            name == given or is_surely_validity(each, owner) or bool(owner and options.good),
        )
        if good is not None:
            found.append((name, [owner] if owner else list(cells), good))
    return found
