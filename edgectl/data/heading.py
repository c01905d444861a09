"""Where a file's table starts, and its columns' names and units, from the first rows."""

import re
from collections import Counter
from dataclasses import dataclass

from edgectl.data.cell_parsing import CellKind, kind_of, plain
from edgectl.data.source import Row
from edgectl.data.table import UNIT_IN_NAME
from edgectl.errors import InputError
from edgectl.wording import counted, listed

UNIT = re.compile(
    r"(?i)[(\[].*[)\]]|.*[%°/‰].*|-+|units?|单位|(deg ?|grad )?[CFK]|"
    r"[mkcµμ]?(m[23]?|g|s|l|pa|bar[ag]?|w|wh|a|v|hz|n|j)|"
    r"t|h|min|sec|rpm|ppm|psi[ag]?|ph|bx|brix|nm3?|mmhg|gpm|pct|utc|[yd]{2,4}[-.]mm.*|hh:mm.*|度|吨|米|秒"
)
ROWS_TO_BE_SURE = 3
NO_VALUE = (CellKind.TEXT, CellKind.EMPTY)


@dataclass
class Heading:
    names: list[str]
    units: list[str]
    kinds: list[CellKind]  # What each column mostly holds.
    first_row: int  # Of data.
    header: Row  # As written; empty if there is none.
    notes: list[str]


class RowProfile:
    """What the rows of data look like, judged from the last of the first rows."""

    def __init__(self, rows: list[Row], spaced: bool) -> None:
        late = [row for row in rows if any(row)][-max(10, min(60, 3000 // max(map(len, rows)))) :]
        weights: Counter[int] = Counter()
        kinds = [list(map(kind_of, row)) for row in late]
        for row in kinds:
            weights[len(row)] += 1 + 4 * (len(row) - sum(map(row.count, NO_VALUE)))
        self.width = weights.most_common(1)[0][0]
        self.spaced = spaced
        columns = zip(*(row for row in kinds if len(row) == self.width), strict=True)
        self.kinds = list(map(_usual_kind, columns))
        self.valued = [index for index, kind in enumerate(self.kinds) if kind not in NO_VALUE]
        self.clock = next((p for p in self.valued if self.kinds[p] in (CellKind.DATE, CellKind.CLOCK)), None)

    def _count(self, row: Row, *kinds: CellKind) -> int:
        return sum(kind_of(row[index]) in kinds for index in self.valued if index < len(row))

    def is_data(self, row: Row, words_allowed: int = 0) -> bool:
        if not any(row) or (self.spaced and len(row) != self.width) or 2 * len(row) < self.width:
            return False
        if self.clock is not None:
            return self.clock < len(row) and kind_of(row[self.clock]) in (CellKind.DATE, CellKind.CLOCK)
        return self._count(row, CellKind.TEXT) <= words_allowed and self._count(row, CellKind.NUMBER) > 0

    def names_enough(self, row: Row) -> bool:
        """A title fills too few cells to be the header. An empty first cell counts, as pandas leaves one."""
        return 2 * (sum(map(bool, row)) + (row[0] == "")) > len(self.valued)

    def is_header(self, row: Row) -> bool:
        return not self.is_data(row) and 2 * self._count(row, CellKind.TEXT) > len(self.valued)

    def header_merit(self, row: Row) -> tuple[bool, int, int, bool]:
        """How much a row looks like the header. Cells beyond the data's columns do not count."""
        fits, row = len(row) == self.width, row[: self.width + self.spaced]
        is_remark = row[0].endswith(":") or row[0].startswith(("#", "sep="))
        words = sum(kind_of(cell) in (CellKind.TEXT, CellKind.STATUS) for cell in row)
        merit = words + len(set(row) - {""}) // 2 - is_remark - len(row) * _is_only_units(row)
        return words > 0, merit, -_is_units(row), fits


def _usual_kind(kinds: tuple[CellKind, ...]) -> CellKind:
    counts = {kind: kinds.count(kind) for kind in (CellKind.DATE, CellKind.CLOCK, CellKind.NUMBER)}
    # Words in the first three rows may be the heading, so they do not count.
    counts[CellKind.TEXT] = kinds[3:].count(CellKind.TEXT)
    found = max(counts, key=counts.__getitem__)
    return found if counts[found] else CellKind.EMPTY


def find_heading(rows: list[Row], spaced: bool, header_row: int | None) -> Heading:
    if not any(map(any, rows)):
        raise InputError("it is empty")
    profile = RowProfile(rows, spaced)
    if header_row is None:
        first = _first_data_row(rows, profile)
        block = _block_above(rows, first, profile)
        header = max(filter(profile.names_enough, block), key=profile.header_merit, default=[])
    else:
        first, block = _below_header(rows, header_row, profile)
        header = block[0] if block else []
    below = block[block.index(header) + 1 :] if header else []
    above = block[: block.index(header)] if header else []
    units = next(filter(_is_units, below + above), [])
    width = max([len(header), *(len(row) for row in rows[first:] if not spaced or not header)])
    names, notes = _names(_fitted(header, profile), [row for row in above if row is not units], width)
    above = [row for row in rows[:first] if any(row) and row not in (header, units)]
    if titles := [repr(" ".join(filter(None, row))[:40]) for row in above]:
        notes.append(f"Skipped {counted(len(titles), 'line')} above the data: {listed(titles, 3)}.")
    found_units = [_unit(name, cell) for name, cell in zip(names, _padded(units, len(names)), strict=True)]
    kinds = (profile.kinds + [CellKind.EMPTY] * width)[: len(names)]
    while first and not any(rows[first - 1]):
        first -= 1  # The first rows of data may have no readings.
    return Heading(names, found_units, kinds, first, _fitted(header, profile), notes)


def _first_data_row(rows: list[Row], profile: RowProfile) -> int:
    """A few values above the header, such as the date of the export, are not the data yet."""
    found: list[int] = []
    for index, row in enumerate(rows):
        if profile.is_data(row):
            found.append(index)
            if len(found) == ROWS_TO_BE_SURE:
                break
        elif profile.is_header(row) and any(map(profile.is_data, rows[index : index + 12])):
            found.clear()
    if not found:
        return 1 + next(index for index, row in enumerate(rows) if len(row) == profile.width and any(row))
    first = found[0]
    # A first row with a stray word or no time in it is still data.
    header = next((index for index, row in enumerate(rows) if profile.is_header(row)), len(rows))
    while header < first - 1 and _is_flawed_data(rows[first - 1], profile):
        first -= 1
    return first


def _is_flawed_data(row: Row, profile: RowProfile) -> bool:
    if profile.clock is not None:
        return profile.clock < len(row) and not row[profile.clock] and CellKind.NUMBER in map(kind_of, row)
    no_readings = {*map(kind_of, row)} - {CellKind.EMPTY} == {CellKind.STATUS} and not _is_units(row)
    return no_readings or profile.is_data(row, len(profile.valued) // 2)


def _block_above(rows: list[Row], first: int, profile: RowProfile) -> list[Row]:
    """The heading's rows: those right above the data, up to an empty one."""
    block: list[Row] = []
    for row in reversed(rows[max(0, first - 12) : first]):
        if any(row):
            block.insert(0, row)
        elif any(profile.is_header(each) and not _is_units(each) for each in block):
            break
    return block


def _below_header(rows: list[Row], header_row: int, profile: RowProfile) -> tuple[int, list[Row]]:
    if header_row > len(rows) or (header_row and not any(rows[header_row - 1])):
        raise InputError(f"--header-row {header_row}: there are no names on that line")
    first = header_row
    while header_row and first < len(rows) and profile.is_header(rows[first]):
        first += 1
    return first, rows[header_row - 1 : first] if header_row else []


def _is_units(row: Row) -> bool:
    cells = [plain(cell) for cell in row if cell]
    return 2 * sum(bool(UNIT.fullmatch(cell)) for cell in cells) >= len(cells) > 0


def _is_only_units(row: Row) -> bool:
    """Names such as A, C, T or "flow t/h" look like units too, but a real header is seldom all such."""
    return all(UNIT.fullmatch(plain(cell)) and len(cell) < 9 for cell in row[1:] if cell) and len(row) > 1


def _fitted(header: Row, profile: RowProfile) -> Row:
    """Without the "#" or "Data:" that leads some headers."""
    if profile.spaced and len(header) == profile.width + 1:
        return header[1:]
    return [header[0].removeprefix("# "), *header[1:]] if header else []


def _names(header: Row, above: list[Row], width: int) -> tuple[list[str], list[str]]:
    if not header:
        names = [f"column{index + 1}" for index in range(width)]
        return names, [f"There is no header, so the columns are named column1 to column{width}."]
    groups = _padded(above[-1] if above else [], len(header))
    counts, group = Counter(header), ""
    names, seen = [], Counter[str]()
    for index, name in enumerate(header):
        group = groups[index] or group
        if not name:
            name = groups[index] or f"column{index + 1}"
        elif counts[name] > 1 and group:
            name = f"{group} {name}"
        name = " ".join(name.split())
        seen[name] += 1
        while seen[name] > 1:
            name = f"{name}_{seen[name]}"
            seen[name] += 1 + header.count(name)
        names.append(name)
    repeated = [name for name, count in seen.items() if count > 1]
    note = f"Several columns have one name, so the later ones are numbered: {listed(repeated)}."
    return names, [note] * bool(repeated)


def _unit(name: str, cell: str) -> str:
    match = UNIT_IN_NAME.search(name)
    return cell.strip("[]()- ") or (match[1] if match and UNIT.fullmatch(plain(match[1])) else "")


def _padded(row: Row, width: int) -> Row:
    return (row + [""] * width)[:width]
