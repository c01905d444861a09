"""A number that an operator sets."""

from typing import Self

from pydantic import model_validator

from edgectl.core.block import Block, BlockSettings, Tick
from edgectl.core.settable import number_refusal
from edgectl.core.wiring import Wiring
from firmware_io.schema import Range


class SettingSettings(BlockSettings):
    """A number that `set NAME` changes. It survives restarts, until the file's value is changed."""

    value: float
    """Its value until someone sets it."""
    limits: Range | None = None
    """The values that may be set."""

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if refusal := number_refusal(self.value, self.limits):
            raise ValueError(f"the value {refusal}")
        return self


class Setting(Block):
    settings_type = SettingSettings

    def __init__(self, settings: SettingSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        wiring.parameter("", settings.value, unit=settings.unit, limits=settings.limits)

    def step(self, tick: Tick) -> None:
        """The value lives in the signal table, where `set` writes it."""


BLOCK = Setting
