"""A source's columns as cells: plain numbers parsed at full speed, and all else kept as text."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from edgectl.errors import InputError
from edgectl.learn.read_options import ReadOptions
from edgectl.learn.reading.heading import Heading, Kind, find_heading
from edgectl.learn.reading.source import Row, Source
from edgectl.learn.reading.spelling import number_in
from edgectl.learn.table import Floats, Indices, Mask, counted, find_name

CHUNK_CELLS, FEWEST_CHUNK_ROWS = 1_000_000, 1000
MAX_CELLS = 200_000_000
MARKS = {"point": ".", "comma": ","}
SUMMARY = re.compile(
    r"(?i)((grand |sub)?totals?|sum(me)?|average|avg|mean|min(imum)?|max(imum)?|count|std\.? ?dev|gesamt|"
    r"[合总小]计|平均值?|最[大小]值)[:：]?|```|\(\d+ rows?( affected)?\)"
)
FOOTER_ROWS = 8


@dataclass(frozen=True)
class Cells:
    """One column. A cell is a number, or a text, or empty."""

    name: str
    unit: str
    kind: Kind
    numbers: Floats  # NaN where it is not a plain number.
    codes: Indices | None  # For each row, its place in `texts` or -1. None where there are no texts.
    texts: list[str]

    @property
    def filled(self) -> Mask:
        return ~np.isnan(self.numbers) if self.codes is None else ~np.isnan(self.numbers) | (self.codes >= 0)

    def text_at(self, row: int) -> str:
        return "" if self.codes is None or self.codes[row] < 0 else self.texts[self.codes[row]]

    def by_row(self, values: Floats | list[float]) -> Floats:
        """A value for each text, as a value for each row."""
        return (
            np.full(len(self.numbers), np.nan)
            if self.codes is None
            else np.append(values, np.nan)[self.codes]
        )

    def take(self, rows: Indices | Mask) -> Self:
        if self.codes is None:
            return replace(self, numbers=self.numbers[rows])
        used, codes = np.unique(np.append(self.codes[rows], -1), return_inverse=True)
        texts = [self.texts[code] for code in used[1:].tolist()]
        return replace(self, numbers=self.numbers[rows], codes=codes[:-1] - 1 if texts else None, texts=texts)


@dataclass
class Sheet:
    columns: dict[str, Cells]
    mark: str | None  # The decimal mark, where it is given or the first rows prove it.
    notes: list[str]

    def named(self, name: str) -> Cells:
        return self.columns[find_name(name, self.columns)]


def read_sheet(source: Source, options: ReadOptions, progress: Callable[[float], None]) -> Sheet:
    rows, starts = source.head()
    heading = find_heading(rows, source.separator == " ", options.header_row)
    mark = MARKS[options.decimal] if options.decimal else _decimal_mark(rows[heading.first_row :], source)
    labels = {name.casefold() for name in options.categories}
    as_text = [
        kind in (Kind.DATE, Kind.CLOCK) or name.casefold() in labels
        for name, kind in zip(heading.names, heading.kinds, strict=True)
    ]
    fast_mark = "." if source.from_workbook else mark or "."
    collectors = [_Collector(None if text else fast_mark) for text in as_text]
    width = max(len(heading.names), *map(len, rows[heading.first_row :] or [[]]))
    count = 0
    for chunk in _chunks(source, starts[heading.first_row], width, as_text, fast_mark, progress):
        _refuse_extra_fields(chunk, heading, starts[heading.first_row] + count)
        for place, collector in enumerate(collectors):
            collector.add(chunk[place])
        count += len(chunk)
        if count * width > MAX_CELLS:
            raise InputError(f"it has more than {MAX_CELLS:,} cells: export fewer tags or a shorter time")
    if not count:
        raise InputError("it has a header but no rows of data")
    described = zip(heading.names, heading.units, heading.kinds, collectors, strict=True)
    columns = [collector.finish(name, unit, kind) for name, unit, kind, collector in described]
    columns, notes = _without_furniture(
        columns, set(heading.header), _ends_mid_row(source, len(heading.names))
    )
    return Sheet({cells.name: cells for cells in columns}, mark, [*source.notes, *heading.notes, *notes])


def _decimal_mark(rows: list[Row], source: Source) -> str | None:
    """The mark that most cells prove. With none, a semicolon as separator speaks for decimal commas."""
    columns: dict[int, list[str]] = {}
    for row in rows[: max(10, 4000 // max(map(len, rows or [[]]), default=1) if any(rows) else 0)]:
        for place, cell in enumerate(row):
            if number_in(cell):
                columns.setdefault(place, []).append(cell)
    cells = [cell for column in columns.values() for cell in column]
    votes = Counter(number.proven_mark for number in map(number_in, cells) if number and number.proven_mark)
    if votes or source.separator != ";":
        return votes.most_common(1)[0][0] if votes else None
    for column in columns.values():
        doubtful = [cell for cell in column if (number := number_in(cell)) and number.is_ambiguous]
        # Beside 950, 1.234 may well be a thousand and more.
        if doubtful and len(doubtful) < len(column):
            raise ambiguous_number(doubtful[0])
    return "," if any("," in cell for cell in cells) else None


def ambiguous_number(text: str) -> InputError:
    number = number_in(text)
    assert number
    point, comma = number.meanings["."], number.meanings[","]
    return InputError(
        f"{text!r} is ambiguous: give --decimal point for {point:g}, or --decimal comma for {comma:g}"
    )


def _chunks(
    source: Source,
    skipped_lines: int,
    width: int,
    as_text: list[bool],
    mark: str,
    progress: Callable[[float], None],
) -> Iterator[pd.DataFrame]:
    stream = io.BytesIO(source.content)
    for _ in range(skipped_lines):
        stream.readline()
    try:
        # Empty lines are kept for now, so that a row's place gives its line.
        for chunk in pd.read_csv(
            stream,
            sep=r"\s+" if source.separator == " " else source.separator,
            names=range(width + 1),
            index_col=False,
            dtype={place: object for place, text in enumerate(as_text) if text},
            decimal=mark,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
            chunksize=max(FEWEST_CHUNK_ROWS, CHUNK_CELLS // width),
        ):
            progress(stream.tell() / len(source.content))
            yield chunk
    except pd.errors.ParserError as error:
        line = re.search(r"(?:line|row) (\d+)", str(error))
        where = f"line {int(line[1]) + skipped_lines + ('row' in line[0])}" if line else "a line"
        if "inside string" in str(error):
            raise InputError(f"{where} opens a quote that is never closed") from None
        raise _too_many_fields(where, width) from None


def _too_many_fields(where: str, width: int) -> InputError:
    return InputError(
        f"{where} has more fields than the {width} columns: if a number or text holds the separator, it "
        "needs quotes; if the header is on another line, give --header-row"
    )


def _refuse_extra_fields(chunk: pd.DataFrame, heading: Heading, lines_before: int) -> None:
    for place in range(len(heading.names), chunk.shape[1]):
        extra = chunk[place].dropna().astype(str).str.strip()
        if len(extra := extra[extra != ""]):
            row = extra.index[0] - chunk.index[0]
            raise _too_many_fields(f"line {lines_before + row + 1}", len(heading.names))


class _Collector:
    """Gathers a column's chunks. With no `mark`, every cell stays text."""

    def __init__(self, mark: str | None) -> None:
        self.mark = mark
        self.numbers: list[Floats] = []
        self.text_rows: list[Indices] = []
        self.texts: list[np.ndarray] = []
        self.count = 0

    def add(self, chunk: pd.Series) -> None:
        if chunk.dtype.kind in "fiub":
            numbers = chunk.to_numpy(float)
        else:
            cells = chunk.to_numpy(object)
            numbers = self._plain_numbers(cells) if self.mark else np.full(len(cells), np.nan)
            rows = np.flatnonzero(np.isnan(numbers))
            rows = rows[pd.notna(cells[rows])]
            self.text_rows.append(rows + self.count)
            self.texts.append(cells[rows])
        self.numbers.append(numbers)
        self.count += len(chunk)

    def _plain_numbers(self, cells: np.ndarray) -> Floats:
        if self.mark == ",":
            cells = np.array([str(cell).replace(".", "?").replace(",", ".") for cell in cells], object)
        return np.asarray(pd.to_numeric(cells, errors="coerce"), float)

    def finish(self, name: str, unit: str, kind: Kind) -> Cells:
        numbers = np.concatenate(self.numbers)
        self.numbers.clear()
        if not sum(map(len, self.texts)):
            return Cells(name, unit, kind, numbers, None, [])
        raw_codes, raw = pd.factorize(np.concatenate(self.texts))
        merged, texts = pd.factorize(np.array([str(text).strip() or None for text in raw], object))
        codes = np.full(self.count, -1)
        codes[np.concatenate(self.text_rows)] = merged[raw_codes]
        return Cells(name, unit, kind, numbers, codes if len(texts) else None, texts.tolist())


def _ends_mid_row(source: Source, width: int) -> bool:
    """A logger that is still writing leaves half a line, whose last number may lack digits."""
    last = source.content[source.content.rfind(b"\n") + 1 :]
    fields = len(last.split(None if source.separator == " " else source.separator.encode()))
    return bool(last.strip()) and fields < width


def _without_furniture(
    columns: list[Cells], header: set[str], cut_short: bool
) -> tuple[list[Cells], list[str]]:
    """Drops empty rows and nameless empty columns, headers that come again, and totals at the end."""
    columns = [cells for cells in columns if cells.filled.any() or not re.fullmatch(r"column\d+", cells.name)]
    keep = np.logical_or.reduce([cells.filled for cells in columns])
    if not keep.any():
        raise InputError("it has a header but no rows of data")
    named = [
        cells.by_row([float(text in header) for text in cells.texts]) == 1
        for cells in columns
        if not header.isdisjoint(cells.texts)
    ]
    again = np.sum(named, axis=0) * 2 > len(columns) if named else np.zeros_like(keep)
    last_rows = np.flatnonzero(keep)[-FOOTER_ROWS:]
    footer = {row: text for row in last_rows for cells in columns if (text := _summary_word(cells, row))}
    notes = {
        f"Skipped {counted((~keep[: last_rows[-1]]).sum(), 'empty row')}.": not keep[: last_rows[-1]].all(),
        f"Skipped the header again in {counted(again.sum(), 'row')}.": again.any(),
        f"Skipped the rows below the data: {', '.join(footer.values())}.": bool(footer),
        "Skipped the last line, which is cut short.": cut_short and last_rows[-1] not in footer,
    }
    keep &= ~again
    keep[[*footer, *last_rows[-1:][:cut_short]]] = False
    if not keep.any():
        raise InputError("it has a header but no rows of data")
    kept = columns if keep.all() else [cells.take(keep) for cells in columns]
    return kept, [note for note, applies in notes.items() if applies]


def _summary_word(cells: Cells, row: int) -> str:
    text = cells.text_at(row)
    # A label that other rows have too is data.
    is_summary = (
        SUMMARY.fullmatch(text) and cells.codes is not None and (cells.codes == cells.codes[row]).sum() == 1
    )
    return text if is_summary else ""
