"""The latest raw bytes of every input, kept until the next scan decodes them."""

from array import array
from math import isnan, nan

from firmware_io.address import Register
from firmware_io.settings import DeviceSettings

FRESH, FAILED = 1, 2  # What has become of a block since it was last decoded.


class Readings:
    def __init__(self) -> None:
        self.raw = bytearray()
        self.blocks: list[Block] = []
        self.news = bytearray()  # These two have an entry for each block.
        self.dated_s = array("d")

    def date_early_replies(self, dated_s: float) -> None:
        """Those from before the first scan had no controller's time to go by."""
        for index, news in enumerate(self.news):
            if news and isnan(self.dated_s[index]):
                self.dated_s[index] = dated_s

    def dates_s(self) -> dict[int, float]:
        """For each input's place: the time from which its reading ages."""
        return {place: self.dated_s[block.index] for block in self.blocks for place in block.places}

    def date(self, dated_s: dict[int, float]) -> None:
        """Age readings that were taken over. A block is as old as the oldest of them."""
        for block in self.blocks:
            times_s = [dated_s[place] for place in block.places if place in dated_s]
            self.dated_s[block.index] = min(times_s, default=nan)


class Block:
    """The data of one read, from `first` on; or a line's fields, as a big-endian float64 each."""

    def __init__(
        self, readings: Readings, device: DeviceSettings, places: list[int], first: Register | None, size: int
    ) -> None:
        self.device = device
        self.places = places
        self.first = first
        self.index = len(readings.blocks)
        self.bytes = slice(len(readings.raw), len(readings.raw) + size)
        self._raw, self._news, self._dated_s = readings.raw, readings.news, readings.dated_s
        readings.blocks.append(self)
        readings.raw += bytes(size)
        readings.news.append(0)
        readings.dated_s.append(nan)

    def store(self, data: bytes, dated_s: float) -> None:
        self._raw[self.bytes] = data
        self._news[self.index] = FRESH
        self._dated_s[self.index] = dated_s

    def fail(self, dated_s: float) -> None:
        self._news[self.index] = FAILED
        self._dated_s[self.index] = dated_s
