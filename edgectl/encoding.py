"""Which encoding a text file has. Excel's plain "CSV" is in the code page of the machine that saved it."""

import io
import re
from contextlib import suppress
from itertools import islice

ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("gb18030", "big5", "cp932", "cp1252", "cp1251"),
]
MOST_TELLING_LINES = 200


def detect_encoding(content: bytes) -> str | None:
    """The likeliest codec, or None if it is not text. Only a sample is judged, so decoding can still fail."""
    if b"\0" in content[:100]:
        telling = content[:4096]
    else:
        # Digits and repeats say nothing about the encoding, and would drown the few cells that do.
        lines = (line for line in io.BytesIO(content) if not line.isascii())
        cells = re.split(rb"[,;\t\r\n]", b"".join(islice(lines, MOST_TELLING_LINES)))
        telling = b",".join(dict.fromkeys(cell for cell in cells if not cell.isascii()))
        with suppress(UnicodeError):
            telling.decode()
            return "utf-8"
    import chardet  # It is slow to load, and UTF-8 has no need of it.

    found = chardet.detect(telling, include_encodings=ENCODINGS)["encoding"]
    return found and found.lower()
