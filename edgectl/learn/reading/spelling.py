"""What the text of one cell is: a number in some notation, a time, or a historian's word for no reading."""

import re
import unicodedata
from typing import NamedTuple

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
_WITH_MARK = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d{1,3}([ ']\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+|\d{1,3}([ ']\d{3})+)(,\d*)?"),
}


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
    meanings = {
        mark: float(f"{sign}{re.sub(f'[^0-9{mark}]', '', digits).replace(',', '.')}e{exponent}")
        for mark, pattern in _WITH_MARK.items()
        if digits.isascii() and pattern.fullmatch(digits)
    }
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
