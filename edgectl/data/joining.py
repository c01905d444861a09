"""Rows into time order, and several tables into one.

Tables with the same columns are joined end to end, and others side by side in time.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from edgectl.data.options import ReadOptions
from edgectl.data.sheet import check_size
from edgectl.data.table import BREAK, Column, Floats, Indices, Mask, Table, usual_period_s
from edgectl.errors import InputError
from edgectl.models.card import units_differ
from edgectl.wording import counted, listed

MOST_CLOCK_CHANGES = 50
LONGEST_CLOCK_CHANGE_S = 3700

BATCH_NAME = re.compile(r"(?i)(batch|lot|strike)[ _.-]?(id|no\.?|nr\.?|num(ber)?|name|code|#)?|批次号?|批号")
# Stamps within this share of a period belong to one scan.
SKEW = 0.3


def in_time_order(table: Table) -> Table:
    """`file_rows` of the result says where each row went."""
    times = table.times_s
    if times is None:
        return table
    if len(times) > 1 and (times[1:] > times[:-1]).all():
        return replace(table, period_s=usual_period_s(times), file_rows=np.arange(len(times)))
    rows = np.flatnonzero(np.isfinite(times))
    if not len(rows):
        raise InputError("no row has a time")
    untimed = len(times) - len(rows)
    notes = [f"Left out {counted(untimed, 'row')} with no time that can be read."] * bool(untimed)
    steps = np.diff(times[rows])
    if (steps < 0).sum() > 9 * (steps > 0).sum():
        rows = rows[::-1]
    segments = _segments(table, rows)
    order = np.lexsort((times[rows], segments))
    if (np.diff(rows[order]) < 0).any():
        notes.append("The rows were not in time order, and are sorted.")
    if segments[-1] and table.batch_column is None:
        hint = " If summer time ends there, give --timezone." * (table.dated and not table.timezone)
        often = counted(segments[-1], "time")
        notes.append(f"The clock is set back {often}. The rows keep their order, and lags stop there.{hint}")
    file_rows = np.full(len(times), -1)
    file_rows[rows[order]] = np.arange(len(rows))
    if not np.array_equal(rows[order], np.arange(len(times))):
        table = table.take(rows[order])
    return _one_row_a_time(replace(table, file_rows=file_rows).noting(*notes))


def _segments(table: Table, rows: Indices) -> Indices:
    """Numbers the stretches that must not be shuffled together, though their times overlap."""
    assert table.times_s is not None
    times = table.times_s[rows]
    starts = np.zeros(len(rows), bool)
    back = np.flatnonzero(np.diff(times) < 0) + 1
    if table.batch_column and len(back):
        batch_starts = table.take(rows).batch_starts
        if batch_starts[back].all():
            # Each batch has a clock of its own, or they are listed out of order.
            batches = np.cumsum(batch_starts) - 1
            ranks = np.argsort(np.argsort(times[batch_starts], kind="stable"))
            return ranks[batches] if table.dated else batches
    if len(back) <= MOST_CLOCK_CHANGES:
        period_s = usual_period_s(times) or 0.0
        starts[[index for index in back.tolist() if _is_set_back(table, rows, index, period_s)]] = True
    elif not table.dated and len(back) < len(rows) / 3:
        starts[back] = True  # The seconds since each batch began.
    return np.cumsum(starts)


def _is_set_back(table: Table, rows: Indices, index: int, period_s: float) -> bool:
    """Whether the clock was set back here: the next times occurred before, with other readings."""
    assert table.times_s is not None
    times = table.times_s[rows]
    if (table.dated and times[index - 1] - times[index] > LONGEST_CLOCK_CHANGE_S) or index + 1 == len(rows):
        return False
    for later in (index, index + 1):
        earlier = np.abs(times[:index] - times[later]).argmin()
        pairs = np.array([column.values[rows[[earlier, later]]] for column in table.columns.values()])
        if abs(times[earlier] - times[later]) > 0.55 * period_s or not (np.abs(np.diff(pairs)) > 0).any():
            return False
    return True


def _one_row_a_time(table: Table) -> Table:
    times = table.times_s
    assert times is not None
    repeats = np.diff(times, prepend=np.nan) == 0
    table = replace(table, period_s=usual_period_s(times))
    if not repeats.any():
        return table
    assert table.file_rows is not None
    starts, groups = np.flatnonzero(~repeats), np.cumsum(~repeats) - 1
    conflicting = np.zeros(len(starts), bool)
    for column in table.columns.values():
        conflicting |= np.fmax.reduceat(column.values, starts) > np.fmin.reduceat(column.values, starts)
    if table.dated and not table.timezone:
        _refuse_repeated_hour(times[starts], conflicting)
    if conflicting.mean() > 0.3:
        return _spread(table, starts, groups)
    merges = repeats & ~conflicting[groups]
    kept = np.flatnonzero(~merges)
    columns = [replace(each, values=np.fmax.reduceat(each.values, kept)) for each in table.columns.values()]
    file_rows = np.append(np.cumsum(~merges) - 1, -1)[table.file_rows]
    notes = {
        "Merged {:,} rows that repeat the time and readings of another.": merges.sum(),
        "{:,} times come more than once with different readings. All their rows are kept.": conflicting.sum(),
    }
    merged = replace(table.with_columns(columns), times_s=times[kept], file_rows=file_rows)
    return merged.noting(*(note.format(count) for note, count in notes.items() if count))


def _refuse_repeated_hour(times: Floats, conflicting: Mask) -> None:
    start_s = times[conflicting.argmax()]
    hour = times // 3600 == start_s // 3600
    around = conflicting[(np.abs(times - start_s) < 86400) & ~hour]
    if hour.sum() > 1 and conflicting[hour].mean() > 0.5 and len(around) and not around.any():
        raise InputError(
            f"the hour from {np.datetime64(int(start_s), 's')} comes twice, with other readings: if summer "
            "time ends there, give --timezone; if not, give --timezone UTC"
        )


def _alternates(values: Floats, count: int) -> bool:
    """Whether each value is far from the one before, and near to the one `count` rows before."""
    near, far = (pd.Series(values).diff(lag).abs().median() for lag in (count, 1))
    return bool(count > 1 and 5 * near < far)


def _spread(table: Table, starts: Indices, groups: Indices) -> Table:
    """Spreads rows that share a time over it, since a spreadsheet may cut times to the minute."""
    times = table.times_s
    assert times is not None and table.file_rows is not None
    resolution_s, counts = table.period_s, np.diff(starts, append=len(times))
    measured = [each for each in table.columns.values() if not each.categories and np.nansum(each.values)]
    mixed = [column.name for column in measured if _alternates(column.values, int(np.median(counts)))]
    if 2 * len(mixed) > len(measured):
        raise InputError(
            f"column {mixed[0]!r} jumps between separate levels as its times repeat, so it mixes several "
            "series: name them with --tag-column and --value-column, or keep the rows with --time none"
        )
    # Rows that had to be sorted together, or differ in a label, are from different lines or vessels.
    was_sorted = len(set(np.sign(np.diff(table.file_rows[table.file_rows >= 0])))) > 1
    labels = (np.diff(column.values) != 0 for column in table.columns.values() if column.categories)
    if resolution_s not in (1, 60) or was_sorted or any(changes.mean() > 0.9 for changes in labels):
        return replace(table, period_s=None).noting(
            "Many rows share their time, so they are taken as evenly spaced."
        )
    slots = np.maximum(counts, int(np.median(counts)))
    # The log may begin in mid-minute, so its first rows go to the end of that minute.
    indices = np.arange(len(times)) - starts[groups] + (groups == 0) * (slots[0] - counts[0])
    times = times + resolution_s * indices / slots[groups]
    note = f"Rows that share a {'minute' if resolution_s == 60 else 'second'} are spread evenly over it."
    return replace(table, times_s=times, period_s=usual_period_s(times)).noting(note)


def names_batches(name: str, options: ReadOptions) -> bool:
    return name == options.batch if options.batch else bool(BATCH_NAME.fullmatch(name))


def by_shared_columns(tables: Sequence[Table]) -> list[list[Table]]:
    """Tables that share a column continue each other."""
    found: list[list[Table]] = []
    group_of: dict[str, list[Table]] = {}
    for table in tables:
        names = [name for name in table.columns if name != table.batch_column]
        group = next((group_of[name] for name in names if name in group_of), None)
        if group is None:
            found.append(group := [])
        group.append(table)
        group_of |= dict.fromkeys(names, group)
    return found


def joined(tables: Sequence[Table]) -> Table:
    if len({table.timezone is None for table in tables if table.dated}) > 1:
        raise InputError(
            "only some files name the zone of their times: give that of the rest with --timezone"
        )
    if len({table.dated for table in tables if table.times_s is not None}) > 1:
        raise InputError("some files have dates, and others only count time, so they cannot be put together")
    return beside([tidied(in_time_order(stacked(group))) for group in by_shared_columns(tables)])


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
    # With no times, a file need not continue the one before, so there is a break between them.
    numbers, file_rows, start = [], [], 0
    for index, table in enumerate(tables):
        every = np.arange(len(table))
        numbers.append((every if table.row_numbers is None else table.row_numbers) + start + index * BREAK)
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
        if table.times_s is None and not set(table.columns) <= set(whole.columns):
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
    every = np.concatenate(all_times)
    unmatched = np.unique(every[_rows_of(every, starts, period_s) < 0])
    if len(unmatched):
        more = _scans(unmatched, period_s)
        order = np.argsort(np.r_[starts, more[0]])
        starts, labels = np.r_[starts, more[0]][order], np.r_[labels, more[1]][order]
    check_size(len(starts) * sum(len(table.columns) for table in tables))
    columns, replaced = {}, 0
    for table, times in zip(tables, all_times, strict=True):
        rows = _rows_of(times, starts, period_s)
        for name, column in table.columns.items():
            columns[name] = _placed(column, np.arange(len(table)), rows, len(starts))
            replaced += np.isfinite(column.values).sum() - np.isfinite(columns[name].values).sum()
    notes = [note for table in tables for note in table.notes][:6]
    notes += [f"{replaced:,} readings gave way to a later one of their tag in the same row."] * bool(replaced)
    batches = next(filter(None, (table.batch_column for table in tables)), None)
    whole = replace(max(tables, key=len), columns=columns, times_s=labels, period_s=usual_period_s(labels))
    return replace(whole, aligned=True, notes=tuple(notes), file_rows=None, batch_column=batches)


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
    tags = [each.values for each in table.columns.values() if each.name != table.batch_column]
    if any(np.isfinite(values).all() for values in tags):
        return table
    known = list(map(np.isfinite, tags))
    fullest = max(known, key=np.count_nonzero)
    scans = times[fullest]
    if (period_s := usual_period_s(scans)) is None:
        return table
    others = times[np.logical_or.reduce(known) & ~fullest]
    after = np.clip(np.searchsorted(scans, others), 1, len(scans) - 1)
    # A row between two consecutive scans has a time of its own: it is no scan with a missing reading.
    between = (scans[after] - scans[after - 1] < 1.5 * period_s) & (others > scans[0]) & (others < scans[-1])
    if between.sum() <= 0.3 * len(others):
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
    file_rows = np.append(rows, -1)[table.file_rows]
    return replace(whole, file_rows=file_rows, notes=(*table.notes, note, *whole.notes))
