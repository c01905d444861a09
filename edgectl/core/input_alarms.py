"""The alarms that need no config: inputs that are lost, flicker or freeze, and loops that are saturated."""

from dataclasses import dataclass
from math import inf, isclose, nan
from operator import attrgetter
from typing import Any

import numpy as np

from edgectl.core.assembly import Assembly
from edgectl.core.block import TIME_TOLERANCE_S, Tick
from edgectl.core.description import Paths
from edgectl.core.signals import LIMITED
from edgectl.core.stored import New, Stored
from edgectl.core.timers import Chatter
from firmware_io.quality import STALE


class InputAlarms:
    """One kind of alarm for all inputs. Each is declared when it first comes."""

    # Past this many on one device they share an alarm, as a flood helps nobody.
    MOST_SINGLE_ALARMS = 8

    def __init__(self, assembly: Assembly, suffix: str, shared_suffix: str) -> None:
        self.inputs, self.table, self.board = assembly.config.inputs, assembly.table, assembly.shared.alarms
        self.suffix, self.shared_suffix = suffix, shared_suffix
        self.raised: list[str] = []

    def _switch(self, findings: dict[str, str]) -> None:
        by_device: dict[str, list[str]] = {}
        for name in findings:
            by_device.setdefault(self.inputs[name].device, []).append(name)
        reasons = {}
        for device, names in by_device.items():
            if len(names) > self.MOST_SINGLE_ALARMS:
                reason = f"{len(names)} inputs are in trouble; first, {names[0]} {findings[names[0]]}"
                reasons[f"device.{device}.{self.shared_suffix}"] = reason
            else:
                reasons |= {f"{name}.{self.suffix}": f"{name} {findings[name]}" for name in names}
        for name in [*self.raised, *reasons]:
            self.board.declare(name, "medium").switch(reasons.get(name))
        self.raised = list(reasons)


class QualityWatch(InputAlarms):
    """Inputs that stay stale or bad, or flicker. It looks at each only when a quality has changed."""

    LEAST_BAD_SHARE = 0.1
    state = Stored(due_s="due_s", raised="raised", dropouts=New("saved_dropouts", since="0.3.0"))

    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly, "quality", "inputs")
        self.cycle_s = assembly.config.controller.cycle_s
        self.delay_s = max(2.0, 2 * self.cycle_s)
        self.seen = bytearray(len(self.inputs))
        self.due_s: dict[str, float] = {}  # For each input that is not usable, when its alarm is due.
        self.dropouts: dict[str, Chatter] = {}
        self.next_due_s = -inf

    @property
    def saved_dropouts(self) -> dict[str, list[float]]:
        return {name: [one.count, one.until_s] for name, one in self.dropouts.items()}

    @saved_dropouts.setter
    def saved_dropouts(self, saved: dict[str, list[float]]) -> None:
        self.dropouts = {
            name: Chatter(int(count), until_s)
            for name, (count, until_s) in saved.items()
            if name in self.inputs
        }

    def check(self, time_s: float, running_s: float, devices_changed: bool) -> None:
        if not self.table.quality.startswith(self.seen) or self.next_due_s == -inf:
            self._note_changes(time_s, running_s)
        elif time_s < self.next_due_s and not devices_changed:
            return
        self.dropouts = {name: one for name, one in self.dropouts.items() if time_s < one.until_s}
        findings = {
            name: "keeps losing its value"
            for name, dropouts in self.dropouts.items()
            if dropouts.stands(time_s, is_happening=name in self.due_s)
            and not self._has_lost_its_device(name)
        }
        for name, due_s in self.due_s.items():
            if self._has_lost_its_device(name):
                self.due_s[name] = inf
            elif due_s == inf:
                # Its device is back, and it may take a poll period to be read again.
                self.due_s[name] = time_s + self.delay_s + self._ready_after_s(name)
            elif time_s >= due_s:
                findings[name] = "has no good value"
        times_s = [*self.due_s.values(), *(one.until_s for one in self.dropouts.values())]
        self.next_due_s = min((due_s for due_s in times_s if due_s > time_s), default=inf)
        self._switch(findings)

    def _has_lost_its_device(self, name: str) -> bool:
        return self.board.alarms[f"device.{self.inputs[name].device}"].reason is not None

    def _ready_after_s(self, name: str) -> float:
        return self.table.infos[self.table.indices[name]].ready_after_s

    def _note_changes(self, time_s: float, running_s: float) -> None:
        self.seen = self.table.quality[: len(self.inputs)]
        earlier, self.due_s = self.due_s, {}
        for index in (self.table.arrays()[1][: len(self.inputs)] >= STALE).nonzero()[0].tolist():
            info = self.table.infos[index]
            if self.inputs[info.name].quality_alarm:
                due_s = time_s + self.delay_s + max(0.0, info.ready_after_s - running_s)
                self.due_s[info.name] = earlier.get(info.name, due_s)
        for name, due_s in earlier.items():
            # A dropout that its device's alarm has covered is no flicker of this sensor.
            if name not in self.due_s and due_s != inf:
                lasted_s = min(time_s - due_s + self.delay_s, self.delay_s)
                quiet_s = max(
                    2 * self._ready_after_s(name), 10 * self.cycle_s, lasted_s / self.LEAST_BAD_SHARE
                )
                self.dropouts.setdefault(name, Chatter()).note(time_s, quiet_s)


@dataclass(slots=True)
class NoiseTrace:
    """How a signal has been changing.

    Noise keeps turning round, in steps of several sizes. That tells it from a switch, a counter, a setpoint,
    and a quiet signal that dithers between two counts. A swing that settles dies away, and a freeze does not.
    """

    LEAST_CHANGES, MEMORY_CHANGES = 12.0, 32.0
    LEAST_REVERSAL_SHARE = 0.2  # More than the two reversals of a total that is reset.
    LEAST_COARSE_SHARE = 0.1
    LEAST_FLAT_S, TIMES_THE_USUAL_PAUSE = 5.0, 15.0
    MEDIAN_FACTOR = 1.1
    SPIKE_STEPS = 10.0  # Usual ones.

    value: float = nan
    flat_s: float = 0.0
    frozen_after_s: float = inf
    last_step: float = 0.0
    smallest_step: float = inf
    usual_pause_s: float = 0.0
    reversal_share: float = 0.0
    coarse_share: float = 0.0  # Of the steps that are larger than the smallest.
    peak: float = 0.0
    changes: float = 0.0
    usual_step: float = 0.0  # A running median, at reversals only, so that no trend or spike enlarges it.
    recent_step: float = 0.0
    noise_step: float = inf  # The least that the usual step has been while it looked like noise.
    thawing_step: float = 0.0  # The last step, if it ended a freeze.

    def note_change(self, value: float, elapsed_s: float, longest_pause_s: float) -> None:
        step, pause_s = value - self.value, self.flat_s + elapsed_s
        self.value, self.flat_s, was_frozen = value, 0.0, self.flat_s >= self.frozen_after_s
        if step != step:
            return
        if abs(step) < self.smallest_step:
            self.smallest_step = abs(step)
        if abs(value) > self.peak:
            self.peak = abs(value)
        is_coarse = abs(step) > 1.5 * self.smallest_step
        if self.changes < self.MEMORY_CHANGES:
            self.changes += 1
        weight = 1 / self.changes if self.changes > self.LEAST_CHANGES else 1 / self.LEAST_CHANGES
        is_reversal = step * self.last_step < 0
        self.reversal_share += (is_reversal - self.reversal_share) * weight
        self.coarse_share += (is_coarse - self.coarse_share) * weight
        if is_reversal:
            size = min(abs(step), abs(self.last_step))
            factor = self.MEDIAN_FACTOR if size > self.usual_step else 1 / self.MEDIAN_FACTOR
            self.usual_step = self.usual_step * factor or size
        self.last_step = step
        self.recent_step += (abs(step) - self.recent_step) / 2
        # A frozen transmitter can still spike, and the pause before that says nothing of its update rate.
        is_spike = self.frozen_after_s < inf and abs(step) > self.SPIKE_STEPS * self.usual_step
        # But one that goes from rest to rest, and not back again, is set by somebody.
        is_set = was_frozen and self.thawing_step not in (0.0, -step)
        self.thawing_step = step * was_frozen
        if is_set or not (was_frozen or is_spike):
            self.usual_pause_s -= self.usual_pause_s / self.MEMORY_CHANGES
            self.usual_pause_s = max(self.usual_pause_s, min(pause_s, 2 * longest_pause_s))
        is_noisy = is_coarse or self.coarse_share >= self.LEAST_COARSE_SHARE
        # A trend hides the noise, so what a signal has once shown is remembered.
        if is_noisy and self.reversal_share >= self.LEAST_REVERSAL_SHARE:
            self.noise_step = min(self.noise_step, self.usual_step)
        has_died_away = self.recent_step < self.noise_step / 5
        if is_noisy and not has_died_away and self.usual_pause_s <= longest_pause_s:
            self.frozen_after_s = max(self.LEAST_FLAT_S, self.TIMES_THE_USUAL_PAUSE * self.usual_pause_s)
        else:
            self.frozen_after_s = inf


class FrozenWatch(InputAlarms):
    """Inputs that were noisy and have gone flat. It watches those that the config acts on."""

    LOOK_EVERY_S = 0.3
    SLOWEST_UPDATE_S = 6.0  # Of a transmitter that is polled faster. A slower signal may be a setpoint.
    NEAR_ZERO = 0.02
    state = Stored(traces="saved_traces", looked_s="looked_s", raised="raised")

    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly, "frozen", "frozen")
        mentions = [mention for wiring in assembly.wirings.values() for mention in wiring.mentioned]
        # A valve that stands still has a flat read-back, and there is another alarm for those.
        used = {index for _, index in mentions} - {index for key, index in mentions if "readback" in key}
        points = enumerate(self.inputs.values())
        watched = [index for index, point in points if point.quality_alarm and index in used]
        self.names = [self.table.infos[index].name for index in watched]
        self.traces = [
            (index, NoiseTrace(), max(self.SLOWEST_UPDATE_S, 3 * self.table.infos[index].ready_after_s))
            for index in watched
        ]
        self.longest_look_s = 2 * max(self.LOOK_EVERY_S, assembly.config.controller.cycle_s)
        self.looked_s = -inf

    @property
    def saved_traces(self) -> dict[str, Any]:
        """One array, since there may be thousands."""
        row_of = attrgetter(*NoiseTrace.__slots__)
        rows = np.array([row_of(trace) for _, trace, _ in self.traces])
        return {"names": self.names, "columns": NoiseTrace.__slots__, "rows": rows}

    @saved_traces.setter
    def saved_traces(self, saved: dict[str, Any]) -> None:
        by_name = dict(zip(saved["names"], saved["rows"].tolist(), strict=True))
        for name, (_, trace, _) in zip(self.names, self.traces, strict=True):
            for column, value in zip(saved["columns"], by_name.get(name, ()), strict=False):
                setattr(trace, column, value)

    def check(self, tick: Tick) -> None:
        elapsed_s = tick.time_s - self.looked_s
        if elapsed_s < self.LOOK_EVERY_S - TIME_TOLERANCE_S:
            return
        self.looked_s, elapsed_s = tick.time_s, min(elapsed_s, self.longest_look_s)
        values, findings = self.table.values, {}
        for index, trace, longest_pause_s in self.traces:
            value = values[index]
            if value == trace.value:
                trace.flat_s += elapsed_s
            elif value == value:
                trace.note_change(value, elapsed_s, longest_pause_s)
            if trace.flat_s >= trace.frozen_after_s and not self._may_rest(index, trace):
                findings[self.table.infos[index].name] = f"was noisy, and has frozen at {trace.value:.6g}"
        if findings or self.raised:
            self._switch(findings)

    def _may_rest(self, index: int, trace: NoiseTrace) -> bool:
        """A flow that has stopped has no noise, and a transmitter clips it at the ends of its range."""
        point = self.inputs[self.table.infos[index].name]
        ends = (*(point.valid or ()), *(point.range_4_20ma or ()), *(100.0,) * (point.unit == "%"))
        is_at_an_end = any(isclose(trace.value, end, rel_tol=1e-6, abs_tol=1e-6) for end in ends)
        return is_at_an_end or abs(trace.value) <= self.NEAR_ZERO * trace.peak


LEAST_PATIENCE_S = 30.0
LEAST_PROGRESS = 0.02  # Of the error, in each stretch of patience.
LEAST_ERROR = 0.01  # Of the pv's range, or else of the setpoint.


class SaturationWatch:
    """Full steam is normal while the temperature climbs. The alarm is for an error that does not shrink.

    A loop that `track_when` has parked, or an override selector has passed over, is not in control at all.
    """

    state = Stored(stuck_s="stuck_s", free_s="free_s", least_error="least_error")

    def __init__(self, assembly: Assembly, name: str, loop: dict[str, str], paths: Paths | None) -> None:
        settings: Any = assembly.config.blocks[name]
        self.table = table = assembly.table
        self.name, self.deadband = name, settings.deadband
        self.proportional_band = 0.0 if isinstance(settings.gain, str) else 100 / settings.gain
        self.pv, self.setpoint, self.output = (
            table.indices[loop[role]] for role in ("pv", "setpoint", "output")
        )
        self.low, self.high = table.infos[self.output].limits or (-inf, inf)
        # The integral time is at least the dead time of a loop that is tuned at all.
        cycle_s = assembly.config.controller.cycle_s
        self.patience_s = max(LEAST_PATIENCE_S, 10 * cycle_s, (settings.integral_time_s or 0.0) / 2)
        selectors = paths.selectors_behind(name) if paths else {}
        self.gates = [(table.indices[selected], choices) for selected, choices in selectors.items()]
        if "tracking" in loop:
            self.gates.append((table.indices[loop["tracking"]], [0]))
        self.alarm = assembly.shared.alarms.declare(f"{name}.saturated", "low")
        self.stuck_s = self.free_s = 0.0
        self.least_error = inf

    def check(self, dt_s: float) -> None:
        values, feedback = self.table.values, self.table.feedback[self.output]
        output = values[self.output]
        is_held = feedback == LIMITED or (feedback > LIMITED and not self.low < output < self.high)
        if not is_held and self.least_error == inf:
            return
        error = abs(values[self.setpoint] - values[self.pv])
        if is_held and error + output != error + output:
            return
        if is_held and self._matters(error):
            self._count(error, dt_s)
            return
        # Noise lifts an output off its limit now and then, or onto it. What holds for longer counts.
        self.free_s += dt_s
        if self.free_s >= self.patience_s / 10:
            self.stuck_s, self.free_s, self.least_error = 0.0, 0.0, inf
            self.alarm.switch(None)

    def _matters(self, error: float) -> bool:
        values, limits = self.table.values, self.table.infos[self.pv].limits
        scale = limits[1] - limits[0] if limits else abs(values[self.setpoint]) or self.proportional_band
        is_passed_over = self.gates and not all(values[index] in choices for index, choices in self.gates)
        return error > self.deadband + LEAST_ERROR * scale and not is_passed_over

    def _count(self, error: float, dt_s: float) -> None:
        self.free_s = max(self.free_s - dt_s, 0.0)
        self.stuck_s += min(dt_s, self.patience_s / 10)
        if error < (1 - LEAST_PROGRESS) * self.least_error:
            # One wild reading must not set a mark that true progress could never reach.
            self.stuck_s, self.least_error = 0.0, error if self.least_error == inf else self._next_mark(error)
        if self.stuck_s >= self.patience_s:
            pv, setpoint = self.table.values[self.pv], self.table.values[self.setpoint]
            self.alarm.switch(
                f"a limit holds {self.name} back, and {self.table.infos[self.pv].name} is {pv:.5g} "
                f"and comes no closer to {setpoint:.5g}"
            )

    def _next_mark(self, error: float) -> float:
        return max(error, (1 - 5 * LEAST_PROGRESS) * self.least_error)
