"""Inputs or outputs from a CSV file, as a spreadsheet saves it: a row for each, and a column for each key."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic import BaseModel

from edgectl.config.cells import Cells
from edgectl.config.problems import MOST_PROBLEMS_SHOWN, ConfigError, Problem, suggestion, validate
from edgectl.config.sections import MOST_TABLES
from edgectl.encoding import detect_encoding
from edgectl.errors import InputError

LARGEST_BYTES = 32 * 2**20
MOST_TITLE_LINES = 50
DELIMITERS = ",;\t|"
OTHER_NAMES = {
    **dict.fromkeys(("tag", "tag_name", "tagname"), "name"),
    **{"description": "label", "units": "unit", "data_type": "type", "byte_order": "order"},
    **dict.fromkeys(("comment", "comments", "note", "notes", "remark", "remarks"), "#"),
}

Row = tuple[int, dict[str, str]]  # Its line, and its cells that are not empty.


def read_tag_list(data: bytes, file_name: str, model: type[BaseModel]) -> dict[str, dict[str, Any]]:
    """A table for each row, by name, as the TOML file would have given it."""
    text = _decode(data, file_name)
    delimiter = _delimiter(text, file_name)
    cells = Cells(model, delimiter)
    rows = list(islice(_rows(text, delimiter, file_name, cells.columns), MOST_TABLES["inputs"] + 1))
    if len(rows) > MOST_TABLES["inputs"]:
        raise InputError(f"{file_name} has more than the limit of {MOST_TABLES['inputs']:,} rows")
    cells.learn_decimal_mark(row for _, row in rows)
    tables: dict[str, dict[str, Any]] = {}
    lines: dict[str, int] = {}
    problems: list[Problem] = []
    for line, row in rows:
        name = row.pop("name", "")
        table, found = cells.convert(row)
        if not name:
            found = [("name", "is required; begin a row with # to have it ignored")]
        elif lines.setdefault(name, line) != line:
            found = [("name", f"found {name!r}, which is also on line {lines[name]}")]
        problems += [
            (f"{file_name}, line {line}, {key}", why) for key, why in found or _problems(model, table)
        ]
        if len(problems) > MOST_PROBLEMS_SHOWN:
            break
        tables[name] = table
    if problems:
        raise ConfigError(problems)
    return tables


def _problems(model: type[BaseModel], table: dict[str, Any]) -> list[Problem]:
    try:
        validate(model, table)
    except ConfigError as error:
        return error.problems
    return []


def _decode(data: bytes, file_name: str) -> str:
    if len(data) > LARGEST_BYTES:
        raise InputError(f"{file_name} is over the limit of {LARGEST_BYTES // 2**20} MiB")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f'{file_name} is a workbook; save its sheet as "CSV UTF-8"')
    encoding = detect_encoding(data) or "utf-8"
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f'{file_name}, line {line}: the text is not {encoding}; save it as "CSV UTF-8"'
        ) from None


def _key(heading: str) -> str:
    key = re.sub(r"[\s-]+", "_", heading.strip().strip('"').lower())
    return OTHER_NAMES.get(key, key)


def _is_header(cells: list[str]) -> bool:
    return {"name", "device"} <= {_key(cell) for cell in cells}


def _delimiter(text: str, file_name: str) -> str:
    for line in islice(io.StringIO(text, newline=None), MOST_TITLE_LINES):
        for delimiter in DELIMITERS:
            if _is_header(line[:10_000].split(delimiter)):
                return delimiter
    raise InputError(f"{file_name} has no header: a row with the columns name, device and register")


def _rows(text: str, delimiter: str, file_name: str, known: list[str]) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    keys: list[str] = []
    try:
        for cells in reader:
            where = f"{file_name}, line {reader.line_num}"
            if not header:
                if _is_header(cells):
                    header, keys = cells, _keys(cells, known, where)
            elif cells != header and (row := _row(keys, cells, where, delimiter)):
                yield reader.line_num, row
    except csv.Error as error:
        raise InputError(f"{file_name}, line {reader.line_num}: {error}; is a quote left open?") from None
    if not header:
        raise InputError(f"{file_name}: a quote above the header is left open")


def _keys(header: list[str], known: list[str], where: str) -> list[str]:
    keys = [key[:1] if key.startswith("#") else key for key in map(_key, header)]
    problems = [
        (
            where,
            f"unknown column {heading.strip()!r} (begin it with # to ignore it); {suggestion(key, known)}",
        )
        for heading, key in zip(header, keys, strict=True)
        if key not in (*known, "", "#")
    ]
    problems += [(where, f"the column {key} is there twice") for key in known if keys.count(key) > 1]
    if problems:
        raise ConfigError(problems)
    return keys


def _row(keys: list[str], cells: list[str], where: str, delimiter: str) -> dict[str, str]:
    filled = [(column, cell) for column, cell in enumerate(map(str.strip, cells)) if cell]
    if not filled or (filled[0][1].startswith("#") and filled[0][0] <= keys.index("name")):
        return {}
    row = {}
    for column, cell in filled:
        key = keys[column] if column < len(keys) else ""
        if not key:
            raise InputError(
                f"{where}: {cell[:40]!r} is in no named column; quote any cell that holds {delimiter!r}"
            )
        # An open quote swallows the rows below it, and they would be lost without a word.
        if "\n" in cell and cell.partition("\n")[2].count(delimiter) >= max(keys.index("device"), 2):
            raise InputError(f"{where}: a cell above runs on into this row; is a quote left open?")
        if key != "#":
            row[key] = cell
    return row
