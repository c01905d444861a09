"""Connecting a model's inputs to signals, for every block that runs an ONNX model."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import permutations
from operator import itemgetter
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from edgectl.config.problems import SettingError
from edgectl.models.card import RANGE_MARGIN, ModelError, Variable, units_differ
from edgectl.models.foreign import Feeding
from edgectl.models.onnx_file import read_weights
from edgectl.models.predictor import Predictor
from edgectl.models.store import digest
from edgectl.wording import listed

if TYPE_CHECKING:
    from edgectl.core.wiring import Wiring

InputSignals = list[str] | dict[str, str | list[str]] | None


def load_predictor(wiring: "Wiring", key: str, path: str, feeding: Feeding) -> tuple[Predictor, str]:
    """The model that a config names, and its hash."""
    content = wiring.file(key, path)
    try:
        weights = read_weights(
            content, lambda name: wiring.shared.read_file(str(PurePath(path).with_name(name)))
        )
        return Predictor(content, feeding, weights), digest(b"".join([content, *weights.values()]))
    except ModelError as error:
        raise SettingError(key, f"{path!r}: {error}") from None


def signal_suffix(name: str) -> str:
    """A column's or a tensor's name as part of a signal's."""
    suffix = re.sub(r"\W+", "_", name).strip("_")
    return suffix if suffix.isidentifier() else f"y{suffix}"


def signals_in_order(
    given: InputSignals, names: Sequence[str], groups: Mapping[str, Sequence[str]] | None = None
) -> list[str]:
    """A signal for each of a model's input `names`, from the `inputs` key. `groups` are whole tensors."""
    expected = f"the model takes {len(names)}: {listed(names, 40)}"
    if groups:
        expected += ". Earlier rows need `window`, and a recurrent model's state needs `state`"
    if given is None:
        if not all(re.fullmatch(r"[\w.]+", name) for name in names):
            pairs = ", ".join(f'{json.dumps(name, ensure_ascii=False)} = "SIGNAL"' for name in names[:40])
            raise SettingError(
                "inputs", f"is required, as the model's names are no signals: give {{ {pairs} }}"
            )
        return list(names)
    if isinstance(given, list):
        if len(given) != len(names):
            raise SettingError("inputs", f"has {len(given)} signals, and {expected}")
        _refuse_swapped(given, names)
        return given
    signals: dict[str, str] = {}
    for name, value in given.items():
        members = [name] if name in names else (groups or {}).get(name)
        if members is None:
            raise SettingError("inputs", f"{name!r} is not an input of the model; {expected}")
        chosen = [value] if isinstance(value, str) else value
        if len(chosen) != len(members):
            raise SettingError("inputs", f"{name!r} takes {len(members)} signals, not {len(chosen)}")
        signals.update(zip(members, chosen, strict=True))
    if missing := [name for name in names if name not in signals]:
        raise SettingError("inputs", f"has no signal for {', '.join(missing[:40])}")
    return [signals[name] for name in names]


def _refuse_swapped(signals: Sequence[str], names: Sequence[str]) -> None:
    """A list in the wrong order would give plausible nonsense, so catch it where the names show it."""
    for signal, name in zip(signals, names, strict=True):
        spellings = {signal, signal.rpartition(".")[2]}
        if not spellings & {name, name.rpartition(".")[2]} and spellings & set(names):
            raise SettingError(
                "inputs",
                f"{signal!r} is in the place of {name!r}: list the signals in the model's order "
                f'({", ".join(names)}), or give a table {{ model_input = "signal" }}',
            )


class ModelInputs:
    """The signals behind some inputs of a model. `pick(table.values)` and `pick(table.quality)` read them."""

    def __init__(
        self,
        wiring: "Wiring",
        variables: Sequence[Variable],
        signals: Sequence[str],
        margin: float = RANGE_MARGIN,
        has_card: bool = True,
    ) -> None:
        self.variables = tuple(variables)
        self.signals = list(signals)
        self.indices = [wiring.reads("inputs", signal) for signal in signals]
        self.pick: Callable[[Any], Sequence[Any]] = _picker(self.indices)
        self.margin, self.has_card = margin, has_card
        # For each input that is a category: the model's index for each value of its signal.
        self.codes: dict[int, dict[float, float]] = {}

    def prepare(self, wiring: "Wiring") -> None:
        self._refuse_swapped_units([wiring.info(index).unit for index in self.indices])
        for place, variable in enumerate(self.variables):
            if variable.categories:
                states = wiring.info(self.indices[place]).states
                self.codes[place] = category_codes(variable, self.signals[place], states, self.has_card)

    def _refuse_swapped_units(self, units: list[str]) -> None:
        """One unit that differs may be a spelling. One that another misfitting input wants is a mix-up."""
        wired = zip(self.variables, self.signals, units, strict=True)
        misfits = [
            (variable, signal, unit) for variable, signal, unit in wired if units_differ(variable.unit, unit)
        ]
        for (variable, signal, unit), (other, _, _) in permutations(misfits, 2):
            if not units_differ(unit, other.unit):
                raise SettingError(
                    "inputs",
                    f"{signal!r} is in {unit}, like the model's {other.name!r}, but is in the place of "
                    f"{variable.name!r}, which is in {variable.unit}",
                )

    def coded(self, sample: Sequence[float]) -> list[float] | None:
        """The sample with categories as the model numbers them; None if it does not know one."""
        coded = list(sample)
        for place, codes in self.codes.items():
            if coded[place] not in codes:
                return None
            coded[place] = codes[coded[place]]
        return coded

    def strangeness(self, sample: Sequence[float], margin_share: float = 1.0) -> str | None:
        """How the sample lies outside what the model was trained on, or None."""
        for place, (variable, value) in enumerate(zip(self.variables, sample, strict=True)):
            if place in self.codes and value not in self.codes[place]:
                known = ", ".join(variable.categories)
                return (
                    f"{self.signals[place]} is {value:g}, which is none of the model's categories ({known})"
                )
            if variable.is_outside(value, self.margin * margin_share):
                signal = self.signals[place]
                return f"{signal} is {value:.6g}, outside the training range {variable.training_range}"
        return None


def _picker(indices: list[int]) -> Callable[[Any], Sequence[Any]]:
    if len(indices) > 1:
        return itemgetter(*indices)
    # With one index, itemgetter would give a bare number.
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


def category_codes(
    variable: Variable, signal: str, states: tuple[str, ...], has_card: bool = True
) -> dict[float, float]:
    """A signal's states match by name, labels that are numbers by value, and a card's others by index."""
    labels = variable.categories
    try:
        return {float(label): float(code) for code, label in enumerate(labels)}
    except ValueError:
        if has_card and not states:
            return {float(code): float(code) for code in range(len(labels))}
    codes = {
        float(value): float(labels.index(state)) for value, state in enumerate(states) if state in labels
    }
    if not codes:
        raise SettingError(
            "inputs",
            f"no state of {signal!r} is a category of the model's {variable.name!r} ({', '.join(labels)})",
        )
    return codes
