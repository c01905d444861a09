"""Several tables as one: end to end where they have the same columns, and else side by side in time."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgectl.errors import InputError
from edgectl.learn.read_options import ReadOptions
from edgectl.learn.reading.cells import MAX_CELLS
from edgectl.learn.table import BREAK, Column, Floats, Indices, Table, usual_period_s
from edgectl.learn.wording import listed
from edgectl.models.card import units_differ

BATCH_NAME = re.compile(r"(?i)(batch|lot|strike)[ _.-]?(id|no\.?|nr\.?|num(ber)?|name|code|#)?|批次号?|批号")
# Stamps within this share of a period belong to one scan.
SKEW = 0.3


def names_batches(name: str, options: ReadOptions) -> bool:
    return name == options.batch if options.batch else bool(BATCH_NAME.fullmatch(name))


def families(tables: Sequence[Table]) -> list[list[Table]]:
    """Tables that share a column continue each other."""
    found: list[list[Table]] = []
    homes: dict[str, list[Table]] = {}
    for table in tables:
        names = [name for name in table.columns if name != table.batch_column]
        family = next((homes[name] for name in names if name in homes), None)
        if family is None:
            found.append(family := [])
        family.append(table)
        homes |= dict.fromkeys(names, family)
    return found


def check_clocks(tables: Sequence[Table]) -> None:
    if len({table.timezone is None for table in tables if table.dated}) > 1:
        raise InputError(
            "only some files name the zone of their times: give that of the rest with --timezone"
        )
    if len({table.dated for table in tables if table.times_s is not None}) > 1:
        raise InputError("some files have dates, and others only count time, so they cannot be put together")


def stacked(tables: Sequence[Table]) -> Table:
    first = tables[0]
    if len(tables) == 1:
        return first
    if len({table.times_s is None for table in tables}) > 1:
        raise InputError("only some of the files have a column of times, so they cannot be put together")
    names = dict.fromkeys(name for table in tables for name in table.columns)
    whole = replace(first, columns={name: _stacked_column(name, tables) for name in names})
    if partial := [name for name in names if not all(name in table.columns for table in tables)]:
        whole = whole.noting(f"Only some of the files have {listed(partial)}.")
    if first.times_s is not None:
        return replace(whole, times_s=np.concatenate([table.times_s for table in tables]))
    # Nothing says that one file goes on where the last one ended.
    numbers, file_rows, start = [], [], 0
    for place, table in enumerate(tables):
        every = np.arange(len(table))
        numbers.append((every if table.row_numbers is None else table.row_numbers) + start + place * BREAK)
        own = every if table.file_rows is None else table.file_rows
        file_rows.append(np.where(own < 0, -1, own + start))
        start += len(table)
    return replace(whole, row_numbers=np.concatenate(numbers), file_rows=np.concatenate(file_rows))


def _stacked_column(name: str, tables: Sequence[Table]) -> Column:
    parts = [table.columns.get(name) or Column(name, np.full(len(table), np.nan)) for table in tables]
    units = list(dict.fromkeys(part.unit for part in parts if part.unit))
    if others := [unit for unit in units if units_differ(unit, units[0])]:
        raise InputError(f"column {name!r} is in {units[0]} in one file and in {others[0]} in another")
    whole = Column(name, np.zeros(0), units[0] if units else "")
    if any(part.categories for part in parts):
        labels = {label for part in parts for label in part.as_categories().categories}
        whole = replace(whole, categories=tuple(sorted(labels)))
    return replace(whole, values=np.concatenate([part.coded_as(whole.variable()) for part in parts]))


def beside(tables: Sequence[Table]) -> Table:
    """Each table is in time order, and has columns of its own."""
    timed = [table for table in tables if table.times_s is not None]
    whole = max(tables, key=len) if not timed else timed[0] if len(timed) == 1 else aligned(timed)
    for table in tables:
        if (
            table.times_s is None
            and table.columns is not whole.columns
            and not set(table.columns) <= set(whole.columns)
        ):
            whole = _with_batch_results(whole, table)
    return whole


def _with_batch_results(table: Table, results: Table) -> Table:
    """A file with one row for each batch. Its values go on each batch's last row."""
    if table.batch_column is None or table.batch_column not in results.columns:
        raise InputError(
            "files with different columns need a column of times each, or a batch column in common"
        )
    batches = table[table.batch_column].as_categories()
    keys = results[table.batch_column].coded_as(batches.variable())
    last_rows = np.zeros(len(batches.categories), np.intp)
    known = np.flatnonzero(np.isfinite(batches.values))
    last_rows[batches.values[known].astype(np.intp)] = known
    matched = np.flatnonzero(np.isfinite(keys))
    rows = last_rows[keys[matched].astype(np.intp)]
    columns = [
        _placed(column, matched, rows, len(table))
        for column in results.columns.values()
        if column.name != table.batch_column
    ]
    note = f"Matched {len(matched):,} of {len(results):,} rows to the last row of their {table.batch_column}."
    return table.with_columns(columns).noting(note)


def _placed(column: Column, sources: Indices, rows: Indices, count: int) -> Column:
    """The readings at `sources`, moved to `rows` of a column of this length. In one row, the last counts."""
    known = np.isfinite(column.values[sources])
    readings, rows = column.values[sources[known]], rows[known]
    values, winners = np.full(count, np.nan), np.full(count, -1)
    values[rows], winners[rows] = readings, np.arange(len(rows))
    return replace(column, values=values, superseded=readings[winners[rows] != np.arange(len(rows))])


def aligned(tables: Sequence[Table]) -> Table:
    """Rows at the pace of the fastest tags. The others' readings go to the row that they fall in."""
    all_times = [np.asarray(table.times_s, float) for table in tables]
    leading = [times for times in all_times if len(times) >= 0.5 * max(map(len, all_times))]
    period_s = min(filter(None, map(usual_period_s, leading)), default=1.0)
    starts, labels = _scans(np.unique(np.concatenate(leading)), period_s)
    strays = np.unique(np.concatenate([times[_rows_of(times, starts, period_s) < 0] for times in all_times]))
    if len(strays):
        more = _scans(strays, period_s)
        order = np.argsort(np.r_[starts, more[0]])
        starts, labels = np.r_[starts, more[0]][order], np.r_[labels, more[1]][order]
    if len(starts) * sum(len(table.columns) for table in tables) > MAX_CELLS:
        raise InputError(
            f"its tags and times make more than {MAX_CELLS:,} cells: export fewer tags or a shorter time"
        )
    columns, replaced = {}, 0
    for table, times in zip(tables, all_times, strict=True):
        rows = _rows_of(times, starts, period_s)
        for name, column in table.columns.items():
            columns[name] = _placed(column, np.arange(len(table)), rows, len(starts))
            replaced += np.isfinite(column.values).sum() - np.isfinite(columns[name].values).sum()
    notes = [note for table in tables for note in table.notes][:6]
    notes += [f"{replaced:,} readings gave way to a later one of their tag in the same row."] * bool(replaced)
    first = max(tables, key=len)
    batch_column = next(filter(None, (table.batch_column for table in tables)), None)
    return replace(
        first,
        columns=columns,
        times_s=labels,
        aligned=True,
        period_s=usual_period_s(labels),
        notes=tuple(notes),
        file_rows=None,
        batch_column=batch_column,
    )


def _scans(times: Floats, period_s: float) -> tuple[Floats, Floats]:
    """When each row begins, and its time. Tags that are not read together share a regular grid."""
    is_start = np.diff(times, prepend=-np.inf) > SKEW * period_s
    starts = times[is_start]
    spans = times[np.r_[is_start[1:], True]] - starts
    if spans.max() < 2 * SKEW * period_s and (len(starts) < 3 or np.median(np.diff(starts)) > 0.7 * period_s):
        return starts, starts
    starts = times[0] + np.unique(np.floor((times - times[0]) / period_s + 0.05)) * period_s
    return starts - 0.0501 * period_s, starts


def _rows_of(times: Floats, starts: Floats, period_s: float) -> Indices:
    """The row that each time falls in, or -1."""
    rows = np.searchsorted(starts, times, "right") - 1
    return np.where((rows >= 0) & (times - starts[rows] < 1.5 * period_s), rows, -1)


def tidied(table: Table) -> Table:
    """A sheet whose tags have rows of their own, such as lab results between the scans, as whole rows."""
    times = table.times_s
    if times is None or len(table.columns) < 2 or len(table) < 10 or (np.diff(times) < 0).any():
        return table
    known = {
        name: np.isfinite(column.values)
        for name, column in table.columns.items()
        if name != table.batch_column
    }
    fullest = max(known.values(), key=np.count_nonzero)
    scans = times[fullest]
    period_s = usual_period_s(scans)
    if period_s is None or fullest.all():
        return table
    others = times[np.logical_or.reduce(list(known.values())) & ~fullest]
    after = np.clip(np.searchsorted(scans, others), 1, len(scans) - 1)
    # Between two scans that follow each other, a row is not a scan with a missing reading.
    if np.sum(
        (scans[after] - scans[after - 1] < 1.5 * period_s) & (others > scans[0]) & (others < scans[-1])
    ) <= 0.3 * len(others):
        return table
    parts = [
        replace(table, columns={name: column}, notes=()).take(
            np.isfinite(column.values) | (not np.isfinite(column.values).any()) & fullest
        )
        for name, column in table.columns.items()
    ]
    whole = aligned(parts)
    assert whole.times_s is not None and table.file_rows is not None
    rows = np.maximum(np.searchsorted(whole.times_s, times + 0.06 * period_s) - 1, 0)
    note = f"Put {len(table):,} rows, in which tags have times of their own, together into {len(whole):,}."
    return replace(
        whole, file_rows=np.append(rows, -1)[table.file_rows], notes=(*table.notes, note, *whole.notes)
    )
