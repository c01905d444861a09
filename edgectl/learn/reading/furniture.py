"""What stands among a table's rows and is no data: empty rows, the header again, totals at the end."""

import re

import numpy as np

from edgectl.errors import InputError
from edgectl.learn.reading.cells import Cells
from edgectl.learn.reading.heading import Heading
from edgectl.learn.reading.source import Source
from edgectl.learn.table import Mask
from edgectl.learn.wording import counted

SUMMARY = re.compile(
    r"(?i)((grand |sub)?totals?|sum(me)?|average|avg|mean|min(imum)?|max(imum)?|count|std\.? ?dev|gesamt|"
    r"[合总小]计|平均值?|最[大小]值)[:：]?|```|//END|\(\d+ rows?( affected)?\)"
)
FOOTER_ROWS = 8


def without_furniture(
    columns: list[Cells], heading: Heading, source: Source
) -> tuple[list[Cells], Mask, list[str]]:
    """The columns with only their data, `Sheet.empty_rows`, and notes. Nameless empty columns go too."""
    filled = np.logical_or.reduce([cells.filled for cells in columns])
    columns = [cells for cells in columns if not re.fullmatch(r"column\d+", cells.name) or cells.filled.any()]
    again = _header_again(columns, set(heading.header), len(filled))
    keep, notes = filled & ~again, []
    last_rows = np.flatnonzero(filled)[-FOOTER_ROWS:]
    if len(last_rows) and (empty := (~filled[: last_rows[-1]]).sum()):
        notes.append(f"Skipped {counted(empty, 'empty row')}.")
    if again.any():
        notes.append(f"Skipped the header again in {counted(again.sum(), 'row')}.")
    if footer := {row: text for row in last_rows for cells in columns if (text := _summary_word(cells, row))}:
        notes.append(f"Skipped the rows below the data: {', '.join(footer.values())}.")
        keep[list(footer)] = False
    if filled[-1:].any() and keep[-1] and _ends_mid_row(source, len(heading.names)):
        notes.append("Skipped the last line, which is cut short.")
        keep[-1] = filled[-1] = False
    if not keep.any():
        raise InputError("it has a header but no rows of data")
    return columns if keep.all() else [cells.take(keep) for cells in columns], ~keep[keep | ~filled], notes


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


def _ends_mid_row(source: Source, width: int) -> bool:
    """A logger that is still writing leaves half a line, whose last number may lack digits."""
    last = source.content[source.content.rfind(b"\n") + 1 :]
    fields = len(last.split(None if source.separator == " " else source.separator.encode()))
    return bool(last.strip()) and fields < width
