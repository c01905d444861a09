"""Telling a request's own echo from the reply. No I/O.

The acknowledgement of function 5 or 6 is a copy of the request, so on an adapter that hears itself every
such write would seem to succeed. Whether it does is therefore found out, and not left to a setting.
"""

MOST_HEARD_BYTES = 2048
# Switching an undriven bus can put a stray byte or two before a frame.
MOST_STRAY_BYTES = 2
NOISY_EXCHANGES_TO_DECIDE = 3


class EchoFilter:
    def __init__(self, stated: bool | None) -> None:
        """`stated` is None unless it is certain whether the link echoes."""
        self.stated = self.echoes = stated
        self.reopened()

    def reopened(self) -> None:
        """It may be another adapter now, so having heard no echo no longer counts."""
        self.echoes = self.echoes or self.stated
        self._noisy_exchanges = 0
        self.sent(b"")

    def sent(self, frame: bytes) -> None:
        self._frame = frame
        self.heard = b""
        self._passed = 0
        self.echo_heard = False

    def strip(self, data: bytes) -> bytes:
        """What may be the reply, of the bytes that have come."""
        heard = self.heard + data
        self.heard = heard[-MOST_HEARD_BYTES:]
        if self.echo_heard or self.echoes is False:
            return data
        held = heard[self._passed :]
        if (start := heard.find(self._frame)) >= 0:
            self.echoes = self.echo_heard = True
            return heard[start + len(self._frame) :]
        skips = range(min(MOST_STRAY_BYTES, len(heard)) + 1)
        if self.echoes or any(self._frame.startswith(heard[skip:]) for skip in skips):
            return b""
        self._passed = len(self.heard)
        return held

    def ended(self, reply_size: int, *, ack_is_copy: bool) -> None:
        """Learn from an exchange. `reply_size` is that of the reply's frame, or zero if there was none."""
        extra_bytes = len(self.heard) - reply_size
        if self.stated is not None or self.echo_heard:
            return
        if self.echoes:
            self.echoes, self._noisy_exchanges = None, 0
        elif extra_bytes >= len(self._frame) and self._frame in self.heard and not ack_is_copy:
            self.echoes = True
        elif self.echoes is None:
            self._noisy_exchanges += 1
            if extra_bytes <= MOST_STRAY_BYTES or self._noisy_exchanges >= NOISY_EXCHANGES_TO_DECIDE:
                self.echoes = False
