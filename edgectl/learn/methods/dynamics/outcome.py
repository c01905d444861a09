"""What `train dynamics` tells the engineer: scores, step responses and PI settings."""

import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from edgectl.blocks.elm_mpc import low_order
from edgectl.blocks.elm_mpc.elm import ElmModel, responses_at
from edgectl.learn.method import SeriesFit
from edgectl.learn.methods.dynamics.identification import ELM, LINEAR, LOW_ORDER, Identified
from edgectl.learn.methods.dynamics.promise import Promise, promise_of
from edgectl.learn.methods.dynamics.series import Series
from edgectl.learn.methods.dynamics.tuning import advise
from edgectl.learn.numerics.samples import evenly
from firmware_io.schema import format_duration

if TYPE_CHECKING:
    from edgectl.report.page import Page

SCORE_TITLES = {
    "rmse": "Free run",
    "linear_rmse": "Free run, linear",
    "sd": "Spread of the data",
    "horizon_rmse": "Over the horizon",
    "linear_horizon_rmse": "Horizon, linear",
    "elm_horizon_rmse": "Horizon, deep ELM",
    "low_order_horizon_rmse": "Horizon, low-order",
    "standstill_rmse": "Horizon, if nothing moved",
}
KIND_TITLES = {ELM: "deep ELM", LINEAR: "linear fit", LOW_ORDER: "low-order model"}


def named_scores(found: Identified) -> dict[str, dict[str, float | None]]:
    own, linear, model = found.scores[found.kind], found.scores[LINEAR], found.fitted.model
    spread = found.scored.history[found.first_scored :].std(axis=0)
    others = (found.scores[kind].horizon if kind in found.scores else None for kind in (ELM, LOW_ORDER))
    columns = (own.free_run, linear.free_run, spread, own.horizon, linear.horizon, *others, own.standstill)
    return {
        name: {
            key: None if errors is None else errors.item(row) * model.scale.item(row)
            for key, errors in zip(SCORE_TITLES, columns, strict=True)
        }
        for row, name in enumerate(model.outputs)
    }


@dataclass
class DynamicsFit(SeriesFit):
    found: Identified
    rows: Series  # The data at its own period.

    def __post_init__(self) -> None:
        self.model, self.gains = model, gains = self.found.fitted.model, self.found.fitted.gains
        clear = (gains.clear_signs != 0) & (model.signs != 0)
        self.advice = advise(gains.responses, self.period_s, model.valves, model.outputs, clear)

    @property
    def period_s(self) -> float:
        return self.card.sample_period_s or 1.0

    def _gain_rows(self) -> list[dict[str, Any]]:
        values, errors = self.gains.responses[:, :, -1], self.gains.errors[:, :, -1]
        return [
            {"valve": valve, "output": output, "gain": values[place, row], "error": errors[place, row]}
            for place, valve in enumerate(self.model.valves)
            for row, output in enumerate(self.model.outputs)
            if self.model.signs[place, row] != 0
        ]

    def summary(self) -> dict[str, Any]:
        return {
            "structure": self.found.kind,
            "control_period_s": self.card.sample_period_s,
            "gains": self._gain_rows(),
            "excitation": dict(zip(self.model.valves, self.found.own_shares, strict=True)),
            **self.advice.summary(),
        }

    def lines(self) -> list[str]:
        period = format_duration(self.period_s) if self.card.sample_period_s else "one row, taken as 1s below"
        seconds = self.gains.responses.shape[2] * self.period_s
        horizon = format_duration(round(seconds) if seconds > 10 else seconds)
        kind = KIND_TITLES[self.found.kind] + (
            "" if self.found.kind == LOW_ORDER else f" with {self.card.lags} lags"
        )
        lines = [f"A {kind}, for a control period of {period}. Gains after {horizon}:"]
        lines += [
            f"  {row['valve']} on {row['output']}: {row['gain']:+.3g} ± {row['error']:.2g}"
            for row in self._gain_rows()
        ]
        lines += [*self._missing_signs(), "RMS errors on held-out rows:"]
        return lines + [self._score_line(row) for row in range(len(self.model.outputs))] + self.advice.lines()

    def _missing_signs(self) -> list[str]:
        """The block refuses a valve with no stated sign, and that is better learned now."""
        unsigned = ~(np.abs(self.model.signs) == 1).any(axis=1)
        found = self.gains.clear_signs * (self.model.signs != 0) * unsigned[:, None]
        signs = ",".join(
            f"{self.model.outputs[row]}:{self.model.valves[place]}={'+' if found[place, row] > 0 else '-'}"
            for place, row in np.argwhere(found).tolist()
        )
        advice = f"elm_mpc needs a sign for each valve. If these are right, add --gains {shlex.quote(signs)}"
        return [advice] if signs else []

    def _score_line(self, row: int) -> str:
        name, scale = self.model.outputs[row], self.model.scale[row]
        scores = self.card.scores[name]
        others = [
            f"{KIND_TITLES[kind]} {each.horizon[row] * scale:.3g}"
            for kind, each in self.found.scores.items()
            if kind != self.found.kind
        ]
        others.append(f"if nothing moved {scores['standstill_rmse']:.3g}")
        return (
            f"  {name}: free run {scores['rmse']:.3g} (spread of the data {scores['sd']:.3g}); "
            f"over the horizon {scores['horizon_rmse']:.3g} ({', '.join(others)})"
        )

    def _report_pairs(self, page: "Page", model: low_order.LowOrderModel) -> None:
        outputs, rows = len(model.outputs), []
        for output, channel in np.argwhere(model.pairs[:, :, low_order.GAIN]).tolist():
            gain, *times, curvature = model.pairs[output, channel].tolist()
            curves = ["input"] * bool(curvature) + ["output"] * (not np.allclose(*model.knots[output]))
            gain *= model.scale[output] / model.scale[outputs + channel]
            rows.append(
                [
                    model.names[output],
                    model.names[outputs + channel],
                    gain,
                    *(each * self.period_s for each in times),
                    ", ".join(curves),
                ]
            )
        page.table(
            ["Variable", "Input", "Gain", "Dead time, s", "Lag, s", "Second lag, s", "Lead, s", "Curve at"],
            rows,
        )
        page.note(
            "Each pair is gain × (lead s + 1) / (lag × second lag s² + lag s + 1), after its dead time."
        )

    def warnings(self) -> list[str]:
        return self.found.cautions

    def report(self, page: "Page") -> None:
        page.section("Forecasts of the held-out rows")
        rows = [[name, *(scores[key] for key in SCORE_TITLES)] for name, scores in self.card.scores.items()]
        page.table(["RMS error", *SCORE_TITLES.values()], rows)
        page.note(
            "A free run sees the valves and disturbances, and never the outputs again. The block needs "
            "less: a forecast over its horizon, from fresh readings. An output that integrates drifts in "
            "any free run."
        )
        self._plot_free_runs(page)
        page.section("Step responses")
        self._plot_responses(page)
        if isinstance(self.model, low_order.LowOrderModel):
            self._report_pairs(page, self.model)
        page.table(
            ["Valve", "Share of its movement that is its own"],
            zip(self.model.valves, self.found.own_shares, strict=True),
        )
        self.advice.report(page)
        if promise := self.promise():
            promise.report(page)

    def promise(self) -> Promise | None:
        row_s = self.period_s / self.found.fitted.series.stride
        return promise_of(self.model, self.period_s, self.rows, row_s, self.advice.loops)

    def _plot_free_runs(self, page: "Page") -> None:
        from edgectl.report.page import FAINT

        found, outputs = self.found, self.model.outputs
        paths = (
            found.scored.history[found.first_scored :, : len(outputs)],
            found.scores[found.kind].path,
            found.scores[LINEAR].path,
        )
        rows, scale, centre = evenly(len(paths[0]), 2500), self.model.scale, self.model.centre
        measured, free_run, linear = (
            path[rows] * scale[: len(outputs)] + centre[: len(outputs)] for path in paths
        )
        minutes = (
            np.arange(len(paths[0]))[rows]
            * self.period_s
            / 60
            * found.scored.stride
            / found.fitted.series.stride
        )
        with page.figure("Free runs, with batches end to end", height_in=0.5 + 1.8 * len(outputs)) as figure:
            grid = figure.subplots(len(outputs), sharex=True, squeeze=False)[:, 0]
            for row, axes in enumerate(grid):
                axes.plot(minutes, measured[:, row], color=FAINT, label="measured")
                low, high = axes.get_ylim()
                axes.plot(minutes, free_run[:, row], label="model")
                axes.plot(minutes, linear[:, row], linewidth=0.8, label="linear fit")
                axes.set(title=outputs[row], ylim=(1.2 * low - 0.2 * high, 1.2 * high - 0.2 * low))
            grid[0].legend(ncols=3)
            grid[-1].set_xlabel("minutes")

    def _plot_responses(self, page: "Page") -> None:
        from edgectl.report.page import COLOURS

        model, series, responses, errors = (
            self.model,
            self.found.scored,
            self.gains.responses,
            2 * self.gains.errors,
        )
        minutes, local = (
            np.arange(1, responses.shape[2] + 1) * self.period_s / 60,
            np.empty((0, *responses.shape)),
        )
        caption = "The answer to a step of one unit, with two standard errors"
        if isinstance(model, ElmModel):
            starts = series.starts(model.network.lags)
            windows = series.windows(starts[evenly(len(starts), 12)], model.network.lags)
            local = (
                np.array([responses_at(model.network, model.weights, each, len(minutes)) for each in windows])
                * model.response_scale
            )
            caption += ", by the linear fit. Thin lines show the model at operating points across the data"
        with page.figure(caption, height_in=0.6 + 2.0 * len(model.outputs)) as figure:
            grid = figure.subplots(len(model.outputs), len(model.valves), sharex=True, squeeze=False)
            for (row, place), axes in np.ndenumerate(grid):
                line, band = responses[place, row], errors[place, row]
                axes.plot(minutes, local[:, place, row].T, color=COLOURS[1], linewidth=0.5)
                axes.fill_between(
                    minutes, line - band, line + band, color=COLOURS[0], alpha=0.15, linewidth=0
                )
                axes.plot(minutes, line, color=COLOURS[0], linewidth=2)
                axes.set_title(f"{model.valves[place]} → {model.outputs[row]}", fontsize=8)
            for axes in grid[-1]:
                axes.set_xlabel("minutes")
