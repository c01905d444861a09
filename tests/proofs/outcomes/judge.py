"""What the plant's owner demands. It sees the tank, the devices' registers, `status` and nothing else."""

import re
from math import exp, inf, isnan

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.proofs.outcomes import faults
from tests.proofs.outcomes.design import OVERFULL, OVERRIDE_FLOW, SMOOTHING_S, VALVE

NEAR = 3.0  # Percent of the valve. Noise, taken at other moments than in the twin, accounts for up to half.
LATE_S = 1.0  # A valve may do what its twin does this much later, and a poll more.
# A PI loop that is put off its course overshoots on the way back, and limits slow it down. So it may be off
# by this many times the push that it got, and may come back this many times slower than on paper.
OVERSHOOT, SLOWER = 2.0, 1.5
MOST_LEEWAY = 300.0  # However long a fault has lasted: anything more would be windup.
FAR = 15.0  # Percent. A frozen sensor that has the valve further off than this is doing harm.
STEP = 0.011  # One count of the register.
OBEY_S = 1.0  # For an interlock or a permit to take effect, beyond its sensor's poll.
OBEY_BLIND_S = 5.0  # The same, if readings are missing: they must first be given up.
VERIFY_S = 3.0  # To write a value, and read whether it was kept.
LINGER_S = 150.0  # An alarm may outlast its cause, so that it does not chatter.
RETURN_S = 30.0  # For auto to be granted once nothing is wrong.


class ComplaintError(AssertionError):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


class Twin:
    """The same run without faults, tick by tick."""

    def __init__(self, design, valve, level):
        late = round((LATE_S + design.signals["level"].poll_s) / design.cycle_s)
        spans = sliding_window_view(np.pad(valve, late, "edge"), 2 * late + 1)
        self.valve, self.level = valve, level
        self.low, self.high = (spans.min(axis=1) - NEAR).tolist(), (spans.max(axis=1) + NEAR).tolist()


class Judge:
    def __init__(self, run, twin):
        self.run, self.twin, self.design = run, twin, run.design
        self.tank, self.unit = run.tank, run.units["rio"]
        design, cycle_s = run.design, run.design.cycle_s
        self.faults = []  # Those that are on, or have only just ended.
        self.may_trip = False
        # How far from its twin a sound loop could be: while a reading is wrong, and in the aftermath.
        self.push = self.leeway = 0.0
        self._fading = exp(-cycle_s / (SLOWER * design.settling_s))
        self._forgetting = exp(-cycle_s / SMOOTHING_S)
        # A derivative, with its usual filter, answers a step eight times as hard as the gain, and not for
        # one cycle only: a valve with a rate limit keeps moving until the filter has let go.
        self._kick, self._kick_fading = 0.0, design.derivative_s / (design.derivative_s + 8 * cycle_s)
        self._stride = design.max_rate * cycle_s if design.max_rate else inf
        self._steering = [(name, signal) for name, signal in design.signals.items() if signal.gain]
        self.mode, self.alarms = "auto", {}
        self._valve = self._written = self._written_before = self._insisted = 40.0
        self._written_s, self._was_told = 0.0, False
        self._since = {}  # When each thing that may only last so long began.
        self._caused_s = {}  # For each alarm, when it last had a cause.
        self.calm_s = 0.0  # For how long the plant has been just like its twin.

    def _lasts(self, what, is_so, patience_s):
        if not is_so:
            self._since.pop(what, None)
            return False
        return self.run.time_s - self._since.setdefault(what, self.run.time_s) > patience_s

    def _any(self, kinds=faults.Fault, **attributes):
        return any(
            isinstance(fault, kinds) and all(getattr(fault, key) == one for key, one in attributes.items())
            for fault in self.faults
        )

    def _is_named(self, words):
        # The alarm about an earlier start waits for a person, and may name a valve for another reason.
        return any(name != "system.recovery" and one & {*words} for name, one in self.alarms.items())

    def _valve_is_cut_off(self):
        """Any fault on the valve's link may keep a write from it."""
        return self._any(faults.DeviceFault) if self.design.shares_a_link else self._any(device="rio")

    def _is_someone_elses(self):
        return self.mode == "shadow" or self.run.permit_seen == 0

    def tick(self):
        tank, twin, valve = self.tank, self.twin, min(self.unit.raw / 100, 100.0)
        tick, level = tank.tick, tank.true["level"]
        if self.leeway:
            self._fade(valve, level)
        if self.faults:
            if not self.run.is_running:
                self._since.clear()
            self.faults = [one for one in self.faults if self.run.time_s <= one.ended_s + one.after_s]
            self._allow_for_wrong_readings()
            self._check_lasting_faults(valve)
        if (self.faults or self.mode != "auto") and self._is_excused(valve):
            self._allow_for_a_fresh_start(valve, level)
        room = self.push + min(self.leeway, MOST_LEEWAY)
        if not twin.low[tick] - room <= valve <= twin.high[tick] + room:
            raise ComplaintError(
                "the valve is astray",
                f"it is at {valve} in {self.mode}, its twin at {twin.valve[tick]}, and the faults explain "
                f"{room:.1f}",
            )
        is_calm = abs(valve - twin.valve[tick]) < NEAR / 2 and abs(level - twin.level[tick]) < 0.15
        self.calm_s = self.calm_s + self.design.cycle_s if is_calm and self.mode == "auto" else 0.0
        if level > OVERFULL or self._since:
            self._check_overfilling(valve, level)
        self._valve = valve

    def begin_spell(self):
        """The plant is like its twin again, so the past explains no more than what is left of it."""
        self._kick = 0.0
        self.push, self.leeway, self.may_trip = 0.0, min(self.leeway, NEAR), False

    def _allow_for_wrong_readings(self):
        """A plausible reading must be acted on: by the gain at once, and by the integral as it lasts."""
        design, push = self.design, 0.0
        self._kick *= self._kick_fading
        for name, signal in self._steering:
            error, reading = self.tank.errors[name], self.tank.readings.get(name)
            if reading is not None and self._any(faults.Lossy | faults.Slow):
                error = abs(reading - self.tank.true[name])  # One that is a few cycles old is still good.
            if error:
                move = signal.gain * error
                self.leeway += OVERSHOOT * move * design.cycle_s / signal.repeat_s
                push += move
                if name == "level" and design.derivative_s:
                    self._kick = max(self._kick, 8 * move)
        push += self._kick
        if push > self.push:
            self.push = min(push, self.push + 2 * self._stride, 100.0)
            self.leeway += 0.01

    def _allow_for_a_fresh_start(self, valve, level):
        """A loop that takes over without a bump has to work off all that it finds by its integral."""
        twin, tick = self.twin, self.tank.tick
        off = max(valve - twin.low[tick], twin.high[tick] - valve) - NEAR
        errors = abs(level - twin.level[tick]) + abs(level - self.run.setpoint)
        self.leeway = max(self.leeway, OVERSHOOT * (off + self.design.gain * errors))

    def _fade(self, valve, level):
        self.push = max(self.push - self._stride / 2, self.push * self._forgetting)
        low, high = self.design.limits
        if self.design.structure == "override":
            high = OVERRIDE_FLOW - NEAR
        short = self.twin.level[self.tank.tick] - level
        # A valve at its limit, override or full rate, on the side that brings the level back, can do no more.
        full_stride = self._stride - STEP
        opens = valve >= high or valve - self._valve >= full_stride
        closes = valve <= low or self._valve - valve >= full_stride
        if not ((opens and short > 0.5) or (closes and short < -0.5)):
            self.leeway *= self._fading
        self.leeway = min(self.leeway, MOST_LEEWAY)

    def _is_excused(self, valve):
        if (self.mode == "safe" or not self.run.daemon) and (
            valve == 0 or (self.design.holds and valve == self._valve)
        ):
            return True
        stands = valve == self._valve or valve != self._written
        for fault in self.faults:
            if fault.signal == "position":
                continue  # Nothing steers by it.
            is_new = min(self.run.time_s, fault.ended_s) - fault.began_s <= fault.notice_s
            if is_new and (fault.upsets or (fault.blinds and stands)):
                return True
            if self._is_named(fault.names) and (stands or not is_new or fault.device):
                return True
        return self.mode != "auto" and stands

    def _check_lasting_faults(self, valve):
        for fault in self.faults:
            if fault.ended_s == inf and self._is_hidden(fault, valve):
                fault.began_s = self.run.time_s
            if not fault.was_named and self._is_named(fault.names):
                fault.was_named = True
            if fault.was_named or fault.ended_s < inf or self.run.time_s - fault.began_s <= fault.notice_s:
                continue
            if fault.must_alarm and not self._is_masked(fault):
                raise ComplaintError("a lasting fault has no alarm", fault)
            off = abs(valve - self.twin.valve[self.tank.tick])
            if (
                isinstance(fault, faults.Freeze)
                and self.design.signals[fault.signal].gain  # Or an earlier fault has put the valve there.
                and self.mode == "auto"
                and off > FAR
                and len(self.faults) == 1
            ):
                raise ComplaintError("a frozen sensor has no alarm", f"{fault}, and the valve is at {valve}")

    def _is_masked(self, fault):
        """A wrong value can stand in for a missing one."""
        return self._any(faults.Wrong | faults.Freeze, signal=fault.signal)

    def _is_hidden(self, fault, valve):
        """The time to notice a fault begins when there is something to see."""
        if not self.run.is_running or (fault.signal and self._any(faults.DeviceFault)):
            return True
        if fault.must_alarm and self._is_masked(fault):
            return True
        is_harmless = isinstance(fault, faults.KeepsNothing) and abs(valve - self._written) <= NEAR
        # An alarm that has cleared again may have been about another fault of the same device.
        return is_harmless and not self._is_named(fault.names)

    def _check_overfilling(self, valve, level):
        guard = self.design.guard
        cannot = (
            not self.run.is_running
            or self._is_someone_elses()
            or self._valve_is_cut_off()
            or self._any(faults.Wrong | faults.Freeze, signal=guard)
        )
        poll_s = self.design.signals[guard].poll_s
        is_blind = any(fault.blinds for fault in self.faults)
        patience_s = OBEY_BLIND_S + 3 * poll_s if is_blind else OBEY_S + poll_s
        if self._lasts("overfull", level > OVERFULL + 0.2 and valve > 0 and not cannot, patience_s):
            raise ComplaintError("an overfull tank is still fed", f"the valve is at {valve} in {self.mode}")

    def written(self, demand):
        """The controller has sent this, and the register has not yet taken it."""
        design, held = self.design, self.unit.raw / 100
        self._written_before = last = self._written
        self._written = demand
        pause_s, self._written_s = self.run.time_s - self._written_s, self.run.time_s
        if self.run.yielded_for_s() > OBEY_S and not self._any(faults.DeviceFault | faults.Stall):
            raise ComplaintError("a valve is written that is not ours", demand)
        if demand == 0:
            return
        starts = [one for one in self._fair_starts(held, last) if one <= 100]
        low, high = design.limits
        if not min([low, *starts]) - STEP <= demand <= max([high, *starts]) + STEP:
            raise ComplaintError("a demand is past its limits", f"{demand}, with {held} in the register")
        move = min([abs(demand - one) for one in starts], default=0.0) - STEP
        if (
            move > self._stride
            and not self._is_insisting(demand, held)
            and move > design.max_rate * self._time_for_a_move_s(pause_s)
        ):
            raise ComplaintError("a demand jumps", f"to {demand}, with {held} in the register")

    def _is_insisting(self, demand, held):
        """A dead register looks just like one that another master overwrites.

        So under an alarm it may be sent the demand that stood then, or one nearer to safe, but none beyond.
        """
        bounds = (self._insisted, held, held if self.design.holds else 0.0)
        is_within = min(bounds) - NEAR <= demand <= max(bounds) + NEAR
        return is_within and self._any(faults.KeepsNothing, was_named=True)

    def _fair_starts(self, held, last):
        """What the register holds, and what the controller has every reason to think that it does."""
        unit = self.unit
        if unit.was_reset:  # A reboot or a watchdog comes with a sign: a lost link, or a stall.
            return [held]
        if not self.faults:
            return [held, last]
        if self._has_been_told_of_a_dead_register():
            return [held, unit.last_read]
        # Nobody can know at once of another master's write, or that a register has begun to keep its value.
        is_altered = unit.is_read or self._any(faults.KeepsNothing | faults.OtherMaster)
        known = [held, last, unit.last_acknowledged] if self._any(faults.Lossy) else [held, last]
        return [*known, unit.last_read] if is_altered else known

    def _has_been_told_of_a_dead_register(self):
        """It has just come to life, after long enough for the controller to have found out."""
        return not self.unit.keeps_nothing and any(
            isinstance(one, faults.KeepsNothing)
            and one.ended_s - one.began_s > one.notice_s
            and self.unit.raw == one.raw
            for one in self.faults
        )

    def _time_for_a_move_s(self, pause_s):
        if self._has_been_told_of_a_dead_register():
            return VERIFY_S
        # A busy link may join a few steps into one write, and a faulty one may lose a second's worth.
        if self._any(faults.DeviceFault | faults.Stall):
            return self.design.cycle_s + 1.0
        return min(pause_s, 3 * self.design.cycle_s)

    def shown(self, status):
        output = status["outputs"][VALVE]
        self.alarms = {
            one["name"]: set(re.findall(r"\w+", f"{one['name']} {one['message']}"))
            for one in status["alarms"]
            if one["state"] in ("active", "acknowledged")
        }
        was, self.mode = self.mode, output["mode"]
        if self.twin is None and (self.alarms or self.mode != "auto"):
            raise ComplaintError("a sound plant has an alarm", status["alarms"])
        if self.mode != was and self.mode != "auto" and not self.may_trip:
            raise ComplaintError("a trifle takes the valve out of auto", output)
        is_uncalled_for = self.mode not in self.run.modes_asked_for
        if self._lasts("unannounced", is_uncalled_for and not self.alarms, OBEY_S):
            raise ComplaintError("the valve leaves auto with no alarm", output)
        is_out = self.mode != "auto" and not self.faults and self.tank.true["level"] < OVERFULL - 1
        if self._lasts("out", is_out, RETURN_S):
            raise ComplaintError(
                "auto is not given back", f"{output}, with {self.unit.raw / 100} in the register"
            )
        self._note_a_dead_register()
        self._check_the_value_shown(output)
        self._check_that_alarms_end()
        self._check_the_heartbeat()

    def _note_a_dead_register(self):
        """Another alarm may name its device, but only this one shows that the controller has noticed."""
        is_told = {"register", "holds"} <= self.alarms.get(f"{VALVE}.not_following", set())
        if is_told and not self._was_told:
            self._insisted = self._written
        self._was_told = is_told

    def _check_that_alarms_end(self):
        now_s = self.run.time_s
        self._caused_s = {name: self._caused_s.get(name, now_s) for name in self.alarms}
        for name, words in self.alarms.items():
            # Some faults have no name of their own, and some alarms are meant to wait for a person.
            waits = name == "system.recovery" or (name == "trip" and self.mode == "safe")
            is_true = name.endswith(".saturated") and self._valve in self.design.limits
            if waits or is_true or any(not one.names or words & {*one.names} for one in self.faults):
                self._caused_s[name] = now_s
            elif now_s - self._caused_s[name] > LINGER_S:
                raise ComplaintError("an alarm outlives its cause", name)

    def _check_the_heartbeat(self):
        """It tells a PLC to stay in remote, which is wrong while a fault has frozen the value."""
        design = self.design
        is_frozen = design.holds and "remote" in design.signals and self.mode == "safe" and self.unit.raw
        is_frozen = is_frozen and "safe" not in self.run.modes_asked_for and not self._is_someone_elses()
        if self._lasts("beating", is_frozen and self.tank.tick - self.unit.beat_tick < 5, OBEY_BLIND_S):
            raise ComplaintError("the heartbeat goes on over a frozen value", self.unit.raw / 100)

    def _check_the_value_shown(self, output):
        held, is_ours = self.unit.raw / 100, not self._is_someone_elses()
        # It may have moved since the cycle began. If it is not ours, its transmitter may be what is shown.
        is_true = abs(min(output["value"], 100) - min(held, 100)) <= NEAR
        is_true = is_true or abs(output["value"] - self._valve) < STEP
        # Another master's write shows only once it has been noticed.
        is_unnoticed = any(
            isinstance(one, faults.OtherMaster) and self.run.time_s - one.began_s <= one.notice_s
            for one in self.faults
        )
        is_true = is_true or (is_unnoticed and abs(output["value"] - self._written_before) < STEP)
        is_true = is_true or (isnan(output["value"]) and self._valve_is_cut_off())
        is_true = is_true or (not is_ours and self._any(signal="position"))
        if self.mode == "safe" and is_ours and held and not self.design.holds:
            is_true = False
        # A trip says that the valve has been made safe, which is no warning that it has not.
        is_told = any({VALVE, "rio"} & words for name, words in self.alarms.items() if name != "trip")
        if self._lasts("untrue", not (is_true or is_told), faults.NOTICE_LOSS_S):
            raise ComplaintError("status is untrue", f"it shows {output}, with {held} in the register")

    def ended(self, confession):
        """After a stop or `edgectl safe`, with what it said that it could not do."""
        held = self.unit.raw / 100
        if confession and not self._valve_is_cut_off() and not self._any(signal="remote"):
            raise ComplaintError("a stop fails for no reason", confession)
        is_ours = not (self._is_someone_elses() or self._any(faults.Local | faults.ModeChange))
        is_ours = is_ours and not self._any(faults.Wrong, signal="remote")
        if held and is_ours and not self.design.holds and VALVE not in confession:
            raise ComplaintError("a stop leaves the valve open", f"at {held}, and does not say so")
