"""Running a saved model over a table, row by row, with the code that the daemon runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from edgectl.data.sampling import held, is_faster, resampled, sample_rows
from edgectl.data.table import Column, Floats, Progress, Table, matching_names, whole_rows
from edgectl.errors import InputError
from edgectl.learn.numerics.samples import chunks
from edgectl.models.card import RANGE_MARGIN, Card, Variable
from edgectl.models.foreign import Feeding
from edgectl.models.predictor import Predictor
from edgectl.models.store import StoredModel, read_model
from edgectl.wording import listed


def predict(
    model: str | PathLike[str] | StoredModel,
    table: Table,
    *,
    inputs: Sequence[str] | None = None,
    hold_s: float | None = None,
    window: int | None = None,
    state: Mapping[str, str] | None = None,
    sequence_axis: int | None = None,
    period_s: float | None = None,
    progress: Progress = lambda doing, done: None,
) -> Table:
    """A table with the same rows and a column for each output, NaN where there is no result.

    `inputs` names the columns in the model's order. By default they go by the model's own names, or if it has
    none, they are all of the table's. The keys from `window` on are those of the `onnx` block.
    """
    stored = model if isinstance(model, StoredModel) else read_model(Path(model))
    card = stored.card
    if card is None:
        feeding = Feeding(len(inputs or table.columns), window, state or {}, sequence_axis)
        predictor = Predictor(stored.content, feeding, stored.weights)
        predictor.period_s = period_s
        return _predict_foreign(predictor, table, inputs, hold_s, progress)
    if window or state or period_s:
        raise InputError(
            "the model's card gives its lags and period: leave out --window, --state and --period"
        )
    table = _with_inputs(table, card, inputs, hold_s)
    if stored.is_onnx:
        columns = _run_onnx(
            Predictor(stored.content, weights=stored.weights), table, table.matrix(card.inputs), progress
        )
    else:
        columns = _run_series(stored, card, table)
    return replace(table, columns=_by_name(columns)).noting(*_input_notes(table, card.inputs))


def _predict_foreign(
    predictor: Predictor, table: Table, given: Sequence[str] | None, hold_s: float | None, progress: Progress
) -> Table:
    own = [variable.name for variable in predictor.inputs]
    all_found = all(matching_names(name, table.columns) for name in own)
    names = list(given or (own if predictor.names_its_inputs or all_found else table.columns))
    _check_count(names, predictor.inputs)
    for name, place in zip(names, own, strict=True):
        if name != place and name in own:
            raise InputError(f"{name!r} is in the place of {place!r}: the model's order is {', '.join(own)}")
    if not given and names != own:
        table = table.noting(
            f"The model does not name its inputs, so it was given {listed(names)}, in that order."
        )
    table = held(table, names, hold_s) if hold_s else table
    variables = [
        variable.model_copy(update={"name": name})
        for name, variable in zip(names, predictor.inputs, strict=True)
    ]
    columns = _run_onnx(predictor, table, table.matrix(variables), progress)
    return replace(table, columns=_by_name(columns)).noting(*_input_notes(table, variables))


def _by_name(columns: list[Column]) -> dict[str, Column]:
    return {column.name: column for column in columns}


def _check_count(names: Sequence[str], variables: Sequence[Variable]) -> None:
    if len(names) != len(variables):
        wanted = listed([variable.name for variable in variables], 40)
        raise InputError(
            f"the model takes {len(variables)} inputs ({wanted}), not {len(names)}: name their columns with "
            "--inputs, and give --window for earlier rows or --state for a recurrent state"
        )


def _with_inputs(table: Table, card: Card, names: Sequence[str] | None, hold_s: float | None) -> Table:
    """The table with the card's input names, units and batches."""
    if names:
        _check_count(names, card.inputs)
        table = table.with_columns(
            [
                replace(table[name], name=own.name, unit=own.unit)
                for name, own in zip(names, card.inputs, strict=True)
            ]
        )
    if table.batch_column is None and card.batch_column in table.columns:
        table = replace(table, batch_column=card.batch_column)
    return held(table, card.input_names, hold_s or card.hold_s)


def _run_onnx(predictor: Predictor, table: Table, matrix: Floats, progress: Progress) -> list[Column]:
    """As in the daemon, a result stands until the next sample, but not while an input is missing."""
    complete = whole_rows(matrix)
    if (
        predictor.period_s
        and (predictor.remembers or _is_faster_log(table, predictor.period_s))
        and is_faster(table, predictor.period_s)
    ):
        rows, periods, latest = sample_rows(table, predictor.period_s, complete)
    else:
        rows, latest = np.flatnonzero(complete), np.cumsum(complete) - 1
        paced = (
            replace(table, period_s=predictor.period_s)
            if predictor.remembers and predictor.period_s
            else table
        )
        periods = np.diff(np.cumsum(paced.steps)[rows], prepend=0)
    results = np.full((len(rows) + 1, len(predictor.outputs)), np.nan)
    for part in chunks(len(rows), 10_000):
        progress("Predicting", part.start / len(rows))
        try:
            outputs = list(map(predictor.step, matrix[rows[part]].tolist(), periods[part].tolist()))
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise InputError(f"the model fails on this data: {error}") from None
        if ready := [index for index, output in enumerate(outputs) if output is not None]:
            results[part][ready] = [outputs[index] for index in ready]
    results[~np.isfinite(results)] = np.nan
    by_output = zip(predictor.outputs, results[np.where(complete, latest, -1)].T, strict=True)
    return [Column(output.name, values, output.unit, output.categories) for output, values in by_output]


def _is_faster_log(table: Table, period_s: float) -> bool:
    """Rows at irregular times are items, such as boards, and not samples: each needs its own result."""
    if table.times_s is None or not table.period_s or table.period_s >= period_s:
        return False
    return bool(np.mean(np.abs(np.diff(table.times_s) / table.period_s - 1) < 0.25) > 0.9)


def _run_series(stored: StoredModel, card: Card, table: Table) -> list[Column]:
    from edgectl.learn.method import SeriesMethod
    from edgectl.learn.methods import find_method

    method, period_s = find_method(card.method), card.sample_period_s
    if not issubclass(method, SeriesMethod):
        raise InputError(f"an .npz file cannot hold a model of 'train {card.method}'")
    found = method.run(stored, resampled(table, period_s) if period_s else table)
    columns = (
        [Column(name, values) for name, values in found.items()] if isinstance(found, Mapping) else found
    )
    if not period_s or not is_faster(table, period_s):
        return columns
    latest = sample_rows(table, period_s)[2]
    return [replace(column, values=column.values[latest]) for column in columns]


def _input_notes(table: Table, inputs: Sequence[Variable]) -> list[str]:
    notes = []
    for variable in inputs:
        column = table[variable.name]
        values = column.coded_as(variable)
        if unknown := int((np.isfinite(column.values) & np.isnan(values)).sum()):
            notes.append(
                f"{unknown:,} rows have no result, because the model does not know their {variable.name}."
            )
        if outside := np.count_nonzero(variable.is_outside(values, RANGE_MARGIN)):
            notes.append(
                f"In {outside:,} rows, {variable.name} is well outside its training range, "
                f"{variable.training_range}."
            )
    return notes
