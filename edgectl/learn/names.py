"""When two spellings of a column's name or of a label mean the same."""

import re
import unicodedata
from collections.abc import Collection
from difflib import get_close_matches

from edgectl.errors import InputError
from edgectl.learn.wording import listed

UNIT_IN_NAME = re.compile(r"[(\[（]([^()\[\]（）]*)[)\]）]$")


def essence(text: str) -> str:
    """Without what case, width and spacing add."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def matching_names(name: str, names: Collection[str]) -> list[str]:
    """The columns that a user may mean: by name, in any case and without the unit, or by number."""
    if name in names:
        return [name]
    alike = [each for each in names if essence(name) in (essence(each), essence(UNIT_IN_NAME.sub("", each)))]
    return alike or [each for each in names if each == f"column{name}"]


def find_name(name: str, names: Collection[str]) -> str:
    alike = matching_names(name, names)
    if len(alike) == 1:
        return alike[0]
    close = (
        alike
        or get_close_matches(name, names, 1)
        or [each for each in names if essence(name) in essence(each)]
    )
    hint = f"did you mean {close[0]!r}?" if close else f"its columns are {listed(list(names), 30)}"
    raise InputError(f"the data has no column {name!r}: {hint}")


def label_key(label: str) -> str | float:
    """Grade "01" in one file is grade "1.0" in the next, and "Oak" is "OAK". But "a" may not be "A"."""
    try:
        return float(label)
    except ValueError:
        return essence(label) if len(label) > 2 else label
