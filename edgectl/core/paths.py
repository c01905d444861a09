"""The ways from a loop's output to the valves, through the blocks of a config's description."""

from typing import Any


class Paths:
    def __init__(self, description: dict[str, Any]) -> None:
        self._signals, self._blocks = description["signals"], description["blocks"]
        self._valves: dict[str, list[str]] = {}
        for name, output in description["outputs"].items():
            for signal in self._upstream(output["source"]):
                self._valves.setdefault(signal, []).append(name)
        self._selectors: dict[str, dict[str, list[int]]] = {}
        for name, block in self._blocks.items():
            if block["kind"] == "selector" and name in self._valves:
                for place, choice in enumerate(self._signals[f"{name}.selected"]["states"]):
                    for signal in self._upstream(choice) if choice in self._signals else ():
                        self._selectors.setdefault(signal, {}).setdefault(f"{name}.selected", []).append(
                            place
                        )

    def valves_behind(self, signal: str) -> list[str]:
        return self._valves.get(signal, [])

    def selectors_behind(self, signal: str) -> dict[str, list[int]]:
        """The `selected` signal of each selector on the way, with the values at which it lets `signal` by."""
        return self._selectors.get(signal, {})

    def _upstream(self, start: str) -> set[str]:
        waiting, seen = [start], set()
        while waiting:
            if (signal := waiting.pop()) not in seen:
                seen.add(signal)
                block = self._blocks.get(self._signals[signal]["writer"].removeprefix("blocks."), {})
                # Each signal of a predictive controller passes on only its own fallback.
                fallback = block.get("fallbacks", {}).get(signal)
                if fallback:
                    waiting.append(fallback)
                elif "loop" in block:  # What feeds forward into a loop does not control its valve.
                    waiting.append(block["loop"]["setpoint"])
                else:
                    waiting += block.get("reads", [])
        return seen
