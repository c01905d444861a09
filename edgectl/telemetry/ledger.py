"""Which rows a broker is known to have, and which it is owed."""

from typing import Any

from edgectl.journal.reader import Position

MOST_DEBTS = 200


class Ledger:
    """Every row up to `confirmed` has either been acknowledged or lies inside one of the `owed` spans."""

    def __init__(self, saved: dict[str, Any], start: Position) -> None:
        self.confirmed: Position = _position(saved.get("confirmed", start))
        # Each is (after, before), with both ends left out.
        self.owed = [(_position(after), _position(before)) for after, before in saved.get("owed", [])]
        self.sent = self.confirmed
        self.broken = self.confirmed != start  # Rows after `sent` were not sent.

    def saved(self) -> dict[str, Any]:
        return {"confirmed": self.confirmed, "owed": list(self.owed)}

    def confirm(self, position: Position) -> None:
        self.confirmed = max(self.confirmed, position)

    def lose(self) -> None:
        """The session has ended, so what it had not confirmed may never have arrived."""
        self.sent, self.broken = self.confirmed, True

    def resume(self, latest: Position) -> None:
        """Rows after this one will be sent live."""
        if latest > self.confirmed:
            self.owed.append((self.confirmed, (latest[0], latest[1] + 1)))
        if len(self.owed) > MOST_DEBTS:
            # A row sent twice does no harm.
            self.owed[-2:] = [(self.owed[-2][0], self.owed[-1][1])]
        self.confirmed = self.sent = latest
        self.broken = False

    def repay(self, through: Position) -> None:
        """The oldest debt is acknowledged up to this row."""
        before = self.owed[0][1]
        self.owed[:1] = [(through, before)] if through < before else []


def _position(pair: Any) -> Position:
    return int(pair[0]), int(pair[1])
