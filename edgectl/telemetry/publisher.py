"""The daemon's side of MQTT. Nothing here waits for a broker or lets its faults reach control."""

import concurrent.futures
from functools import partial
from math import inf
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import orjson

from edgectl.config.mqtt import MqttSettings
from edgectl.core.controller import Controller
from edgectl.core.frame import Frame, Result
from edgectl.errors import InputError
from edgectl.services import Host, Service, in_thread
from edgectl.telemetry.commands import CommandGate
from edgectl.telemetry.feed import Feed, FeedContext
from edgectl.telemetry.json_feed import JsonFeed
from edgectl.telemetry.packet_limit import PacketLimit
from edgectl.telemetry.payloads import CommandPayload
from edgectl.telemetry.rows import Row, is_due

FILE_NAME = "mqtt.json"
FORMAT_VERSION = 1
BUSY_EVERY_S, IDLE_EVERY_S = 0.003, 0.05
# A wake-up costs more than the work, so with nothing to do only a long cycle is interrupted for it.
IDLE_TOLERANCE_S = 0.2
STEP_S_PER_SIGNAL = 1e-6  # The longest piece of work that cannot be divided.
INTRODUCTION_STEPS = 30  # About as long as `meta` and the births take together.
SAVE_EVERY_S = 5.0
CLOSE_WITHIN_S = 1.0


class Publisher(Service):
    """With no `[mqtt]` in the config, it has no feeds and does nothing."""

    name = "mqtt"

    def __init__(self, host: Host, saved: dict[str, Any]) -> None:
        self._host = host
        self._run, self._cycle = host.run, 0
        self._saved = saved
        self._gate = CommandGate(saved.get("command_ids", {}), host.command, host.announce)
        self._settings: MqttSettings | None = None
        self._feeds: dict[str, Feed] = {}
        self._every_s = inf
        self._save_due_s = self._step_s = 0.0
        self._put_off = False

    @property
    def problem(self) -> str | None:
        return next(filter(None, (feed.problem for feed in self._feeds.values())), None)

    def health(self) -> dict[str, Any] | None:
        return {name: feed.health() for name, feed in self._feeds.items()} or None

    def begin(self, controller: Controller, reason: str) -> None:
        config = controller.config
        self._cycle_s = config.controller.cycle_s
        self._step_s = STEP_S_PER_SIGNAL * len(controller.table.indices)
        if config.mqtt != self._settings:
            self._save_progress()
            for feed in self._feeds.values():
                in_thread("mqtt goodbye", partial(_leave, feed))
            self._settings = config.mqtt
            self._feeds = self._make_feeds(controller, config.mqtt) if config.mqtt else {}
            self._every_s = config.mqtt.every_s if config.mqtt else inf
            self.due_s = 0.0
        description = controller.describe() if self._feeds else {}
        every_s = max(self._every_s, self._cycle_s) / self._host.speed
        for feed in self._feeds.values():
            feed.describe(controller, description, every_s)

    def warm_up(self, within_s: float) -> None:
        """Give a broker that is there the chance to get the first row live."""
        self._serve(0.0)
        attempts = [feed.connection.connecting for feed in self._feeds.values() if feed.connection.connecting]
        concurrent.futures.wait(attempts, within_s)
        deadline_s = monotonic() + within_s + INTRODUCTION_STEPS * self._step_s
        self._serve(deadline_s)
        while monotonic() < deadline_s and any(
            feed.introduction and not feed.introduced for feed in self._feeds.values()
        ):
            sleep(BUSY_EVERY_S)
            self._serve(deadline_s)

    def record(self, frame: Frame, result: Result) -> None:
        self._cycle = cycle = frame.cycle
        if not self._feeds:
            return
        if result.events:
            self.due_s = min(self.due_s, monotonic())
            for feed in self._feeds.values():
                feed.add_events(frame.wall_s, result.events)
        if is_due(cycle, frame.time_s, (frame.missed_cycles + 1) * self._cycle_s, self._every_s):
            row = Row((self._run, cycle), frame.wall_s, result.values, result.quality, result.modes)
            for feed in self._feeds.values():
                try:
                    feed.offer(row)
                except Exception as error:  # Whatever went wrong, the valves come first.
                    feed.fail(repr(error))
                if feed.connection.client and feed.connection.client.want_write():
                    self.due_s, self.tolerance_s = min(self.due_s, monotonic()), 0.0

    def work(self, now_s: float, next_cycle_s: float) -> float:
        if not self._feeds:
            return inf
        # Just after the next cycle there is most slack, so work is put off only once.
        self._put_off = not self._put_off and now_s + self._step_s > next_cycle_s
        return next_cycle_s if self._put_off else self._serve(next_cycle_s)

    def _serve(self, next_cycle_s: float) -> float:
        busy = False
        for feed in self._feeds.values():
            try:
                busy |= feed.work(next_cycle_s, (self._run, self._cycle))
            except Exception as error:
                feed.fail(repr(error))
        unsaved = self._gate.changed or any(feed.unsaved for feed in self._feeds.values())
        if unsaved or monotonic() >= self._save_due_s:
            self._save_progress()
        self.tolerance_s = 0.0 if busy else IDLE_TOLERANCE_S
        return monotonic() + (BUSY_EVERY_S if busy else IDLE_EVERY_S)

    def close(self) -> None:
        deadline_s = monotonic() + CLOSE_WITHIN_S
        for feed in self._feeds.values():
            _leave(feed, deadline_s)
        self._save_progress()

    def _make_feeds(self, controller: Controller, settings: MqttSettings) -> dict[str, Feed]:
        config, latest = controller.config, (self._run, self._cycle)
        folder = config.source.folder or Path()
        limit = PacketLimit(settings.max_packet_bytes, self._host.announce)
        context = FeedContext(config.controller.name, settings, folder, self._gate, self._host, limit)
        if settings.commands:
            CommandPayload.model_rebuild()  # Or the first command would pay for it.
        feeds: dict[str, Feed] = {"json": JsonFeed(context, self._saved.get("json", {}), latest)}
        if settings.sparkplug:
            from edgectl.telemetry.sparkplug.feed import SparkplugFeed

            feeds["sparkplug"] = SparkplugFeed(
                context, settings.sparkplug, self._saved.get("sparkplug", {}), latest
            )
        return feeds

    def _save_progress(self) -> None:
        if not self._feeds:
            return
        self._save_due_s = monotonic() + SAVE_EVERY_S
        for name, feed in self._feeds.items():
            feed.unsaved = False
            self._saved[name] = feed.saved()
        self._saved |= {"format": FORMAT_VERSION, "command_ids": self._gate.saved()}
        self._host.save(self._host.state_dir / FILE_NAME, orjson.dumps(self._saved))


def _leave(feed: Feed, deadline_s: float | None = None) -> None:
    try:
        feed.close(deadline_s or monotonic() + CLOSE_WITHIN_S)
    except Exception as error:
        feed.fail(repr(error))


def read_progress(state_dir: Path) -> dict[str, Any]:
    path = state_dir / FILE_NAME
    try:
        saved: dict[str, Any] = orjson.loads(path.read_bytes())
        version = int(saved["format"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    if version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer edgectl: its format is {version}")
    return saved
