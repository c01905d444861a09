"""How many earlier rows are worth having, where the user has not said."""

import numpy as np

from edgectl.learn.features import Features
from edgectl.learn.method import Job
from edgectl.learn.network import TargetScale
from edgectl.learn.ridge import Moments
from edgectl.learn.samples import Layout, Samples, make_samples, window_rows
from edgectl.learn.table import Floats, Table

LADDER = (0, 2, 5, 10, 20, 40, 80, 160, 320)
WIDEST_WINDOW = 2000
FEWEST_ROWS = 20
# Each lag costs rows after every gap, and time before the first result. In squared error, lags must save a
# tenth, and the fewest are taken that come near the best.
WORTH_ANY, NEAR_BEST = 0.9, 1.03
# On a few lab results, some number of lags saves a tenth by luck. There they must save half.
FEW_ROWS, WORTH_ANY_ON_FEW = 50, 0.5


def useful_lags(table: Table, job: Job) -> int:
    if table.times_s is not None and table.period_s is None:
        return 0  # Rows that share their time are different things, such as cells, and not one series.
    inputs, targets = table.variables(job.inputs), table.variables(job.targets)
    y = table.matrix(targets)[:, 0]
    wanted = np.flatnonzero(np.isfinite(y))
    steps = np.diff(y[wanted])
    # In a file that is sorted by the target, the rows before give it away.
    if len(wanted) < FEWEST_ROWS or (steps >= 0).all() or (steps <= 0).all():
        return 0
    present = table.matrix(inputs)
    counts = {
        lags: len(window_rows(table, present, wanted, lags)[1])
        for lags in LADDER
        if lags * len(inputs) <= WIDEST_WINDOW
    }
    ladder = [lags for lags, count in counts.items() if count >= max(0.8 * counts[0], FEWEST_ROWS)]
    if len(ladder) < 2:
        return 0
    layout = Layout(inputs, ladder[-1])
    samples = make_samples(table, layout, targets, min(3_000_000, 5000 * layout.width))
    errors: dict[int, float] = {}
    for lags in ladder:
        job.progress("Trying lags", len(errors) / len(ladder))
        errors[lags] = _validation_error(samples.narrowed(lags=lags))
    best = min(errors.values())
    worth = WORTH_ANY_ON_FEW if len(samples) < FEW_ROWS else WORTH_ANY
    if best > worth * errors[0] or errors[0] < 1e-8:
        return 0
    return next(lags for lags, error in errors.items() if error <= NEAR_BEST * best)


def _validation_error(samples: Samples) -> float:
    """Of ridge regression, with a bend in each feature if there are few."""
    features = Features.of(samples, min(150, 20 * len(samples.layout.inputs)))

    def regressors(x: Floats) -> Floats:
        z = features(x)
        return np.hstack([z, 0.3 * np.abs(z)]) if len(samples.layout.inputs) <= 3 else z

    moments = Moments.of(regressors, samples.x, TargetScale.of(samples.y)(samples.y))
    return float(moments.validation_error(moments.path).min())
