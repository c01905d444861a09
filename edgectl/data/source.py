"""A file of any kind as UTF-8 text with separators. A workbook's sheets take the same form."""

import csv
import io
import unicodedata
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from edgectl.csv_text import WORKBOOK_MAGIC, csv_lines, detect_encoding, find_separator
from edgectl.data.cell_parsing import CellKind, kind_of, number_in
from edgectl.data.options import ReadOptions
from edgectl.errors import InputError

MAX_FILE_BYTES = 2 << 30
MAX_COLUMNS = 10_000
HEAD_ROWS, HEAD_BYTES = 250, 1 << 20
LONGEST_RUN = 4
NO_TEXT = "it is not CSV, TSV or xlsx; if it is text, name its encoding with --encoding"

Row = list[str]


class SourceText(NamedTuple):
    content: bytes
    separator: str
    from_workbook: bool = False
    notes: tuple[str, ...] = ()

    def head(self, header_row: int) -> tuple[list[Row], list[int]]:
        """The first rows, and the number of lines before each and after the last."""
        numbers, lines = zip(*islice(_lines(self.content, header_row), header_row + HEAD_ROWS), strict=True)
        if self.separator == " ":
            lines = tuple(line.replace("\t", " ").strip() + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        rows, starts, before = [], [0], [*numbers, numbers[-1] + 1]
        try:
            for row in reader:
                rows.append(list(map(str.strip, row)))
                starts.append(before[reader.line_num])
        except csv.Error as error:
            raise InputError(f"line {starts[-1] + 1} cannot be split into fields: {error}") from None
        if max(map(len, rows)) > MAX_COLUMNS:
            raise InputError(f"it has more than {MAX_COLUMNS:,} columns")
        return rows, starts


def open_sources(path: Path, options: ReadOptions) -> list[SourceText]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError("it is over 2 GiB: export fewer tags or a shorter time")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    if content.startswith(WORKBOOK_MAGIC):
        return _sheets(content, options.sheet)
    content, notes = _as_utf8(content, options.encoding)
    if b"\r" in content:
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in content[:HEAD_BYTES]:
        raise InputError(NO_TEXT)
    if not content or content.isspace():
        raise InputError("it is empty")
    return [SourceText(content, options.separator or _separator(content), notes=notes)]


def _as_utf8(content: bytes, encoding: str | None) -> tuple[bytes, tuple[str, ...]]:
    # A logger that lost power leaves zeros at the end, and DOS a Ctrl-Z.
    if content.isascii() and b"\0" not in content[:100]:
        return content.rstrip(b"\0\x1a"), ()
    found = encoding or detect_encoding(content)
    if found is None:
        raise InputError(NO_TEXT)
    try:
        text = content.decode(found).lstrip("\ufeff")
    except UnicodeError:
        raise InputError(f"it is not {found} text throughout: name its encoding with --encoding") from None
    guessed = not encoding and not found.startswith("utf")
    notes = (f"The text is taken to be {found}. If names look wrong, give --encoding.",) if guessed else ()
    # macOS writes an accent as a character of its own.
    return unicodedata.normalize("NFC", text).encode(errors="replace"), notes


def _lines(content: bytes, header_row: int = 0) -> Iterator[tuple[int, str]]:
    """The first lines, numbered from 0. Below `header_row`, a few stand for a run of empty or equal rows.

    A ring buffer is saved with thousands of unused rows, which say nothing about its columns.
    """
    size, repeats, before = 0, 0, b""
    for number, line in enumerate(io.BytesIO(content)):
        cells = line.replace(b'""', b"").strip(b" \t,;|\n")
        repeats, before = repeats + 1 if cells == before else 0, cells
        if repeats < LONGEST_RUN or number <= header_row:
            if (size := size + len(line)) > HEAD_BYTES:
                if number < 3:
                    raise InputError("its lines are too long for a table of data")
                return
            yield number, line.decode(errors="ignore")


def _separator(content: bytes) -> str:
    lines = [line for _, line in islice(_lines(content), HEAD_ROWS) if line.strip()] or [""]
    # A space comes last, as it also turns up within times.
    found = find_separator(lines[-60:], lambda row: any(map(_is_value, row[:20])), " ")
    # One column of decimal commas under its name.
    if found == "," and "," not in lines[0] and all(number_in(line) for line in lines[1:]):
        return "\t"
    return found


def _is_value(cell: str) -> bool:
    return kind_of(cell) in (CellKind.NUMBER, CellKind.DATE, CellKind.CLOCK)


def _sheets(content: bytes, wanted: tuple[str, ...]) -> list[SourceText]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if unknown := set(wanted) - set(book.sheet_names):
            raise InputError(f"it has no sheet {min(unknown)!r}, only {', '.join(book.sheet_names)}")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
            for name in wanted or book.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"it is not a workbook that can be opened: {error}") from None
    sheets = {name: rows for name, rows in sheets.items() if rows}
    if not sheets:
        raise InputError("it is empty")
    largest = max(sheets.values(), key=lambda rows: len(rows) * len(rows[0]))
    chosen = [name for name, rows in sheets.items() if wanted or _labels(rows) == _labels(largest)]
    others = ", ".join(name for name in sheets if name not in chosen)
    notes = (f"Read the sheet {', '.join(chosen)}, and not {others}: choose with --sheet.",) if others else ()
    return [SourceText(_as_text(sheets[name]), "\t", True, notes) for name in chosen]


def _labels(rows: list[list[Any]]) -> list[str]:
    """The texts of the first row that has most of them, which is as a rule the header."""
    return max(([cell for cell in row if cell and isinstance(cell, str)] for row in rows[:20]), key=len)


def _as_text(rows: list[list[Any]]) -> bytes:
    def written(cell: object) -> object:
        if isinstance(cell, timedelta):
            minutes, seconds = divmod(cell.total_seconds(), 60)
            return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell

    return csv_lines((map(written, row) for row in rows), "\t")
