"""A plant and the real controller step in virtual time: no clock, no socket, the same result every time.

    bench = VirtualBench(SugarPan(seed=3), overrides={"blocks.feed_loop.gain": 5})
    run = bench.run(6 * 3600, record=["brix", "plant.supersaturation"], every_s=10)
    run["brix"], run.time_s, run.events, bench.plant.truth["volume"]
    write_csv("strikes.csv", run, another_run)        # from hil.recording
"""

from collections.abc import Callable, Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from edgectl.config.load import Config, load_config
from edgectl.core.controller import Controller
from edgectl.core.frame import Event, Result
from edgectl.errors import InputError
from hil.instruments import Process
from hil.panel import Panel
from hil.plant import Plant
from hil.recording import EPOCH_S, Recording
from hil.virtual_field import VirtualField


class VirtualBench:
    """`config` is a path or a loaded config; by default the plant's own. `overrides` has dotted keys.

    To run without models, or with another strategy, override or delete (None) blocks and outputs' sources.
    Give commands through `panel`, and change `plant.disturbance`, between calls of `step` or `run`.
    """

    def __init__(
        self, plant: Plant, config: Config | Path | str | None = None, overrides: Mapping[str, Any] | None = None
    ) -> None:
        if config is None or isinstance(config, Path | str):
            config = load_config(Path(config or plant.config_path()), overrides=dict(overrides or {}))
        elif overrides:
            raise ValueError("a loaded config cannot take overrides")
        self.plant = plant
        self.config = config
        self.cycle_s = config.controller.cycle_s
        self.process = Process(plant, list(config.inputs), self.cycle_s)
        self.panel = Panel()
        self.events: list[tuple[float, Event]] = []
        self.controller = Controller(config)
        self.frame = self.controller.new_frame()
        self.field = VirtualField(config, self.process, self.frame)
        self._operator_cycles = max(1, round(plant.operator_period_s / self.cycle_s))
        self._show_on_panel()

    def step(self) -> Result:
        """One cycle: read, decide, write, let the operator look, and move the plant on."""
        frame, panel, process = self.frame, self.panel, self.process
        frame.cycle += 1
        frame.time_s = process.cycle * self.cycle_s
        frame.wall_s = EPOCH_S + frame.time_s
        frame.commands = panel.take_commands() if panel.pending else ()
        self.field.read()
        result = self.controller.step(frame)
        self.field.write(result)
        if result.events:
            self.events += [(frame.time_s, event) for event in result.events]
        if frame.commands:
            panel.refused += [(c, why) for c, why in zip(frame.commands, result.refusals, strict=True) if why]
        if process.cycle % self._operator_cycles == 0:
            panel.modes = result.modes
            self.plant.operate(panel)
        process.step()
        return result

    def run(
        self,
        duration_s: float,
        record: Sequence[str] = (),
        every_s: float = 0.0,
        each_cycle: Callable[["VirtualBench"], object] | None = None,
    ) -> Recording:
        """Run on for this long, or until the plant has finished.

        `record` names signals and "plant.<name>" values, kept every cycle or `every_s`. A row holds what
        the controller saw and decided, beside what was true at that moment. `each_cycle` is called after
        every cycle, and ends the run by returning something true.
        """
        signals = [name for name in record if not self._is_truth(name)]
        truths = [name for name in record if self._is_truth(name)]
        signal_indices = np.array([self.panel.indices[name] for name in signals], np.intp)
        truth_indices = np.array([self.plant.values.indices[name[6:]] for name in truths], np.intp)
        cycles = ceil(duration_s / self.cycle_s - 1e-9)
        stride = max(1, round(every_s / self.cycle_s))
        signal_rows = np.empty((ceil(cycles / stride), len(signals)))
        truth_rows = np.empty((len(signal_rows), len(truths)))
        values = self.controller.table.arrays()[0]
        first_cycle, first_event, rows = self.process.cycle, len(self.events), 0
        for cycle in range(cycles):
            if self.plant.finished:
                break
            if cycle % stride:
                self.step()
            else:
                self.plant.values.array.take(truth_indices, out=truth_rows[rows], mode="clip")
                self.step()
                values.take(signal_indices, out=signal_rows[rows], mode="clip")
                rows += 1
            if each_cycle and each_cycle(self):
                break
        columns = dict(zip([*signals, *truths], [*signal_rows[:rows].T, *truth_rows[:rows].T], strict=True))
        numbers = first_cycle + stride * np.arange(rows)
        ordered = {name: columns[name].copy() for name in record}
        return Recording(numbers * self.cycle_s, numbers + 1, ordered, self.events[first_event:])

    def _is_truth(self, name: str) -> bool:
        if name in self.panel:
            return False
        if name.startswith("plant.") and name[6:] in self.plant.values:
            return True
        raise InputError(f"cannot record {name!r}: it is neither a signal nor a value of the plant")

    def _show_on_panel(self) -> None:
        table = self.controller.table
        self.panel.indices = table.indices
        self.panel.values = table.values
        self.panel.states = {info.name: info.states for info in table.infos if info.states}
        self.panel.output_indices = {name: index for index, name in enumerate(self.config.outputs)}
