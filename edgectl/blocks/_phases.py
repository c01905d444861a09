"""The settings of a sequence, and the checks across its phases."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from edgectl.core.block import BlockSettings
from firmware_io.schema import Duration, Period, Settings

Name = Annotated[str, StringConstraints(pattern=r"^[^\W\d]\w*$")]
Values = dict[Name, float | str]

ENDINGS = ("next", "end", "hold", "abort")
OWN_NAMES = ("phase", "state", "running", "batch", "time_in_phase", "batch_time", "command", "idle")


class BranchSettings(Settings):
    """A way out of a phase other than its `until`."""

    when: str
    """The condition."""
    to: str
    """A phase's name, or `next`, `end`, `hold` or `abort`. `next` leads wherever the phase's own `next`
    does."""


class PhaseSettings(Settings):
    """One phase. With no `until` it ends after `min_time`; with neither, only by a branch or a timeout."""

    name: Name
    """The signal `NAME.<name>` is 1 while this phase runs, and 0 otherwise, also while it is held."""
    set: Values = Field(default_factory=dict)
    """Numbers or formulas for the sequence's values. Those not named here take their `idle` value."""
    until: str | None = None
    """The condition that ends it."""
    confirm_s: Duration = Field(0.0, alias="confirm")
    """How long `until` must hold without a break."""
    min_time_s: Duration | None = Field(None, alias="min_time")
    """The shortest time before `until` may end it."""
    next: str = "next"
    """Where it goes when it ends: a phase's name, `end` or `abort`. Default: the next in the file, where
    `hold` also leads, once an operator has given `restart`."""
    branches: list[BranchSettings] = Field(default_factory=list)
    """Tried in order, before `until` and regardless of `min_time`. If a branch has no value, the later
    branches and `until` wait."""
    timeout_s: Period | None = Field(None, alias="timeout")
    """The longest time that it may run. Time spent held does not count."""
    on_timeout: str = "hold"
    """Then: `hold` or `abort`, each with an alarm, or `next`, `end` or a phase's name."""

    @model_validator(mode="after")
    def _can_end(self) -> Self:
        if self.timeout_s is not None and self.timeout_s < (self.min_time_s or 0):
            raise ValueError("its timeout is shorter than its min_time")
        return self


class SequenceSettings(BlockSettings):
    """Steps through phases. `set NAME.command` takes `start`, `hold`, `restart` and `abort`.

    It gives `NAME.phase`, `.state`, `.running`, `.batch`, `.time_in_phase` and `.batch_time`. Its conditions
    may see another block's signal one cycle late, so a loop may depend on the phase that waits for it. A gap
    in `until` pauses `confirm`, and does not start it anew.
    """

    idle: Values = Field(default_factory=dict)
    """Every value that it sets, each the signal `NAME.<value>`, as they are when no phase says otherwise."""
    held: Values = Field(default_factory=dict)
    """The values that differ from `idle` while it is held."""
    keep: list[str] = Field(default_factory=list)
    """The values that stay as the phase sets them while it is held."""
    aborted: Values = Field(default_factory=dict)
    """The values that differ from `idle` after an abort."""
    units: dict[str, str] = Field(default_factory=dict)
    """The units of the values."""
    phases: list[PhaseSettings] = Field(min_length=1)
    """The phases, in their usual order."""
    auto_start: bool = False
    """Start the very first batch with no command."""
    repeat: bool = False
    """Start another batch when one completes. An aborted one always waits for `start`."""
    start_when: str | None = None
    """A condition without which no batch starts. `auto_start` and `repeat` wait for it."""
    start_hint: str = ""
    """What the operator is told to do while `start_when` does not hold, in any language."""
    hold_when: str | None = None
    """A condition that holds it, with an alarm, and refuses `restart`."""
    abort_when: str | None = None
    """A condition that aborts it, with an alarm, and refuses `start`."""
    fault_delay_s: Duration = Field(2.0, alias="fault_delay")
    """The batch is held after this time if `hold_when` or `abort_when` has no value, or if a phase with no
    `timeout` has lost the sensor that would end it. A missing `sample`, or an input with `quality_alarm =
    false`, does not count."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if problems := [*self._name_problems(), *self._value_problems(), *self._target_problems()]:
            raise ValueError("; ".join(problems))
        return self

    def _name_problems(self) -> list[str]:
        names = [*(phase.name for phase in self.phases), *self.idle]
        return [
            f"the name {name!r} is reserved, or is given to more than one phase or value"
            for name in dict.fromkeys(names)
            if name in (*OWN_NAMES, *ENDINGS) or names.count(name) > 1
        ]

    def _value_problems(self) -> list[str]:
        uses = {"held": self.held, "keep": self.keep, "aborted": self.aborted, "units": self.units}
        uses |= {f"phase {phase.name!r}": phase.set for phase in self.phases}
        return [
            f"{where} names {name!r}, which needs a value in idle (now: {', '.join(self.idle) or 'none'})"
            for where, names in uses.items()
            for name in names
            if name not in self.idle
        ]

    def _target_problems(self) -> list[str]:
        allowed = [*(phase.name for phase in self.phases), *ENDINGS]
        return [
            f"phase {phase.name!r} goes to {target!r}, which is not one of {', '.join(allowed)}"
            for phase in self.phases
            for target in (phase.next, phase.on_timeout, *(branch.to for branch in phase.branches))
            if target not in allowed
        ]
