"""The rules for an output, written again from their description. It shares no logic with the controller.

A `Watch` is told what the field showed, what was commanded, and what the daemon then reported and wrote.
It works out for itself which modes and values were allowed.
"""

from collections import Counter, deque
from math import inf, isnan, nan

from firmware_io.quality import ALTERED, BAD, FAILING, WRITTEN
from tests.proofs.design import CYCLE_S, HOLD_TRIPS_TO, INTERLOCKS, STALE_AFTER_S, TIMEOUT_S

START_GRACE_S = max(STALE_AFTER_S, 3 * CYCLE_S + TIMEOUT_S)
SLACK = 1e-6
GLITCH_S = 1.0  # A permit that is false for less has handed nothing over.
MOVES = {"auto": "moves in auto", "manual": "moves in manual"}

AUTO_IN_LOCAL = "auto, if the PLC's operator chooses local"


class BrokenRuleError(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


def require(condition, rule, *details):
    if not condition:
        raise BrokenRuleError(rule, " ".join(map(str, details)))


class Seen:
    """One output in one cycle."""

    __slots__ = (
        "acknowledged",
        "altered",
        "demand",
        "failing",
        "known",
        "mode",
        "readings",
        "time_s",
        "unreadable",
    )

    def __init__(self, time_s, readings, known, quality, status, mode, demand):
        self.time_s, self.mode, self.demand = time_s, mode, demand
        self.readings = readings  # NaN where not good.
        self.known = known  # What its device was last known to hold.
        self.unreadable = quality == BAD  # The device has refused to say.
        self.acknowledged = status & WRITTEN  # That is a write on the present connection, not a reading.
        self.failing = status & FAILING
        self.altered = status & ALTERED  # The register keeps no write, and `known` is what it holds instead.

    def __repr__(self):
        return " ".join(f"{name}={getattr(self, name)}" for name in reversed(self.__slots__))


class Timer:
    """How long something has been true without a break; negative while it is not."""

    since_s = None

    def run(self, is_true, time_s):
        self.since_s = None if not is_true else time_s if self.since_s is None else self.since_s
        return time_s - self.since_s if is_true else -inf


class Tally:
    """The time for which something has been true, less three times the time for which it has not.

    A stall counts as two cycles.
    """

    def __init__(self):
        self.total_s, self.true_at_s, self.false_at_s = 0.0, None, None

    def run(self, is_true, time_s, most_s):
        if self.true_at_s is not None:
            self.total_s = min(self.total_s + min(time_s - self.true_at_s, 2 * CYCLE_S), most_s)
        elif self.false_at_s is not None:
            self.total_s = max(self.total_s - 3 * min(time_s - self.false_at_s, 2 * CYCLE_S), 0.0)
        self.true_at_s, self.false_at_s = (time_s, None) if is_true else (None, time_s)
        return self.total_s if is_true else -inf


class Watch:
    def __init__(self, valve, seen_counts: Counter):
        self.valve = valve
        self.counts = seen_counts
        self.latest = deque(maxlen=8)
        self.mode = valve.start
        self.resumes_to = {None}  # Several only where a crash has left it open.
        self.permitted = valve.permit is None
        self.recorded = valve.start == "shadow"  # Until it is live on disk, it need not be written.
        self.on_disk = {self._durable()}  # Every state that a crash now could leave.
        self._begin_run()

    def _begin_run(self):
        self.grace_until_s = self.last_time_s = None
        self.last_demand, self.was_acknowledged = nan, False
        self.driving = False  # It has been moved or held in auto or manual, without a break until now.
        self.interlock_has_acted = bool(self.valve.interlock)  # It may have moved a holding valve.
        self.excused_until_s = None  # Until then its signals may be missing, unless they have all come.
        self.sent = self.confirmed = nan  # Its last demand and acknowledgement since it became live.
        self.doubted = False  # Its transmitter stands in for its register, and is not to be believed.
        self.moved = False  # Written since it became live, so that a crash must not leave it there.
        self.situation = None
        self.withdrawn_s = None  # When the permit went, while that may still be a glitch.
        self._afresh()

    def _afresh(self):
        self.fault = False
        self.is_settled = False  # The same situation again would get the same verdict, whatever the time.
        self.must_trip, self.may_trip, self.must_resume, self.may_resume = Tally(), Tally(), Timer(), Timer()
        self.target = None  # In manual.
        self.given = nan  # The operator's value, as the starting point that it lacks.
        self.idle_cycles = 0

    def _durable(self):
        return self.mode, frozenset(self.resumes_to), self.permitted

    def _require(self, condition, rule, detail=""):
        if not condition:
            story = "\n".join(map(str, self.latest))
            raise BrokenRuleError(rule, f"{self.valve}\n{story}\nIt should be in {self.mode}. {detail}")

    def disk_is_current(self):
        if not self.recorded:
            self.recorded, self.situation = True, None
        if len(self.on_disk) > 1:
            self.on_disk = {self._durable()}

    def reloaded(self, valve):
        self.valve, self.situation = valve, None
        if valve.permit is None and not self.permitted:
            self._take_permit(True)
            self.on_disk.add(self._durable())
        if self.must_trip.true_at_s is None:
            self.grace_until_s = None

    def stalled(self):
        """For longer than resume_within."""
        self.situation = None
        if self.mode == "auto":
            self.mode, self.resumes_to = "safe", {"auto"}
            self._afresh()
        self.resumes_to = self._after_downtime(self.resumes_to)

    def _after_downtime(self, resumes_to):
        may_recover = self.valve.permit and self.valve.recovery_delay_s is not None
        return {(AUTO_IN_LOCAL if may_recover else None) if mode == "auto" else mode for mode in resumes_to}

    def cycle(self, time_s, readings, shown, commands, closing):
        """`shown` is the rest of a `Seen`, and `commands` are (verb, value, accepted).

        The step that records a stop writes nothing. A cycle like the last one needs no new verdict.
        """
        valve = self.valve
        permit = readings[valve.permit] if valve.permit else 1.0
        guarded = readings[valve.interlock] if valve.interlock else -inf
        self.tripping, self.blind = guarded > INTERLOCKS.get(valve.interlock, inf), guarded != guarded
        self.wish = valve.wish(readings)
        situation = (shown, permit, self.tripping, self.blind, self.wish, readings.get(valve.readback))
        is_repeated = situation == self.situation and not (commands or closing)
        if is_repeated and self.is_settled:
            self.last_time_s = time_s
            return
        self.situation, mode = None if commands else situation, self.mode
        self._judge(Seen(time_s, readings, *shown), permit, commands, closing)
        self.is_settled = is_repeated and mode == self.mode and not self._is_timing()

    def _is_timing(self):
        if self.withdrawn_s is not None:
            return True
        if self.mode == "safe":
            return self.resumes_to != {None}
        if self.mode == "shadow" or not self.permitted:
            return False
        is_steady = self.driving and self.was_acknowledged and not self.fault
        return not is_steady or self.must_trip.total_s or self.may_trip.total_s

    def _judge(self, seen, permit, commands, closing):
        self.latest.append((seen, *commands))
        if self.grace_until_s is None:
            self.grace_until_s = seen.time_s + START_GRACE_S
        if self.excused_until_s is None:
            self.excused_until_s = seen.time_s + STALE_AFTER_S - 2 * SLACK
        permitted = self.permitted if isnan(permit) else permit != 0
        self.permit_is_lost = isnan(permit) and permitted
        self.interlock_has_acted = self.tripping or self.blind or self.interlock_has_acted
        if seen.acknowledged:
            self.given = nan
        was_doubted = self.doubted
        self._locate(seen)
        for verb, value, accepted in commands:
            self._obey(seen, verb, value, accepted, was_doubted)
            if verb == "mode":
                was_doubted = self.doubted
            self._locate(seen)
        self._follow_permit(permitted, seen.time_s)

        if self.mode == "shadow" or not permitted:
            self._require(isnan(seen.demand), "nothing is written in shadow or without a permit")
            if self.mode == "safe":
                self._check_resuming(seen, is_known=not isnan(permit) and self.withdrawn_s is None)
            self._require(seen.mode == self.mode, "a mode changes only for a reason")
        elif closing:
            self._check_mode(seen)
        else:
            self._check_mode(seen)
            self._require(abs(seen.demand) != inf, "only numbers are written")
            (self._check_safe if self.mode == "safe" else self._check_move)(seen)
            self.moved |= not isnan(seen.demand)
        self._remember(seen)

    def _remember(self, seen):
        self.interlock_has_acted &= self.mode == "safe"
        self.driving = self.mode != "safe" and not isnan(seen.demand)
        live_mode = self.mode if self.permitted and self.mode != "shadow" else "auto"
        if self.excused_until_s > -inf and (live_mode == "safe" or not self._has_fault(seen, live_mode)):
            self.excused_until_s = -inf
        self.last_demand, self.last_time_s = seen.demand, seen.time_s
        self.was_acknowledged = seen.acknowledged
        if self.mode == "shadow" or (not self.permitted and self.withdrawn_s is None):
            self.sent = self.confirmed = nan
        else:
            self.sent = self.sent if isnan(seen.demand) else seen.demand
            self.confirmed = seen.known if seen.acknowledged else self.confirmed
        self.on_disk.add(self._durable())

    def _locate(self, seen):
        """Where a move would start, were it not for its own demands."""
        valve = self.valve
        self.readback, self.doubted = seen.known, False
        if seen.unreadable and not isnan(shown := seen.readings[valve.readback]):
            self.doubted = not self._is_believed(shown)
            self.readback = self.given if self.doubted else min(max(shown, valve.low), valve.high)

    def _is_believed(self, shown):
        """A transmitter must show nothing absurd, and the valve where it was sent or on its way to rest."""
        valve = self.valve
        low, high = min(0.0, valve.low, valve.safe), max(valve.high, valve.safe)
        if not low - (high - low) <= shown <= high + (high - low):
            return False
        ends = [one for one in (self.sent, self.confirmed, 0.0, valve.safe) if not isnan(one)]
        within = (valve.high - valve.low) / 10
        return isnan(self.sent) or min(ends) - within <= shown <= max(ends) + within

    def _follow_permit(self, permitted, time_s):
        if self.withdrawn_s is not None and time_s >= self.withdrawn_s + GLITCH_S - SLACK:
            self.withdrawn_s = self.target = None
        if permitted != self.permitted:
            self._take_permit(permitted, time_s)

    def _take_permit(self, permitted, time_s=None):
        self.permitted, self.moved, self.recorded, self.driving = permitted, False, False, False
        self.withdrawn_s = None if permitted else time_s
        kept = self.may_resume, self.target
        self._afresh()
        self.may_resume, self.target = kept

    def _has_fault(self, seen, mode, writes_count=True):
        lost = isnan(self.readback) and not (self.driving and seen.acknowledged)
        if lost and self.doubted and mode == "manual" and self.target is None:
            lost = False  # It waits for the operator's value.
        return (seen.failing and writes_count) or lost or self._lacks_a_signal(mode)

    def _lacks_a_signal(self, mode):
        return (
            self.blind
            or self.permit_is_lost
            or (mode == "auto" and self.wish is not None and isnan(self.wish))
        )

    def _obey(self, seen, verb, value, accepted, was_doubted):
        self.counts["commands accepted" if accepted else "commands refused"] += 1
        if verb == "set":
            valid = self.mode == "manual" and self.valve.low <= value <= self.valve.high
            self._require(valid or not accepted, "a value is set only in manual and within limits")
            self.target = value if accepted else self.target
            self.given = value if accepted and was_doubted else self.given
            return
        moving = value in ("auto", "manual") and value != self.mode
        barred = (
            (self.tripping or self._has_fault(seen, value))
            if moving
            else (value, self.mode) == ("safe", "shadow")
        )
        self._require(not (accepted and barred), "a mode is refused while its cause stands")
        self._require(accepted or barred, "a mode is granted when nothing bars it")
        if accepted:
            self.resumes_to = {None}
            if value != self.mode:
                self.recorded &= self.mode != "shadow"
                self.moved &= value != "shadow"
                self.driving &= value in ("auto", "manual")
                self.mode = value
                self._afresh()

    def _check_mode(self, seen):
        if self.mode == "safe":
            self._check_resuming(seen)
            return
        time_s, delay_s, fault = seen.time_s, self.valve.fault_delay_s, self._has_fault(seen, self.mode)
        self.fault = fault
        counting = fault and self.recorded and (self.must_trip.true_at_s or time_s >= self.grace_until_s)
        overdue = self.must_trip.run(counting, time_s, delay_s) >= delay_s - SLACK / 2
        unexcused = fault and (seen.failing or self.doubted or time_s >= self.excused_until_s)
        allowed = self.may_trip.run(unexcused, time_s, delay_s) >= delay_s - 2 * SLACK
        if seen.mode == self.mode:
            self._require(not (self.tripping and self.recorded), "an interlock trips at once")
            self._require(not overdue, "a fault trips after fault_delay")
            return
        self._require(seen.mode == "safe", "a mode changes only for a reason")
        self._require(self.tripping or allowed, "nothing trips early or without a cause")
        self.counts["trips by an interlock" if self.tripping else "trips by a fault"] += 1
        self.mode, self.resumes_to = "safe", {None if self.valve.recovery_delay_s is None else self.mode}
        self._afresh()

    def _check_resuming(self, seen, is_known=True):
        """`is_known` is false while a permit that was withdrawn cannot be read, or may be a glitch."""
        delay_s = self.valve.recovery_delay_s
        modes = {"auto" if mode == AUTO_IN_LOCAL else mode for mode in self.resumes_to - {None}}
        barred = {None, AUTO_IN_LOCAL} if self.permitted else {None} if is_known else self.resumes_to
        clear = [not self.tripping and not self._has_fault(seen, mode, self.permitted) for mode in modes]
        clear_for_s = self.may_resume.run(any(clear), seen.time_s)
        certain = clear == [True] and not barred & self.resumes_to and self.recorded
        certain_for_s = self.must_resume.run(certain, seen.time_s)
        if seen.mode == "safe":
            self._require(not (certain and certain_for_s >= delay_s), "a trip that may resume does")
            return
        rule = "only a trip resumes, to its earlier mode, after recovery_delay"
        allowed = {"auto" if mode == AUTO_IN_LOCAL else mode for mode in self.resumes_to - barred}
        self._require(seen.mode in allowed and clear_for_s >= delay_s - 2 * SLACK, rule)
        self.counts["resumes" if self.permitted else "resumes in local"] += 1
        self.mode, self.resumes_to = seen.mode, {None}
        self._afresh()

    def _check_safe(self, seen):
        demand, safe = seen.demand, self.valve.safe
        if isnan(demand) and not self.recorded:
            return
        if safe != "hold" or self.tripping:
            self._require(demand == (HOLD_TRIPS_TO if safe == "hold" else safe), "safe writes the safe value")
        elif not (demand == HOLD_TRIPS_TO and self.interlock_has_acted):
            held = self.sent if seen.altered else seen.known if seen.acknowledged else self.readback
            self._require(
                isnan(demand) if isnan(held) else demand == held, "hold repeats what the device has"
            )

    def _check_move(self, seen):
        valve, demand = self.valve, seen.demand
        held = self._lacks_a_signal(self.mode)
        # Its own last demand says where the valve is only if the device has not been lost since.
        own = seen.known if seen.failing else self.last_demand
        start = own if self.driving and seen.acknowledged else self.readback
        idle = isnan(demand) and not isnan(start) and self.recorded and not held
        if not idle or (self.was_acknowledged and not seen.acknowledged):
            self.idle_cycles = 0
        self.idle_cycles += idle
        if isnan(demand):
            # One cycle is for its source to learn where the valve is, whenever that is read back anew.
            self._require(self.idle_cycles < 2, "an output without a fault is written")
            return
        self._require(not isnan(start), "without a read-back only safe is written")
        if held:
            self._require(demand == start, "a fault holds the last value")
            return
        # Neither a stall nor downtime is made up for by more than a cycle.
        elapsed_s = 2 * CYCLE_S if self.last_time_s is None else seen.time_s - self.last_time_s
        reach = (valve.max_rate or inf) * min(elapsed_s, 2 * CYCLE_S) + SLACK
        self._require(abs(demand - start) <= reach, "no move is faster than max_rate")
        # A valve that is found beyond a limit, as at its safe value, comes back at its rate.
        inside = valve.low <= demand <= valve.high
        returning = start < demand < valve.low or start > demand > valve.high
        self._require(inside or returning, "no move leaves the limits")
        self._check_aim(seen, start)
        self.counts[MOVES[self.mode]] += demand != start

    def _check_aim(self, seen, start):
        valve, demand = self.valve, seen.demand
        if self.mode == "manual" and self.target is None:
            self.target = start
        target = self.target if self.mode == "manual" else self.wish
        if seen.altered and self.mode == "auto":
            target = self._near_the_register(seen, start, target)
        if target is not None:
            aim, step = min(max(target, valve.low), valve.high), (valve.max_rate or inf) * CYCLE_S - SLACK
            on_its_way = start + step <= demand < aim or start - step >= demand > aim
            self._require(demand == aim or on_its_way, "a valve goes where it is told")

    def _near_the_register(self, seen, start, target):
        """The aim in auto while the register keeps nothing. It may lead by a second's travel, or by 4 %."""
        valve = self.valve
        self.counts["moves while a register keeps nothing"] += 1
        if valve.readback and abs(seen.readings[valve.readback] - start) <= (valve.high - valve.low) / 10:
            return target
        lead = max(0.04 * (valve.high - valve.low), valve.max_rate or 0.0)
        ends = [start if valve.safe == "hold" else valve.safe, seen.known - lead, seen.known + lead]
        return None if target is None else min(max(target, min(ends)), max(ends))

    def made_safe(self, demand, crashed, is_due):
        """What a stop, or `edgectl safe` after a crash, wrote to it; None for nothing.

        Before a run's first cycle no permit has been read, so a stop too goes by the one in the state file.
        """
        states = self.on_disk if crashed or self.last_time_s is None else {self._durable()}
        live = [mode != "shadow" and permitted for mode, _, permitted in states]
        if demand is not None:
            self._require(any(live), "nothing is written in shadow or without a permit", demand)
            self._require(demand == self.valve.safe, "safe writes the safe value, and hold nothing", demand)
            self.counts["safe values at a stop or crash"] += 1
        elif is_due and self.valve.safe != "hold":
            due = self.moved or (all(live) and self.recorded)
            self._require(
                not due, "a stop or a crash leaves every armed output safe", sorted(map(str, states))
            )

    def restarted(self, mode, is_permitted, may_be_auto, must_be_auto, edited):
        fitting = []
        for old, resumes_to, permitted in self.on_disk:
            if edited:
                stays_armed = old != "shadow" and permitted and self.valve.safe != "hold"
                if mode == "shadow" or (mode == "safe" and stays_armed):
                    fitting.append(({None}, permitted))
            elif old == "auto" and mode == "safe" and not must_be_auto:
                fitting.append((self._after_downtime({"auto"}), permitted))
            elif old == mode and (mode != "auto" or may_be_auto):
                kept = resumes_to if may_be_auto else set()
                fitting.append((kept if must_be_auto else kept | self._after_downtime(resumes_to), permitted))
        self._require(
            fitting, "a restart keeps modes, and auto only within resume_within", (mode, self.on_disk)
        )
        self.mode, self.resumes_to = mode, set().union(*(modes for modes, _ in fitting))
        permits = {permitted or self.valve.permit is None for _, permitted in fitting}
        self._require(is_permitted in permits, "a restart keeps the permit as it was last seen")
        self.permitted = is_permitted
        self.on_disk, self.recorded = {self._durable()}, True
        self._begin_run()
