"""Reading data files as plants save them.

A file becomes text (`source`), a heading and cells (`heading`, `parsing`, `furniture`), typed columns with a
clock (`columns`, `clock`, `shapes`, `tag_rows`), and at last one table in time order (`ordering`, `joining`).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

from edgectl.errors import InputError
from edgectl.learn.read_options import ReadOptions
from edgectl.learn.reading.joining import beside, check_clocks, families, names_batches, stacked, tidied
from edgectl.learn.reading.ordering import in_time_order
from edgectl.learn.reading.parsing import read_sheet
from edgectl.learn.reading.shapes import tables_of
from edgectl.learn.reading.source import open_sources
from edgectl.learn.table import Progress, Table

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
    check_clocks(tables)
    table = beside([tidied(in_time_order(stacked(family))) for family in families(tables)])
    for name in required:
        table = table.with_columns([table[name].as_categories()])
    if options.batch not in (None, "none"):
        table = replace(table, batch_column=table[options.batch].name)
    elif table.batch_column:
        table = table.noting(f"Column {table.batch_column} marks {table.batch_starts.sum():,} batches.")
    return replace(table, notes=tuple(dict.fromkeys([*notes, *table.notes])))


def _with_batches(table: Table, options: ReadOptions) -> Table:
    """Unless --batch names it, the column must keep each value for a few rows."""
    for name in table.columns:
        if names_batches(name, options):
            batched = replace(table, batch_column=name)
            if options.batch or FEWEST_ROWS_A_BATCH * batched.batch_starts.sum() <= len(table):
                return batched
    return table
