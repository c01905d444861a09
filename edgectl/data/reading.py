"""`read_table`: from files to one table. Most sheets have a column for each tag, and some a time for each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from edgectl.data.cell_parsing import CellKind
from edgectl.data.clock import find_clock
from edgectl.data.joining import joined, names_batches
from edgectl.data.options import ReadOptions
from edgectl.data.sheet import Cells, Sheet, filled_rows, read_sheet
from edgectl.data.source import open_sources
from edgectl.data.table import Column, Mask, Progress, Table, matching_names
from edgectl.data.tag_rows import by_tag, tag_and_values
from edgectl.data.type_inference import TypeInference
from edgectl.data.validity import good_rows, is_surely_validity, is_validity_name, owners, validity_note
from edgectl.errors import InputError

FEWEST_ROWS_A_BATCH = 3

FilePath = str | PathLike[str]


def read_table(
    paths: FilePath | Sequence[FilePath],
    options: ReadOptions | None = None,
    progress: Progress = lambda doing, done: None,
    labels: Sequence[str] = (),
    needed: Sequence[str] = (),
) -> Table:
    """One table from one or more CSV, TSV or xlsx files. Its notes say what was assumed and dropped.

    `labels` names columns that hold categories if the files have them, such as a classifier's target.
    `needed` names columns that are data, even if they look like a count of time or marks of validity.
    Raises InputError where a file is ambiguous, with the option that settles it.
    """
    options = options or ReadOptions()
    required = options.categories
    options = options.model_copy(update={"categories": (*required, *labels)})
    files = [Path(paths)] if isinstance(paths, str | PathLike) else list(map(Path, paths))
    tables: list[Table] = []
    notes: list[str] = []
    for path in files:
        try:
            for source in open_sources(path, options):
                sheet = read_sheet(source, options, partial(progress, f"Reading {path.name}"))
                found, remarks = tables_of(sheet, options, needed)
                tables += [_with_batches(table, options) for table in found]
                notes += [f"{path.name}: {remark}" if len(files) > 1 else remark for remark in remarks]
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    if not tables:
        raise InputError("name a data file")
    table = joined(tables)
    for name in required:
        table = table.with_columns([table[name].as_categories()])
    if options.batch not in (None, "none"):
        table = replace(table, batch_column=table[options.batch].name)
    elif table.batch_column:
        table = table.noting(f"Column {table.batch_column} marks {table.batch_starts.sum():,} batches.")
    return replace(table, notes=tuple(dict.fromkeys([*notes, *table.notes])))


def _with_batches(table: Table, options: ReadOptions) -> Table:
    """Finds the batch column. Unless --batch names it, it must keep each value for a few rows."""
    for name in table.columns:
        if names_batches(name, options):
            batched = replace(table, batch_column=name)
            if options.batch or FEWEST_ROWS_A_BATCH * batched.batch_starts.sum() <= len(table):
                return batched
    return table


def tables_of(sheet: Sheet, options: ReadOptions, needed: Sequence[str]) -> tuple[list[Table], list[str]]:
    """One table for each set of columns that share their times, and the notes on all."""
    inference = TypeInference(options, sheet.mark)
    notes = list(sheet.notes)
    if roles := tag_and_values(sheet, options):
        tables = by_tag(sheet, *roles, inference, notes)
    else:
        tables = [_by_column(part, inference, needed, notes) for part in _side_by_side(sheet, options)]
    return tables, notes + inference.notes()


def _side_by_side(sheet: Sheet, options: ReadOptions) -> list[Sheet]:
    """A trend export gives each tag a time column of its own."""
    columns = list(sheet.columns.values())
    starts = [index for index, cells in enumerate(columns) if cells.kind is CellKind.DATE]
    step = len(columns) // max(len(starts), 1)
    if options.time or len(starts) < 2 or step < 2 or starts != list(range(0, len(columns), step)):
        return [sheet]
    parts = []
    for start in starts:
        part = columns[start : start + step]
        filled = filled_rows(part)
        parts.append(replace(sheet, columns={cells.name: cells.take(filled) for cells in part}))
    return parts


def _by_column(sheet: Sheet, inference: TypeInference, needed: Sequence[str], notes: list[str]) -> Table:
    clock = find_clock(sheet, inference.options)
    kept = {name for wanted in needed for name in matching_names(wanted, sheet.columns)}
    cells = {
        name: each
        for name, each in sheet.columns.items()
        if not clock or name not in clock.used or (name in kept and each.kind is CellKind.NUMBER)
    }
    if clock:
        clock.apply_zone(inference.options.timezone)
        notes += clock.notes
    bad: dict[str, Mask] = {}
    for name, about, good in _validities(cells, sheet, inference.options, kept):
        del cells[name]
        bad |= {owner: bad.get(owner, False) | ~good for owner in about}
        notes.append(validity_note(name, good))
    columns = [inference.column(each) for each in cells.values()]
    if not columns:
        raise InputError("it has no columns but the time")
    columns = [column.blanked(bad[column.name]) if column.name in bad else column for column in columns]
    return clock.table(columns) if clock else _evenly_spaced(columns, sheet.empty_rows)


def _evenly_spaced(columns: list[Column], empty_rows: Mask) -> Table:
    """With no time column, an empty row is a missed sample, so the rows keep their row numbers."""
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
    found, owner_of = [], owners(list(cells))
    for name, each in cells.items():
        owned = name in owner_of
        is_suspect = owned or (name == given if given else is_validity_name(name))
        if is_suspect and name not in (*options.categories, *kept):
            sure = name == given or is_surely_validity(each, owned) or bool(owned and options.good)
            if (good := good_rows(each, options.good, sure)) is not None:
                found.append((name, [owner_of[name]] if owned else list(cells), good))
    return found
