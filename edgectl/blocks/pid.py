"""The PID controller."""

from math import inf, isclose, isfinite, isnan, nan
from statistics import median_low
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from edgectl.blocks._history import SampleClock, StartCheck, longest_pause_s, minmod
from edgectl.blocks._single import LONGEST_STEP_CYCLES
from edgectl.config.problems import SettingError
from edgectl.core.block import TIME_TOLERANCE_S, Block, BlockSettings, Tick
from edgectl.core.expression import Expression
from edgectl.core.signals import LIMITED, TRACKING, UNCONNECTED
from edgectl.core.stored import New, Stored
from edgectl.core.timers import glitch_time_s
from edgectl.core.wiring import Wiring
from firmware_io.quality import BAD, STALE
from firmware_io.schema import Duration, Period, Range

DERIVATIVE_FILTER_SHARE = 0.125
JUMP_SHARE = 0.4  # Of the error, in one sample.
VALVE_MOVE_SHARE = 0.2
GLITCH_ERRORS = 2.0  # The largest error that a start from a glitch explains, in sizes of that glitch.
UNLIMITED = (-inf, inf)


class PidSettings(BlockSettings):
    """A PID controller in the standard (ISA) form, with the derivative on the measurement.

    The derivative uses the times of the samples, so a slow `poll` gives a steady term. After a stall the
    integral makes up for at most ten cycles. If a signal is lost for over 5 s and three polls, the loop
    starts again from the valve's position.

    A bumpless start is corrected if it used an outlier among the readings of the last 10 s, and the reading
    returns within 10 s and the `integral_time`. This covers pv, the feedforward, a cascade's inner pv, and
    readings in a formula before the valve. A reading that was wrong for over 5 s counts as true, unless it is
    pv and much of the error then goes in one sample. With a slow `poll`, the 10 s grow to about twelve polls.
    """

    pv: str
    """The measured signal."""
    setpoint: float | str
    """A number, which `set NAME.setpoint` changes, or a signal. Another controller's makes a cascade."""
    setpoint_limits: Range | None = None
    """The allowed setpoints. Default: the pv's `valid` range."""
    gain: Annotated[float, Field(gt=0)] | str
    """Output units per pv unit, always positive: `action` sets the direction. A signal here schedules the
    gain, without bumps."""
    action: Literal["direct", "reverse"]
    """`reverse`: the output rises when pv falls. `direct`: it rises when pv rises."""
    integral_time_s: Period | None = Field(None, alias="integral_time")
    """The time in which a steady error repeats the proportional move. Default: no integral action."""
    derivative_time_s: Duration = Field(0.0, alias="derivative_time")
    """How far ahead the pv's slope is projected. Default: no derivative action."""
    derivative_filter_s: Duration | None = Field(None, alias="derivative_filter")
    """The lag on that slope. Default: an eighth of `derivative_time`."""
    setpoint_weight: float = Field(1.0, ge=0, le=1)
    """The share of a setpoint change that gets a proportional move. Below 1 it needs `integral_time`."""
    deadband: float = Field(0.0, ge=0)
    """An error up to this size counts as zero, and a larger one as that much smaller."""
    min_move: float = Field(0.0, ge=0)
    """The output stays put until it would move at least this far. That spares the valve, and leaves no offset
    on average."""
    feedforward: str | None = None
    """A signal or formula that is added to the output."""
    output_limits: Range | None = None
    """Limits of its own. Even without them, the limits of whatever it drives stop it winding up."""
    bias: float | None = None
    """The output at zero error: at first, and for good if there is no `integral_time`."""
    balance_time_s: Period = Field(30.0, alias="balance_time")
    """Without `integral_time`: the lag with which the output returns to `bias` after tracking."""
    track: float | str | None = None
    """The number or formula that the output equals while `track_when` holds. Default: it stays put."""
    track_when: str | None = None
    """A condition that takes the controller out of control, such as `"not batch.heating"`. It resumes from
    there without a bump, or from its earlier output if a reading made the condition true for only a second or
    one poll. `NAME.tracking` is 1 meanwhile."""
    saturation_alarm: bool = True
    """Alarm when a limit holds it and its error has not shrunk by 2 % for half the `integral_time`, and for
    at least 30 s. An error under 1 % of the pv's range does not count, nor does a loop that is tracking or
    overridden. Turn this off for a loop that normally rests at a limit, such as a relief valve's."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.track is not None and self.track_when is None:
            raise ValueError("track needs track_when, the condition under which it applies")
        if self.setpoint_weight < 1 and self.integral_time_s is None:
            raise ValueError("a setpoint_weight below 1 needs an integral_time, or the setpoint is never met")
        return self


class Pid(Block):
    """output = gain * (error + derivative) + feedforward + reset.

    An error is integrated in the next cycle, once it is known that the output it caused took effect. While
    the output is limited, `reset` follows the value actually reached instead (external reset). That one rule
    covers valve limits, rate limits, overrides, saturated inner loops and wild readings.

    A short gap in its signals is one long cycle. A bumpless start puts that moment's readings into `reset`,
    and they are taken out again if they turn out to have been a glitch.
    """

    settings_type = PidSettings
    state = Stored(
        reset="reset",
        value="value",
        wanted="wanted",
        last_pv="last_pv",
        last_setpoint="last_setpoint",
        last_gain="last_gain",
        last_action="last_action",
        last_limit="last_limit",
        proportional="proportional",
        slope="slope",
        tuned_as="tuned_as",
        overridden="overridden",
        trial="trial",
        gap_s=New("gap_s", since="0.3.0"),
        feedback_before_gap=New("feedback_before_gap", since="0.3.0"),
        last_reached=New("last_reached", since="0.3.0"),
        start_gain=New("start_gain", since="0.3.0"),
        error_check=New("error_check", since="0.3.0"),
        unbiased_reset=New("unbiased_reset", since="0.3.0"),
        just_started=New("just_started", since="0.3.0"),
        pv_clock=New("pv_clock", since="0.3.0"),
        pv_check=New("pv_check", since="0.3.0"),
        feedforward_check=New("feedforward_check", since="0.3.0"),
    )

    def __init__(self, settings: PidSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.settings = settings
        self.pv = wiring.reads("pv", settings.pv)
        if isinstance(settings.setpoint, str):
            self.setpoint = wiring.reads("setpoint", settings.setpoint)
        else:
            self.setpoint = wiring.parameter("setpoint", settings.setpoint, limits=settings.setpoint_limits)
        self.scheduled_gain = wiring.reads("gain", settings.gain) if isinstance(settings.gain, str) else None
        self.feedforward, self.track, self.track_when = (
            None if (text := getattr(settings, key)) is None else wiring.expression(key, str(text))
            for key in ("feedforward", "track", "track_when")
        )
        self.output = wiring.writes(unit=settings.unit, limits=settings.output_limits)
        wiring.info(self.output).back_calculated = True
        self.tracking = -1 if self.track_when is None else wiring.writes("tracking")
        self.values, self.qualities = self.table.values, self.table.quality
        self.feedback = self.table.feedback
        self.cycle_s, self.longest_step_s = wiring.cycle_s, LONGEST_STEP_CYCLES * wiring.cycle_s
        self._take_tuning(settings)

        self.reset = settings.bias or 0.0
        self.value = self.wanted = nan  # The last output, after and before its own limits.
        self.last_pv = self.last_setpoint = self.last_gain = self.last_action = self.last_limit = nan
        self.proportional = self.slope = 0.0
        self.tuned_as = ""  # Anything but `tuning` makes the next step start afresh from the last output.
        self.overridden = False
        self.trial = [nan, nan, nan]  # The time, setpoint and reset of the last proposal.
        self.gap_s = 0.0
        self.feedback_before_gap = UNCONNECTED, nan
        self.last_reached = nan  # Where the valve was while the loop was last in control.
        self.start_gain = 0.0
        self.unbiased_reset = nan  # After a start: what `reset` would have been with no error.
        self.just_started = False

    def _take_tuning(self, settings: PidSettings) -> None:
        self.tuning = settings.model_dump_json(exclude={"setpoint", "label", "unit", "saturation_alarm"})
        if isinstance(settings.setpoint, str):
            self.tuning += settings.setpoint
        self.sign = 1.0 if settings.action == "reverse" else -1.0
        self.gain = nan if isinstance(settings.gain, str) else settings.gain
        self.repeats_per_s = 1 / settings.integral_time_s if settings.integral_time_s else 0.0
        self.derivative_time_s = settings.derivative_time_s
        self.derivative_per_slope = -self.sign * self.derivative_time_s
        chosen_s = settings.derivative_filter_s
        self.filter_s = DERIVATIVE_FILTER_SHARE * self.derivative_time_s if chosen_s is None else chosen_s
        self.unweighted = 1 - settings.setpoint_weight
        self.needs_history = bool(self.unweighted or isnan(self.gain))
        self.deadband, self.min_move = settings.deadband, settings.min_move
        self.low, self.high = settings.output_limits or UNLIMITED

    def prepare(self, wiring: Wiring) -> None:
        settings, pv = self.settings, wiring.info(self.pv)
        limits = settings.setpoint_limits or pv.limits
        self.setpoint_low, self.setpoint_high = limits or UNLIMITED
        self.feeds_back = wiring.info(self.setpoint).back_calculated
        self.longest_pause_s = longest_pause_s(map(wiring.info, wiring.needed), self.cycle_s)
        # What a loop does not need stays out of its checkpoints.
        self.pv_clock = SampleClock(self.table, self.pv) if self.derivative_time_s else None
        self.pv_check = StartCheck(wiring, [self.pv]) if self.feeds_back else None
        self.feedforward_check = StartCheck(wiring, self.feedforward.indices) if self.feedforward else None
        # By then the integral has made up for a wrong start, and a quick loop needs its proportional action.
        within_s = settings.integral_time_s or inf
        self.error_check = StartCheck(wiring, [self.pv, self.setpoint], doubts_first=False, within_s=within_s)
        # What a person does to the setpoint is no glitch, and a weighted setpoint moves the output less.
        setpoint = wiring.info(self.setpoint)
        self.unchecked_share = self.unweighted if setpoint.clock >= 0 or setpoint.back_calculated else 1.0
        self.track_glitch_s = glitch_time_s(
            map(wiring.info, self.track_when.indices if self.track_when else ())
        )
        if isinstance(settings.setpoint, str):
            return
        info = wiring.info(self.setpoint)
        info.unit, info.limits = pv.unit, limits
        if not self.setpoint_low <= settings.setpoint <= self.setpoint_high:
            allowed = f"{self.setpoint_low:g} to {self.setpoint_high:g}"
            raise SettingError("setpoint", f"{settings.setpoint:g} is outside its limits, {allowed}")

    def step(self, tick: Tick) -> None:
        if self.track_when is not None and self._track(self.track_when, tick.dt_s):
            return
        values, qualities = self.values, self.qualities
        quality = qualities[self.pv]
        if qualities[self.setpoint] > quality:
            quality = qualities[self.setpoint]
        gain, feedforward = self.gain, 0.0
        if self.scheduled_gain is not None:
            gain = values[self.scheduled_gain]
            quality = max(quality, qualities[self.scheduled_gain], BAD if gain <= 0 else 0)
        if self.feedforward is not None and self.feedforward_check is not None:
            feedforward = self.feedforward.value()
            quality = max(quality, self.feedforward.quality(feedforward))
            self.reset -= self.feedforward_check.observe(feedforward, tick.dt_s)
        setpoint, error = self._setpoint_and_error()
        if quality < STALE and -inf < gain * error + feedforward < inf:
            self._control(gain, error, feedforward, setpoint, tick)
            self.table.put(self.output, self.value, quality)
        else:
            self._pause(tick.dt_s, self.longest_pause_s)
            self.table.put(self.output, nan, quality)

    def _setpoint_and_error(self) -> tuple[float, float]:
        setpoint = self.values[self.setpoint]
        if not self.setpoint_low <= setpoint <= self.setpoint_high:
            setpoint = min(max(setpoint, self.setpoint_low), self.setpoint_high)
        error = self.sign * (setpoint - self.values[self.pv])
        if self.deadband:
            error -= min(max(error, -self.deadband), self.deadband)
        return setpoint, error

    def _pause(self, dt_s: float, longest_s: float) -> None:
        if not self.gap_s:
            self.feedback_before_gap = self.feedback[self.output], self.table.feedback_values[self.output]
        self.gap_s += dt_s
        if self.gap_s > longest_s or self.feedback[self.output] == TRACKING:
            self.tuned_as = ""

    def _track(self, track_when: Expression, dt_s: float) -> bool:
        """Write the output if `track_when` holds or is unknown. If it only glitches, that is a gap."""
        condition, table = track_when.value(), self.table
        feedback, reached = table.feedback[self.output], table.feedback_values[self.output]
        if self.overridden and self.track_glitch_s and feedback == LIMITED and not isnan(reached):
            self.value = reached  # The valve has not got to `track` yet.
        self.overridden = abs(condition) > 0 or (self.overridden and isnan(condition))
        table.put(self.tracking, condition != 0)
        if condition == 0:
            return False
        self._pause(dt_s, self.longest_pause_s if isnan(condition) else self.track_glitch_s)
        quality = track_when.quality(condition)
        if self.track is not None:
            value = self.track.value()
            quality = max(quality, self.track.quality(value))
        elif feedback != TRACKING or isnan(value := reached):
            value = self.reset if isnan(self.value) else self.value
        if quality < STALE and not self.tuned_as:
            self.value, self.wanted, self.gap_s = value, value, 0.0
            for check in filter(None, (self.error_check, self.feedforward_check)):
                check.forget()  # The plant moves on while the loop is parked.
        table.put(self.output, value, quality)
        return True

    def _control(self, gain: float, error: float, feedforward: float, setpoint: float, tick: Tick) -> None:
        feedback, reached = self.feedback[self.output], self.table.feedback_values[self.output]
        dt_s, self.gap_s = tick.dt_s + self.gap_s, 0.0
        measured = error - self.unchecked_share * self.sign * setpoint
        if self.unbiased_reset == self.unbiased_reset:
            self._check_for_jump(measured)
        correction = self.error_check.observe(measured, dt_s)
        if feedback == TRACKING or self.tuned_as != self.tuning:
            derivative = self._derivative(tick.time_s, anew=self.tuned_as != self.tuning)
            # After a long gap another loop, through a selector, may have moved the valve.
            is_told = feedback == TRACKING or (feedback == LIMITED and dt_s > tick.dt_s)
            self._start_from(reached if is_told else nan, gain, error, feedforward)
        else:
            if dt_s > tick.dt_s:
                feedback, reached = self.feedback_before_gap
            self._integrate(feedback, reached, feedforward, dt_s)
            if reached == reached:  # While it waits for its valve, that is where it was.
                self.last_reached = reached
            self.reset -= self.start_gain * correction
            if self.needs_history:
                self.reset += (self.last_gain - gain) * minmod(self.last_action, error)
                self.reset -= self.unweighted * gain * self.sign * (setpoint - self.last_setpoint)
            derivative = self._derivative(tick.time_s, anew=correction != 0) if self.pv_clock else 0.0
            self.wanted = wanted = gain * (error + derivative) + feedforward + self.reset
            if not self.low < wanted < self.high:
                self.value = min(max(wanted, self.low), self.high)
            elif not -self.min_move < wanted - self.value < self.min_move:
                self.value = wanted
        self.proportional, self.last_action = gain * error, error + derivative
        self.last_setpoint, self.last_gain = setpoint, gain

    def _derivative(self, time_s: float, *, anew: bool) -> float:
        if self.pv_clock is None:
            return 0.0
        pv, interval_s = self.values[self.pv], self.pv_clock.interval_s(time_s)
        if self.just_started and self.feedback[self.output] != TRACKING:
            self.slope, self.just_started = 0.0, False  # The start left the derivative term out.
        if interval_s:
            # Restored from a release that kept no sample time, the last sample is a cycle old.
            interval_s = self.cycle_s if isnan(interval_s) else interval_s
            self.slope = (self.filter_s * self.slope + pv - self.last_pv) / (self.filter_s + interval_s)
        if anew or not -inf < self.slope < inf:
            self.slope = 0.0
        self.last_pv = pv
        return self.derivative_per_slope * self.slope

    def _integrate(self, feedback: int, reached: float, feedforward: float, dt_s: float) -> None:
        repeats = self.repeats_per_s * (dt_s if dt_s < self.longest_step_s else self.longest_step_s)
        if not repeats:
            self.reset += self._return_to_bias(self.reset, dt_s)
            # No integral would make up for a late correction that was mistaken.
            if self.error_check.probation_s <= 0:
                self.unbiased_reset = nan
        elif feedback == LIMITED:
            self._follow_limit(reached, feedforward, repeats)
        elif self.low <= self.wanted <= self.high:
            self.reset += self.proportional * repeats
        else:
            self._follow_limit(self.value, feedforward, repeats)

    def _check_for_jump(self, measured: float) -> None:
        """A reading that had long been wrong is no outlier. But a true error never goes in one sample.

        This lasts until the reading has moved, or the integral has made up for the error at the start.
        """
        check, error = self.error_check, self.proportional / self.last_gain
        unpaid = (self.unbiased_reset - self.reset) / self.start_gain
        if not (unpaid * error > 0 and abs(check.last - check.taken) < JUMP_SHARE * abs(error)):
            self.unbiased_reset = nan
        elif (check.last - measured) / error > JUMP_SHARE and not check.is_doubting:
            check.doubt(check.last, minmod(unpaid, error))

    def _return_to_bias(self, reset: float, dt_s: float) -> float:
        bias = self.settings.bias
        return 0.0 if bias is None else (bias - reset) * dt_s / (self.settings.balance_time_s + dt_s)

    def _start_from(self, position: float, gain: float, error: float, feedforward: float) -> None:
        """Make the output equal a position, or else its last value, whatever the error is now."""
        proportional = gain * error
        if isnan(position):
            position = self.value
        if isnan(position):
            self.wanted = proportional + feedforward + self.reset
        else:
            self.wanted = min(max(position, self.low), self.high)
            # Its last output may have been kicked by a glitch that the valve had no time to follow.
            earlier, self.last_reached = (self.value, self.last_reached), nan
            has_moved = not any(isclose(self.wanted, one, rel_tol=VALVE_MOVE_SHARE) for one in earlier)
            self.reset = self.wanted - (proportional + feedforward)
            self.unbiased_reset, self.start_gain = self.wanted - feedforward, gain
            if has_moved and self.error_check.has_a_past:
                self.error_check.forget()  # The valve's move explains what the pv does next.
            self.error_check.started()
            if self.feedforward_check:
                self.feedforward_check.started()
        self.value = min(max(self.wanted, self.low), self.high)
        self.tuned_as, self.just_started = self.tuning, True

    def _follow_limit(self, reached: float, feedforward: float, repeats: float) -> None:
        gap = reached - feedforward - self.reset
        # Against a fixed stop there is nothing to follow, and creeping up to it would only add overshoot.
        at_stop = isclose(reached, self.last_limit, rel_tol=1e-7) and gap * (self.wanted - reached) > 0
        self.last_limit = reached
        if not at_stop and not isnan(gap):
            self.reset += gap * min(1.0, repeats)

    def feed_back(self) -> None:
        table = self.table
        feedback, pv, setpoint = self.feedback[self.output], self.values[self.pv], self.values[self.setpoint]
        allowed = min(max(setpoint, self.setpoint_low), self.setpoint_high)
        if (check := self.pv_check) is None:
            return
        last_pv = check.last
        correction = minmod(check.observe(pv, self.cycle_s), pv - setpoint)
        glitch = max(abs(check.suspect), abs(correction))
        if feedback == TRACKING or self.overridden:
            check.started()
            table.report(self.setpoint, TRACKING, pv)
        elif abs(correction) > check.noise and abs(pv - setpoint) <= GLITCH_ERRORS * glitch:
            # It started from a glitch in pv. The outer loop gives up a cycle's action for this, and keeps
            # the setpoint that it has now. So a far larger error, which may be its own glitch, rules it out.
            table.report(self.setpoint, TRACKING, setpoint + correction)
        elif table.quality[self.output] >= STALE:
            table.report(self.setpoint, LIMITED, nan)
        elif feedback == LIMITED or not self.low <= self.wanted <= self.high:
            # The outer loop's integral follows this, so one wild reading must not count.
            table.report(
                self.setpoint, LIMITED, median_low([pv, last_pv, setpoint]) if last_pv == last_pv else pv
            )
        else:
            table.report(self.setpoint, feedback if allowed == setpoint else LIMITED, allowed)

    def propose(self, tick: Tick) -> None:
        """The same law with a reset of its own, which follows the valve as it does behind a limit.

        So it cannot wind up, and it gives the valve's own moves if whatever has the valve is tuned alike.
        """
        if self.feedback[self.output] != TRACKING or self.tuned_as != self.tuning or self.gap_s:
            return
        values, (last_s, last_setpoint, reset) = self.values, self.trial
        gain = self.gain if self.scheduled_gain is None else values[self.scheduled_gain]
        setpoint, error = self._setpoint_and_error()
        proportional = gain * error
        others = 0.0 if self.feedforward is None else self.feedforward.value()
        others += gain * self.derivative_per_slope * self.slope
        reset -= self.unweighted * gain * self.sign * (setpoint - last_setpoint)
        if not isfinite(reset) or tick.time_s - last_s > tick.dt_s + TIME_TOLERANCE_S:
            reset = self.value - proportional - others
        elif self.repeats_per_s:
            reset += (self.value - others - reset) * min(1.0, self.repeats_per_s * tick.dt_s)
        else:
            reset += self._return_to_bias(reset, tick.dt_s)
        self.trial = [tick.time_s, setpoint, reset]
        self.table.put(self.output, min(max(proportional + others + reset, self.low), self.high))

    def restarted(self) -> None:
        self.tuned_as = ""

    def describe(self) -> dict[str, Any]:
        infos = self.table.infos
        signals = {"pv": self.pv, "setpoint": self.setpoint, "output": self.output}
        if self.track_when is not None:
            signals["tracking"] = self.tracking
        return {"loop": {role: infos[index].name for role, index in signals.items()}}


BLOCK = Pid
