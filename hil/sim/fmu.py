"""An FMI 2 or 3 co-simulation unit as a plant."""

from collections.abc import Iterable
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple
from zipfile import ZipFile

import fmpy
import numpy as np
from pydantic import BeforeValidator, Field

from edgectl.config.problems import ConfigError
from edgectl.errors import InputError
from edgectl.saving import Stamp, stamp
from firmware_io.schema import Period
from hil.plant import Plant, PlantError, Valve
from hil.sim.files import dotted_keys
from hil.sim.fmu_process import FmuProcess, FmuSetup, size_of
from hil.sim.imported import ImportedOptions, ImportedPlant, check_known, plain_name

NOT_NUMBERS = ("String", "Binary", "Clock")


class FmuElement(NamedTuple):
    """A scalar variable, or one element of an array."""

    variable: Any
    offset: int
    start: float | str

    def attribute(self, name: str) -> str | None:
        """A variable inherits its unit and range from its declared type."""
        return getattr(self.variable, name) or getattr(self.variable.declaredType, name, None)


def _elements(description: Any) -> dict[str, FmuElement]:
    """By name. The elements of an array count from 1, as in Modelica."""
    elements = {}
    for variable in description.modelVariables:
        texts = (variable.start or "0").split() * size_of(variable)  # One value may stand for all.
        for offset, indices in enumerate(np.ndindex(variable.shape or ())):
            suffix = f"[{','.join(str(index + 1) for index in indices)}]" if indices else ""
            if variable.type in NOT_NUMBERS:
                start = variable.start or ""
            else:
                start = float({"true": 1, "false": 0}.get(texts[offset], texts[offset]))
            elements[variable.name + suffix] = FmuElement(variable, offset, start)
    return elements


def _variables(elements: Iterable[FmuElement]) -> list[Any]:
    return list({element.variable.name: element.variable for element in elements}.values())


def _indices(wanted: Iterable[FmuElement], variables: list[Any]) -> list[int]:
    """Where each element is, when the values of these variables are put end to end."""
    firsts = dict(
        zip((each.name for each in variables), np.cumsum([0, *map(size_of, variables)]), strict=False)
    )
    return [int(firsts[element.variable.name]) + element.offset for element in wanted]


class FmuPlant(ImportedPlant):
    class Options(ImportedOptions):
        """`tank.h` is named `tank_h`, and `u[1]` is `u_1`; an array's elements count from 1. A Boolean input
        is true from 0.5, and an integer input is rounded. An FMU with a fixed step gets exactly that step,
        whatever the cycle, and its outputs hold between steps. Each run has a new instance in its own
        process.
        """

        parameters: Annotated[dict[str, bool | float | str], BeforeValidator(dotted_keys)] = Field({})
        """Start values of parameters, states and inputs, under the FMU's own names."""
        step_s: Period | None = Field(None, alias="step")
        """The longest communication step. The default is the FMU's own, or else the cycle."""
        batch: bool = False
        """The FMU may end its simulation, which is then `plant.finished`. Otherwise that is a failure."""
        timeout_s: Period = Field(60.0, alias="timeout")
        """How long the FMU may take to start, or to compute a cycle. If it hangs, crashes or reports an
        error, only its own scenario fails."""

    source: ClassVar[Path]
    description: ClassVar[Any]
    elements: ClassVar[dict[str, FmuElement]]

    def declare(self) -> None:
        self._starts = self._start_values()
        numbers = {name: one for name, one in self.elements.items() if one.variable.type not in NOT_NUMBERS}
        measured = self.config.inputs if self.config else ()
        chosen = [
            name
            for name, element in numbers.items()
            if element.variable.causality in ("input", "output")
            or (plain_name(name) in measured and plain_name(name) not in self.options.names)
        ]
        names = self.bench_names(numbers, chosen)
        wired = {name: numbers[own] for name, own in names.items()}
        self._inputs = {name: one for name, one in wired.items() if one.variable.causality == "input"}
        if len({names[name] for name in self._inputs}) < len(self._inputs):
            raise ConfigError([("options.names", "an input of the FMU can have only one name")])
        self._outputs = {name: one for name, one in wired.items() if name not in self._inputs}
        self.truths = {name: element.attribute("unit") or "" for name, element in self._outputs.items()}
        self.declare_inputs({name: self._input(element) for name, element in self._inputs.items()}, {})
        self.declare_sensors({})

    def start(self) -> None:
        inputs, outputs = _variables(self._inputs.values()), _variables(self._outputs.values())
        self._sources = np.zeros(len(self._inputs), np.intp)
        self._sources[_indices(self._inputs.values(), inputs)] = [
            self.values.indices[name] for name in self._inputs
        ]
        self._picks = _indices(self._outputs.values(), outputs)
        changed = _variables(self.elements[name] for name in self.options.parameters)
        parameters = [(each, self._starts[each.name]) for each in changed if each.causality != "input"]
        setup = FmuSetup(self.source, self.description, parameters, inputs, outputs, *self._stepping())
        self._process = FmuProcess(setup, self.options.timeout_s)
        try:
            self._show(*self._process.start(self.values.array[self._sources].tolist()))
        except BaseException:
            self.close()
            raise

    def advance(self, dt_s: float) -> None:
        if not self.finished:
            self._show(*self._process.step(self.values.array[self._sources].tolist(), dt_s))

    def close(self) -> None:
        self._process.close()

    def _show(self, outputs: list[float], has_ended: bool) -> None:
        self.truth.array[:] = [outputs[index] for index in self._picks]
        # Unasked, it may be a stop time left in the model, and the rest of the scenario would go untested.
        if has_ended and not self.options.batch:
            raise PlantError(
                f"{self.source.name} has ended its simulation; if that is meant, give options.batch = true"
            )
        self.finished = bool(has_ended)

    def _stepping(self) -> tuple[float, bool]:
        """The communication step, and whether the FMU takes no other."""
        experiment, abilities = self.description.defaultExperiment, self.description.coSimulation
        internal_s = float(abilities.fixedInternalStepSize or 0)
        step_s = self.options.step_s or float((experiment and experiment.stepSize) or internal_s)
        is_fixed = bool(step_s and (internal_s or not abilities.canHandleVariableCommunicationStepSize))
        return step_s or inf, is_fixed

    def _start_values(self) -> dict[str, list[Any]]:
        """By variable, with `options.parameters` in place."""
        given = self.options.parameters
        settable = {name for name, element in self.elements.items() if _is_settable(element.variable)}
        check_known("parameters", given, settable)
        starts: dict[str, list[Any]] = {}
        for name, element in self.elements.items():
            value = given.get(name, element.start)
            if isinstance(value, str) != isinstance(element.start, str):
                raise ConfigError([(f"options.parameters.{name}", f"is of the type {element.variable.type}")])
            starts.setdefault(element.variable.name, []).append(value)
        return starts

    def _input(self, element: FmuElement) -> Valve:
        limits = float(element.attribute("min") or -inf), float(element.attribute("max") or inf)
        return Valve(initial=float(self._starts[element.variable.name][element.offset]), limits=limits)


def _is_settable(variable: Any) -> bool:
    if variable.type in ("Binary", "Clock") or variable.causality == "structuralParameter":
        return False
    return variable.causality == "input" or (
        variable.variability != "constant" and variable.initial in ("exact", "approx")
    )


def fmu_plant(path: Path) -> type[Plant]:
    return _plant_type(path.absolute(), stamp(path))


@lru_cache(maxsize=8)
def _plant_type(path: Path, version: Stamp | None) -> type[Plant]:
    """A sweep reads the description once. `version` keys the cache."""
    try:
        # Exporters break the schema in small ways that no simulation notices.
        description = fmpy.read_model_description(path, validate=False)
        elements = _elements(description)
        with ZipFile(path) as archive:
            members = [name.split("/") for name in archive.namelist()]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # FMPy raises the base class.
        raise InputError(f"{path} is not a sound FMU: {error}") from None
    if description.fmiVersion == "1.0" or description.coSimulation is None:
        kind = "FMI 1" if description.fmiVersion == "1.0" else "not for co-simulation"
        raise InputError(f"{path} is {kind}; export it for co-simulation, as FMI 2 or 3")
    platforms = sorted({parts[1] for parts in members if parts[0] == "binaries" and len(parts) > 2})
    ours = fmpy.platform if description.fmiVersion == "2.0" else fmpy.platform_tuple
    if ours not in platforms:
        cure = f", or run: fmpy compile {path.name}" * any(parts[0] == "sources" for parts in members)
        found = f"only for {', '.join(platforms)}" if platforms else "none"
        raise InputError(f"{path} has no binary for this machine ({found}); export it for {ours}{cure}")
    tables = {"description": description, "elements": elements, "title": path.stem, "source": path}
    return type(path.stem, (FmuPlant,), tables)
