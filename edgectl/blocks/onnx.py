"""Runs an ONNX model on signals: a soft sensor, a classifier, or a model from any other tool."""

from collections.abc import Callable
from contextlib import suppress
from math import floor, inf, nan
from typing import Any, Literal

import numpy as np
from pydantic import Field

from edgectl.blocks._accuracy import AccuracyAlarm, Reference, ReferenceSettings
from edgectl.blocks._handover import WindowShape
from edgectl.blocks._lab import LabCorrection, LabSettings
from edgectl.blocks._model_inputs import (
    InputSignals,
    ModelInputs,
    load_predictor,
    signal_suffix,
    signals_in_order,
)
from edgectl.config.problems import SettingError
from edgectl.core.block import NEVER_SAMPLED, Block, BlockSettings, Tick, next_sample_s
from edgectl.core.stored import New, Stored
from edgectl.core.wiring import Wiring
from edgectl.models.card import MAX_LAGS, described_verdict, units_differ
from edgectl.models.foreign import Feeding
from firmware_io.quality import BAD, GOOD, STALE, SUBSTITUTED
from firmware_io.schema import Period, format_duration

# An alarm is for people, so the fast path looks at the training ranges no more often than this.
RANGE_CHECK_PERIOD_S = 1.0
MAX_OUTPUTS = 1000


class OnnxSettings(BlockSettings):
    """An ONNX model. The block's own name is its first output; several are also `<name>.<output>`.

    A model from `edgectl train` brings its lags, sample period and training ranges on its card. Its result
    is bad until it has all its lags, and again after a gap of more than two samples.
    """

    model: str
    """The `.onnx` file. A file of weights that it names, such as `model.onnx.data`, must lie beside it."""
    inputs: InputSignals = None
    """Signals in the model's order, or a table `{ model_input = "signal" }`. Default: the signals that have
    the model's own names. A category is a signal with states of those names; otherwise the label's own
    number, or for labels that are text their place on the card, counted from 0."""
    window: int | None = Field(None, ge=1, le=MAX_LAGS)
    """For another tool's model: it takes this many rows of the inputs, oldest first, one `period` apart."""
    sequence_axis: int | None = Field(None, ge=0)
    """The axis of the model's input along which the window lies, from 0. It is asked for only if two fit."""
    state: dict[str, str] = Field(default_factory=dict)
    """For a recurrent model: `{ h_in = "h_out" }` feeds that output to that input at the next sample. The
    state starts at zero, and again after a gap, a restart or a new batch."""
    period_s: Period | None = Field(None, alias="period")
    """How often it samples. Default: the card's period, or every cycle if there is none. With `window` or
    `state` it is required, and must be the time between the model's training rows."""
    when: str | None = None
    """A condition, such as `level > 5`. Unless it holds, the model does not run, its result is stale and its
    inputs may leave their range. Its lags then start anew."""
    batch: str | None = None
    """A signal that changes with each batch, so that lags never reach into the batch before."""
    out_of_range: Literal["alarm", "bad", "ignore"] = "alarm"
    """What an input outside its training range does: raises the alarm `<name>.range`, also makes the result
    bad, or nothing."""
    range_margin: float = Field(0.1, ge=0)
    """How far outside its training range an input may lie, as a share of that range."""
    lab: LabSettings | None = None
    """Lets lab results correct the first output's bias: `lab = {}` takes the defaults. Enter one as
    `<name>.lab`, with the age of its sample. It adds the signals `<name>.lab`, `<name>.lab_estimate` (the
    result when that sample was taken) and `<name>.bias`, which can be set to `reset`."""
    reference: ReferenceSettings | None = None
    """Signals that measure what the model predicts, for the alarm `<name>.accuracy` and for `retrain`:
    `reference = {}` takes those that have the names of the card's targets."""
    expected_error: float | None = Field(None, gt=0)
    """The first output's usual RMSE against `lab` or `reference`. Errors of 2.5 times this raise the alarm
    `<name>.accuracy`. Default: the RMSE on the card."""


class Onnx(Block):
    settings_type = OnnxSettings
    state = Stored(
        history="history",
        samples_held="samples_held",
        due_s="due_s",
        check_due_s="check_due_s",
        results="results",
        doubtful_for="doubtful_for",
        strange="strange",
        batch_value="batch_value",
        lab_state="lab_state",
        recurrent_state=New("recurrent_state", since="0.3.0"),
        lab=New("lab", since="0.3.0"),
        reference=New("reference", since="0.3.0"),
        accuracy=New("accuracy", since="0.3.0"),
        gathered=New("gathered", since="0.3.0"),
        is_replacement=New("is_replacement", since="0.3.0"),
    )
    learned = Stored(
        lab_log="lab_log",
        lab_inputs=New("lab_inputs", since="0.3.0"),
        lab_results=New("lab_results", since="0.3.0"),
        reference_log=New("reference_log", since="0.3.0"),
    )

    def __init__(self, settings: OnnxSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.settings = settings
        feeding = Feeding(_count(settings.inputs), settings.window, settings.state, settings.sequence_axis)
        self.predictor, digest = load_predictor(wiring, "model", settings.model, feeding)
        predictor, card = self.predictor, self.predictor.card
        if settings.inputs is None and not predictor.names_its_inputs:
            raise SettingError("inputs", "is required, because the model has no card to name its inputs")
        names = [variable.name for variable in predictor.inputs]
        signals = signals_in_order(settings.inputs, names, None if card else predictor.tensor_names)
        self.inputs = ModelInputs(wiring, predictor.inputs, signals, settings.range_margin, bool(card))
        self.when = wiring.expression("when", settings.when) if settings.when else None
        self.batch_index = wiring.reads("batch", settings.batch) if settings.batch else None
        self.period_s = self._sample_period_s(wiring.cycle_s)
        self.warm_up_s = predictor.lags * (self.period_s or wiring.cycle_s)
        self._declare_outputs(wiring)
        columns = [
            f"{signal} {each.categories}" for signal, each in zip(signals, predictor.inputs, strict=True)
        ]
        self.shape = WindowShape(columns, predictor.lags, self.period_s)
        self._wire_checks(wiring)
        has_categories = any(variable.categories for variable in predictor.inputs)
        watches_range = has_categories or (card is not None and settings.out_of_range != "ignore")
        self.range_alarm = wiring.alarm("range", "low") if watches_range else None
        self.state_key = f"{digest} {self.period_s} {signals} {self.lab and self.lab.log.slot_s}"
        if settings.window or settings.state:
            self.state_key += f" {settings.window} {settings.sequence_axis} {settings.state}"
        if self.reference:
            self.state_key += f" {self.reference.signals} {self.reference.log.slot_s}"

        self.history, self.recurrent_state = predictor.history, predictor.recurrent_state
        self.lab_state: Any = self.lab and self.lab.numbers
        self.lab_log: Any = self.lab and self.lab.log.rows
        self.lab_inputs: Any = self.lab and self.lab.input_log.rows
        self.reference_log: Any = self.reference and self.reference.log.rows
        self.gathered = [*self.shape, self.unit]  # What the state is of, for a model that replaces this one.
        self.is_replacement = False  # Until its first step.
        self.due_s = NEVER_SAMPLED
        self.check_due_s = NEVER_SAMPLED if watches_range else inf
        self.results: Any = None  # Held from one sample to the next.
        self.doubtful_for = 0  # Samples until nothing substituted is left in the history.
        self.strange = False
        self.batch_value = nan

    @property
    def samples_held(self) -> int:
        return self.predictor.samples_held

    @samples_held.setter
    def samples_held(self, count: int) -> None:
        self.predictor.samples_held = count

    @property
    def lab_results(self) -> list[Any]:
        return self.lab.results if self.lab else []

    @lab_results.setter
    def lab_results(self, results: list[Any]) -> None:
        if self.lab:
            self.lab.results = results

    def _wire_checks(self, wiring: Wiring) -> None:
        settings, card, outputs = self.settings, self.predictor.card, self.predictor.outputs
        self.announce = wiring.announce
        self.accuracy: Any = None
        self.lab: LabCorrection | None = None
        self.reference: Reference | None = None
        if settings.lab or settings.reference:
            scores = card.scores if card else {}
            expected = {name: rmse for name, each in scores.items() if (rmse := each.get("rmse"))}
            expected |= {outputs[0].name: settings.expected_error} if settings.expected_error else {}
            self.accuracy = AccuracyAlarm(wiring, expected)
        if settings.lab:
            parts = (self.predictor, self.inputs, self.shape, self.accuracy, self.unit)
            self.lab = LabCorrection(settings.lab, wiring, *parts)
        if settings.reference:
            targets = card.targets if card else ()
            self.reference = Reference(settings.reference, wiring, outputs, targets, self.warm_up_s)

    def _sample_period_s(self, cycle_s: float) -> float:
        """Zero for a model that needs no clock: it has no lags, and runs every cycle."""
        trained_s, given_s, lags = self.predictor.period_s, self.settings.period_s, self.predictor.remembers
        if lags and trained_s and given_s and abs(given_s / trained_s - 1) > 0.02:
            raise SettingError(
                "period", f"the model's lags are {format_duration(trained_s)} apart, so it must be that"
            )
        if lags and not (given_s or trained_s) and (self.settings.window or self.settings.state):
            # At another period the results would be wrong, and look good.
            raise SettingError(
                "period", 'is required: give the time between the model\'s training rows, such as "30s"'
            )
        period_s = given_s or trained_s or cycle_s
        if lags and period_s < cycle_s * 0.98:
            raise SettingError(
                "model",
                f"its lags are {format_duration(period_s)} apart, and the cycle is "
                f"{format_duration(cycle_s)}: shorten the cycle, or train it with --period "
                f"{format_duration(cycle_s)}",
            )
        return max(period_s, cycle_s) if lags or period_s > cycle_s else 0.0

    def _declare_outputs(self, wiring: Wiring) -> None:
        outputs = self.predictor.outputs
        if len(outputs) > MAX_OUTPUTS:
            raise SettingError(
                "model", f"it has {len(outputs):,} outputs, and a block takes up to {MAX_OUTPUTS:,}"
            )
        self.name = wiring.name
        self.unit = self.settings.unit or outputs[0].unit
        self.main = wiring.writes(unit=self.unit, states=outputs[0].categories)
        self.others: list[int] = []
        taken = {"lab", "lab_estimate", "bias"} if self.settings.lab else set()
        for output in outputs if len(outputs) > 1 else ():
            suffix = signal_suffix(output.name)
            while suffix in taken:
                suffix += "_"
            taken.add(suffix)
            self.others.append(wiring.writes(suffix, unit=output.unit, states=output.categories))

    def prepare(self, wiring: Wiring) -> None:
        self.inputs.prepare(wiring)
        if self.reference:
            self.reference.prepare(wiring)
        for index in (self.main, *self.others):
            wiring.info(index).held_s = self.period_s
        self.pick, self.predict = self.inputs.pick, self.predictor.step
        self.is_plain = not (self.period_s or self.inputs.codes or self.settings.out_of_range == "bad")
        self.has_extras = bool(self.others or self.accuracy)
        if self.is_plain and not self.when and self.predictor.is_small:
            self.rehearse = self._run_again
        if self.is_plain and not (self.has_extras or self.when):
            self.step = self._shortcut()  # type: ignore[method-assign, assignment]

    def _shortcut(self) -> Callable[[Tick], None]:
        """`step` for good inputs and one output, in as few calls as can be: at a real period each is cold."""
        values, qualities = self.table.values, self.table.quality
        main, pick, in_full = self.main, self.pick, self.step
        write, execute, results = self.predictor.write, self.predictor.execute, self.predictor.results
        all_good = pick(bytearray(len(qualities)))

        def step(tick: Tick) -> None:
            if pick(qualities) != all_good or tick.time_s >= self.check_due_s:
                return in_full(tick)
            write(*pick(values))
            execute()
            [value] = results()
            if value - value == 0.0:
                values[main], qualities[main] = value, GOOD
            else:
                values[main], qualities[main] = nan, BAD
            return None

        return step

    def _run_again(self) -> None:
        """From cold caches onnxruntime takes five times as long, whichever model it is given."""
        with suppress(Exception):  # `step` reports a model that fails.
            self.predictor.binding.execute()

    def step(self, tick: Tick) -> None:
        table = self.table
        quality = max(self.pick(table.quality))
        if self.when and not self.when.holds():
            if self.when.value() == 0:  # A gap in the condition is no reason to start the lags anew.
                self._rest()
            results, quality = None, STALE
        elif quality >= STALE:
            results = None
        elif self.is_plain and tick.time_s < self.check_due_s:
            results = self.predict(self.pick(table.values))
        else:
            results = self._sample(tick.time_s, quality)
            if results is None or (self.doubtful_for and quality == GOOD):
                quality = SUBSTITUTED if results else BAD
        if self.has_extras:
            self._publish_all(results, quality, tick.time_s)
        else:
            table.put(self.main, results[0] if results else nan, quality)

    def refresh_advice(self) -> None:
        # A model with lags must keep its samples a period apart.
        if not self.predictor.remembers:
            self.due_s = NEVER_SAMPLED

    def _rest(self) -> None:
        self.restarted()
        if self.range_alarm:
            self.range_alarm(None)
            self.strange, self.check_due_s = False, NEVER_SAMPLED

    def _sample(self, time_s: float, quality: int) -> Any:
        """Take a sample if one is due. One that is missed for bad inputs stays due, and is taken late."""
        if self.batch_index is not None:
            self._watch_batch(self.table.values[self.batch_index])
        if time_s < self.due_s:
            return self.results
        sample: Any = self.pick(self.table.values)
        if self.range_alarm and (time_s >= self.check_due_s or self.settings.out_of_range == "bad"):
            self._check_range(sample, time_s)
        if self.inputs.codes:
            sample = self.inputs.coded(sample)
        self.results = None
        if sample is None or (self.strange and self.settings.out_of_range == "bad"):
            return None
        periods = 1
        if self.doubtful_for and self.predictor.lags:  # It may be new to a signal, whose past it lacks.
            rows = self.history.reshape(-1, len(sample))
            np.copyto(rows, sample, where=np.isnan(rows))
        if self.period_s:
            if self.due_s != NEVER_SAMPLED:
                periods += floor((time_s - self.due_s) / self.period_s)
            self.due_s = next_sample_s(time_s, self.due_s, self.period_s)
            self.doubtful_for = self.predictor.lags + 1 if quality else max(self.doubtful_for - 1, 0)
        results = self.predict(sample, periods)
        self.results = results and list(results)
        return results

    def _watch_batch(self, value: float) -> None:
        if value == value and value != self.batch_value:
            self.batch_value = value
            self.restarted()

    def _check_range(self, sample: Any, time_s: float) -> None:
        assert self.range_alarm
        # It clears well inside the margin that raised it, so that noise cannot make it chatter.
        margin_share = inf if self.settings.out_of_range == "ignore" else 0.5 if self.strange else 1.0
        reason = self.inputs.strangeness(sample, margin_share)
        self.strange = reason is not None
        self.range_alarm(reason)
        self.check_due_s = time_s + RANGE_CHECK_PERIOD_S

    def _publish_all(self, results: Any, quality: int, time_s: float) -> None:
        put = self.table.put
        first = results[0] if results else nan
        if self.is_replacement:
            self._settle()
        if self.reference:
            self.reference.compare(results if quality == GOOD else None, time_s, self.accuracy)
        if self.lab:
            first = self.lab.correct(first, time_s)
        put(self.main, first, quality)
        for number, index in enumerate(self.others):
            put(index, results[number] if results and number else first, quality)

    def take_over(self, saved: dict[str, Any]) -> bool:
        """Another model, or other wiring: it goes on from the inputs and lab results of the one before."""
        if "gathered" not in saved:  # Release 0.2.0 did not say what its state was of.
            return False
        *shape, unit = saved["gathered"]
        old = WindowShape(*shape)
        self.is_replacement, self.batch_value = bool(self.accuracy), saved["batch_value"]
        if self.lab and saved["lab_state"] is not None and not units_differ(unit, self.unit):
            self.lab.take_over(old, saved)
        if self.predictor.lags and (saved["samples_held"] or not old.lags):
            self._take_history(old, saved)
        return True

    def _take_history(self, old: WindowShape, saved: dict[str, Any]) -> None:
        """What it lacks is stood in for, and marks the result as substituted until it has left the window."""
        lags, count = self.predictor.lags, len(old.columns)
        rows = (
            saved["history"].reshape(-1, count)[: saved["samples_held"]]
            if old.lags
            else np.full((1, count), nan)
        )
        window, true_rows = self.shape.window_from(old, rows)
        self.history[:] = window.ravel()
        was_warm = saved["samples_held"] > old.lags or not old.lags
        self.samples_held = lags + 1 if was_warm else true_rows
        self.doubtful_for = max(min(saved["doubtful_for"], lags + 1), (lags + 1 - true_rows) * was_warm)
        # With no result to hold until the next sample, it samples at once.
        self.due_s = saved["due_s"] - old.period_s
        if saved["results"] and true_rows and old.period_s == self.period_s:
            with suppress(Exception):  # `step` reports a model that fails.
                self.results, self.due_s = list(self.predictor.run_window(window)), saved["due_s"]

    def _settle(self) -> None:
        """The alarms of the model before are restored after `take_over`, so they are put right here."""
        self.is_replacement = False
        self.accuracy.show()
        bias = f"; {self.lab.settle()}" if self.lab else ""
        self.announce("model", "replaced", f"it runs a new model, or with new settings{bias}")

    def restarted(self) -> None:
        self.predictor.forget()
        self.due_s, self.results, self.doubtful_for = NEVER_SAMPLED, None, 0

    def describe(self) -> dict[str, Any]:
        card = self.predictor.card
        prediction: dict[str, Any] = {
            "signal": self.name,
            "target": self.predictor.outputs[0].name,
            "inputs": self.inputs.signals,
            "outputs": [self.table.infos[index].name for index in self.others or [self.main]],
            "method": card.method if card else None,
            "scores": card.scores.get(card.outputs[0].name, {}) if card else {},
            "lags": self.predictor.lags,
            "period_s": self.period_s or None,
        }
        if self.reference:
            prediction["references"] = self.reference.signals
        if self.lab:
            prediction |= {suffix: f"{self.name}.{suffix}" for suffix in ("lab", "lab_estimate", "bias")}
        return {"prediction": prediction, **described_verdict(card)}


def _count(inputs: InputSignals) -> int | None:
    if isinstance(inputs, dict):
        return sum(1 if isinstance(value, str) else len(value) for value in inputs.values())
    return len(inputs) if inputs else None


BLOCK = Onnx
