"""Which tables a config has, and how many of each it may have."""

from pydantic import BaseModel

from edgectl.config import tables
from edgectl.telemetry.settings import DisplaySettings, MqttSettings
from firmware_io.settings import DeviceSettings

SINGLE: dict[str, type[BaseModel]] = {
    "controller": tables.ControllerSettings,
    "journal": tables.JournalSettings,
    "mqtt": MqttSettings,
    "display": DisplaySettings,
    "tag_lists": tables.TagListSettings,
}
# Blocks are named too, but each kind has its own settings.
NAMED: dict[str, type[BaseModel]] = {
    "devices": DeviceSettings,
    "inputs": tables.InputSettings,
    "outputs": tables.OutputSettings,
    "interlocks": tables.InterlockSettings,
    "alarms": tables.AlarmSettings,
}
MOST_TABLES = {
    "devices": 500,
    "inputs": 50_000,
    "outputs": 2_000,
    "blocks": 5_000,
    "interlocks": 2_000,
    "alarms": 10_000,
}
