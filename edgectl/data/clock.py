"""Which of a sheet's columns tell the time, and the time of each row."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd

from edgectl.data.cell_parsing import DAY_S, CellKind, parse_stamps, to_utc
from edgectl.data.options import ReadOptions
from edgectl.data.sheet import Cells, Sheet
from edgectl.data.table import Column, Floats, Indices, Mask, Table
from edgectl.data.type_inference import TypeInference
from edgectl.errors import InputError
from edgectl.wording import counted

TIME_NAME = re.compile(
    r"_?(t|(?i:(elapsed[ _]?)?time|t(ime)?[ _]?stamp|date[ _]?time|date|ts|clock|epoch|unix[ _]?time|"
    r"zeit(stempel)?|datum|elapsed|时间戳?|时刻|日期(时间)?))"
    r"(?i:[ _/(\[（]*(?P<unit>ms|s|secs?|seconds|min|minutes|h|hrs?|hours|d|days|utc)[)\]）]?)?|"
    r"(?i:(?P<bare>seconds|minutes|hours))"
)
# Columns for the fraction of a second, by what they count to.
FRACTION_NAMES = {
    1e3: "ms|msec|milli(tm|s|sec(ond)?s?)|毫秒",
    1e6: "usec|microsec(ond)?s?",
    1e9: "ns|nsec|nano(s|_offset|sec(ond)?s?)",
}
PART_NAMES = {"年": "year", "月": "month", "日": "day", "时": "hour", "分": "minute", "秒": "second"}
UNITS_S = {"ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": DAY_S}
SPREADSHEET_EPOCH_DAYS = 25569


@dataclass
class TimeColumn:
    name: str
    seconds: Floats  # NaN where a row has no time.
    dated: bool
    used: list[str]  # The columns that it stands for.
    notes: list[str] = field(default_factory=list)
    is_utc: Mask | bool = False  # Where the time named its zone.
    timezone: str | None = None

    def apply_zone(self, zone: str | None, series: Indices | int = 0) -> None:
        """`series` numbers each row's tag, in a file with one tag a row."""
        local = np.isfinite(self.seconds) & np.logical_not(self.is_utc)
        if not self.dated or not (zone or np.any(self.is_utc)):
            return
        self.timezone = zone or "UTC"
        if zone:
            self.seconds[local] = to_utc(self.seconds[local], zone, (series * np.ones_like(local))[local])
        elif local.any():
            raise InputError(f"only some times in {self.name!r} have a zone: give --timezone for the rest")
        if lost := np.isnan(self.seconds[local]).sum():
            self.notes.append(f"{counted(lost, 'row')} may be in either hour at the end of summer time.")

    def table(self, columns: list[Column], rows: Indices | slice = slice(None)) -> Table:
        named = {column.name: column for column in columns}
        return Table(named, self.seconds[rows], self.dated, self.timezone, time_name=self.name)


def find_clock(sheet: Sheet, options: ReadOptions, tagged: bool = False) -> TimeColumn | None:
    """`tagged` is true for a file with one tag a row. The times are still as written."""
    clock = None if options.time == "none" else _chosen(sheet, options, tagged)
    if clock and clock.dated:
        _add_fraction(clock, sheet.columns.values())
    return clock


def _chosen(sheet: Sheet, options: ReadOptions, tagged: bool) -> TimeColumn | None:
    columns = list(sheet.columns.values())
    written = [each for each in columns if each.kind in (CellKind.DATE, CellKind.CLOCK) and each.filled.any()]
    if options.time:
        chosen = sheet.named(options.time)
    elif written:
        chosen = max(written, key=_merit)
    else:
        named = (_counted(each, sheet, options, tagged) for each in columns if TIME_NAME.fullmatch(each.name))
        return next(filter(None, named), None) or _from_parts(columns)
    if chosen in written:
        return _written(chosen, columns, options)
    return _counted(chosen, sheet, options, tagged)


def _merit(cells: Cells) -> tuple[bool, ...]:
    is_named = bool(TIME_NAME.fullmatch(cells.name))
    return cells.kind is CellKind.DATE, is_named, cells.filled.mean() > 0.9, len(cells.texts) > 1


def _written(chosen: Cells, columns: list[Cells], options: ReadOptions) -> TimeColumn:
    if not chosen.texts:
        return TimeColumn(chosen.name, chosen.numbers.copy(), True, [chosen.name], is_utc=chosen.is_utc)
    stamps, dated = parse_stamps(chosen.texts, options.date_order), chosen.kind is CellKind.DATE
    clock = TimeColumn(chosen.name, chosen.by_row(stamps.seconds), dated, [chosen.name])
    clock.is_utc = chosen.by_row(stamps.zoned) == 1
    if clock.dated:
        _add_time_of_day(clock, columns)
    else:
        known = np.isfinite(clock.seconds)
        clock.seconds[known] = np.unwrap(clock.seconds[known], period=DAY_S)
    filled = chosen.filled
    unread = np.flatnonzero(filled & np.isnan(clock.seconds))
    if len(unread) > max(2, 0.1 * filled.sum()) or len(unread) == filled.sum():
        raise InputError(
            f"{chosen.text_at(unread[0])!r} in column {chosen.name!r} is not a time that can be read, nor "
            f"are {len(unread) - 1:,} more: check --date-order, or name another column or none with --time"
        )
    return clock


def _add_time_of_day(clock: TimeColumn, columns: list[Cells]) -> None:
    """A column of dates takes the time of day from another."""
    hours = next((cells for cells in columns if cells.kind is CellKind.CLOCK and cells.texts), None)
    if hours and not np.nansum(clock.seconds % DAY_S):
        of_day = hours.by_row(parse_stamps(hours.texts, None).seconds)
        clock.seconds = _filled_dates(clock.seconds, of_day) + of_day
        clock.used.append(hours.name)
        clock.name = hours.name


def _add_fraction(clock: TimeColumn, columns: Iterable[Cells]) -> None:
    """Its name may follow that of the time. Any other, such as cycle_time_ms, is a measurement."""
    for cells, (whole, name) in product(columns, FRACTION_NAMES.items()):
        is_named = re.fullmatch(f"(?i)({re.escape(clock.name)}|time(stamp)?)?[ _]?({name})", cells.name)
        if is_named and ((cells.numbers >= 0) & (cells.numbers < whole)).all():
            clock.seconds = np.floor(clock.seconds) + cells.numbers / whole
            clock.used.append(cells.name)


def _filled_dates(dates_s: Floats, of_day_s: Floats) -> Floats:
    """A shift's sheet gives the date on its first row only, and may run on through midnight."""
    latest = np.maximum.accumulate(np.where(np.isfinite(dates_s), np.arange(len(dates_s)), 0))
    midnights = np.cumsum(pd.Series(of_day_s).ffill().diff().to_numpy() < -DAY_S / 2)
    return dates_s[latest] + DAY_S * (midnights - midnights[latest])


def _from_parts(columns: list[Cells]) -> TimeColumn | None:
    """Columns of years, months, days and so on, provided that together they run forward."""
    named = {PART_NAMES.get(cells.name, cells.name.lower()): cells for cells in columns}
    parts = {part: named[part] for part in PART_NAMES.values() if part in named}
    if not {"year", "month", "day"} <= set(parts):
        return None
    moments = pd.to_datetime({part: cells.numbers for part, cells in parts.items()}, errors="coerce")
    seconds = (moments - pd.Timestamp(0)).dt.total_seconds().to_numpy(copy=True)
    if (np.diff(seconds) > 0).sum() < 0.9 * (len(seconds) - 1) or np.isnan(seconds).all():
        return None
    used = [cells.name for cells in parts.values()]
    return TimeColumn("time", seconds, True, used, [f"Columns {', '.join(used)} are read as the time."])


def _counted(cells: Cells, sheet: Sheet, options: ReadOptions, tagged: bool) -> TimeColumn | None:
    """A column of numbers. Unless --time names it, it must keep rising or falling, unlike a drying time."""
    column = TypeInference(options, sheet.mark).column(cells)
    known = column.values[np.isfinite(column.values)]
    if column.categories or len(known) < max(2, 0.5 * len(column.values)):
        if options.time:
            raise InputError(f"--time: column {cells.name!r} holds neither times nor numbers")
        return None
    if dated := _as_dates(known, column.values, cells.name, options):
        notes = [f"Column {cells.name} is read as {dated[1]}."]
        return TimeColumn(cells.name, dated[0], True, [cells.name], notes, "1970" in dated[1])
    steps = np.diff(known)
    if not options.time and not tagged and max(np.mean(steps > 0), np.mean(steps < 0)) < 0.9:
        return None
    unit = options.time_unit or _unit_in_name(cells)
    notes = [f"Column {cells.name} is taken to count seconds. If it does not, give --time-unit."] * (not unit)
    return TimeColumn(cells.name, column.values * UNITS_S[unit or "s"], False, [cells.name], notes=notes)


def _unit_in_name(cells: Cells) -> str | None:
    match = TIME_NAME.fullmatch(cells.name)
    written = ((match and (match["unit"] or match["bare"])) or cells.unit).lower()
    return next((unit for unit in UNITS_S if written.startswith(unit)), None)


def _as_dates(known: Floats, values: Floats, name: str, options: ReadOptions) -> tuple[Floats, str] | None:
    low, high = known.min(), known.max()
    match = TIME_NAME.fullmatch(name)
    in_days = not options.time_unit and not (match and match["unit"]) and 32874 <= low <= high <= 62000
    # Seconds from 32,874 on step by whole numbers or round fractions; days step by 1/86400.
    is_date = bool(re.search("(?i)dat|日期", name)) or (
        high - low < len(known) / 2 and (np.round(known, 3) != known).any()
    )
    if options.time_unit == "excel" or (in_days and is_date):
        seconds = (values - SPREADSHEET_EPOCH_DAYS) * DAY_S
        whole = np.nanmax(np.abs(seconds - np.round(seconds))) < 0.05
        return np.round(seconds, 0 if whole else 3), "a spreadsheet's day numbers"
    for digits in (8, 12, 14):
        if 19700101 <= low / 10 ** (digits - 8) <= high / 10 ** (digits - 8) < 21000101:
            texts = (f"{value:.0f}".ljust(14, "0") for value in values.tolist())
            seconds = parse_stamps([f"{text[:8]}T{text[8:]}" for text in texts], None).seconds
            if np.isfinite(seconds).sum() == len(known):
                return seconds, "dates without separators"
    for unit, per_second in {"": 1, "milli": 1e3, "micro": 1e6, "nano": 1e9}.items():
        if 6e8 < low / per_second <= high / per_second < 4e9:
            return values / per_second, f"{unit}seconds since 1970"
    return None
