"""Faults outside the step, on their way to becoming alarms."""

from edgectl.core.controller import Controller
from edgectl.core.frame import Notice


class Notices:
    """Passes on only what changes."""

    def __init__(self) -> None:
        self.pending: dict[str, Notice] = {}
        self._standing: dict[str, str] = {}

    def update(self, name: str, message: str | None) -> None:
        if message == self._standing.get(name):
            return
        if message is None:
            del self._standing[name]
        else:
            self._standing[name] = message
        self.pending[name] = Notice(name, message is not None, message or "")

    def withdraw(self, controller: Controller, prefix: str) -> None:
        """Clear alarms that came from an earlier run or scanner, unless they are reported again at once."""
        self._standing = {name: text for name, text in self._standing.items() if not name.startswith(prefix)}
        for name, alarm in controller.alarms.noted.items():
            if name.startswith(prefix) and name.count(".") == 1 and alarm.reason is not None:
                self._standing[name] = alarm.reason
                self.update(name, None)

    def take(self) -> tuple[Notice, ...]:
        taken = tuple(self.pending.values())
        self.pending.clear()
        return taken
