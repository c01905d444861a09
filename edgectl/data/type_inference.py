"""Type inference: cells as a column of numbers or of categories, with a count of all that is missing."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from edgectl.data.cell_parsing import NOTHING, TRUTH, Number, ambiguous_number, is_status, number_in
from edgectl.data.options import ReadOptions
from edgectl.data.sheet import Cells
from edgectl.data.table import Column, Floats, normalised
from edgectl.errors import InputError
from edgectl.wording import counted, listed

# Beyond this, a number is a historian's sentinel for no reading, such as 3.4e38.
LARGEST = 1e30
# So are these, where they lie this many of a column's ranges away, or below a column that is never negative.
SENTINELS = (
    *(-999999, -99999, -32768, -32767, -9999.99, -9999.9, -9999, -999.99, -999.9, -999.25, -999),
    *(9999, 9999.9, 9999.99, 32767, 65535, 99999, 999999),
)
SENTINEL_RANGES = 5
FAR_RANGES = 1e6  # Any value of this size is one, at this distance.
FEW_LEVELS = 10
MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
PREFIXES = {"n": 1e-9, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2, "": 1.0, **MULTIPLES}
PREFIXED_UNIT = re.compile(rf"([{''.join(PREFIXES)}]?)((?:Wh?|VA?|var|Pa|bar|Hz|[AgJlLmNsΩ])(?:/\w+)?)")
MOST_STRAYS = 2  # So few numbers with another suffix are typing errors, and count as missing.

Factors = dict[str, float]


@dataclass
class TypeInference:
    """Decides for each column of one sheet whether it holds numbers or categories."""

    options: ReadOptions
    mark: str | None
    dropped: dict[str, Counter[str]] = field(default_factory=dict)

    def column(self, cells: Cells) -> Column:
        if cells.name.casefold() in map(str.casefold, self.options.categories):
            return self._labels(cells)
        if not cells.texts:
            return Column(
                cells.name, self._without_sentinels(cells.name, cells.numbers, Counter()), cells.unit
            )
        parsed, counts = _numbers_in(cells), cells.text_counts()
        meanings = np.array(self._meanings(cells.texts, parsed))
        suffixes = [number.unit if number else "" for number in parsed]
        factors, unit = _factors(cells, suffixes, meanings, {"": 1.0, **self.options.suffixes})
        meanings *= [factors.get(suffix, np.nan) for suffix in suffixes]
        values = np.fmax(cells.numbers, cells.by_row(meanings))
        unread = Counter({cells.texts[index]: counts[index] for index in np.flatnonzero(np.isnan(meanings))})
        words = {text: unread[text] for text in unread.keys() - self.options.missing if not is_status(text)}
        if words and _are_labels(values, words):
            return self._labels(cells)
        ends = zip(cells.texts, suffixes, strict=True)
        strays = {text: suffix for text, suffix in ends if suffix and text in words and not is_status(suffix)}
        if sum(map(words.__getitem__, strays)) > MOST_STRAYS:
            text, suffix = next(iter(strays.items()))
            raise InputError(
                f"column {cells.name!r} has {text!r} among numbers with {unit or 'no suffix'}: give "
                f"--suffixes {suffix}=N, where 1 {suffix} is {f'N {unit}'.strip()}"
            )
        return Column(cells.name, self._without_sentinels(cells.name, values, unread), unit or cells.unit)

    def _meanings(self, texts: list[str], parsed: list[Number | None]) -> list[float]:
        """An ambiguous number, such as 1,234, takes the decimal mark of its column, or else of its file."""
        proven = {number.proven_mark for number in parsed if number} - {None}
        mark = proven.pop() if len(proven) == 1 and not self.options.decimal else self.mark
        meanings = []
        for text, number in zip(texts, parsed, strict=True):
            if number is None:
                meanings.append(TRUTH.get(text.lower(), np.nan))
            elif not number.is_ambiguous:
                meanings.append(next(iter(number.meanings.values())))
            elif mark:
                meanings.append(number.meanings[mark])
            else:
                raise ambiguous_number(text, number)
        return meanings

    def _without_sentinels(self, name: str, values: Floats, dropped: Counter[str]) -> Floats:
        if dropped:
            self.dropped[name] = dropped
        is_large = max(np.fmax.reduce(values), -np.fmin.reduce(values)) >= 999
        if not (is_large or self.options.missing):
            return values
        given = filter(None, map(number_in, self.options.missing))
        marks = [value for number in given for value in number.meanings.values()]
        if "none" not in self.options.missing and is_large:
            marks += _far_sentinels(values)
        marked = (np.abs(values) > LARGEST) | np.isin(values, marks)
        if marked.any():
            dropped.update(f"{value:g}" for value in values[marked].tolist())
            self.dropped[name] = dropped
        return np.where(marked, np.nan, values)

    def _labels(self, cells: Cells) -> Column:
        known = np.isfinite(cells.numbers)
        numbers, indices = np.unique(cells.numbers[known], return_inverse=True)
        # In a column that has the grade "+", a "-" is a grade too, and not a missing value.
        signs = {text.replace("+", "-") for text in cells.texts if not text.strip("+")}
        texts = [
            "" if (NOTHING.fullmatch(text) and text not in signs) or text in self.options.missing else text
            for text in _respelled(cells.texts, cells.text_counts())
        ]
        counts = zip(cells.texts, texts, cells.text_counts(), strict=True)
        if dropped := Counter({text: count for text, label, count in counts if text and not label}):
            self.dropped[cells.name] = dropped
        written = [*texts, *(f"{number:.15g}" for number in numbers)]
        labels = _in_order(set(written) - {""})
        codes = {label: code for code, label in enumerate(labels)}
        coded = np.array([codes.get(label, np.nan) for label in written], float)
        values = cells.by_row(coded[: len(texts)])
        values[known] = coded[len(texts) :][indices]
        return Column(cells.name, values, cells.unit, tuple(labels))

    def notes(self) -> list[str]:
        found = [
            f"{name}: no reading in {counted(counts.total(), 'cell')}, taken as missing: "
            f"{listed([f'{text[:30]!r} ({count:,})' for text, count in counts.most_common()], 4)}."
            for name, counts in self.dropped.items()
        ]
        more = f"There are such cells also in {listed(list(self.dropped)[6:])}."
        return found if len(found) <= 8 else [*found[:6], more]


def _far_sentinels(values: Floats) -> list[float]:
    """The usual sentinels that lie far beyond the other values, and extremes that lie very far."""
    others = np.unique(values[np.abs(values) <= LARGEST])
    others = others[~np.isin(others, SENTINELS)]
    # In a column with only one or two other values, it may be a state of a switch.
    if len(others) < 3:
        return []
    is_far = np.abs(others - np.median(others)) > FAR_RANGES * (others[-2] - others[1])
    is_far &= (np.abs(others) > FAR_RANGES) & (len(others) > FEW_LEVELS)
    low, high = others[~is_far][[0, -1]]
    reach = SENTINEL_RANGES * (high - low)
    usual = (mark for mark in SENTINELS if not low - reach <= mark <= high + reach or mark < 0 <= low)
    return [*others[is_far], *usual]


def _respelled(texts: list[str], counts: list[int]) -> list[str]:
    """A word that is now and then typed in another case or width takes its usual spelling."""
    keys = list(map(normalised, texts))
    usual = {key: (text, count) for count, text, key in sorted(zip(counts, texts, keys, strict=True))}
    return [
        usual[key][0] if len(key) > 2 and 5 * count <= usual[key][1] else text
        for text, count, key in zip(texts, counts, keys, strict=True)
    ]


def _in_order(labels: set[str]) -> list[str]:
    try:
        return sorted(sorted(labels), key=float)
    except ValueError:
        return sorted(labels)


def _numbers_in(cells: Cells) -> list[Number | None]:
    """Letters right against digits make a label, such as 304L, unless many differ and some have decimals."""
    parsed = list(map(number_in, cells.texts))
    if parsed.count(None) > FEW_LEVELS and any(re.search(r"[.,]\d+[^\W\d]", text) for text in cells.texts):
        return [number_in(re.sub(r"(?<=\d)(?=[^\W\d]+$)", " ", text)) for text in cells.texts]
    return parsed


def _factors(cells: Cells, suffixes: list[str], values: Floats, given: Factors) -> tuple[Factors, str]:
    """What each suffix that can be read multiplies by, and the unit of the result."""
    if not any(suffixes):
        return given, ""
    found = Counter({"": int(np.isfinite(cells.numbers).sum())})
    for suffix, count, value in zip(suffixes, cells.text_counts(), values, strict=True):
        found[suffix] += count * int(value == value and not is_status(suffix))
    written = [suffix for suffix in +found if suffix not in given or len(+found) == 1]
    if set(written) <= set(MULTIPLES) and len(written) + bool(found[""]) > 1:
        # A display goes from 990 to 1.00 K. Where the numbers do not drop so, K may be kelvin.
        least = np.nanmin(np.abs(values[np.isin(suffixes, written)]))
        drops = 30 * least < np.nanmax(np.abs(np.r_[cells.numbers, values])) <= 1000
        return MULTIPLES | given if drops else given, ""
    prefixed = list(filter(None, map(PREFIXED_UNIT.fullmatch, written)))
    if len(prefixed) > 1 and len({match[2] for match in prefixed}) == 1:
        smallest, unit = min((PREFIXES[match[1]], match[0]) for match in prefixed)
        return {match[0]: PREFIXES[match[1]] / smallest for match in prefixed} | given, unit
    unit = max(["", *written], key=found.__getitem__)
    return given | {unit: 1.0}, unit


def _are_labels(values: Floats, words: dict[str, int]) -> bool:
    """Words among measurements are faults. Among a few whole numbers, such as grades, they are labels."""
    known = values[np.isfinite(values)]
    levels = np.unique(known[:100_000])
    if len(levels) > max(FEW_LEVELS, 2 * len(words)):
        return False
    are_grades = (
        len(levels) <= FEW_LEVELS
        and (levels % 1 == 0).all()
        and sum(words.values()) > max(1, 0.05 * len(known))
    )
    return bool(are_grades or sum(words.values()) > len(known))
