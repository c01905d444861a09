"""A source as a sheet of cells. pandas parses the plain numbers, at full speed."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice, zip_longest

import numpy as np
import pandas as pd

from edgectl.errors import InputError
from edgectl.learn.read_options import ReadOptions
from edgectl.learn.reading.cells import MAX_CELLS, Cells, Sheet
from edgectl.learn.reading.furniture import without_furniture
from edgectl.learn.reading.heading import Heading, Kind, find_heading
from edgectl.learn.reading.source import Row, Source
from edgectl.learn.reading.spelling import ambiguous_number, number_in
from edgectl.learn.table import Floats, Indices

CHUNK_CELLS, FEWEST_CHUNK_ROWS = 1_000_000, 1000
MARKS = {"point": ".", "comma": ","}
VOTING_CELLS, ENOUGH_VOTES = 4000, 300


def read_sheet(source: Source, options: ReadOptions, progress: Callable[[float], None]) -> Sheet:
    rows, starts = source.head()
    heading = find_heading(rows, source.separator == " ", options.header_row)
    data_rows, skipped_lines = rows[heading.first_row :], starts[heading.first_row]
    mark = MARKS[options.decimal] if options.decimal else _decimal_mark(data_rows, source)
    labels = {name.casefold() for name in options.categories}
    as_text = [
        kind in (Kind.DATE, Kind.CLOCK) or name.casefold() in labels
        for name, kind in zip(heading.names, heading.kinds, strict=True)
    ]
    width = max([len(heading.names), *map(len, data_rows)])

    def columns_with(mark: str) -> list[Cells]:
        chunks = _chunks(source, skipped_lines, width, as_text, mark, progress)
        checked = _checked(chunks, source, skipped_lines, len(heading.names))
        return _collected(checked, heading, [None if text else mark for text in as_text])

    columns = columns_with("." if source.from_workbook else mark or ".")
    # A log that begins with the plant at rest shows its mark only further down.
    if mark is None and not source.from_workbook and any(map(_has_decimal_commas, columns)):
        columns = columns_with(mark := ",")
    columns, empty_rows, notes = without_furniture(columns, heading, source)
    notes = [*source.notes, *heading.notes, *notes]
    return Sheet({cells.name: cells for cells in columns}, mark, notes, empty_rows)


def _decimal_mark(rows: list[Row], source: Source) -> str | None:
    """The mark that most cells prove. With none, a semicolon as separator speaks for decimal commas."""
    rows = rows[: max(10, VOTING_CELLS // max([1, *map(len, rows)]))]
    numbers = filter(None, (number_in(cell) for row in rows for cell in row))
    votes = Counter(islice(filter(None, (number.proven_mark for number in numbers)), ENOUGH_VOTES))
    if votes or source.separator != ";":
        return votes.most_common(1)[0][0] if votes else None
    columns = [
        {cell: number for cell in column if (number := number_in(cell))}
        for column in zip_longest(*rows, fillvalue="")
    ]
    for column in columns:
        doubtful = [cell for cell, number in column.items() if number.is_ambiguous]
        # Beside 950, 1.234 may well be a thousand and more.
        if 0 < len(doubtful) < len(column):
            raise ambiguous_number(doubtful[0], column[doubtful[0]])
    return "," if any("," in cell for column in columns for cell in column) else None


def _has_decimal_commas(cells: Cells) -> bool:
    numbers = filter(None, map(number_in, cells.texts[:ENOUGH_VOTES] if cells.kind is Kind.NUMBER else ()))
    return sum(number.proven_mark == "," for number in numbers) > 1


def _chunks(
    source: Source,
    skipped_lines: int,
    width: int,
    as_text: list[bool],
    mark: str,
    progress: Callable[[float], None],
) -> Iterator[pd.DataFrame]:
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
            dtype={place: object for place, text in enumerate(as_text) if text},
            decimal=mark,
            skipinitialspace=True,
            skip_blank_lines=width > 1,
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


def _checked(
    chunks: Iterator[pd.DataFrame], source: Source, skipped_lines: int, named: int
) -> Iterator[pd.DataFrame]:
    """Refuses a file that is too large, or has values beyond its `named` columns."""
    for chunk in chunks:
        if chunk.index.stop * (chunk.shape[1] - 1) > MAX_CELLS:
            raise InputError(f"it has more than {MAX_CELLS:,} cells: export fewer tags or a shorter time")
        for place in range(named, chunk.shape[1]):
            extra = chunk[place].dropna().astype(str).str.strip()
            if len(rows := extra.index[extra != ""]):
                lines = islice(enumerate(io.BytesIO(source.content), 1), skipped_lines, None)
                numbers = (number for number, line in lines if named == 1 or line.strip(b" \n"))
                raise _too_many_fields(f"line {next(islice(numbers, rows[0], None), 1)}", named)
        yield chunk


def _collected(chunks: Iterator[pd.DataFrame], heading: Heading, marks: list[str | None]) -> list[Cells]:
    collectors = list(map(_Collector, marks))
    for chunk in chunks:
        for place, collector in enumerate(collectors):
            collector.add(chunk[place])
    return list(map(_Collector.finish, collectors, heading.names, heading.units, heading.kinds))


class _Collector:
    """Gathers a column's chunks. With no `mark`, every cell stays text."""

    def __init__(self, mark: str | None) -> None:
        self.mark = mark
        self.numbers: list[Floats] = [np.zeros(0)]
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
        found, distinct = pd.factorize(np.concatenate(self.texts))
        texts = list(map(str.strip, map(str, distinct)))
        if texts != distinct.tolist():
            merged, distinct = pd.factorize(np.array([text or None for text in texts], object))
            found, texts = merged[found], distinct.tolist()
        codes = np.full(self.count, -1)
        codes[np.concatenate(self.text_rows)] = found
        return Cells(name, unit, kind, numbers, codes if texts else None, texts)
