"""The `elm_mpc` block: when to sample, when to learn, and when to hand over."""

from math import nan
from typing import Any

import numpy as np

from edgectl.blocks.elm_mpc import planner, predictor
from edgectl.blocks.elm_mpc.goals import Controlled, Goals
from edgectl.blocks.elm_mpc.model import EARLY_SAMPLES, OFFSET_PERIODS, DynamicsModel, Forecaster
from edgectl.blocks.elm_mpc.settings import ElmMpcSettings
from edgectl.blocks.elm_mpc.valve import Valve
from edgectl.blocks.elm_mpc.watch import Sampler, Watch
from edgectl.config.problems import SettingError
from edgectl.core.block import NEVER_SAMPLED, Block, Tick, next_sample_s
from edgectl.core.settable import Action
from edgectl.core.wiring import Wiring
from edgectl.models.card import ModelError
from edgectl.models.store import parse_npz
from firmware_io.quality import GOOD, SUBSTITUTED
from firmware_io.schema import format_duration

STATES = ("off", "warming up", "advising", "in control", "failed")
OFF, WARMING_UP, ADVISING, IN_CONTROL, FAILED = range(5)
LEARNING_STATES = ("paused", "learning", "frozen")
MOST_PERIODS = 500
DEFAULT_MEMORY_PERIODS = 200
WRONG_GAIN_PERIODS = 10


class ElmMpc(Block):
    settings_type = ElmMpcSettings
    state = (
        *("due_s", "mode", "frozen", "clean", "wrong_gains", "quality"),
        *("tape", "ages", "estimates", "doubts", "feature_estimates", "parts"),
    )
    learned = ("coefficients", "covariance")

    def __init__(self, settings: ElmMpcSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.settings = settings
        self._load(wiring)
        self._wire(wiring)
        self.tape, self.ages = self.forecaster.tape, self.forecaster.ages
        learner = self.forecaster.learner
        self.coefficients, self.covariance, self.estimates, self.doubts, self.feature_estimates = learner[:5]
        self.due_s = NEVER_SAMPLED
        self.mode, self.quality = OFF, GOOD
        self.frozen = settings.learning == "frozen"
        self.clean = 0  # Periods since the last one that was unfit to learn from.
        self.wrong_gains = 0

    def _load(self, wiring: Wiring) -> None:
        settings = self.settings
        try:
            stored = parse_npz(wiring.file("model", settings.model))
            self.model = model = DynamicsModel.of(stored)
        except ModelError as error:
            raise SettingError("model", f"{settings.model}: {error}") from None
        card, lags = stored.card_of("dynamics"), model.network.lags
        self.period_s = period_s = card.sample_period_s or wiring.cycle_s
        cycles = period_s / wiring.cycle_s
        if cycles < 10 and abs(cycles - max(round(cycles), 1)) > 1e-3:
            reason = f"its period, {format_duration(period_s)}, is not a whole number of cycles"
            raise SettingError("model", f"{settings.model}: {reason}; train it with another --control-period")
        self.averaged = bool(card.details.get("averaged"))
        self.horizon = (
            round(settings.horizon_s / period_s) if settings.horizon_s else min(2 * lags, MOST_PERIODS)
        )
        if not 2 <= self.horizon <= MOST_PERIODS:
            reason = f"must be 2 to {MOST_PERIODS} of the model's periods of {format_duration(period_s)}"
            raise SettingError("horizon", reason)

        def periods(time_s: float | None, default: float) -> float:
            return default if time_s is None else time_s / period_s

        self.correction = 1 / max(periods(settings.offset_time_s, OFFSET_PERIODS), 1.0)
        early_periods = periods(settings.first_offset_time_s, EARLY_SAMPLES)
        self.keep = 1 - 1 / max(periods(settings.memory_s, DEFAULT_MEMORY_PERIODS), 2.0)
        self.ready_age = max(round(periods(settings.warm_up_s, lags)), 1) + 1
        self.retry_periods = round(periods(settings.retry_after_s, lags))
        self.hand_over_s = periods(settings.hand_over_s, 2) * period_s
        self.forecaster = Forecaster(model, self.horizon, early_periods)
        self.state_key = f"{stored.digest} {self.horizon} {settings.learning} {' '.join(settings.valves)}"

    def _wire(self, wiring: Wiring) -> None:
        settings, model = self.settings, self.model
        for column in settings.signals.keys() - set(model.names):
            raise SettingError(f"signals.{column}", f"the model has only {', '.join(model.names)}")
        for name in sorted({*settings.valves, *settings.controlled}):
            if not name.isidentifier() or name in ("learning", "error", "fallback", "gains"):
                section = "valves" if name in settings.valves else "controlled"
                raise SettingError(
                    f"{section}.{name}", "needs another name: one word that the block does not use"
                )
        signals = [settings.signals.get(name, name) for name in model.names]
        outputs, valves = model.network[:2]
        self.mode_signal = wiring.writes(states=STATES)
        self.learning_signal = wiring.writes("learning", states=LEARNING_STATES)
        self.error_signal = wiring.writes("error")
        self.enable = wiring.expression("enable", settings.enable) if settings.enable else None
        wanted = {f"valves.{name}.position": valve.position for name, valve in settings.valves.items()}
        places = _places(wanted, signals[outputs : outputs + valves], "valves")
        self.valves = {
            place: Valve(name, valve, wiring)
            for place, (name, valve) in zip(places, settings.valves.items(), strict=True)
        }
        wanted = {f"controlled.{name}.pv": variable.pv for name, variable in settings.controlled.items()}
        self.controlled = [
            Controlled(name, variable, row, wiring)
            for row, (name, variable) in zip(
                _places(wanted, signals[:outputs], "outputs"), settings.controlled.items(), strict=True
            )
        ]
        self.goals = Goals(settings, self.forecaster, self.period_s, wiring)
        for place, valve in self.valves.items():
            self.goals.add_valve(valve, place)
        for variable in self.controlled:
            self.goals.add_controlled(variable, {valve.name: place for place, valve in self.valves.items()})
        indices = [
            wiring.reads("model", signal, delayed=outputs <= channel < outputs + valves)
            for channel, signal in enumerate(signals)
        ]
        own = {outputs + place: valve for place, valve in self.valves.items()}
        self.sampler = Sampler(self.table, indices, own, range(outputs, outputs + valves), self.averaged)
        self.watch = Watch(wiring.alarm("fallback", "high"), self.retry_periods, len(self.controlled))
        self.state_key += f" {len(self.controlled)}"
        self.gain_alarm = wiring.alarm("gains", "low")
        wiring.accepts("", Action(("freeze", "learn", "reset", "resume"), self._obey))
        self._check_signs()

    def _check_signs(self) -> None:
        if (
            self.settings.gain_range[0] <= 0
            or not self.settings.gain_range[0] <= 1 <= self.settings.gain_range[1]
        ):
            raise SettingError("gain_range", "must be above 0 and include 1, such as [0.3, 3]")
        self.reference = self.model.reference_responses(self.horizon)
        for place, valve in self.valves.items():
            signs, gains = self.goals.signs[place], self.reference[place, :, -1]
            if not (np.abs(signs) == 1).any():
                reason = f'give the sign of one of its effects, such as gains = {{ {valve.name} = "+" }}'
                raise SettingError(valve.key, f"{reason} under a controlled variable")
            for row in np.flatnonzero((np.abs(signs) == 1) & (signs * gains <= 0)):
                raise SettingError(
                    valve.key,
                    f"the model gives it a gain of {gains[row]:.3g} on {self.model.outputs[row]} at the "
                    "horizon, against the stated sign: lengthen the horizon, or train on a stronger test",
                )

    def prepare(self, wiring: Wiring) -> None:
        for valve in self.valves.values():
            valve.prepare(wiring)
        for variable in self.controlled:
            variable.prepare(
                wiring, float(self.model.freedom.noise[variable.row] * self.model.scale[variable.row])
            )
        self.shown = [variable for variable in self.controlled if variable.formula]
        # Compile or load every kernel now, on a copy.
        spare = Forecaster(self.model, self.horizon)
        spare.add(self.model.centre)
        spare.observe(0.0, 0.0, 1.0)
        spare.look_ahead(np.zeros(self.model.network.valves))
        predictor.check_gains(spare.responses, self.reference, self.goals.signs, *self.settings.gain_range)
        planner.plan(self.goals.problem, self.goals.moves, self.goals.path)

    def step(self, tick: Tick) -> None:
        table = self.table
        for variable in self.shown:
            value = variable.formula.value()  # type: ignore[union-attr]
            low, high = variable.setpoint_limits
            table.put(variable.setpoint, min(max(value, low), high), variable.formula.quality(value))  # type: ignore[arg-type, union-attr]
        missing = self.sampler.add(tick.dt_s)
        self._check_conditions(missing)
        if tick.time_s >= self.due_s:
            if tick.time_s - self.due_s > 0.5 * self.period_s + 1e-5:
                self.ages[:] = 0  # The past is no longer evenly spaced.
            self.due_s = next_sample_s(tick.time_s, self.due_s, self.period_s)
            self._sample()
        obeyed = False
        for valve in self.valves.values():
            if valve.driving and valve.enable is not None and not valve.enable.holds():
                valve.release(self.hand_over_s)
            valve.write(tick.dt_s, SUBSTITUTED if missing else self.quality)
            obeyed = obeyed or (valve.driving and valve.obeyed)
        if self.mode in (ADVISING, IN_CONTROL):
            self.mode = IN_CONTROL if obeyed else ADVISING
        table.put(self.mode_signal, self.mode)

    def _check_conditions(self, missing: str) -> None:
        """What cannot wait for the next period."""
        if self.enable is not None and not self.enable.holds():
            if self.mode != OFF:
                self._switch_off()
        elif self.mode == OFF:
            self.mode = WARMING_UP
        elif missing and self.mode != WARMING_UP and self.sampler.missing_s > self.settings.fault_delay_s:
            self._fail(f"{missing} is stale or bad", own_fault=False)

    def _sample(self) -> None:
        row, doubtful, mostly_doubtful, absent = self.sampler.take()
        self.forecaster.add(row)
        self.quality = SUBSTITUTED if mostly_doubtful else GOOD
        fit = self.mode == IN_CONTROL and not mostly_doubtful and self._valves_follow()
        self.clean = self.clean + 1 if fit else 0
        # The window must be clean too, or a wrong reading would be learned as a cause instead of an effect.
        learns = not (self.frozen or doubtful) and self.clean > self.model.network.lags
        self.table.put(self.learning_signal, 2 if self.frozen else learns)
        if self.mode == OFF:
            return
        age = int(self.ages.min())
        if age < self.ready_age:
            self._wait(absent)
            return
        self._observe(learns)
        if self.watch.worst > 1.0:
            name = self.controlled[self.watch.errors.index(self.watch.worst)].settings.pv
            self._fail(f"the predictions of {name} are too far off", own_fault=True)
        elif not self.sampler.missing_s and (self.mode != FAILED or self.watch.may_retry()):
            self._plan()

    def _wait(self, absent: str) -> None:
        """There is too little unbroken history to predict from."""
        self._forget_offset()
        if absent and (self.mode != WARMING_UP or self.watch.waited_too_long(self.model.network.lags)):
            self._fail(f"{absent} is stale or bad", own_fault=False)
        elif self.mode in (ADVISING, IN_CONTROL):
            self._fail("a sample was missed", own_fault=False)

    def _valves_follow(self) -> bool:
        """A valve that its own `enable` gave to the fallback is a disturbance like any other."""
        return all(valve.follows() if valve.driving else valve.obeyed for valve in self.valves.values())

    def _observe(self, learns: bool) -> None:
        errors = self.forecaster.observe(
            self.correction, self.settings.learning_speed if learns else 0.0, self.keep
        )
        self.watch.note([abs(errors[each.row]) / each.prediction_limit for each in self.controlled])
        self.table.put(self.error_signal, self.watch.worst)

    def _plan(self) -> None:
        goals = self.goals
        if unknown := goals.update(self.controlled):
            self._fail(f"{unknown} has no usable value", own_fault=False)
            return
        self.forecaster.look_ahead(self.sampler.positions())
        wrong = predictor.check_gains(
            self.forecaster.responses, self.reference, goals.signs, *self.settings.gain_range
        )
        self.wrong_gains = self.wrong_gains + 1 if wrong else 0
        lasting = self.wrong_gains >= WRONG_GAIN_PERIODS
        self.gain_alarm("a gain has the wrong sign here, so the linear fit's is used" if lasting else None)
        available = [
            place for place, valve in self.valves.items() if not valve.enable or valve.enable.holds()
        ]
        if not goals.solve(self.valves, available):
            if not np.isfinite(self.coefficients).all():
                self.forecaster.forget_learning()
            self._forget_offset()
            self._fail("the planner found no solution", own_fault=True)
            return
        self.watch.recovered()
        self.mode = ADVISING
        for variable in self.controlled:
            self.table.put(variable.predicted, goals.path.item(variable.row, -1), self.quality)

    def _fail(self, reason: str, *, own_fault: bool) -> None:
        self.watch.failed(reason, counts=own_fault and self.mode == IN_CONTROL)
        self._stand_down(FAILED)

    def _switch_off(self) -> None:
        self._stand_down(OFF)
        self._forget_offset()
        self.watch.clear()
        self.table.put(self.error_signal, nan)

    def _stand_down(self, mode: int) -> None:
        self.mode = mode
        self.wrong_gains = 0
        self.gain_alarm(None)
        for valve in self.valves.values():
            valve.release(self.hand_over_s)
        for variable in self.controlled:
            self.table.put(variable.predicted, nan)

    def _forget_offset(self) -> None:
        self.forecaster.forget_offset()
        self.clean = 0

    def _obey(self, word: str) -> None:
        if word == "resume":
            self.watch.forgive()
        elif word == "reset":
            self.forecaster.forget_learning()
            self._forget_offset()
        else:
            self.frozen = word == "freeze"

    def propose(self, tick: Tick) -> None:
        for valve in self.valves.values():
            if not valve.driving:
                self.table.put(valve.output, self.table.values[valve.fallback])

    def feed_back(self) -> None:
        for valve in self.valves.values():
            valve.feed_back()

    def restarted(self) -> None:
        for valve in self.valves.values():
            valve.driving, valve.gap = False, 0.0
        self._stand_down(FAILED if self.watch.latched else OFF)
        self._forget_offset()
        self.sampler.take()
        self.ages[:] = 0
        self.due_s = NEVER_SAMPLED
        if not self.watch.latched:
            self.watch.clear()

    @property
    def parts(self) -> list[Any]:
        """The state of the sampler, the watch and the valves."""
        return [self.sampler.save(), self.watch.save(), *(valve.save() for valve in self.valves.values())]

    @parts.setter
    def parts(self, saved: list[Any]) -> None:
        self.sampler.load(saved[0])
        self.watch.load(saved[1])
        for valve, its_state in zip(self.valves.values(), saved[2:], strict=True):
            valve.load(its_state)

    def describe(self) -> dict[str, Any]:
        infos = self.table.infos

        def main_valve(row: int) -> str:
            """The valve whose largest move has the most effect on this variable."""
            effects = np.abs(self.reference[:, row, -1]) * (self.goals.signs[:, row] != 0)
            place = max(self.valves, key=lambda place: effects[place] * self.valves[place].max_move)
            return infos[self.valves[place].output].name

        loops = [
            {"pv": each.settings.pv, "setpoint": infos[each.setpoint].name, "output": main_valve(each.row)}
            for each in self.controlled
            if each.setpoint is not None
        ]
        horizon_s = self.horizon * self.period_s
        predictions = [
            {"pv": each.settings.pv, "signal": infos[each.predicted].name, "horizon_s": horizon_s}
            for each in self.controlled
        ]
        fallbacks = {infos[valve.output].name: infos[valve.fallback].name for valve in self.valves.values()}
        return {"loops": loops, "predictions": predictions, "fallbacks": fallbacks, "period_s": self.period_s}


def _places(wanted: dict[str, str], signals: list[str], kind: str) -> list[int]:
    """Where each wanted signal is among the model's."""
    places: list[int] = []
    for key, signal in wanted.items():
        if signal not in signals:
            raise SettingError(key, f"{signal!r} is not one of the model's {kind}: {', '.join(signals)}")
        if signals.index(signal) in places:
            raise SettingError(key, f"{signal!r} is used twice")
        places.append(signals.index(signal))
    return places
