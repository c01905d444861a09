"""The keys of a line instrument and its inputs, and their checks."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from firmware_io.schema import suggestion
from firmware_io.settings import InputPoint, Problems, misplaced
from firmware_io.transport.address import PortSettings, Scheme

DEFAULT_POLL_S = 1.0


def _checked_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"must be a regular expression ({error})") from None
    return pattern


def _single_bytes(text: str) -> str:
    if not text or max(text) > "\xff":
        raise ValueError(r'must be one or more characters up to \u00ff, such as "\r\n" or "\u0003"')
    return text


Pattern = Annotated[str, AfterValidator(_checked_pattern)]
WireText = Annotated[str, AfterValidator(_single_bytes)]


class LineSettings(PortSettings):
    """An instrument that sends lines of text."""

    schemes: ClassVar = {"serial": Scheme("line", True), "serial+tcp": Scheme("line", False)}

    pattern: Pattern | None = None
    """Line: a regular expression that must match the whole line. Its named groups are the fields. A parity
    error makes every field bad, and a field that is not a number is bad by itself."""
    terminator: WireText | None = None
    """Line: what ends a line, such as "\\u0003" for ETX. The default is CR, LF or both."""
    start: WireText | None = None
    """Line: what begins a line, such as "\\u0002" for STX. Bytes outside a line are ignored. Without it, a
    streaming instrument's first line is dropped, since its beginning may have been missed."""
    request: WireText | None = None
    """Line: what to send each poll period, such as "SI\\r\\n", if the instrument does not stream."""
    acknowledge: WireText | None = None
    """Line: what to send after each line, such as "\\u0006" for ACK."""
    require: dict[str, list[str]] = Field(default_factory=dict)
    """Line: what fields must say for a line to be good, such as `{ status = ["ST"], unit = ["g"] }`. Here and
    in `states`, padding around a word does not matter, and " " matches a blank field."""
    faults: list[Annotated[str, Field(min_length=1)]] = Field(default_factory=list)
    """Line: texts, such as "Err", that make every field bad wherever they appear in a line."""
    skip: Pattern | None = None
    """Line: a regular expression for whole lines that carry no reading, such as a heading."""
    decimal: Literal[".", ","] = "."
    """Line: the decimal mark."""
    checksum: Literal["sum8", "xor8"] | None = None
    """Line: the group `checksum` is the sum or exclusive or, in hexadecimal, of the group `checked`."""
    max_line: int = Field(256, ge=1, le=4096)
    """Line: the longest line, in bytes, up to 4,096."""

    def poll_period_s(self, cycle_s: float) -> float:
        return max(self.poll_s or DEFAULT_POLL_S, cycle_s)

    def sharing_problem(self, other: Any) -> tuple[str, str] | None:
        return super().sharing_problem(other) or ("url", "but a line instrument needs a port to itself")

    def problems(self) -> Problems:
        if self.pattern is None:
            yield "pattern", r"is required for a line instrument, such as '(?P<weight>-?\d+\.\d) kg'"
            return
        groups = re.compile(self.pattern).groupindex
        for field in self.require:
            if field not in groups:
                yield f"require.{field}", f"is not a named group of the pattern; {suggestion(field, groups)}"
        if self.checksum and not {"checked", "checksum"} <= groups.keys():
            yield "checksum", "needs the named groups `checked` and `checksum` in the pattern"


class LineInput(InputPoint):
    """A field of a line."""

    field: str | None = None
    """For a line instrument: the named group of its pattern."""
    states: dict[str, float] = Field(default_factory=dict)
    """For a field that holds a word: the number for each, such as `{ ST = 1, US = 0 }`."""

    def problems(self, device: LineSettings) -> Problems:
        yield from misplaced(self, ("poll_s",), f"does not apply: {self.device} is a line instrument")
        groups = re.compile(device.pattern or "").groupindex
        if self.field is None:
            yield "field", f"is required, and names a group in the pattern of {self.device}"
        elif device.pattern and self.field not in groups:
            yield (
                "field",
                f'is "{self.field}", which is not a group of the pattern; {suggestion(self.field, groups)}',
            )
