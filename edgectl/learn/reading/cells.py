"""A sheet's columns before their types are known: plain numbers, and all else as text."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from edgectl.learn.names import find_name
from edgectl.learn.reading.heading import Kind
from edgectl.learn.table import Floats, Indices, Mask

MAX_CELLS = 200_000_000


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

    def text_counts(self) -> list[int]:
        codes = np.zeros(0, np.intp) if self.codes is None else self.codes
        counts: list[int] = np.bincount(codes + 1, minlength=len(self.texts) + 1)[1:].tolist()
        return counts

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
    # Over these rows and the wholly empty ones among them: which are the empty ones.
    empty_rows: Mask

    def named(self, name: str) -> Cells:
        return self.columns[find_name(name, self.columns)]
