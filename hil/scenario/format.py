"""The keys of a scenario file."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, PlainValidator, StrictInt, WithJsonSchema

from edgectl.config.problems import ConfigError, Problem, suggestion
from edgectl.config.source import override
from edgectl.data.options import ReadOptions
from firmware_io.schema import Duration, Period, Settings, format_duration, parse_duration
from hil.sim.faults import Upset
from hil.sim.files import dotted_keys, read_settings

Level = Literal["virtual", "wire", "hardware"]
Mode = Literal["shadow", "manual", "auto", "safe"]
EVERY_OUTPUT = "*"
# For each kind of expectation: the other keys that it needs, and those that it may have.
CHECKS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "always": ((), ()),
    "never": ((), ()),
    "eventually": ((), ("within",)),
    "at_end": ((), ()),
    "settles": (("to", "band", "within"), ()),
    "travel": (("at_most",), ()),
    "matches": (("trace", "band"), ("column", "shift", "read")),
}


class Moment(NamedTuple):
    """A time after an event, after the end of one ("sag.end"), or after the start ("")."""

    mark: str
    offset_s: float

    def __str__(self) -> str:
        offset = format_duration(self.offset_s) if self.offset_s or not self.mark else ""
        return " + ".join(filter(None, [self.mark, offset]))


def _parse_moment(text: object) -> Moment:
    match = re.fullmatch(r"\s*([^\W\d]\w*(?:\.end)?)\s*(?:\+(.*))?", text) if isinstance(text, str) else None
    try:
        return (
            Moment(match[1], parse_duration(match[2] or "0s")) if match else Moment("", parse_duration(text))
        )
    except ValueError:
        raise ValueError('must be a time such as "10min", or an event\'s: "sag", "sag.end + 30s"') from None


MomentText = Annotated[
    Moment, PlainValidator(_parse_moment), WithJsonSchema({"type": "string", "title": "moment"})
]
START = Moment("", 0.0)


def _as_list(ids: object) -> object:
    return [ids] if isinstance(ids, str) else ids


Requirements = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_as_list)]


class ScenarioAction(Upset):
    """What can be done to a bench at one moment."""

    settings: Annotated[dict[str, float | str], BeforeValidator(dotted_keys)] = Field({}, alias="set")
    """What the operator sets: `{ level_loop.setpoint = 31 }`."""
    age_s: Duration = Field(0.0, alias="age")
    """For a lab result in `set`: how long ago its sample was taken."""
    mode: dict[str, Mode] = Field(default_factory=dict)
    """The modes that the operator asks for."""
    ack: bool = False
    """The operator acknowledges all alarms."""

    def describe(self) -> str:
        age = f" taken {format_duration(self.age_s)} ago" if self.age_s else ""
        commands = [f"set {name} {value}{age}" for name, value in self.settings.items()]
        commands += [f"mode {name} {mode}" for name, mode in self.mode.items()] + ["ack"] * self.ack
        return ", ".join(filter(None, [super().describe(), *commands]))


class EventSettings(ScenarioAction):
    """Something that happens once. With only `name` and `when`, it marks a moment."""

    name: str = Field("", pattern=r"^([^\W\d]\w*)?$")
    """For other moments to refer to."""
    at: MomentText = START
    """When it happens, or when `when` starts to be watched."""
    when: str | None = None
    """It waits until this condition is true."""
    refused: bool = False
    """The controller must refuse its commands. Otherwise it must take them."""


class Expectation(Settings):
    """One of `always`, `never`, `eventually`, `at_end`, `settles`, `travel` and `matches`, over a window."""

    name: str = ""
    """What it means, in words."""
    requirements: Requirements = ()
    """The ids of the requirements that it checks."""
    start: MomentText = Field(START, alias="from")
    """When its window opens."""
    until: MomentText | None = None
    """When its window closes; by default with the run. If the run ends earlier, only an `eventually` that has
    come true passes."""
    levels: tuple[Level, ...] = Field(("virtual", "wire", "hardware"), min_length=1)
    """At other levels it is skipped."""
    always: str | None = None
    """A condition that holds throughout."""
    never: str | None = None
    """A condition that is false throughout."""
    eventually: str | None = None
    """A condition that comes true, `within` a time if that is given."""
    at_end: str | None = None
    """A condition that holds as the window closes."""
    settles: str | None = None
    """A value that comes within `band` of `to`, `within` a time, and stays there."""
    travel: str | None = None
    """A value, such as a valve's, whose moves add up to `at_most` a distance."""
    matches: str | None = None
    """A name whose value stays within `band` of a stored `trace`."""
    trace: str = ""
    """A data file with times. Its first row is the scenario's start. It must last as long as the expectation.
    Between two rows the value may lie anywhere between theirs, and blank cells are not compared."""
    column: str = ""
    """The trace's column, if it has another name."""
    read: ReadOptions = Field(ReadOptions.model_validate({}))
    """How to read a trace that is ambiguous, with the options of `edgectl inspect`."""
    shift_s: Duration = Field(0.0, alias="shift")
    """How much earlier or later than the trace the value may be."""
    within_s: Duration | None = Field(None, alias="within")
    """From the opening of the window."""
    to: float | str | None = None
    """A number or a formula."""
    band: float = Field(0.0, gt=0)
    """How far to either side."""
    at_most: float = Field(0.0, ge=0)
    """In the value's unit."""

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in CHECKS if getattr(self, kind) is not None]

    @property
    def title(self) -> str:
        return self.name or self.criterion

    @property
    def criterion(self) -> str:
        """All that it asks, in a line."""
        kind = self.kinds[0]
        words = [kind.replace("_", " the "), getattr(self, kind)]
        words += [f"to {self.to} ± {self.band:g}"] * (kind == "settles")
        words += [f"at most {self.at_most:g}"] * (kind == "travel")
        words += [f"to {self.trace} ± {self.band:g}"] * (kind == "matches")
        words += [f"and ± {format_duration(self.shift_s)}"] * (self.shift_s > 0)
        if self.within_s is not None:
            words.append(f"within {format_duration(self.within_s)}")
        moments = {"from": None if self.start == START else self.start, "until": self.until}
        return ", ".join([" ".join(words), *(f"{key} {moment}" for key, moment in moments.items() if moment)])


class SettleSettings(Settings):
    until: str
    """A condition."""
    for_s: Duration = Field(0.0, alias="for")
    """How long it must hold without a break."""
    within_s: Period = Field(alias="within")
    """The scenario fails if it takes longer."""


class SweepSettings(Settings):
    seeds: StrictInt = Field(1, ge=1)
    """How many seeds each case runs with, counting up from `seed`."""
    vary: Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(dotted_keys)] = (
        Field({})
    )
    """A list of values for each dotted key, of the scenario or of the config. Every combination runs."""
    cases: list[Annotated[dict[str, Any], BeforeValidator(dotted_keys)]] = Field(default_factory=list)
    """A table of values that go together, with the same keys. Each row runs."""
    table: str | None = None
    """A CSV or xlsx file with more such rows, and a column for each key. An empty cell changes nothing, and a
    column that begins with `#` is for notes. It needs the `train` extra."""


def _for_every_output(start: object) -> object:
    return {EVERY_OUTPUT: start} if isinstance(start, str) else start


class Scenario(Settings):
    """Paths are relative to the file."""

    title: str = ""
    """What it shows, in a line."""
    requirements: Requirements = ()
    """The ids of the requirements that all its expectations check."""
    plant: str
    """A shipped plant's name, "file.py:Class", a TOML file of transfer functions, an FMU, a dynamics model,
    or a CSV to play back."""
    config: str | None = None
    """The controller's config; by default the plant's own. For a plant's file, that is the only config in its
    folder, or the one named after the folder."""
    seed: StrictInt = Field(1, ge=0)
    """All chance follows from it."""
    duration_s: Period = Field(alias="duration")
    """The longest that it runs, in plant time. It also ends when the plant's batch does."""
    end: MomentText | None = None
    """An earlier end."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The plant's options."""
    overrides: dict[str, Any] = Field(default_factory=dict)
    """Changes to the config, by dotted key."""
    remove: tuple[str, ...] = ()
    """Dotted keys to take out of the config."""
    start: Annotated[dict[str, Mode], BeforeValidator(_for_every_output)] = Field(default_factory=dict)
    """The modes that outputs start in, whatever the config says. `start = "auto"` is for all of them. Not
    used with hardware."""
    operator: bool = True
    """Whether the plant's modelled operator works, for instance to start the batch."""
    settle: SettleSettings | None = None
    """What the plant and the controller must come to before the scenario's time begins."""
    sweep: SweepSettings = SweepSettings()
    """It runs once for each case of this."""
    plot: tuple[str, ...] = ()
    """Names for the report to draw, beside those in the expectations."""
    events: list[EventSettings] = Field(default_factory=list, max_length=1000)
    """Each written as [[events]]."""
    expect: list[Expectation] = Field(min_length=1, max_length=1000)
    """Each written as [[expect]]."""

    def first_modes(self, outputs: Iterable[str]) -> dict[str, Mode]:
        every = self.start.get(EVERY_OUTPUT)
        return dict.fromkeys(outputs, every) if every else self.start

    def config_changes(self) -> dict[str, Any]:
        return dotted_keys(self.overrides) | dict.fromkeys(self.remove)

    def covered_by(self, index: int | None) -> list[str]:
        """The requirements of the expectation at this index."""
        return list(
            dict.fromkeys(self.requirements + (() if index is None else self.expect[index].requirements))
        )

    def all_requirements(self) -> list[str]:
        return list(
            dict.fromkeys(name for index in range(len(self.expect)) for name in self.covered_by(index))
        )


def is_scenario_key(key: str) -> bool:
    own = {field.alias or name for name, field in Scenario.model_fields.items()}
    return key.partition(".")[0] in own - {"overrides"}


def config_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a sweep's values that change the config."""
    return {key.removeprefix("overrides."): one for key, one in values.items() if not is_scenario_key(key)}


def read_scenario(path: Path, values: Mapping[str, Any] | None = None) -> Scenario:
    """`values` are a sweep's, by dotted key. In a key, an event is given by its name or its index."""

    def with_values(document: dict[str, Any]) -> dict[str, Any]:
        for key, value in (values or {}).items():
            if is_scenario_key(key):
                override(document, _by_index(key, document), value)
        return document

    return read_settings(Scenario, path, _problems, with_values)


def _by_index(key: str, document: dict[str, Any]) -> str:
    parts, events = key.split("."), document.get("events", [])
    if parts[0] in ("seed", "sweep"):
        raise ConfigError([(key, "cannot be swept; for more seeds, give sweep.seeds")])
    if parts[0] != "events" or len(parts) < 2 or parts[1].isdecimal():
        return key
    names = [event.get("name", "") for event in events]
    if parts[1] not in names:
        raise ConfigError(
            [(key, f"no event is named {parts[1]!r}; {suggestion(parts[1], list(filter(None, names)))}")]
        )
    return ".".join([parts[0], str(names.index(parts[1])), *parts[2:]])


def _problems(scenario: Scenario) -> Iterator[Problem]:
    marks: list[str] = []
    moments = {"end": scenario.end}
    for index, event in enumerate(scenario.events):
        yield from ((f"events.{index}.{key}", why) for key, why in event.key_problems())
        yield from ((f"events.{index}{key}", why) for key, why in _event_problems(event, marks))
        if event.name:
            marks += [event.name, f"{event.name}.end"] if event.for_s else [event.name]
        moments[f"events.{index}.at"] = event.at
    for index, expectation in enumerate(scenario.expect):
        yield from ((f"expect.{index}{key}", why) for key, why in _expectation_problems(expectation))
        moments |= {f"expect.{index}.from": expectation.start, f"expect.{index}.until": expectation.until}
    for key, moment in moments.items():
        if moment and moment.mark and moment.mark not in marks:
            yield key, f"no event gives the moment {moment.mark!r}; {suggestion(moment.mark, marks)}"
        elif moment and moment.offset_s > scenario.duration_s:
            yield key, "is later than the scenario's duration"


def _event_problems(event: EventSettings, marks: list[str]) -> Iterator[Problem]:
    if event.name in marks:
        yield ".name", f"{event.name!r} is used twice"
    if not (event.name or event.describe()):
        yield "", "does nothing: give it a fault, disturbance, set, mode, ack or name"
    if event.age_s and not event.settings:
        yield ".age", "needs a `set`"
    if event.refused and not (event.settings or event.mode):
        yield ".refused", "needs a `set` or a `mode`"


def _expectation_problems(expectation: Expectation) -> Iterator[Problem]:
    if len(expectation.kinds) != 1:
        yield "", f"must have exactly one of {', '.join(CHECKS)}"
        return
    kind = expectation.kinds[0]
    needs, may_have = CHECKS[kind]
    given = {name.removesuffix("_s") for name in expectation.model_fields_set}
    for key in ("within", "to", "band", "at_most", "trace", "column", "shift", "read"):
        if key in needs and key not in given:
            yield f".{key}", f"is required with `{kind}`"
        elif key in given and key not in needs + may_have:
            yield f".{key}", f"does not apply to `{kind}`"
