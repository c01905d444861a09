"""The closed loop that a model promises: `elm_mpc` beside PI, both simulated on the model itself."""

from math import nan
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgectl.blocks.elm_mpc import loads, tuning
from edgectl.blocks.elm_mpc.model import Model
from edgectl.blocks.elm_mpc.simulation import Cases
from edgectl.blocks.elm_mpc.valve import TUNED_MOVE_SHARE
from edgectl.data.table import Floats
from edgectl.learn.methods.dynamics.series import Series
from edgectl.learn.methods.dynamics.tuning import Tuning

if TYPE_CHECKING:
    from edgectl.report.page import Page

MOST_SIGNALS = 4  # Outputs, or valves. The search for the block's settings grows fast with them.
LONGEST_HORIZON = 500
# Training is not told the tolerances or the valves' ranges, so they are taken from the data.
TOLERANCE_NOISES, TOLERANCE_SPREADS, SPAN_SPREADS = 8.0, 0.2, 16.0
# A PI law must explain nearly all of a valve's moves, in the rows that no test step or operator touched.
KEPT_SHARE, MOST_UNEXPLAINED, TRIMMINGS = 0.75, 0.05, 8


class PiLoop(NamedTuple):
    valve: int
    output: int
    gain: float  # Positive for reverse action.
    integral_time_s: float


class Runs(NamedTuple):
    """By period, then output or valve, then case."""

    outputs: Floats
    valves: Floats


class Promise(NamedTuple):
    model: Model
    period_s: float
    tolerances: Floats
    loops: list[PiLoop]
    is_present: bool  # Whether the loops were found in the data. If not, they are the advised ones.
    setpoints: Floats  # By output and case. The other cases are loads.
    mpc: Runs
    pi: Runs

    def ratios(self) -> dict[str, float]:
        """Of the block's figures to PI's."""

        def figures(runs: Runs) -> Floats:
            errors = np.abs((runs.outputs - self.setpoints) / self.tolerances[:, None]).sum(axis=(0, 1))
            moves = np.abs(np.diff(runs.valves, axis=0, prepend=0)).sum(axis=(0, 2))
            is_setpoint, scale = self.setpoints.any(axis=0), self.model.scale[len(self.tolerances) :]
            return np.array([errors @ is_setpoint, errors @ ~is_setpoint, moves @ (1 / scale[: len(moves)])])

        titles = "IAE after setpoint steps", "IAE after load steps", "Valve travel"
        return dict(zip(titles, (figures(self.mpc) / figures(self.pi)).tolist(), strict=True))

    def report(self, page: "Page") -> None:
        model, rival = self.model, "the present PI" if self.is_present else "the advised PI"
        page.section("The closed loop that the model promises")
        page.table(["Simulated on the model", f"elm_mpc over {rival}"], self.ratios().items())
        self._plot(page, rival)
        page.table(
            ["Variable", "Valve", "Gain", "Integral time, s"],
            [[model.outputs[o], model.valves[v], abs(gain), time_s] for v, o, gain, time_s in self.loops],
            "The PI loops found in the data" if self.is_present else "The data shows no full set of PI loops",
        )
        assumed = ", ".join(f"{n} {t:.2g}" for n, t in zip(model.outputs, self.tolerances, strict=True))
        page.note(
            f"The block was tuned for these tolerances: {assumed}. Yours may differ. The simulation has the "
            "sensors' noise but no stiction, and a real plant differs from its model, so expect less."
        )

    def _plot(self, page: "Page", rival: str) -> None:
        """Each variable after its own setpoint's step and after the load at a valve that upsets it most."""
        from edgectl.report.page import FAINT

        names, minutes = self.model.outputs, np.arange(1, len(self.pi.outputs) + 1) * self.period_s / 60
        at_valves = slice(len(names), len(names) + len(self.model.valves))
        with page.figure("Changes from the steady state", height_in=0.6 + 2.0 * len(names)) as figure:
            grid = figure.subplots(len(names), 2, sharex=True, squeeze=False)
            for row, name in enumerate(names):
                valve = int(np.abs(self.pi.outputs[:, row, at_valves]).sum(axis=0).argmax())
                cases = {
                    "its setpoint steps": row,
                    f"a load at {self.model.valves[valve]}": len(names) + valve,
                }
                for axes, (title, case) in zip(grid[row], cases.items(), strict=True):
                    axes.axhline(self.setpoints[row, case], color=FAINT)
                    axes.plot(minutes, self.mpc.outputs[:, row, case], label="elm_mpc")
                    axes.plot(minutes, self.pi.outputs[:, row, case], label=rival)
                    axes.set_title(f"{name}: {title}", fontsize=8)
            grid[0, 0].legend()
            for axes in grid[-1]:
                axes.set_xlabel("minutes")


def promise_of(
    model: Model, period_s: float, rows: Series, row_s: float, advised: list[Tuning]
) -> Promise | None:
    """`rows` are the data's own, `row_s` apart. None if the plant is too large, or has no PI loops."""
    valves, outputs = model.signs.shape
    present = present_loops(rows, model.scale, row_s)
    is_present = len({loop.output for loop in present}) >= min(valves, outputs)
    loops = present if is_present else [_advised(model, each) for each in advised]
    if not loops or max(valves, outputs) > MOST_SIGNALS:
        return None
    tolerances = np.maximum(TOLERANCE_NOISES * model.noise, TOLERANCE_SPREADS * model.scale[:outputs])
    spans = SPAN_SPREADS * model.scale[outputs : outputs + valves]
    timing = model.timing(spans[:, None] / tolerances)
    timing = timing._replace(horizon=min(timing.horizon, LONGEST_HORIZON))
    never, free = np.zeros(valves, bool), np.full(valves, nan)
    wishes = tuning.Wishes(
        tolerances=tolerances,
        held=np.ones(outputs, bool),
        acts=model.signs != 0,
        spans=spans,
        priced=never,
        spared=never,
        max_moves=TUNED_MOVE_SHARE * spans,
        min_moves=np.zeros(valves),
        move_costs=free,
        deadbands=free,
        starts=tuning.planned_moves(timing.horizon, valves),
        offset_periods=nan,
        early_periods=loads.EARLY_PERIODS,
    )
    with np.errstate(over="ignore", invalid="ignore"):
        tuner = tuning.Tuner(model, timing, wishes)
        nominal = slice(tuner.likely // len(tuning.LIKELY))
        mpc = Runs(*(each[:, :, nominal] for each in tuner.simulate(tuner.search())))
    cases = Cases(*(each[..., nominal] for each in tuner.cases))
    pi = _run_pi(model, loops, period_s, cases, spans / 2)
    return Promise(model, period_s, tolerances, loops, is_present, cases.setpoints, mpc, pi)


def _advised(model: Model, advice: Tuning) -> PiLoop:
    gain = advice.gain if advice.action == "reverse" else -advice.gain
    return PiLoop(
        model.valves.index(advice.valve), model.outputs.index(advice.output), gain, advice.integral_time_s
    )


def present_loops(rows: Series, scale: Floats, row_s: float) -> list[PiLoop]:
    """The PI laws in the standardised rows: move = -gain × (change + error × row_s / integral time)."""
    before, loops = rows.starts(2), []
    changes = rows.history[before + 1] - rows.history[before]
    for valve in range(rows.valves):
        column = rows.outputs + valve
        fits = [
            _trimmed_fit(np.column_stack([change, level, np.ones(len(before))]), changes[:, column])
            for change, level in zip(changes.T[: rows.outputs], rows.history[before].T, strict=False)
        ]
        output = min(range(rows.outputs), key=lambda output: fits[output][0])
        unexplained, (on_change, on_error, _) = fits[output]
        if unexplained < MOST_UNEXPLAINED and on_change * on_error > 0:
            gain = -on_change * scale.item(column) / scale.item(output)
            loops.append(PiLoop(valve, output, gain, row_s * on_change / on_error))
    return loops


def _trimmed_fit(regressors: Floats, moves: Floats) -> tuple[float, list[float]]:
    """Least trimmed squares, from the rows with the smallest moves: the unexplained share, and weights."""
    misses = np.abs(moves)
    for _ in range(TRIMMINGS):
        kept = misses <= np.quantile(misses, KEPT_SHARE)
        weights = np.linalg.lstsq(regressors[kept], moves[kept])[0]
        misses = np.abs(moves - regressors @ weights)
    return float((np.mean(misses[kept] ** 2) + 1e-20) / (moves[kept].var() + 1e-20)), weights.tolist()


def _run_pi(model: Model, loops: list[PiLoop], period_s: float, cases: Cases, reaches: Floats) -> Runs:
    periods, outputs, lanes = cases.noise.shape
    responses = model.reference_responses(periods).T  # Period, output, valve.
    gains, repeats = np.zeros((2, len(reaches), outputs))
    for valve, output, gain, integral_time_s in loops:
        gains[valve, output], repeats[valve, output] = gain, gain * period_s / integral_time_s
    truths = cases.output_loads + responses @ cases.valve_loads
    valves, resets = np.zeros((periods + 1, len(reaches), lanes)), np.zeros((len(reaches), lanes))
    errors, limits = cases.setpoints, (-reaches[:, None], reaches[:, None])
    for now in range(periods):
        valves[now + 1] = np.clip(gains @ errors + resets, *limits)
        resets = np.clip(resets + repeats @ errors, *limits)
        truths[now:] += responses[: periods - now] @ (valves[now + 1] - valves[now])
        errors = cases.setpoints - (truths[now] + cases.noise[now])
    return Runs(truths, valves[1:])
