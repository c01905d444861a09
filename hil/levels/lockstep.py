"""The wire level: the real daemon against emulated devices, in step with the plant."""

import itertools
import os
from contextlib import closing
from ipaddress import ip_address
from multiprocessing.connection import Pipe
from pathlib import Path
from time import monotonic
from typing import Any

from edgectl.config.load import Config
from edgectl.config.mqtt import BrokerSettings
from edgectl.core.frame import Command
from edgectl.errors import EdgectlError
from firmware_io.schema import format_duration
from hil.devices.opcua_config import over_opcua, without_security
from hil.levels.children import Child, last_lines
from hil.levels.embedded_broker import Relay, reserve_port, start_broker, why_no_broker
from hil.levels.messages import CycleOrder, CycleReport, SaveOrder, StartOrder
from hil.levels.remote import MqttRemote
from hil.levels.served import ServedBench
from hil.plant import Plant
from hil.sim.modules import Trouble

ANSWER_WITHIN_S = 300.0  # A first start compiles its kernels.
STOP_WITHIN_S = 20.0
LEAST_PATIENCE_S = 5.0
# The daemon is told that a cycle lasts this long, and scales its waits between reconnections to fit.
NOMINAL_CYCLE_S = 0.002
_numbers = itertools.count(1)


class WireBench(ServedBench):
    """A cycle takes as long as the wire needs. The daemon never sees the config's own devices or broker."""

    level = "wire"

    def __init__(self, plant: Plant, config: Config) -> None:
        super().__init__(plant, config)
        self.name = f"bench-{os.getpid()}-{next(_numbers)}"  # The daemon's, as a name runs once per machine.
        self.mqtt: dict[str, Any] | None = None  # The daemon's [mqtt] table.
        self.daemon: Child | None = None
        self._asked: dict[int, Command] = {}
        self._relay: Relay | None = None
        self._subscriber: MqttRemote | None = None
        self._published: set[tuple[int, int]] = set()

    @property
    def state_dir(self) -> Path:
        return self.folder / "state"

    @property
    def log_path(self) -> Path:
        return self.folder / "daemon.log"

    @property
    def config_path(self) -> Path:
        return Path(self.config.source.file_name).absolute()

    def lacks(self, need: str) -> str | None:
        return why_no_broker() if need in ("broker", "broker_outage") and not self.broker_url else None

    def open(self) -> None:
        super().open()
        self.prepare()
        self.held.callback(self.terminate)
        self.start_controller()

    def prepare(self) -> None:
        """Set up what the daemon is to find when it starts."""
        if self.needs.isdisjoint(("broker", "broker_outage")):
            return
        url = self.broker_url = self.broker_url or start_broker(self.held, self.folder)
        subscriber = MqttRemote(BrokerSettings.model_validate({"url": url}), self.folder, self.name)
        self._subscriber = self.held.enter_context(closing(subscriber))
        self.serve_until(lambda: subscriber.subscribed, ANSWER_WITHIN_S)
        self._relay = self.held.enter_context(closing(Relay(self.loop, url)))
        commands = bool(self.config.mqtt and self.config.mqtt.commands)
        self.mqtt = {"url": self._relay.url, "every": format_duration(self.cycle_s), "commands": commands}

    def exchange(self) -> None:
        if self.daemon is None:
            self.panel.lose_pending("the controller is not running")
            self.loop.run(0.0)
        elif self.stalled:
            self.loop.run(0.0)
        else:
            commands = {id(command): command for command in self.panel.send_off()}
            self._asked |= commands
            # A faulty wire gets the time that a real cycle would give it. A sound one is never hurried.
            faulty = any(module.trouble != Trouble() for module in self.modules.values())
            patience_s = self.cycle_s if faulty else max(self.cycle_s, LEAST_PATIENCE_S)
            dead = {name for name, module in self.modules.items() if module.dead}
            self._show(self._ask(CycleOrder(self.time_s, patience_s, commands, dead)))
        if self._subscriber and self._relay:
            self._hear_broker(self._subscriber, self._relay.plugged)

    def show_faults(self, broker_down: bool) -> None:
        super().show_faults(broker_down)
        if self._relay and self._relay.plugged == broker_down:
            (self._relay.unplug if broker_down else self._relay.plug)()

    def start_controller(self) -> None:
        if self.daemon:
            return
        self._line, theirs = Pipe()
        with theirs:
            descriptors = [theirs.fileno()]
            self.daemon = Child("hil.levels.stepped_daemon", descriptors, self.log_path, descriptors)
        ours: dict[str, Any] = {f"devices.{name}.url": url for name, url in self.urls.items()}
        ours |= without_security(self.config) | {"controller.name": self.name, "mqtt": self.mqtt}
        # Simulated values must not reach a real HMI.
        if (server := self.config.modbus_server) and not ip_address(server.address[0]).is_loopback:
            ours["modbus_server.listen"] = f"127.0.0.1:{reserve_port(self.held)}"
        # Overrides apply in order, and the bench's must have the last word.
        overrides = {
            key: value for key, value in self.config.source.overrides.items() if key not in ours
        } | ours
        speed = max(1.0, self.cycle_s / NOMINAL_CYCLE_S)
        self._ask(
            StartOrder(self.config_path, self.state_dir, overrides, speed, self.time_s, self.journal_folder)
        )

    def stop_controller(self, then_safe: bool) -> None:
        if self.daemon is None:
            return
        self._ask(SaveOrder(self.time_s))
        self.daemon.kill()
        self._forget_daemon()
        if then_safe:
            words = ["safe", self.config_path, "--state-dir", self.state_dir]
            self._outlast(Child("edgectl", words, self.log_path), ANSWER_WITHIN_S)

    def terminate(self) -> int | None:
        """Stop the daemon as systemd would, and give its exit status."""
        if self.daemon is None:
            return None
        self.daemon.process.terminate()
        status = self._outlast(self.daemon, STOP_WITHIN_S)
        self._forget_daemon()
        return status

    def _forget_daemon(self) -> None:
        self.daemon = None
        self._line.close()
        self._published.clear()
        while self._asked:
            self.panel.lose(self._asked.popitem()[1], "the controller stopped before it answered")
        self.panel.go_dark()

    def _ask(self, message: StartOrder | CycleOrder | SaveOrder) -> Any:
        answers: list[Any] = []
        self.loop.watch(self._line, lambda: answers.append(self._line.recv()))
        try:
            self._line.send(message)
            self.loop.run(monotonic() + ANSWER_WITHIN_S, lambda: answers)
        except (EOFError, ConnectionError):
            self.loop.forget(self._line)  # Or waiting for its end would read the closed line again.
            raise EdgectlError(f"the daemon has stopped:\n{self.last_words()}") from None
        finally:
            self.loop.forget(self._line)
        if not answers:
            raise EdgectlError(f"the daemon has not answered for {ANSWER_WITHIN_S:g} s")
        return answers[0]

    def last_words(self) -> str:
        if self.daemon:
            self._outlast(self.daemon, LEAST_PATIENCE_S)
        return last_lines(self.log_path)

    def _show(self, report: CycleReport) -> None:
        self.panel.show(report.values, report.quality, report.modes)
        self.events += [(self.time_s, event) for event in report.events]
        if report.alarms is not None:
            self.panel.show_alarms(report.alarms)
        for number, refusal in report.answers.items():
            self.panel.answered(self._asked.pop(number), refusal)
        if self._subscriber:
            self._published.add(report.position)

    def _hear_broker(self, subscriber: MqttRemote, reachable: bool) -> None:
        """MQTT goes by real time, so a cycle may take its full length until the subscriber is up to date."""

        def up_to_date() -> bool:
            self._published = self._published - subscriber.rows
            if reachable and self.daemon:
                return subscriber.online and not self._published
            return not subscriber.online

        self.serve_until(up_to_date, self.cycle_s)
        facts = {"online": subscriber.online, "rows": len(subscriber.rows), "missing": len(self._published)}
        self.broker_facts.update(facts)

    def _outlast(self, child: Child, within_s: float) -> int:
        """Its exit status. The devices answer it until then, and it is killed if it takes longer."""
        self.serve_until(lambda: not child.running, within_s)
        return child.kill()


class OpcUaBench(WireBench):
    """With an OPC UA server in place of each Modbus link."""

    def __init__(self, plant: Plant, config: Config) -> None:
        super().__init__(plant, over_opcua(config))
