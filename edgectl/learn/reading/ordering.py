"""Putting rows into time order, with one row for each time."""

from dataclasses import replace

import numpy as np

from edgectl.errors import InputError
from edgectl.learn.table import Indices, Table, usual_period_s
from edgectl.learn.wording import counted

MOST_CLOCK_CHANGES = 50
LONGEST_CLOCK_CHANGE_S = 3700


def in_time_order(table: Table) -> Table:
    """`file_rows` of the result says where each row went."""
    times = table.times_s
    if times is None:
        return table
    rows = np.flatnonzero(np.isfinite(times))
    if not len(rows):
        raise InputError("no row has a time")
    notes = [f"Left out {len(times) - len(rows):,} rows with no time that can be read."] * (
        len(rows) < len(times)
    )
    steps = np.diff(times[rows])
    if (steps < 0).sum() > 9 * (steps > 0).sum():
        rows = rows[::-1]
    eras = _eras(table, rows)
    order = np.lexsort((times[rows], eras))
    if (np.diff(rows[order]) < 0).any():
        notes.append("The rows were not in time order, and are sorted.")
    if eras[-1] and table.batch_column is None:
        hint = (
            " If it is the end of summer time, give --timezone." if table.dated and not table.timezone else ""
        )
        notes.append(
            f"The clock is set back {counted(eras[-1], 'time')}. The rows keep their order, and lags stop "
            f"there.{hint}"
        )
    file_rows = np.full(len(times), -1)
    file_rows[rows[order]] = np.arange(len(rows))
    if not np.array_equal(rows[order], np.arange(len(times))):
        table = table.take(rows[order])
    return _one_row_a_time(replace(table, file_rows=file_rows).noting(*notes))


def _eras(table: Table, rows: Indices) -> Indices:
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
            return (
                np.argsort(np.argsort(times[batch_starts], kind="stable"))[batches]
                if table.dated
                else batches
            )
    if len(back) <= MOST_CLOCK_CHANGES:
        period_s = usual_period_s(times) or 0.0
        starts[[place for place in back.tolist() if _is_set_back(table, rows, place, period_s)]] = True
    elif not table.dated and len(back) < len(rows) / 3:
        starts[back] = True  # The seconds since each batch began.
    return np.cumsum(starts)


def _is_set_back(table: Table, rows: Indices, place: int, period_s: float) -> bool:
    """The times that follow were used before, for other readings."""
    assert table.times_s is not None
    times = table.times_s[rows]
    if (table.dated and times[place - 1] - times[place] > LONGEST_CLOCK_CHANGE_S) or place + 1 == len(rows):
        return False
    for later in (place, place + 1):
        earlier = np.abs(times[:place] - times[later]).argmin()
        pairs = np.array([column.values[rows[[earlier, later]]] for column in table.columns.values()])
        if abs(times[earlier] - times[later]) > 0.55 * period_s or not (np.abs(np.diff(pairs)) > 0).any():
            return False
    return True


def _one_row_a_time(table: Table) -> Table:
    times = table.times_s
    assert times is not None and table.file_rows is not None
    repeats = np.diff(times, prepend=np.nan) == 0
    if not repeats.any():
        return replace(table, period_s=usual_period_s(times))
    starts, groups = np.flatnonzero(~repeats), np.cumsum(~repeats) - 1
    disputed = np.zeros(len(starts), bool)
    for column in table.columns.values():
        disputed |= np.fmax.reduceat(column.values, starts) > np.fmin.reduceat(column.values, starts)
    if disputed.mean() > 0.3:
        return _spread(table, starts, groups)
    merges = repeats & ~disputed[groups]
    kept = np.flatnonzero(~merges)
    columns = [
        replace(column, values=np.fmax.reduceat(column.values, kept)) for column in table.columns.values()
    ]
    file_rows = np.append(np.cumsum(~merges) - 1, -1)[table.file_rows]
    notes = {
        "Merged {:,} rows that repeat the time and readings of another.": merges.sum(),
        "{:,} times come more than once with different readings. All their rows are kept.": disputed.sum(),
    }
    merged = replace(
        table.with_columns(columns), times_s=times[kept], file_rows=file_rows, period_s=usual_period_s(times)
    )
    return merged.noting(*(note.format(count) for note, count in notes.items() if count))


def _spread(table: Table, starts: Indices, groups: Indices) -> Table:
    """A spreadsheet saves times to the minute, whatever the rate of the rows."""
    times = table.times_s
    assert times is not None
    resolution_s = usual_period_s(times)
    # Rows that had to be sorted together, or differ in a label, are from different lines or vessels.
    was_sorted = (
        table.file_rows is not None and len(set(np.sign(np.diff(table.file_rows[table.file_rows >= 0])))) > 1
    )
    labels = (column.values for column in table.columns.values() if column.categories)
    if (
        resolution_s not in (1, 60)
        or was_sorted
        or any(np.mean(np.diff(values) != 0) > 0.9 for values in labels)
    ):
        return table.noting("Many rows share their time, so they are taken as evenly spaced.")
    counts = np.diff(starts, append=len(times))
    slots = np.maximum(counts, int(np.median(counts)))
    # The first minute is the end of one.
    places = np.arange(len(times)) - starts[groups] + (groups == 0) * (slots[0] - counts[0])
    times = times + resolution_s * places / slots[groups]
    note = f"Rows that share a {'minute' if resolution_s == 60 else 'second'} are spread evenly over it."
    return replace(table, times_s=times, period_s=usual_period_s(times)).noting(note)
