"""Cell parsing: a text as a number, a date and time, or a historian's word for no reading.

numpy parses ISO times. pandas cannot read Chinese or German dates, and it swaps day and month without a word
where the stated order does not fit, so other forms are parsed here.
"""

import re
import unicodedata
from datetime import date
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgectl.csv_text import plain_digits
from edgectl.data.table import Floats, Indices
from edgectl.errors import InputError

# No reading, in any kind of column.
NOTHING = re.compile(r"(?i)[-–—?*#/.]+|[-+]?(nan|inf|infinity|∞)|n/a|n\.a\.?|null|\\N|<na>|nat|#[\w/]+[!?]?")
# No reading, in a column of numbers. Elsewhere "Bad" may be a grade.
STATUS = re.compile(
    r"(?i)na|none|nil|n\.?d\.?|-?1\.#\w+|(bad|err|fault|fail|invalid|uncertain|unknown|missing|offline|shutdown|"
    r"i/o|comm|no[ _-]?(data|value|sample|result|good)|not conn|pt created|scan off|intf|calc fail|configure|"
    r"over ?(range|flow)|under ?range|out of|time[ d]*out|arc off|unit down|\[-\d+\]).{0,40}|"
    r".{0,6}(无效|坏|故障|超时|中断|错误|缺失|无数据|离线|异常).{0,6}|无|空"
)
TRUTH = {"true": 1.0, "false": 0.0, "wahr": 1.0, "falsch": 0.0}

CLOCK = r"(?:上午|下午)?\s*\d{1,4}\s?[:时]\d\d?"
_DATE = (
    r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(\d{4}|\d\d)|\d{2,4}年\d\d?月\d\d?日?|\d{8}(?=[T ]\d)|"
    r"(\w{2,9},? )?(\d\d?\.?[- /]?[^\W\d_]{3,9}\.?[- /]?|[^\W\d_]{3,9}\.?[- ]\d\d?,?[- ])(\d{4}|\d\d)"
)
DATE = re.compile(rf"(?:{_DATE})(?=$|[ T_,:]|[上下]午|(?<=日))")
MONTH = re.compile(r"(?i)jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz]")

# These may stand right against a number. Other letters there make a label, such as 304L.
_SURE_UNIT = r"[%‰]|°\w{0,2}|(?i:m?bar|[km]?pa|psi|kg|[cm]m|rpm|ma|kw|hz|ppm|(kg|t|l|m3?)/(h|min|s))"
_NUMBER = re.compile(
    r"(?P<open>\()?(?P<sign>[-+])? ?(?P<digits>\d[\d.,' ]{0,40}|[.,]\d{1,40})(?<![ '])"
    r"(?P<exponent>[eEdD][-+]?\d{1,3})?"
    rf"(?P<minus>-)?(?(open)\))(?: ?(?P<sure_unit>{_SURE_UNIT})| (?P<unit>[^\W\d][\w/]{{0,7}}))?"
)

DAY_S = 86400.0
EPOCH = date(1970, 1, 1)
ISO_START = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(?P<zone>Z?)")
STAMP_BYTES = "S36"  # Longer than any such time.
TIME_OF_DAY = re.compile(
    r"(?i)[ T_,:]*(?:(?P<half>上午|下午)? ?(?P<hour>\d{1,4}?)(?:[:.时]|(?=\d{4}\b|\d{4}Z))(?P<minute>\d\d?)"
    r"(?:[:.分]?(?P<second>\d\d?)(?:[.,:](?P<fraction>\d+))?)?[秒分]? ?(?:(?P<noon>[ap])\.? ?m\.?)?)? ?"
    r"(?P<zone>(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?)"
)
MONTHS = {"mär": "mar", "mai": "may", "okt": "oct", "dez": "dec"}
MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class Number(NamedTuple):
    """What a text means with each decimal mark. "1,234" has two meanings, "12,5" one, "12" the same twice."""

    meanings: dict[str, float]
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.meanings.values())) > 1

    @property
    def proven_mark(self) -> str | None:
        return next(iter(self.meanings)) if len(self.meanings) == 1 else None


def plain(text: str) -> str:
    """Full-width forms, no-break spaces and typographic signs as ASCII."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-").replace("’", "'")
    return text.strip()


def number_in(text: str) -> Number | None:
    # An apostrophe or ="..." is how a spreadsheet is told to keep a number as it is.
    match = _NUMBER.fullmatch(plain(text).lstrip("'=").strip('"'))
    if match is None:
        return None
    sign = "-" if match["open"] or match["minus"] or match["sign"] == "-" else ""
    digits, exponent = match["digits"], (match["exponent"] or "e0")[1:]
    readings = plain_digits(digits) if digits.isascii() else {}
    meanings = {mark: float(f"{sign}{number}e{exponent}") for mark, number in readings.items()}
    return Number(meanings, match["sure_unit"] or match["unit"] or "") if meanings else None


def ambiguous_number(text: str, number: Number) -> InputError:
    point, comma = number.meanings["."], number.meanings[","]
    return InputError(
        f"{text!r} is ambiguous: give --decimal point for {point:g}, or --decimal comma for {comma:g}"
    )


def is_date(text: str) -> bool:
    match = DATE.match(plain(text)[:80])
    return bool(match and (not re.search("[A-Za-z]", match[0]) or MONTH.search(match[0])))


def is_clock(text: str) -> bool:
    return bool(re.fullmatch(rf"(?i){CLOCK}([:分]\d\d?([.,:]\d+)?)?[秒分]? ?([ap]m)?", plain(text)))


def is_status(text: str) -> bool:
    return bool(NOTHING.fullmatch(text) or STATUS.fullmatch(text))


class CellKind(IntEnum):  # A plain Enum is slow to count.
    EMPTY, NUMBER, STATUS, DATE, CLOCK, TEXT = range(6)


@lru_cache(maxsize=4096)
def kind_of(cell: str) -> CellKind:
    if not cell:
        return CellKind.EMPTY
    if cell.removeprefix("-").replace(".", "", 1).isdecimal() or number_in(cell):
        return CellKind.NUMBER
    if is_date(cell):
        return CellKind.DATE
    return CellKind.CLOCK if is_clock(cell) else CellKind.STATUS if is_status(cell) else CellKind.TEXT


class Stamps(NamedTuple):
    seconds: Floats  # NaN where a text is no time.
    zoned: np.ndarray  # True where the text named its zone, and `seconds` is UTC.


def parse_stamps(texts: list[str], order: str | None) -> Stamps:
    """A time of day with no date counts from midnight."""
    if ISO_START.match(texts[0]) and (
        quick := iso_stamps(np.array(list(map(str.encode, texts)), STAMP_BYTES))
    ):
        return quick
    days, clocks = zip(*map(_date_and_clock, texts), strict=True)
    day_codes, day_texts = pd.factorize(np.array(days, object))
    clock_codes, clock_texts = pd.factorize(np.array(clocks, object))
    of_day, zoned = np.array([_seconds_of_day(text) for text in clock_texts]).T[:, clock_codes]
    written = list(day_texts)
    readings = {name: _days(written, name)[day_codes] * DAY_S + of_day for name in _orders(written, order)}
    return Stamps(_likeliest(readings, texts, of_day), zoned == 1)


def iso_stamps(cells: np.ndarray) -> Stamps | None:
    """The usual case, at the speed of C: bytes that are all ISO times of one form."""
    match = ISO_START.fullmatch(cells[0].decode(errors="replace")) if len(cells) else None
    if match is None:
        return None
    # numpy would also take a zone's offset, a date alone or "now", so all must be as long and end alike.
    last, beyond = cells[:, None].view(np.uint8)[:, match.end() - 1 : match.end() + 1].T
    if beyond.any() or not last.all() or ((last == ord("Z")) != bool(match["zone"])).any():
        return None
    try:
        moments = cells.astype(f"S{match.start('zone')}").astype("M8[us]")
    except ValueError:
        return None
    return Stamps(moments.view(np.int64) / 1e6, np.full(len(cells), bool(match["zone"])))


def _date_and_clock(text: str) -> tuple[str, str]:
    text = plain(text)
    match = DATE.match(text)
    return (match[0], text[match.end() :]) if match else ("", text or "?")


def _seconds_of_day(text: str) -> tuple[float, bool]:
    match = TIME_OF_DAY.fullmatch(text)
    if match is None:
        return np.nan, False
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if minute > 59 or second > 60:
        return np.nan, False
    if half := (match["half"] or match["noon"] or "").lower():
        hour = hour % 12 + 12 * (half in ("下午", "p"))
    offset_s = int(match["hours"] or 0) * 3600 + int(match["minutes"] or 0) * 60
    seconds = hour * 3600 + minute * 60 + second + float(f"0.{match['fraction'] or 0}")
    return seconds + (offset_s if match["sign"] == "-" else -offset_s), bool(match["zone"])


def _orders(days: list[str], given: str | None) -> list[str]:
    if given:
        return [given]
    short_years = any(re.fullmatch(r"\d\d([-/.])\d\d\1\d\d", day) for day in days)
    # Nobody writes the month first with points.
    return ["dmy", *["mdy"] * all("." not in day for day in days), *["ymd"] * short_years]


def _days(texts: list[str], order: str) -> Floats:
    # Among dates, a bare time of day is a fault.
    no_date = 0.0 if texts == [""] else np.nan
    return np.array([_day(text, order) if text else no_date for text in texts])


def _day(text: str, order: str) -> float:
    numbers = re.findall(r"\d+", f"{text[:4]}-{text[4:6]}-{text[6:]}" if text.isdigit() else text)
    if names := MONTH.findall(text):
        name = names[-1].lower()
        numbers, order = [str(MONTH_NAMES.index(MONTHS.get(name, name)) + 1), *numbers], "mdy"
    elif len(numbers[0]) == 4 or "年" in text:
        order = "ymd"
    if len(numbers) != 3:
        return np.nan
    year, month, day = (int(numbers[order.index(part)]) for part in "ymd")
    try:
        return (date(year + (2000 if year < 70 else 1900 if year < 100 else 0), month, day) - EPOCH).days
    except ValueError:
        return np.nan


def _likeliest(readings: dict[str, Floats], texts: list[str], of_day: Floats) -> Floats:
    """The order that reads most dates; of several, the one in which a log runs on through midnight."""
    with_points = "mdy" not in readings
    most = max(np.isfinite(seconds).sum() for seconds in readings.values())
    readings = {name: seconds for name, seconds in readings.items() if np.isfinite(seconds).sum() == most}
    first, *others = readings.values()
    differing = [np.flatnonzero(np.abs(first - other) > 0) for other in others]
    if not any(map(len, differing)):
        return first
    spans = {name: np.nanmax(seconds) - np.nanmin(seconds) for name, seconds in readings.items()}
    shortest, next_shortest = sorted(spans, key=spans.__getitem__)[:2]
    within_days = np.nanmax(of_day) > np.nanmin(of_day)
    if (within_days or (most > 12 and not with_points)) and spans[shortest] * 5 < spans[next_shortest]:
        return readings[shortest]
    if with_points:
        return first
    row = next(rows[0] for rows in differing if len(rows))
    choices = (
        f"--date-order {name} for {np.datetime64(int(seconds[row]), 's').astype('M8[D]')}"
        for name, seconds in readings.items()
    )
    raise InputError(f"the date in {texts[row]!r} is ambiguous: give {', or '.join(choices)}")


def to_utc(seconds: Floats, zone: str, series: Indices) -> Floats:
    """Local times in file order. NaN where it cannot be known which of a repeated hour is meant."""
    local = pd.DatetimeIndex(np.round(seconds * 1e6).astype("M8[us]"))
    first, second = (
        local.tz_localize(zone, ambiguous=np.full(len(local), summer), nonexistent="NaT")
        for summer in (True, False)
    )
    if len(skipped := local[first.isna()]):
        raise InputError(f"there is no {skipped[0]} in {zone}, whose clocks skip that hour: check --timezone")
    utc, later = first.asi8 / 1e6, second.asi8 / 1e6
    twice = np.flatnonzero(utc != later)[:: -1 if np.sign(np.diff(seconds)).sum() < 0 else 1]
    for _, rows in pd.Series(twice).groupby([seconds[twice] // DAY_S, series[twice]]):
        steps, hour = np.diff(seconds[rows], prepend=-np.inf), seconds[rows.iloc[0]] // 3600
        if (steps < 0).any():
            is_later = np.maximum.accumulate(steps < 0)
        elif 0.4 < np.mean(steps == 0) <= 0.5:  # Sorted by local time, so each time comes twice.
            is_later = steps == 0
        else:  # A log that begins or ends in this hour has only one of them.
            is_later = np.full(len(rows), seconds.max() // 3600 > hour)
            later[rows] = np.nan if seconds.min() // 3600 < hour else later[rows]
        utc[rows] = np.where(is_later, later[rows], utc[rows])
    return utc
