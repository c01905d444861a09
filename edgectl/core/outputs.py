"""The guard between a signal and a valve. It finds which conditions hold, and does what the table says."""

from collections.abc import Callable
from functools import cache
from math import inf, isnan, nan
from typing import Any, NamedTuple

from edgectl.config.tables import OutputSettings
from edgectl.core import output_states as table
from edgectl.core.block import TIME_TOLERANCE_S, Tick
from edgectl.core.frame import AUTO, MANUAL, MODES, SAFE, SHADOW, UNRECORDED
from edgectl.core.interlocks import Interlock
from edgectl.core.output_states import TRIPPED, Consequence, action_for
from edgectl.core.position import PositionCheck
from edgectl.core.signals import IN_CONTROL, LIMITED, TRACKING, UNCONNECTED
from edgectl.core.stored import New, Retired, Stored
from edgectl.core.timers import Chatter, FaultTimer, glitch_time_s
from edgectl.core.wiring import Wiring
from firmware_io.quality import ALTERED, FAILING, GOOD, QUALITY_NAMES, RELINQUISHED, WRITTEN


class Cause(NamedTuple):
    """A reason to trip."""

    reason: str
    excused_for_s: float = 0.0  # How long after a start it is to be expected.
    interlock_value: float | None = None


WRITES_FAILING = Cause("its writes are failing")


class Output:
    """One output. `demand` decides what to write; `review` does the rest once that is on the wire."""

    # What the state file keeps, and what else a snapshot does.
    durable = Stored(
        mode="mode",
        trip="trip",
        trip_value="trip_value",
        resume_mode="resume_mode",
        permitted="permitted",
        needs_operator=New("needs_operator", since="0.3.0"),
    )
    state = Stored(
        durable,
        manual_value="manual_value",
        position="position",
        driving="driving",
        was_written="was_written",
        source_told="source_told",
        started_s="started_s",
        starting="starting",
        clear_since_s="clear_since_s",
        reported_trip="reported_trip",
        fault_timer=New("fault_timer", since="0.3.0"),
        permit_chatter=New("permit_chatter", since="0.3.0"),
        position_check=New("check", since="0.3.0"),
        interrupted=New("interrupted", since="0.3.0"),
        given_start=New("given_start", since="0.3.0"),
        local_from_s=New("local_from_s", since="0.3.0"),
        fault_since_s=Retired("0.3.0", convert="_take_0_2_timers"),
        astray_since_s=Retired("0.3.0"),
    )

    def __init__(self, settings: OutputSettings, wiring: Wiring, interlocks: list[Interlock]) -> None:
        self.name = wiring.name
        self.settings = settings
        self.wiring = wiring
        self.table = wiring.table
        self.values = wiring.table.values
        self.interlocks = interlocks
        self.low, self.high = settings.bounds
        self.max_rate = settings.max_rate or inf
        # After a stall the valve moves on as from a normal cycle; it does not make up for lost time.
        self.longest_step_s = 2 * wiring.cycle_s
        self.index = wiring.table.indices[self.name]
        self.source = wiring.reads("source", settings.source, delayed=settings.display)
        self.inhibits = [
            (direction, wiring.expression(key, text))
            for direction, key in ((1.0, "no_raise_when"), (-1.0, "no_lower_when"))
            if (text := getattr(settings, key)) is not None
        ]
        self.check = PositionCheck(settings, wiring, (interlock.value for interlock in interlocks))
        self.permit = -1 if settings.permit is None else wiring.reads("permit", settings.permit)
        self.permit_alarm = wiring.alarm("permit") if self.permit >= 0 else None
        self.proposed = wiring.writes("proposed", unit=settings.unit, limits=settings.bounds)
        self.fault_timer = FaultTimer(settings.fault_delay_s, wiring.cycle_s)
        self.permit_chatter = Chatter() if self.permit >= 0 else None

        self.mode = MODES.index(settings.start)
        self.trip = ""  # Why it is in safe, unless it was told to be.
        self.trip_value: float | None = None  # Where an interlock sent it, if its `safe` is "hold".
        self.resume_mode: int | None = None
        self.needs_operator = False  # It may go back to that mode only in local.
        self.permitted = self.permit < 0
        self.cause: Cause | None = None  # What trips it in this cycle, or would.
        self.restarted()

    def restarted(self) -> None:
        """Forget everything that was true only while the daemon ran."""
        self.check.forget()
        self.position = nan  # Where the next move starts from.
        self.driving = False  # It made a demand last cycle, in auto or manual.
        self.was_written = False
        self.source_told = False  # Its source has been told the position, so following it is no bump.
        self.started_s: float | None = None
        self.starting = True
        self.local_from_s: float | None = None  # Until then, a permit that has just gone may be a glitch.
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.manual_value: float | None = None  # None until it has adopted the read-back.
        self.given_start = nan  # The operator's value, for a valve that has no starting point.
        self.clear_since_s: float | None = None
        self.reported_trip = ""
        self.interrupted = False  # It lost its device or permit in auto, and its source only waits.
        self.fault_timer.reset()

    def _take_0_2_timers(self, saved: dict[str, Any]) -> None:
        now_s = self.wiring.shared.alarms.time_s
        for timer, key in ((self.fault_timer, "fault_since_s"), (self.check.deviation, "astray_since_s")):
            if (since_s := saved.get(key)) is not None:
                timer.counted_s, timer.counting = now_s - since_s, True

    @property
    def live(self) -> bool:
        """Whether anything may be written to it."""
        return self.mode != SHADOW and self.permitted

    @property
    def armed(self) -> int:
        """For the heartbeat. With no safe value to write, a tripped output must hand the valve to the PLC."""
        hands_back = self.trip and self.permit >= 0 and self.permitted and self.settings.safe == "hold"
        return RELINQUISHED if hands_back else self.mode

    def _state(self) -> int:
        return TRIPPED if self.trip else self.mode

    def demand(self, tick: Tick, status: int) -> float:
        """What to write now, or NaN for nothing."""
        conditions = self._conditions(tick, status)
        return _action(TRIPPED if self.trip else self.mode, conditions)(self, tick.dt_s, status)

    def _conditions(self, tick: Tick, status: int) -> int:
        conditions = table.NOT_SAVED if status & UNRECORDED else 0
        if self.permit >= 0 and not self._check_permit(tick.time_s):
            conditions |= table.NO_PERMIT
        if not (status == WRITTEN and self.driving and self.was_written):
            self._locate(status)
        if not self.source_told:
            conditions |= table.SOURCE_NOT_TRACKING
        mode = self.mode if self.permitted else SHADOW
        faults = self._faults_in_safe() if mode == SAFE else self._faults(mode or AUTO, status)
        self.cause = None
        if faults or self.starting or self.fault_timer.counting or self.fault_timer.counted_s:
            conditions |= self._time_faults(faults, tick)
        for interlock in self.interlocks:
            if interlock.tripping:
                self.cause, self.clear_since_s = Cause(interlock.reason, 0.0, interlock.value), None
                return conditions | table.INTERLOCK
        if self.resume_mode is not None and self.mode == SAFE:
            conditions |= self._recovery(self.resume_mode, tick.time_s, status)
        return conditions

    def _check_permit(self, time_s: float) -> bool:
        """A permit that is lost is a fault, and not a "no": it stays as it was last seen."""
        permitted = self.values[self.permit] != 0
        has_changed = permitted != self.permitted and self.table.quality[self.permit] == GOOD
        if has_changed and not permitted:
            self._withdraw(time_s)
        if self.local_from_s is not None and time_s >= self.local_from_s - TIME_TOLERANCE_S:
            self._hand_over()
        if has_changed:
            self.take_permit(permitted)
            message = f"{self.settings.permit} is {'true' if permitted else 'not true: nothing is written'}"
            self.wiring.announce("permit", "given" if permitted else "withdrawn", message)
        return self.permitted

    def _withdraw(self, time_s: float) -> None:
        """Writing stops at once, but a move that is under way outlasts a glitch."""
        info = self.table.infos[self.permit]
        self.local_from_s = time_s + glitch_time_s([info])
        self.interrupted |= self.driving and self.mode == AUTO
        if self.permit_chatter:
            self.permit_chatter.note(time_s, info.ready_after_s)

    def _hand_over(self) -> None:
        self.source_told &= not self.interrupted
        self.local_from_s, self.manual_value, self.interrupted = None, None, False

    def take_permit(self, permitted: bool) -> None:
        self.permitted, self.driving, self.given_start, self.reported_trip = permitted, False, nan, ""
        self.fault_timer.reset()
        if permitted:
            self.local_from_s = None

    @property
    def _is_in_local(self) -> bool:
        return not self.permitted and self.local_from_s is None

    def _locate(self, status: int) -> None:
        """Find where the valve is. Our own demand counts only in an unbroken run of acknowledged writes."""
        if status & WRITTEN:
            self.was_written, self.given_start = True, nan
        elif self.was_written:
            waits = self.interrupted and self.source_told
            self.interrupted = self.source_told = waits or (self.driving and self.mode == AUTO)
            self.was_written = self.driving = False
        if self.driving and status & (WRITTEN | FAILING) == WRITTEN:
            self.check.doubt = ""
            return
        position = self.check.starting_point(status)
        self.position = self.given_start if self.check.doubt else position
        if self.driving and self.mode == AUTO and isnan(self.position):
            self.interrupted = self.source_told  # Lost again, before a write was acknowledged.
        elif self.interrupted and self.check.has_moved_to(position):
            self.interrupted = self.source_told = False

    def _faults(self, mode: int, status: int) -> list[Cause]:
        """What stands in the way of moving the valve in that mode, true interlocks aside."""
        faults = []
        for interlock in self.interlocks:
            if interlock.troubled:
                faults += self._interlock_faults(interlock)
        if self.permit >= 0 and self.permitted and self.table.quality[self.permit]:
            faults.append(self._signal_fault(self.permit, "its permit "))
        if mode == AUTO and not -inf < self.values[self.source] < inf:
            faults.append(self._signal_fault(self.source, "its source "))
        if status & FAILING:
            faults.append(WRITES_FAILING)
        if self.position != self.position:
            faults += self._position_faults(mode)
        return faults

    def _position_faults(self, mode: int) -> list[Cause]:
        check = self.check
        if check.doubt:
            # Manual is the way out: it waits for the operator's value, and starts there.
            return [] if mode == MANUAL and self.manual_value is None else [Cause(check.doubt)]
        signals = [self.index] if check.readback < 0 else [self.index, check.readback]
        return [
            Cause("it has no good read-back", max(self.table.infos[one].ready_after_s for one in signals))
        ]

    def _faults_in_safe(self) -> list[Cause]:
        """Holding is not enough once an interlock, which has a value of its own, cannot tell."""
        if self.settings.safe != "hold" or self.trip_value is not None:
            return []
        return [fault for one in self.interlocks if one.troubled for fault in self._interlock_faults(one)]

    def _interlock_faults(self, interlock: Interlock) -> list[Cause]:
        lead = f"interlock {interlock.name} cannot tell: "
        faults = [self._signal_fault(index, lead, interlock.value) for index in interlock.blind_signals()]
        if faults or interlock.tripping:
            return faults
        return [Cause(f"{lead}its condition has no value", 0.0, interlock.value)]

    def _signal_fault(self, index: int, lead: str, interlock_value: float | None = None) -> Cause:
        info, quality = self.table.infos[index], self.table.quality[index]
        state = QUALITY_NAMES[quality] if quality else "not a number"
        return Cause(f"{lead}{info.name} is {state}", info.ready_after_s, interlock_value)

    def _time_faults(self, faults: list[Cause], tick: Tick) -> int:
        conditions = table.SIGNAL_LOST if faults and faults != [WRITES_FAILING] else 0
        if self.started_s is None:
            self.started_s = tick.time_s
        if not faults:
            self.starting = False
        elif self.starting:
            running_s = tick.time_s - self.started_s + TIME_TOLERANCE_S
            faults = [fault for fault in faults if running_s >= fault.excused_for_s]
        if not self.fault_timer.run(bool(faults), tick.dt_s):
            return conditions
        self.cause = faults[0]
        return conditions | table.FAULT_OVERDUE

    def is_ready(self, status: int, mode: int = AUTO) -> bool:
        """Whether nothing would trip it. Without a permit, no write can show that writes work again."""
        faults = self._faults(mode, status if self.permitted else status & ~FAILING)
        return not (faults or any(interlock.tripping for interlock in self.interlocks))

    def _recovery(self, mode: int, time_s: float, status: int) -> int:
        choice = self.settings.on_recovery
        if choice == "stay" or not self.is_ready(status, mode):
            self.clear_since_s = None
            return 0
        if self.clear_since_s is None:
            self.clear_since_s = time_s
        is_due = time_s - self.clear_since_s >= self.settings.recovery_delay_s - TIME_TOLERANCE_S
        if self.permitted:
            return table.RECOVERED if is_due and choice == "resume" and not self.needs_operator else 0
        is_in_local = self._is_in_local and self.table.quality[self.permit] == GOOD
        return table.CLEAR_IN_LOCAL if is_in_local and (is_due or choice == "local") else 0

    def _wait(self, dt_s: float, status: int) -> float:
        self.driving = False
        return nan

    def _watch(self, dt_s: float, status: int) -> float:
        reason = self.cause.reason if self.cause else ""
        if reason and not self.reported_trip:
            self.wiring.announce("trip", "reported", f"in auto it would trip: {reason}")
        self.reported_trip = reason
        return self._wait(dt_s, status)

    def _trip(self, dt_s: float, status: int) -> float:
        cause = self.cause or WRITES_FAILING
        self.resume_mode = None if self.settings.on_recovery == "stay" else self.mode
        self.trip_value = cause.interlock_value if self.settings.safe == "hold" else None
        self._enter_trip(cause.reason)
        return self._write_safe(dt_s, status)

    def _enter_trip(self, reason: str) -> None:
        self.mode, self.trip = SAFE, reason
        self.manual_value = self.clear_since_s = None
        self.interrupted = False
        self.wiring.announce("mode", "safe", f"tripped: {reason}")

    def _resume(self, dt_s: float, status: int) -> float:
        self._enter(self.resume_mode or AUTO, "resumed: the cause of its trip has gone")
        conditions = 0 if self.source_told else table.SOURCE_NOT_TRACKING
        return _action(self.mode, conditions)(self, dt_s, status)

    def _rearm(self, dt_s: float, status: int) -> float:
        self._enter(self.resume_mode or AUTO, "rearmed: the cause of its trip has gone, and it is in local")
        return self._wait(dt_s, status)

    def _write_safe(self, dt_s: float, status: int) -> float:
        self.driving = False
        if self.settings.safe != "hold":
            return self.settings.safe
        if self.cause and self.cause.interlock_value not in (None, self.trip_value):
            self.trip_value = self.cause.interlock_value
            self.wiring.announce("trip", "moved", f"to {self.trip_value:g}: {self.cause.reason}")
        if self.trip_value is not None:
            return self.trip_value
        if status & WRITTEN:
            return self.check.last_demand if status & ALTERED else self.values[self.index]
        # After a reconnect the device may have moved the valve itself, and holding means leaving it there.
        return self.position

    def _hold(self, dt_s: float, status: int) -> float:
        return self.position if self.driving and not isnan(self.position) else self._wait(dt_s, status)

    def _follow_operator(self, dt_s: float, status: int) -> float:
        if isnan(self.position):
            return self._wait(dt_s, status)
        if self.manual_value is None:
            self.manual_value = self.position
        return self._move(self.manual_value, dt_s)

    def _follow_source(self, dt_s: float, status: int) -> float:
        target = self.values[self.source]
        if self.inhibits:
            target = self._inhibited(target)
        return self._move(
            self.check.near_register(target, self.position) if status & ALTERED else target, dt_s
        )

    def _inhibited(self, target: float) -> float:
        for direction, condition in self.inhibits:
            if direction * (target - self.position) > 0 and condition.holds():
                return self.position
        return target

    def _move(self, target: float, dt_s: float) -> float:
        """One step towards the target. A valve found outside its limits comes back at its rate too."""
        target = self.low if target < self.low else self.high if target > self.high else target
        reach = self.max_rate * (dt_s if dt_s < self.longest_step_s else self.longest_step_s)
        if target > self.position + reach:
            target = self.position + reach
        elif target < self.position - reach:
            target = self.position - reach
        self.position, self.driving, self.interrupted = target, True, False
        return target

    def stop_demand(self) -> float:
        return self.settings.safe if self.live and self.settings.safe != "hold" else nan

    def set_by_hand(self, value: float) -> None:
        self.manual_value = value
        if self.check.doubt:
            self.given_start = value

    def _judge_command(self, mode: int, status: int) -> tuple[Consequence | None, str]:
        """What the table makes of a commanded mode, and the reason if that is to refuse it."""
        if mode == self._state():
            return None, ""
        self._locate(status)
        conditions = table.MODE_COMMANDED
        conditions |= {SHADOW: 0, SAFE: table.SAFE_COMMANDED}.get(mode, table.CONTROL_COMMANDED)
        interlocks = [interlock.reason for interlock in self.interlocks if interlock.tripping]
        faults = [fault.reason for fault in self._faults(mode, status)]
        conditions |= table.INTERLOCK * bool(interlocks) | table.FAULT * bool(faults)
        if mode == SAFE:
            reason = "is in shadow, where nothing is written, not even its safe value"
        else:
            reason = f"cannot go to {MODES[mode]}: {next(iter(interlocks + faults), '')}"
        return action_for(self._state(), conditions), f"{self.name} {reason}"

    def mode_refusal(self, mode: int, status: int) -> str | None:
        action, reason = self._judge_command(mode, status)
        return reason if action is Consequence.REFUSE else None

    def barred_modes(self, status: int) -> dict[str, str]:
        """What keeps it out of manual and auto, as of the last cycle. It changes nothing."""
        interlocks = [interlock.reason for interlock in self.interlocks if interlock.tripping]
        return {
            MODES[mode]: reasons[0]
            for mode in table.DRIVING
            if mode != self.mode
            and (reasons := interlocks or [one.reason for one in self._faults(mode, status)])
        }

    def command(self, mode: int, status: int, why: str) -> None:
        action, _ = self._judge_command(mode, status)
        if action is Consequence.ENTER:
            self._enter(mode, why)
        elif action is Consequence.STAY_TRIPPED:
            self.resume_mode = None
            self.wiring.announce("mode", MODES[mode], why)

    def was_down(self, why: str) -> None:
        """After too long a stop or stall, nobody knows what the plant has done: auto needs an operator."""
        if action_for(self._state(), table.LONG_DOWNTIME) is Consequence.STAY_TRIPPED:
            self.resume_mode = AUTO
            self._enter_trip(why)
        if self.resume_mode == AUTO:
            self.needs_operator = True
            if self.permit < 0 or self.settings.on_recovery == "stay":
                self.resume_mode = None

    def _enter(self, mode: int, why: str) -> None:
        """Change mode, which ends any trip."""
        if mode != SAFE:
            self.trip_value = None
        if mode in (SHADOW, SAFE):
            self.driving = False
        self.mode, self.trip, self.resume_mode, self.needs_operator = mode, "", None, False
        self._start_afresh()
        self.wiring.announce("mode", MODES[mode], why)

    def review(self, tick: Tick, demand: float, status: int) -> None:
        """Publish what auto would write, and check that the valve follows."""
        if self.mode == AUTO and self.driving:
            self.table.put(self.proposed, demand, self.table.quality[self.source])
        else:
            self.propose(self.values[self.source])
        self.check.review(not (self.mode == SHADOW or self._is_in_local), demand, status, tick.dt_s)
        if self.permit_alarm and self.permit_chatter:
            chatters = self.mode != SHADOW and self.permit_chatter.stands(tick.time_s)
            self.permit_alarm(f"{self.settings.permit} keeps coming and going" if chatters else None)

    def propose(self, source: float) -> None:
        proposal = min(max(source, self.low), self.high)
        if self.table.feedback[self.source] == UNCONNECTED and self.table.infos[self.source].back_calculated:
            proposal = nan  # A controller that has not yet been told where the valve is would not be obeyed.
        for interlock in self.interlocks:
            if interlock.tripping:
                safe = interlock.value if self.settings.safe == "hold" else self.settings.safe
                proposal = nan if safe is None else safe
                break
        self.table.put(self.proposed, proposal, self.table.quality[self.source])

    def feed_back(self) -> None:
        """Tell the source where the valve is, and whether it is in control, as it is during a hold."""
        if self.mode == AUTO and self.driving:
            reached = self.check.in_effect(self.position) if self.check.is_setpoint else self.position
            obeyed = self.values[self.source] == reached
            self.table.report(self.source, IN_CONTROL if obeyed else LIMITED, reached)
        elif self.interrupted and self.source_told:
            self.table.report(self.source, LIMITED, nan)
            return
        else:
            self.check.last_followed = self.position
            self.table.report(self.source, TRACKING, self.position)
        self.source_told = self.position == self.position


_CYCLIC_ACTIONS = {
    Consequence.WATCH: Output._watch,
    Consequence.WAIT: Output._wait,
    Consequence.TRIP: Output._trip,
    Consequence.RESUME: Output._resume,
    Consequence.REARM: Output._rearm,
    Consequence.WRITE_SAFE: Output._write_safe,
    Consequence.HOLD: Output._hold,
    Consequence.FOLLOW_OPERATOR: Output._follow_operator,
    Consequence.FOLLOW_SOURCE: Output._follow_source,
}


@cache
def _action(state: int, conditions: int) -> Callable[[Output, float, int], float]:
    return _CYCLIC_ACTIONS[action_for(state, conditions)]
