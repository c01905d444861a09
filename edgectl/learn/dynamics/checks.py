"""Whether the data can tell what each valve does. Ordinary history under feedback usually cannot."""

from dataclasses import dataclass

import numpy as np

from edgectl.blocks.elm_mpc.model import responses_at
from edgectl.errors import InputError
from edgectl.learn.dynamics.fitting import FOLDS, Penalty, Regression
from edgectl.learn.dynamics.series import Series
from edgectl.learn.layers import solve_ridge
from edgectl.learn.samples import chunks
from edgectl.learn.table import Floats

LAW_LAGS = 8
LEAST_OWN_SHARE = 0.05
MOST_DOUBT = 0.4
ADVICE = "Put a test_signal block on it, with steps well above its stiction, and record again"


@dataclass(frozen=True)
class Gains:
    """The linear fit's standardised step responses (valve, output, period), and their standard errors."""

    responses: Floats
    errors: Floats

    @property
    def doubts(self) -> Floats:
        """The standard error at the horizon, as a share of the gain."""
        return self.errors[:, :, -1] / np.maximum(np.abs(self.responses[:, :, -1]), 1e-12)

    @property
    def clear_signs(self) -> Floats:
        return np.sign(self.responses[:, :, -1]) * (self.doubts <= MOST_DOUBT)


def gains_of(linear: Regression, penalties: list[Penalty], periods: int) -> Gains:
    """The errors come from leaving out each fold in turn: the jackknife."""
    window = np.zeros((linear.network.lags, linear.series.tape.shape[1]))
    whole, *partial = (
        responses_at(linear.network, linear.weights(penalties, fold), window, periods)
        for fold in (None, *range(FOLDS))
    )
    return Gains(whole, np.sqrt((FOLDS - 1) * np.var(partial, axis=0)))


def own_shares(rows: Series, periods: Series) -> list[float]:
    """For each valve, the share of its movement that no linear feedback or feedforward would explain.

    A control law shows in the data's own `rows`; what it leaves over is compared with the moves from one of
    the `periods` to the next.
    """
    lags, channels = min(LAW_LAGS, int(np.median(rows.ends - np.arange(len(rows))))), rows.tape.shape[1]
    starts = rows.starts(lags)
    gram, total = np.zeros((lags * channels, lags * channels)), np.zeros(lags * channels)
    for chunk in chunks(len(starts)):
        windows = rows.windows(starts[chunk], lags).reshape(-1, lags * channels)
        gram, total = gram + windows.T @ windows, total + windows.sum(axis=0)
    gram -= np.outer(total, total) / len(starts)
    moves, shares = np.diff(periods.tape[:, periods.valve_columns], axis=0)[periods.starts(2)], []
    for place in range(rows.valves):
        column = (lags - 1) * channels + rows.outputs + place
        others = np.delete(np.arange(len(gram)), column)
        weights = solve_ridge(gram[np.ix_(others, others)], gram[others, column], 1e-10 * len(starts))
        left = (gram[column, column] - weights @ gram[others, column]) / max(len(starts) - len(others), 1)
        shares.append(
            float(np.clip(periods.stride * left / max(np.mean(moves[:, place] ** 2), 1e-300), 0, 1))
        )
    return shares


def refuse_without_excitation(valves: tuple[str, ...], shares: list[float]) -> None:
    for valve, share in zip(valves, shares, strict=True):
        if share < LEAST_OWN_SHARE:
            raise InputError(
                f"too little excitation: {1 - share:.0%} of the movement of {valve} follows from the other "
                f"columns, as it does under feedback alone, so its own effect cannot be told. {ADVICE}"
            )


def judge_gains(
    gains: Gains, signs: Floats, scale: Floats, valves: tuple[str, ...], outputs: tuple[str, ...]
) -> list[str]:
    """Refuse a valve with no clear effect, or a gain against its sign. Returns warnings for the rest."""
    values, doubts, warnings = gains.responses[:, :, -1] * scale[:, :, 0], gains.doubts, []
    for place, valve in enumerate(valves):
        signed = np.flatnonzero(np.abs(signs[place]) == 1)
        judged = signed if len(signed) else np.flatnonzero(signs[place] != 0)
        if not len(judged):
            raise InputError(f"--gains says that {valve} has no effect on anything: leave it out of --valves")
        clearest = judged[np.argmin(np.nan_to_num(doubts[place, judged], nan=np.inf))]
        if not doubts[place, clearest] <= MOST_DOUBT:
            gain = values[place, clearest]
            raise InputError(
                f"too little excitation: the clearest gain of {valve}, on {outputs[clearest]}, is {gain:.3g} "
                f"± {abs(gain) * doubts[place, clearest]:.2g}. {ADVICE}; or raise --lags, if its dead time "
                "is longer"
            )
        for row in signed:
            pair = f"the gain of {valve} on {outputs[row]}"
            if values[place, row] * signs[place, row] <= 0:
                raise InputError(
                    f"wrong sign: {pair} comes out as {values[place, row]:+.3g}, against --gains. Either "
                    f"the sign is mistaken, or feedback in the data hides the true effect. {ADVICE}"
                )
            if doubts[place, row] > MOST_DOUBT:
                warnings.append(f"{pair} is uncertain by {doubts[place, row]:.0%}: a longer test would help")
    return warnings
