"""A source as columns of cells whose types are not known yet, without its non-data rows.

pandas parses the plain numbers, and all else stays text. Non-data rows are empty rows, a repeated header
and totals at the end.
"""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import Self

import numpy as np
import pandas as pd

from edgectl.data.cell_parsing import (
    ISO_START,
    STAMP_BYTES,
    CellKind,
    ambiguous_number,
    iso_stamps,
    number_in,
)
from edgectl.data.heading import Heading, find_heading
from edgectl.data.options import ReadOptions
from edgectl.data.source import Row, SourceText
from edgectl.data.table import Floats, Indices, Mask, find_name
from edgectl.errors import InputError
from edgectl.wording import counted

MAX_CELLS = 200_000_000

CHUNK_CELLS, FEWEST_CHUNK_ROWS = 400_000, 1000
MARKS = {"point": ".", "comma": ","}
VOTING_CELLS, ENOUGH_VOTES = 4000, 300

SUMMARY = re.compile(
    r"(?i)((grand |sub)?totals?|sum(me)?|average|avg|mean|min(imum)?|max(imum)?|count|std\.? ?dev|gesamt|"
    r"[合总小]计|平均值?|最[大小]值)[:：]?|```|//END|\(\d+ rows?( affected)?\)"
)
FOOTER_ROWS = 8
NAMELESS = re.compile(r"column\d+")

Part = tuple[Floats, Indices, np.ndarray]  # Some of a column: its numbers, its rows with texts, and those.


@dataclass(frozen=True, eq=False)
class Cells:
    """One column. A cell is a number, or a text, or empty."""

    name: str
    unit: str
    kind: CellKind
    numbers: Floats  # NaN where it is not a plain number.
    codes: Indices | None  # For each row, its index in `texts` or -1. None where there are no texts.
    texts: list[str]
    is_utc: bool = False  # For dates that were all ISO times, so that `numbers` has their seconds.

    @property
    def filled(self) -> Mask:
        return ~np.isnan(self.numbers) if self.codes is None else ~np.isnan(self.numbers) | (self.codes >= 0)

    def text_at(self, row: int) -> str:
        return "" if self.codes is None or self.codes[row] < 0 else self.texts[self.codes[row]]

    def text_counts(self) -> list[int]:
        codes = np.zeros(0, np.intp) if self.codes is None else self.codes
        counts: list[int] = np.bincount(codes + 1, minlength=len(self.texts) + 1)[1:].tolist()
        return counts

    def by_row(self, values: Floats | list[float]) -> Floats:
        """A value for each text, as a value for each row."""
        if self.codes is None:
            return np.full(len(self.numbers), np.nan)
        return np.append(values, np.nan)[self.codes]

    def merged(self, other: Self) -> Self:
        """With the cells of a column that fills only the rows that this one leaves empty."""
        codes = self.codes
        if other.codes is not None:
            codes = np.where(other.codes >= 0, other.codes + len(self.texts), -1 if codes is None else codes)
        numbers = np.fmax(self.numbers, other.numbers)
        return replace(self, numbers=numbers, codes=codes, texts=self.texts + other.texts)

    def take(self, rows: Indices | Mask) -> Self:
        if self.codes is None:
            return replace(self, numbers=self.numbers[rows])
        used, codes = np.unique(np.append(self.codes[rows], -1), return_inverse=True)
        texts = [self.texts[code] for code in used[1:].tolist()]
        return replace(self, numbers=self.numbers[rows], codes=codes[:-1] - 1 if texts else None, texts=texts)


@dataclass
class Sheet:
    columns: dict[str, Cells]
    mark: str | None  # The decimal mark, where it is given or the first rows show it.
    notes: list[str]
    # One entry for each data row and each empty row between them: True for the empty ones.
    empty_rows: Mask

    def named(self, name: str) -> Cells:
        return self.columns[find_name(name, self.columns)]


def read_sheet(source: SourceText, options: ReadOptions, progress: Callable[[float], None]) -> Sheet:
    rows, starts = source.head(options.header_row or 0)
    heading = find_heading(rows, source.separator == " ", options.header_row)
    data_rows, skipped_lines = rows[heading.first_row :], starts[heading.first_row]
    mark = MARKS[options.decimal] if options.decimal else _decimal_mark(data_rows, source)
    labels = {name.casefold() for name in options.categories}
    times = [index for index, kind in enumerate(heading.kinds) if kind in (CellKind.DATE, CellKind.CLOCK)]
    dtypes: dict[int, str] = dict.fromkeys(times, "O")
    # Making a Python string of each time would take as long as all the rest.
    if len(times) == 1 and not options.time and ISO_START.fullmatch("".join(rows[-1][times[0] :][:1])):
        dtypes[times[0]] = STAMP_BYTES
    dtypes |= {index: "O" for index, name in enumerate(heading.names) if name.casefold() in labels}
    width = max([len(heading.names), *map(len, data_rows)])

    def columns_with(mark: str) -> list[Cells]:
        parts: list[list[Part]] = [[] for _ in heading.names]
        for chunk, done in _chunks(source, skipped_lines, width, dtypes, mark):
            progress(done)
            fields = [np.asarray(field.values) for _, field in chunk.items()]
            _check_width(fields, chunk.index.start, source, skipped_lines, len(parts))
            for index, column in enumerate(parts):
                column.append(_part(fields[index], chunk.index.start, None if index in dtypes else mark))
        return list(map(_cells, heading.names, heading.units, heading.kinds, parts))

    columns = columns_with("." if source.from_workbook else mark or ".")
    # A log may begin with whole numbers only, and show its decimal mark further down.
    if mark is None and not source.from_workbook and any(map(_has_decimal_commas, columns)):
        columns = columns_with(mark := ",")
    columns, empty_rows, notes = data_rows_only(columns, heading, source)
    notes = [*source.notes, *heading.notes, *notes]
    return Sheet({cells.name: cells for cells in columns}, mark, notes, empty_rows)


def _decimal_mark(rows: list[Row], source: SourceText) -> str | None:
    """The decimal mark that most cells show. If none does, a semicolon as separator suggests commas."""
    rows = rows[: max(10, VOTING_CELLS // max([1, *map(len, rows)]))]
    numbers = filter(None, (number_in(cell) for row in rows for cell in row))
    enough = ENOUGH_VOTES if "," in "".join(map("".join, rows)) else 5
    votes = Counter(islice(filter(None, (number.proven_mark for number in numbers)), enough))
    if votes or source.separator != ";":
        return votes.most_common(1)[0][0] if votes else None
    columns = [
        {cell: number for cell in column if (number := number_in(cell))}
        for column in zip_longest(*rows, fillvalue="")
    ]
    for column in columns:
        ambiguous = [cell for cell, number in column.items() if number.is_ambiguous]
        # In a column that also has 950, the cell 1.234 may mean 1234.
        if 0 < len(ambiguous) < len(column):
            raise ambiguous_number(ambiguous[0], column[ambiguous[0]])
    return "," if any("," in cell for column in columns for cell in column) else None


def _has_decimal_commas(cells: Cells) -> bool:
    texts = cells.texts[:ENOUGH_VOTES] if cells.kind is CellKind.NUMBER else ()
    return sum(number.proven_mark == "," for number in filter(None, map(number_in, texts))) > 1


def _chunks(
    source: SourceText, skipped_lines: int, width: int, dtypes: dict[int, str], mark: str
) -> Iterator[tuple[pd.DataFrame, float]]:
    """With each, the share of the file that has been read."""
    # With one column, an empty line between readings is a row. With more, a row has its separators.
    stream = io.BytesIO(source.content if width > 1 else source.content.rstrip())
    for _ in range(skipped_lines):
        stream.readline()
    try:
        for chunk in pd.read_csv(
            stream,
            sep=r"\s+" if source.separator == " " else source.separator,
            names=range(width + 1),
            index_col=False,
            dtype=dtypes,
            decimal=mark,
            skipinitialspace=source.content.find(b'"', stream.tell()) >= 0,  # Slow, and only quotes need it.
            skip_blank_lines=width > 1,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
            chunksize=max(FEWEST_CHUNK_ROWS, CHUNK_CELLS // width),
        ):
            check_size(chunk.index.stop * width)
            yield chunk, stream.tell() / len(source.content)
    except pd.errors.ParserError as error:
        line = re.search(r"(?:line|row) (\d+)", str(error))
        where = f"line {int(line[1]) + skipped_lines + ('row' in line[0])}" if line else "a line"
        if "inside string" in str(error):
            raise InputError(f"{where} opens a quote that is never closed") from None
        raise _too_many_fields(where, width) from None


def check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"it makes more than {MAX_CELLS:,} cells: export fewer tags or a shorter time")


def _too_many_fields(where: str, width: int) -> InputError:
    return InputError(
        f"{where} has more fields than the {width} columns: if a number or text holds the separator, it "
        "needs quotes; if the header is on another line, give --header-row"
    )


def _check_width(
    fields: list[np.ndarray], first_row: int, source: SourceText, skipped_lines: int, named: int
) -> None:
    for cells in fields[named:]:
        if rows := [row for row in np.flatnonzero(pd.notna(cells)).tolist() if str(cells[row]).strip()]:
            lines = islice(enumerate(io.BytesIO(source.content), 1), skipped_lines, None)
            numbers = (number for number, line in lines if named == 1 or line.strip(b" \n"))
            raise _too_many_fields(f"line {next(islice(numbers, first_row + rows[0], None), 1)}", named)


def _part(cells: np.ndarray, first_row: int, mark: str | None) -> Part:
    """With no `mark`, every cell stays text."""
    if cells.dtype.kind in "fiub":
        return np.asarray(cells, float), np.zeros(0, np.intp), np.zeros(0, object)
    plain = cells
    if mark == ",":
        plain = np.array([str(cell).replace(".", "?").replace(",", ".") for cell in cells], object)
    numbers = pd.to_numeric(plain, errors="coerce").astype(float) if mark else np.full(len(cells), np.nan)
    if cells.dtype.kind == "S":
        return numbers, np.arange(first_row, first_row + len(cells)), cells
    rows = np.flatnonzero(np.isnan(numbers) & pd.notna(cells))
    return numbers, rows + first_row, cells[rows]


def _cells(name: str, unit: str, kind: CellKind, parts: list[Part]) -> Cells:
    numbers, rows, written = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
    numbers.flags.writeable = True  # pandas lends its columns as read-only, but nothing else has this one.
    parts.clear()
    if not len(written):
        return Cells(name, unit, kind, numbers, None, [])
    if written.dtype.kind == "S":
        if stamps := iso_stamps(written):
            return Cells(name, unit, kind, stamps.seconds, None, [], bool(stamps.zoned[0]))
        written = np.array([cell.decode(errors="ignore") for cell in written.tolist()], object)
    found, distinct = pd.factorize(written)
    texts = list(map(str.strip, map(str, distinct)))
    if texts != distinct.tolist() or not all(texts):
        merged, distinct = pd.factorize(np.array([text or None for text in texts], object))
        found, texts = merged[found], distinct.tolist()
    if not texts:
        return Cells(name, unit, kind, numbers, None, [])
    codes = np.full(len(numbers), -1)
    codes[rows] = found
    return Cells(name, unit, kind, numbers, codes, texts)


def data_rows_only(
    columns: list[Cells], heading: Heading, source: SourceText
) -> tuple[list[Cells], Mask, list[str]]:
    """The columns with only their data, `Sheet.empty_rows`, and notes. Nameless empty columns go too."""
    filled = filled_rows(columns)
    columns = [cells for cells in columns if not NAMELESS.fullmatch(cells.name) or cells.filled.any()]
    again = _header_again(columns, set(heading.header), len(filled))
    keep, notes = filled & ~again, []
    last_rows = np.flatnonzero(filled)[-FOOTER_ROWS:]
    if len(last_rows) and (empty := (~filled[: last_rows[-1]]).sum()):
        notes.append(f"Skipped {counted(empty, 'empty row')}.")
    if again.any():
        notes.append(f"Skipped the header again in {counted(again.sum(), 'row')}.")
    worded = [cells for cells in columns if cells.texts]
    if footer := {row: text for row in last_rows for cells in worded if (text := _summary_word(cells, row))}:
        notes.append(f"Skipped the rows below the data: {', '.join(footer.values())}.")
        keep[list(footer)] = False
    if filled[-1:].any() and keep[-1] and _ends_mid_row(source, len(heading.names)):
        notes.append("Skipped the last line, which is cut short.")
        keep[-1] = filled[-1] = False
    if not keep.any():
        raise InputError("it has a header but no rows of data")
    return columns if keep.all() else [cells.take(keep) for cells in columns], ~keep[keep | ~filled], notes


def filled_rows(columns: list[Cells]) -> Mask:
    filled = columns[0].filled
    for cells in columns[1:]:
        if filled.all():
            break
        filled |= cells.filled
    return filled


def _header_again(columns: list[Cells], header: set[str], count: int) -> Mask:
    names = np.zeros(count, int)
    for cells in columns:
        if not header.isdisjoint(cells.texts):
            names += cells.by_row([float(text in header) for text in cells.texts]) == 1
    return 2 * names > len(columns)


def _summary_word(cells: Cells, row: int) -> str:
    text = cells.text_at(row)
    # A label that other rows have too is data.
    return text if SUMMARY.fullmatch(text) and cells.text_counts()[cells.texts.index(text)] == 1 else ""


def _ends_mid_row(source: SourceText, width: int) -> bool:
    """A logger that is still writing leaves half a line, whose last number may lack digits."""
    last = source.content[source.content.rfind(b"\n") + 1 :]
    fields = len(last.split(None if source.separator == " " else source.separator.encode()))
    return bool(last.strip()) and fields < width
