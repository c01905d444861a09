"""A sheet with one tag a row: its name, a time and a value."""

import re
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from edgectl.data.cell_parsing import CellKind
from edgectl.data.clock import TIME_NAME, find_clock
from edgectl.data.joining import names_batches
from edgectl.data.options import ReadOptions
from edgectl.data.sheet import Cells, Sheet
from edgectl.data.source import MAX_COLUMNS
from edgectl.data.table import Column, Floats, Indices, Mask, Table
from edgectl.data.type_inference import TypeInference
from edgectl.data.validity import good_rows, is_validity_name, validity_note
from edgectl.errors import InputError
from edgectl.wording import listed

TAG_NAME = re.compile(
    r"(?i)_?(var(iable)?|tag|signal|point|item|sensor|parameter|channel|metric|field)?[ _]?(name|id|path)?|"
    r"tag[ _]?index|位号|(变量|测点|标签|参数|点)(名称?)?"
)
VALUE_NAME = re.compile(
    r"(?i)_?(var|tag|real|float|int|num(eric)?)?[ _]?(value|val)|reading|result|wert|(数|测量|变量|当前)?值"
)
BOOKKEEPING_NAME = re.compile(r"(?i)time|id$|index|flag|quality|^vvalue$|milli|^ms|^no\.?$|序号")
MOST_TYPES = 6  # Of value, each with a column.
UNIT_NAME = re.compile(r"(?i)(eng(ineering)?[ _]?)?units?|uom|einheit|单位")


def tag_and_values(sheet: Sheet, options: ReadOptions) -> tuple[Cells, list[Cells]] | None:
    """The columns of a file with one tag a row, or None if it is not one."""
    if options.tag_column == "none":
        return None
    columns = [cells for cells in sheet.columns.values() if cells.kind not in (CellKind.DATE, CellKind.CLOCK)]
    named = [cells for cells in columns if TAG_NAME.fullmatch(cells.name) and _repeats(cells)]
    tags = [sheet.named(options.tag_column)] if options.tag_column else sorted(named, key=_has_no_text)
    named = [cells for cells in columns if VALUE_NAME.fullmatch(cells.name)]
    values = [sheet.named(options.value_column)] if options.value_column else named
    is_given = options.tag_column or options.value_column
    if is_given and not (tags and values):
        raise InputError("a file with one tag a row needs both --tag-column and --value-column")
    measured = [cells for cells in columns if _is_measured(cells) and cells not in tags]
    if not (values or 0 < len(measured) <= MOST_TYPES):
        return None
    per_type = _per_type(max(values or measured, key=lambda cells: cells.filled.sum()), columns)
    more = len(set(measured) - set(per_type))
    clock = find_clock(sheet, options, tagged=True) if more <= bool(tags and values) else None
    if is_given or (tags and values and clock):
        return tags[0], per_type
    # Whatever the names are, there may be one measurement, and a label that splits it into series.
    labels = (cells for cells in columns if cells.kind is CellKind.TEXT or cells in tags)
    return next(((each, per_type) for each in labels if clock and _names_series(each, clock.seconds)), None)


def _names_series(cells: Cells, seconds: Floats) -> bool:
    codes = _codes(_as_labels(cells))
    is_once = pd.DataFrame({0: codes, 1: seconds}).duplicated().mean() < 0.05
    return _repeats(cells) and is_once and _tells_apart(codes, np.zeros_like(codes), seconds)


def _has_no_text(cells: Cells) -> bool:
    return not cells.texts


def _is_measured(cells: Cells) -> bool:
    is_other = is_validity_name(cells.name) or BOOKKEEPING_NAME.search(cells.name)
    return cells.kind is CellKind.NUMBER and not (is_other or TIME_NAME.fullmatch(cells.name))


def _per_type(main: Cells, columns: list[Cells]) -> list[Cells]:
    """Some historians have a column for each type of value, with like names, and fill one in each row."""
    alike = (each for each in columns if each.name[:4] == main.name[:4] or each.name[-2:] == main.name[-2:])
    return [main, *(each for each in alike if each is not main and not (each.filled & main.filled).any())]


def _repeats(cells: Cells) -> bool:
    """Whether it holds names, or numbers that stand for names, and each comes again."""
    numbers = np.unique(cells.numbers[np.isfinite(cells.numbers)])
    return not (numbers % 1).any() and 0 < 2 * (len(cells.texts) + len(numbers)) <= len(cells.numbers) + 1


def by_tag(
    sheet: Sheet, tag_cells: Cells, per_type: list[Cells], inference: TypeInference, notes: list[str]
) -> list[Table]:
    options, tags, values = inference.options, _as_labels(tag_cells), reduce(Cells.merged, per_type)
    clock = find_clock(sheet, options, tagged=True)
    if clock is None:
        raise InputError("a file with one tag a row needs a column of times: name it with --time")
    used = (tags.name, *clock.used, *(cells.name for cells in per_type))
    others = {name: cells for name, cells in sheet.columns.items() if name not in used}
    notes.append(f"The file has one tag a row, with its name in {tags.name} and its value in {values.name}.")
    good = _good_readings(sheet, others, options, notes)
    units = next((others.pop(name) for name in list(others) if _names_units(others[name], tags)), None)
    batches = next((others.pop(name) for name in list(others) if names_batches(name, options)), None)
    # Only columns whose values repeat: a row counter would separate any rows.
    for cells in sorted(filter(_repeats, others.values()), key=_has_no_text):
        if cells.kind in (CellKind.TEXT, CellKind.NUMBER):
            source, levels = _as_labels(cells), values.numbers if cells.texts else None
            if _tells_apart(_codes(source), _codes(tags), clock.seconds, levels):
                notes.append(f"The same tags come from each {source.name}, so that goes before their names.")
                tags = _prefixed(tags, source)
                del others[source.name]
    clock.apply_zone(options.timezone, _codes(tags))
    notes += clock.notes
    if others:
        notes.append(f"Columns that are not used: {listed(list(others))}.")
    rows_by_tag = _rows_by_tag(tags, good & np.isfinite(clock.seconds), notes)
    fullest = max(rows_by_tag, key=lambda name: len(rows_by_tag[name]))
    tables = []
    for name, rows in rows_by_tag.items():
        cells = replace(values.take(rows), name=name, unit=units.text_at(rows[0]) if units else "")
        columns = [inference.column(cells).blanked(~good[rows])]
        if batches and name == fullest:
            columns.append(inference.column(batches.take(rows)))
        tables.append(clock.table(columns, rows))
    return tables


def _as_labels(cells: Cells) -> Column:
    return TypeInference(ReadOptions(categories=(cells.name,)), None).column(cells)


def _codes(labels: Column) -> Indices:
    return np.nan_to_num(labels.values, nan=-1).astype(np.intp)


def _names_units(cells: Cells, tags: Column) -> bool:
    """A "unit" that differs within most tags is a part of the plant, and no unit of measure."""
    if not UNIT_NAME.fullmatch(cells.name):
        return False
    return bool(pd.Series(_as_labels(cells).values).groupby(tags.values).nunique().median() <= 1)


def _tells_apart(sources: Indices, tags: Indices, seconds: Floats, values: Floats | None = None) -> bool:
    """Whether a tag's rows from different sources are series that run at the same time, unlike shifts."""

    def neighbours(*keys: np.ndarray) -> Indices:
        order = np.lexsort((*keys, tags))
        return np.array([order[:-1], order[1:]])[:, np.diff(tags[order]) == 0]

    pairs = neighbours(seconds)
    changes, ties = np.not_equal(*sources[pairs]), np.equal(*seconds[pairs])
    many = 0.3 * np.sum(np.isin(tags[pairs[0]], tags[pairs[0, changes]]) & ~ties)
    # They share their times, or the file lists one after the other though they take turns in time.
    if np.sum(changes & ties) > many or changes.sum() > 3 + 3 * np.not_equal(*sources[neighbours()]).sum():
        return True
    if values is None or changes.sum() <= max(many, 3):
        return False
    # Or the value jumps between their levels.
    across, within = (np.subtract(*values[at]) for at in (pairs[:, changes], neighbours(seconds, sources)))
    return bool(pd.Series(across).abs().mean() > 5 * pd.Series(within).abs().mean())


def _prefixed(tags: Column, source: Column) -> Column:
    pairs, codes = np.unique([_codes(source), _codes(tags)], axis=1, return_inverse=True)
    sources, names = (*source.categories, ""), (*tags.categories, "")
    labels = [names[tag] and f"{sources[index]} {names[tag]}".strip() for index, tag in pairs.T]
    # A tag that is only called "value" adds nothing to the name.
    joined = Column.of_labels(tags.name, [label.removesuffix(" value") for label in labels])
    return replace(joined, values=joined.values[codes])


def _rows_by_tag(tags: Column, good: Mask, notes: list[str]) -> dict[str, Indices]:
    """For the tags that have a good reading, in the order of their first rows."""
    if len(tags.categories) > MAX_COLUMNS:
        raise InputError(f"column {tags.name!r} names more than {MAX_COLUMNS:,} tags")
    codes = _codes(tags)
    order = np.argsort(codes, kind="stable")
    untagged, *groups = np.split(order, np.searchsorted(codes[order], np.arange(len(tags.categories))))
    found = dict(sorted(zip(tags.categories, groups, strict=True), key=lambda pair: pair[1][0]))
    # WinCC writes $RT_OFF$ and the like into the log when it stops.
    usable = {tag: rows for tag, rows in found.items() if good[rows].any() and not re.match(r"\$\w+\$$", tag)}
    if not usable:
        raise InputError("none of its readings is marked as good: name the marks that mean good with --good")
    if never_good := [name for name in found if name not in usable]:
        notes.append(f"Left out tags with no good reading: {listed(never_good)}.")
    if len(untagged):
        notes.append(f"Skipped {len(untagged):,} rows with no tag.")
    return usable


def _good_readings(sheet: Sheet, others: dict[str, Cells], options: ReadOptions, notes: list[str]) -> Mask:
    """Of several validity columns, one whose marks are not known is passed over."""
    good = np.ones(np.count_nonzero(~sheet.empty_rows), bool)
    if options.validity == "none":
        return good
    names = [sheet.named(options.validity).name] if options.validity else [*filter(is_validity_name, others)]
    failures = []
    for name in names:
        try:
            marked = good_rows(sheet.columns[name], options.good, sure=True)
        except InputError as failure:
            failures.append(failure)
            continue
        assert marked is not None
        others.pop(name, None)
        good &= marked
        notes.append(validity_note(name, marked))
    if failures and len(failures) == len(names):
        raise failures[0]
    return good
