"""From an `elm_mpc` block's settings to its parts: what is read, checked and worked out before it runs."""

from math import inf, nan
from typing import NamedTuple

import numpy as np

from edgectl.blocks.elm_mpc import loads, tuning
from edgectl.blocks.elm_mpc.compiled import Floats, Integers
from edgectl.blocks.elm_mpc.model import Model, Timing
from edgectl.blocks.elm_mpc.objective import Controlled, Objective
from edgectl.blocks.elm_mpc.reading import dynamics_model
from edgectl.blocks.elm_mpc.sampler import Sampler
from edgectl.blocks.elm_mpc.settings import ElmMpcSettings
from edgectl.blocks.elm_mpc.valve import Valve
from edgectl.config.problems import SettingError
from edgectl.core.wiring import Wiring
from edgectl.models.card import ModelError, described_verdict
from edgectl.models.store import parse_npz
from firmware_io.schema import format_duration

MOST_PERIODS = 500
HAND_TUNED_MOVES = (0, 2, 6)
RESERVED_NAMES = ("learning", "error", "fallback", "gains")


class Design(NamedTuple):
    timing: Timing
    starts: Integers
    tuning: tuning.Tuning
    reference: Floats  # The trained model's step responses over the horizon.


class Assembly:
    """Its valves are by their index among the model's."""

    def __init__(self, settings: ElmMpcSettings, wiring: Wiring) -> None:
        self.settings = settings
        try:
            stored = parse_npz(wiring.file("model", settings.model))
            self.model: Model = dynamics_model(stored)
        except ModelError as error:
            raise SettingError("model", f"{settings.model}: {error}") from None
        card, self.digest = stored.card_of("dynamics"), stored.digest
        self.verdict = described_verdict(card)
        self.period_s = period_s = card.sample_period_s or wiring.cycle_s
        cycles = period_s / wiring.cycle_s
        if cycles < 10 and abs(cycles - max(round(cycles), 1)) > 1e-3:
            reason = f"its period, {format_duration(period_s)}, is not a whole number of cycles"
            raise SettingError("model", f"{settings.model}: {reason}; train it with another --control-period")
        self.horizon = round(settings.horizon_s / period_s) if settings.horizon_s else None
        if self.horizon is not None and not 2 <= self.horizon <= MOST_PERIODS:
            raise SettingError(
                "horizon",
                f"must be 2 to {MOST_PERIODS} of the model's periods of {format_duration(period_s)}",
            )
        self._check_settings()
        self._wire(wiring, averaged=bool(card.details.get("averaged")))
        # Checkpoints are matched by this text, so it keeps its form.
        horizon = self.horizon or min(2 * card.lags, MOST_PERIODS)
        self.state_key = (
            f"{self.digest} {horizon} {settings.learning} {' '.join(settings.valves)} {len(self.controlled)}"
        )

    def periods(self, time_s: float | None, default: float) -> float:
        return default if time_s is None else time_s / self.period_s

    def _check_settings(self) -> None:
        settings, names = self.settings, self.model.names
        for column in settings.signals.keys() - set(names):
            raise SettingError(f"signals.{column}", f"the model has only {', '.join(names)}")
        for name in sorted({*settings.valves, *settings.controlled}):
            if not name.isidentifier() or name in RESERVED_NAMES:
                section = "valves" if name in settings.valves else "controlled"
                raise SettingError(
                    f"{section}.{name}", "needs another name: one word that the block does not use"
                )
        if settings.moves and (settings.moves[0] != 0 or list(settings.moves) != sorted(set(settings.moves))):
            raise SettingError("moves", "must start at 0 and rise, such as [0, 2, 6]")
        if not 0 < settings.gain_range[0] <= 1 <= settings.gain_range[1]:
            raise SettingError("gain_range", "must be above 0 and include 1, such as [0.3, 3]")

    def _wire(self, wiring: Wiring, *, averaged: bool) -> None:
        settings, (valves, outputs) = self.settings, self.model.signs.shape
        signals, valve_channels = (
            [settings.signals.get(name, name) for name in self.model.names],
            range(outputs, outputs + valves),
        )
        wanted = {f"valves.{name}.position": valve.position for name, valve in settings.valves.items()}
        indices = _indices(wanted, signals[outputs : outputs + valves], "valves")
        self.valves = {
            index: Valve(name, valve, wiring)
            for index, (name, valve) in zip(indices, settings.valves.items(), strict=True)
        }
        wanted = {f"controlled.{name}.pv": variable.pv for name, variable in settings.controlled.items()}
        rows = _indices(wanted, signals[:outputs], "outputs")
        self.controlled = [
            Controlled(name, variable, row, wiring)
            for row, (name, variable) in zip(rows, settings.controlled.items(), strict=True)
        ]
        self.objective = Objective(self.model, self.period_s, wiring)
        for index, valve in self.valves.items():
            self.objective.add_valve(valve, index)
        for variable in self.controlled:
            self.objective.add_controlled(
                variable, {valve.name: index for index, valve in self.valves.items()}
            )
        read = [
            wiring.reads("model", signal, delayed=channel in valve_channels)
            for channel, signal in enumerate(signals)
        ]
        own = {outputs + index: valve for index, valve in self.valves.items()}
        self.sampler = Sampler(wiring.table, read, own, valve_channels, averaged)

    def design(self, wiring: Wiring) -> Design:
        """Call it once the signals' limits are known."""
        model, (valves, outputs) = self.model, self.model.signs.shape
        self.tolerances, self.spans = np.full(outputs, inf), np.zeros(valves)
        for index, valve in self.valves.items():
            valve.prepare(wiring)
            self.spans[index] = valve.span
        for variable in self.controlled:
            variable.prepare(wiring, float(model.noise[variable.row]))
            self.tolerances[variable.row] = variable.tolerance
        timing = model.timing(self.spans[:, None] / self.tolerances)
        timing = timing._replace(horizon=self.horizon or min(timing.horizon, MOST_PERIODS))
        reference = model.reference_responses(timing.horizon)
        self._check_signs(reference[:, :, -1])
        by_hand = all(valve.move_cost is not None for valve in self.settings.valves.values())
        sticky = any(valve.min_move for valve in self.settings.valves.values())
        worked_out = tuning.planned_moves(timing.horizon, len(self.valves), sticky=sticky)
        starts = np.array(self.settings.moves or (HAND_TUNED_MOVES if by_hand else worked_out))
        starts = starts[starts < timing.horizon]
        return Design(
            timing, starts, tuning.tune(model, self.digest, timing, self._wishes(starts)), reference
        )

    def _check_signs(self, gains: Floats) -> None:
        for index, valve in self.valves.items():
            signs = self.objective.signs[index]
            if not (np.abs(signs) == 1).any():
                reason = f'give the sign of one of its effects, such as gains = {{ {valve.name} = "+" }}'
                raise SettingError(valve.key, f"{reason} under a controlled variable")
            for row in np.flatnonzero(signs * gains[index] < 0):
                raise SettingError(
                    valve.key,
                    f"the model gives it a gain of {gains[index, row]:.3g} on {self.model.outputs[row]} at "
                    "the horizon, against the stated sign: lengthen the horizon, or train on a stronger test",
                )

    def _wishes(self, starts: Integers) -> tuning.Wishes:
        settings, rows = self.settings, np.zeros((6, len(self.spans)))
        for index, valve in self.valves.items():
            own = valve.settings
            move_cost = own.move_cost if isinstance(own.move_cost, float) else nan
            deadband = nan if valve.tunes_deadband else own.deadband or 0.0
            rows[:, index] = (
                bool(own.cost),
                bool(own.cost) or own.rest is not None,
                valve.max_move,
                own.min_move,
                move_cost,
                deadband,
            )
        held = np.isin(
            np.arange(len(self.tolerances)),
            [each.row for each in self.controlled if each.setpoint is not None],
        )
        times = (
            self.periods(settings.offset_time_s, nan),
            self.periods(settings.first_offset_time_s, loads.EARLY_PERIODS),
        )
        priced, spared, max_moves, min_moves, move_costs, deadbands = rows
        by_valve = self.spans, priced != 0, spared != 0, max_moves, min_moves, move_costs, deadbands
        return tuning.Wishes(self.tolerances, held, self.objective.signs != 0, *by_valve, starts, *times)

    def main_valves(self, reference: Floats, wiring: Wiring) -> dict[int, int]:
        """For each controlled variable's row, the valve with the largest relative gain on it.

        The engineer's own pairing comes first: a valve whose fallback reads the variable.
        """
        gains = reference[:, :, -1] * (self.objective.signs != 0) * self.spans[:, None] / self.tolerances
        # Where there are more variables than valves the relative gains can tie, and the plain gain decides.
        relative = gains * np.linalg.pinv(gains).T + 1e-6 * np.abs(gains) / (np.abs(gains).max() + 1e-300)
        reads, main = (
            {index: set(wiring.info(valve.fallback).sensors) for index, valve in self.valves.items()},
            {},
        )
        for variable in self.controlled:
            sensors, row = set(wiring.info(variable.pv).sensors), variable.row
            paired = [
                index for index in self.valves if sensors and sensors <= reads[index] and gains[index, row]
            ]
            main[row] = max(paired or self.valves, key=relative[:, row].item)
        return main

    def valves_by_channel(self, main_valves: dict[int, int]) -> dict[int, list[int]]:
        """The valves that go to their fallbacks when a channel is lost.

        A variable takes its main valve. One with limits alone also takes each valve with a stated sign on it,
        since any of those might drive it past a limit unseen.
        """
        shed = {len(self.tolerances) + index: [index] for index in self.valves}
        for variable in self.controlled:
            signed = [index for index in self.valves if abs(self.objective.signs[index, variable.row]) == 1]
            shed[variable.row] = [main_valves[variable.row], *signed * (variable.setpoint is None)]
        return shed


def _indices(wanted: dict[str, str], signals: list[str], kind: str) -> list[int]:
    """Where each wanted signal is among the model's."""
    indices: list[int] = []
    for key, signal in wanted.items():
        if signal not in signals:
            raise SettingError(key, f"{signal!r} is not one of the model's {kind}: {', '.join(signals)}")
        if signals.index(signal) in indices:
            raise SettingError(key, f"{signal!r} is used twice")
        indices.append(signals.index(signal))
    return indices
