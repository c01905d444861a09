"""A sheet as tables in file order: with a column for each tag, a time column for each, or one tag a row."""

import re
from dataclasses import replace

import numpy as np

from edgectl.errors import InputError
from edgectl.learn.read_options import ReadOptions
from edgectl.learn.reading.cells import Cells, Sheet
from edgectl.learn.reading.clock import TIME_NAME, Clock, find_clock
from edgectl.learn.reading.columns import Typist
from edgectl.learn.reading.heading import Kind
from edgectl.learn.reading.source import MAX_COLUMNS
from edgectl.learn.reading.validity import SURE_NAME, good_rows, is_validity_name, owner_of
from edgectl.learn.table import Column, Mask, Table, counted, listed

TAG_NAME = re.compile(
    r"(?i)_?(var(iable)?|tag|signal|point|item|sensor|parameter|channel|metric|field)?[ _]?(name|id|path)?|"
    r"位号|(变量|测点|标签|参数|点)(名称?)?"
)
VALUE_NAME = re.compile(
    r"(?i)_?(var|tag|real|float|num(eric)?)?[ _]?(value|val)|reading|result|wert|(数|测量|变量|当前)?值"
)
BOOKKEEPING_NAME = re.compile(r"(?i)time|id$|index|flag|milli|^ms|^no\.?$|序号")
UNIT_NAME = re.compile(r"(?i)(eng(ineering)?[ _]?)?units?|uom|einheit|单位")


def tables_of(sheet: Sheet, options: ReadOptions) -> tuple[list[Table], list[str]]:
    """One table for each set of columns that share their times, and the notes on all."""
    typist = Typist(options, sheet.mark)
    notes = list(sheet.notes)
    if roles := _tag_and_value(sheet, options):
        tables = _by_tag(sheet, *roles, typist, notes)
    else:
        tables = [_by_column(part, typist, notes) for part in _side_by_side(sheet, options)]
    return tables, notes + typist.notes()


def _table(columns: list[Column], clock: Clock | None) -> Table:
    if not columns:
        raise InputError("it has no columns but the time")
    named = {column.name: column for column in columns}
    if clock is None:
        return Table(named)
    return Table(named, clock.seconds, clock.dated, clock.timezone, time_name=clock.name)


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


def _by_column(sheet: Sheet, typist: Typist, notes: list[str]) -> Table:
    clock = find_clock(sheet, typist.options)
    cells = {name: each for name, each in sheet.columns.items() if not clock or name not in clock.used}
    notes += clock.notes if clock else []
    bad: dict[str, Mask] = {}
    for name, owners, good in _validities(cells, sheet, typist.options):
        del cells[name]
        bad |= {owner: bad.get(owner, False) | ~good for owner in owners}
        notes += _validity_note(name, good)
    columns = [typist.column(each) for each in cells.values()]
    return _table(
        [_blanked(column, bad[column.name]) if column.name in bad else column for column in columns], clock
    )


def _validity_note(name: str, good: Mask) -> list[str]:
    if good.all():
        return [f"Column {name} marks every row as good."]
    return [f"Column {name} marks {counted((~good).sum(), 'row')} as not good, taken as missing."]


def _blanked(column: Column, rows: Mask) -> Column:
    return replace(column, values=np.where(rows, np.nan, column.values))


def _validities(
    cells: dict[str, Cells], sheet: Sheet, options: ReadOptions
) -> list[tuple[str, list[str], Mask]]:
    """Each validity column, the columns that it is about, and where they are good."""
    if options.validity == "none":
        return []
    given = options.validity and sheet.named(options.validity).name
    found = []
    for name, each in cells.items():
        owner = owner_of(name, cells)
        if name in options.categories or not (
            owner or name == given or (not given and is_validity_name(name))
        ):
            continue
        good = good_rows(
            each, options.good, name == given or bool(SURE_NAME.fullmatch(name) or (owner and options.good))
        )
        if good is not None:
            found.append((name, [owner] if owner else list(cells), good))
    return found


def _tag_and_value(sheet: Sheet, options: ReadOptions) -> tuple[Cells, Cells] | None:
    """The two columns of a file with one tag a row, or None if it is not one."""
    if options.tag_column == "none":
        return None
    columns = [cells for cells in sheet.columns.values() if cells.kind not in (Kind.DATE, Kind.CLOCK)]
    tags = [cells for cells in columns if TAG_NAME.fullmatch(cells.name) and _repeats(cells)]
    values = [cells for cells in columns if VALUE_NAME.fullmatch(cells.name)]
    if len(sheet.columns) == 3 and len(columns) == 2 and not (tags and values) and _shares_times(sheet):
        tags, values = (
            [cells for cells in columns if cells.kind is kind] for kind in (Kind.TEXT, Kind.NUMBER)
        )
    tags = (
        [sheet.named(options.tag_column)]
        if options.tag_column
        else sorted(tags, key=lambda cells: not cells.texts)
    )
    values = [sheet.named(options.value_column)] if options.value_column else values
    if options.tag_column or options.value_column:
        if not tags or not values:
            raise InputError("a file with one tag a row needs both --tag-column and --value-column")
        return tags[0], values[0]
    names = [cells.name for cells in columns if cells.kind is Kind.NUMBER]
    measurements = [
        name for name in names if not is_validity_name(name) and not BOOKKEEPING_NAME.search(name)
    ]
    has_time = len(columns) < len(sheet.columns) or options.time or any(map(TIME_NAME.fullmatch, names))
    return (tags[0], values[0]) if tags and values and has_time and len(measurements) <= 2 else None


def _repeats(cells: Cells) -> bool:
    """Whether it holds names, or numbers that stand for names, and each comes again."""
    numbers = np.unique(cells.numbers[np.isfinite(cells.numbers)])
    return not (numbers % 1).any() and 0 < 2 * (len(cells.texts) + len(numbers)) <= len(cells.numbers) + 1


def _shares_times(sheet: Sheet) -> bool:
    """Whether each time comes once for each label, as it does with one tag a row."""
    counts = {cells.kind: len(cells.texts) for cells in sheet.columns.values()}
    rows = len(next(iter(sheet.columns.values())).numbers)
    return (
        counts.get(Kind.TEXT, 0) > 1
        and 0.8 * counts.get(Kind.DATE, 0) * counts[Kind.TEXT]
        <= rows
        <= counts.get(Kind.DATE, 0) * counts[Kind.TEXT]
    )


def _by_tag(
    sheet: Sheet, tag_cells: Cells, value_cells: Cells, typist: Typist, notes: list[str]
) -> list[Table]:
    options = typist.options
    tags = Typist(ReadOptions(categories=(tag_cells.name,)), None).column(tag_cells)
    codes = np.nan_to_num(tags.values, nan=-1).astype(np.intp)
    clock = find_clock(sheet, options, codes)
    if clock is None:
        raise InputError("a file with one tag a row needs a column of times: name it with --time")
    if len(tags.categories) > MAX_COLUMNS:
        raise InputError(f"column {tags.name!r} names more than {MAX_COLUMNS:,} tags")
    others = {
        name: cells
        for name, cells in sheet.columns.items()
        if name not in (tags.name, value_cells.name, *clock.used)
    }
    notes += [
        *clock.notes,
        f"The file has one tag a row, with its name in {tags.name} and its value in {value_cells.name}.",
    ]
    good = _good_readings(sheet, others, options, notes)
    units = next((others.pop(name) for name in list(others) if UNIT_NAME.fullmatch(name)), None)
    if others:
        notes.append(f"Columns that are not used: {listed(list(others))}.")
    order = np.argsort(codes, kind="stable")
    untagged, *by_tag = np.split(order, np.searchsorted(codes[order], np.arange(len(tags.categories))))
    tables, never_good = [], []
    for name, rows in sorted(zip(tags.categories, by_tag, strict=True), key=lambda pair: pair[1][0]):
        # WinCC writes $RT_OFF$ and the like into the log when it stops.
        if not good[rows].any() or re.fullmatch(r"\$\w+\$", name):
            never_good.append(name)
            continue
        cells = replace(value_cells.take(rows), name=name, unit=units.text_at(rows[0]) if units else "")
        tables.append(
            _table([_blanked(typist.column(cells), ~good[rows])], replace(clock, seconds=clock.seconds[rows]))
        )
    notes += [f"Left out tags with no good reading: {listed(never_good)}."] * bool(never_good)
    notes += [f"Skipped {len(untagged):,} rows with no tag."] * bool(len(untagged))
    if not tables:
        raise InputError("none of its readings is marked as good: name the marks that mean good with --good")
    return tables


def _good_readings(sheet: Sheet, others: dict[str, Cells], options: ReadOptions, notes: list[str]) -> Mask:
    good = np.ones(len(next(iter(sheet.columns.values())).numbers), bool)
    if options.validity != "none":
        for name in (
            [sheet.named(options.validity).name]
            if options.validity
            else list(filter(is_validity_name, others))
        ):
            good &= good_rows(others.pop(name, sheet.columns[name]), options.good, sure=True)
            notes += _validity_note(name, good)
    return good
