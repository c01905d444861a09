"""Telling a device that closes its connection after every reply from one that has restarted. No I/O.

A closed connection usually means that nothing is known of what the device holds. But one that answers, closes
and takes a new connection, all within a moment, has had no time to restart.
"""

# The close must follow the reply within this time, and the new connection the close.
MOMENT_S = 0.25
CLOSES_TO_DECIDE = 2


class ClosingHabit:
    def __init__(self) -> None:
        self.is_due = False  # The reply has come, and the close is being waited for.
        self._closes = 0
        self._replies = 0
        self._replied_at = 0.0

    @property
    def is_known(self) -> bool:
        return self._closes >= CLOSES_TO_DECIDE

    def first_reply(self, replies: int, now: float) -> None:
        """`replies` counts all that the link's devices have ever given."""
        self._replies, self._replied_at, self.is_due = replies, now, self.is_known

    def closed(self, replies: int, now: float) -> None:
        """The device has closed a connection on which it had answered."""
        is_in_character = replies == self._replies and now - self._replied_at < MOMENT_S
        self._closes = self._closes + 1 if is_in_character else 0

    def stayed_open(self) -> None:
        self._closes, self.is_due = 0, False
