"""Telling a frame that a converter or radio modem has repeated from a new reply. No I/O."""

MOST_REMEMBERED = 32
# For this long after it was heard to repeat a frame, a link is expected to do so again.
HABIT_S = 60.0


class Repeats:
    def __init__(self) -> None:
        self._requests: dict[bytes, bytes] = {}  # The latest replies, oldest first, and what each answered.
        self._habit_until = 0.0

    def accepted(self, request: bytes, reply: bytes) -> None:
        self._requests.pop(reply, None)
        self._requests[reply] = request
        if len(self._requests) > MOST_REMEMBERED:
            del self._requests[next(iter(self._requests))]

    def strayed(self, reply: bytes, now: float) -> None:
        if reply in self._requests:
            self._habit_until = now + HABIT_S

    def is_twin(self, request: bytes, reply: bytes) -> bool:
        """Whether it lately answered another request. It is then a repeat, or two places hold the same."""
        return self._requests.get(reply, request) != request

    def is_likely_repeat(self, request: bytes, reply: bytes, now: float) -> bool:
        is_suspect = now < self._habit_until and self.is_twin(request, reply)
        return is_suspect and reply == next(reversed(self._requests))
