"""All field I/O of one controller, on the caller's thread."""

from array import array
from collections.abc import Mapping, Sequence
from math import inf, isfinite, isnan, nan
from operator import attrgetter
from time import monotonic
from typing import Any

from firmware_io.bus_link import BusLink
from firmware_io.device import Device
from firmware_io.line_link import LineLink
from firmware_io.link import Link
from firmware_io.modbus_link import ModbusLink
from firmware_io.outputs import Group, Outputs
from firmware_io.plan import Numbered, by_device, plan_reads, plan_writes
from firmware_io.poller import Poller
from firmware_io.quality import STALE
from firmware_io.readings import InputRead, Readings
from firmware_io.settings import DeviceSettings, InputSettings, OutputPoint
from firmware_io.tcp_link import TcpLink
from firmware_io.writes import Heartbeat, OutputWrite

# `flush` gives up on a write when its device has been lost this often and this time has passed.
MOST_FLUSH_FAILURES = 4
SHORTEST_FLUSH_S = 1.0
FLUSH_RETRY_S = 0.02

# The settings that a value depends on. It survives a reload that leaves them alone.
_POINT_KEYS = ("device", "location", "type", "order", "scale", "offset")
_meaning = attrgetter(
    *_POINT_KEYS, "field", "states", "bit", "scale_register", "range_4_20ma", "valid", "invalid_raw"
)
_output_meaning = attrgetter(*_POINT_KEYS, "reads_own_register")


def modbus_link(devices: list[Device], poller: Poller) -> ModbusLink:
    settings = devices[0].settings
    has_ids = settings.endpoint.framing == "tcp" and settings.transaction_id != "ignore"
    return TcpLink(devices, poller) if has_ids else BusLink(devices, poller)


class Scanner:
    """A cycle is `scan`, `write`, `idle`. Deadlines are `time.monotonic()` seconds.

    `values`, `quality` and `sampled_s` hold the inputs and then the outputs. They and `output_status` change
    only in `scan`, so what a step saw can still be recorded after the write. Poll periods, ages and refreshes
    go by the controller's time, which runs `speed` times as fast as the clock; timeouts go by the clock.
    """

    def __init__(
        self,
        devices: Mapping[str, DeviceSettings],
        inputs: Mapping[str, InputSettings],
        outputs: Mapping[str, OutputPoint],
        cycle_s: float,
        wake_fd: int | None = None,
        speed: float = 1.0,
    ) -> None:
        self.values = array("d", [nan]) * (len(inputs) + len(outputs))
        self.sampled_s = self.values[:]
        self.quality = bytearray([STALE]) * len(self.values)
        self.output_status = bytearray(len(outputs))
        self._inputs = inputs
        self._output_slots = slice(len(inputs), None)
        self._poller = Poller(cycle_s, wake_fd, speed)
        self._changed: dict[str, Device] = {}
        self._devices = {name: Device(name, settings, self._changed) for name, settings in devices.items()}
        self._readings = Readings(list(inputs.values()), cycle_s)
        self._outputs = Outputs(list(outputs.values()))
        self._links: list[Link] = []
        self._modbus_links: list[ModbusLink] = []
        self._heartbeats: list[tuple[Heartbeat, Sequence[int]]] = []
        self._beating: list[Heartbeat] = []
        self._armed = bytes(len(outputs))
        self._started = False
        self._warmed_at: float | None = None
        self._jitter_s = cycle_s / 4
        self._build(by_device(devices, inputs), by_device(devices, outputs))
        self._publish_inputs = self._readings.publisher(self.values, self.quality, self.sampled_s)

    def _build(
        self, inputs: dict[str, Numbered[InputSettings]], outputs: dict[str, Numbered[OutputPoint]]
    ) -> None:
        sharing: dict[str, list[Device]] = {}
        for name, device in self._devices.items():
            if inputs[name] or outputs[name] or device.settings.heartbeat:
                sharing.setdefault(device.settings.endpoint.place, []).append(device)
        for devices in sharing.values():
            settings = devices[0].settings
            if settings.is_line:
                self._add_instrument(devices[0], inputs[devices[0].name])
                continue
            link = modbus_link(devices, self._poller)
            self._links.append(link)
            self._modbus_links.append(link)
            for device in devices:
                self._add_unit(link, device, inputs[device.name], outputs[device.name])

    def _add_instrument(self, device: Device, inputs: Numbered[InputSettings]) -> None:
        block = self._readings.add_line(device.settings, [place for place, _ in inputs])
        self._links.append(LineLink(device, [point for _, point in inputs], block, self._poller))

    def _add_unit(
        self,
        link: ModbusLink,
        device: Device,
        inputs: Numbered[InputSettings],
        outputs: Numbered[OutputPoint],
    ) -> None:
        settings, cycle_s = device.settings, self._poller.cycle_s
        for span in plan_reads(settings, inputs, cycle_s):
            link.polls.append(InputRead(device, span, self._readings.add_span(settings, span), cycle_s))
        for span in plan_writes(settings, outputs, cycle_s):
            Group(self._outputs, link, device, span)
        if settings.heartbeat:
            places = [place for place, _ in outputs] or range(len(self.output_status))
            self._heartbeats.append((Heartbeat(link, device, settings.heartbeat), places))

    def take_over(self, old: "Scanner") -> None:
        """Between two cycles: keep what still holds of the scanner before a reload, and close the rest."""
        self._started, self._poller.stamp_s = True, old._poller.stamp_s
        same = {
            name: old._devices[name]
            for name, device in self._devices.items()
            if name in old._devices and device.is_same_unit(old._devices[name])
        }
        for name, before in same.items():
            self._devices[name].take_over(before)
        old_links = {link.endpoint: link for link in old._links}
        kept = [
            link
            for link in self._links
            if link.endpoint in old_links and link.take_over(old_links[link.endpoint])
        ]
        self._take_readings(old, same)
        self._take_outputs(old, same.keys() & {device.name for link in kept for device in link.devices})
        old.close()

    def _take_readings(self, old: "Scanner", devices: dict[str, Device]) -> None:
        old._publish_inputs(old._poller.stamp_s)
        old_places = {name: place for place, name in enumerate(old._inputs)}
        old_dated_s, dated_s = old._readings.dates_s(), {}
        for place, (name, point) in enumerate(self._inputs.items()):
            before = old_places.get(name)
            if (
                before is None
                or point.device not in devices
                or _meaning(point) != _meaning(old._inputs[name])
            ):
                continue
            if not isnan(old_dated_s[before]):
                self.values[place], self.quality[place] = old.values[before], old.quality[before]
                self.sampled_s[place], dated_s[place] = old.sampled_s[before], old_dated_s[before]
        self._readings.date(dated_s)

    def _take_outputs(self, old: "Scanner", devices: set[str]) -> None:
        def identities(scanner: Scanner) -> dict[tuple[object, ...], int]:
            points = enumerate(scanner._outputs.points)
            return {_output_meaning(point): place for place, point in points if point.device in devices}

        before = identities(old)
        self._outputs.take_over(
            old._outputs, {place: before[key] for key, place in identities(self).items() if key in before}
        )
        beats = {heartbeat.device.name: heartbeat.beats for heartbeat, _ in old._heartbeats}
        for heartbeat, _ in self._heartbeats:
            heartbeat.beats = beats.get(heartbeat.device.name, 0)

    def warm_up(self, deadline: float) -> None:
        """Connect and read everything once, for the first scan to publish. Instruments are not waited for."""
        now = self._warmed_at = monotonic()
        for link in self._modbus_links:
            link.read_everything(now)
        now = self._poller.serve(now, now)
        while self._poller.awaited and now < deadline:
            now = self._poller.serve(now, deadline)
        self._poller.awaited.clear()
        self._warmed_at = now

    def scan(self, deadline: float, stamp_s: float) -> None:
        """Ask every link for what is due, and wait for those that usually answer by the deadline."""
        poller = self._poller
        awaited = poller.awaited
        began = now = monotonic()
        if not self._started:
            self._start(now, stamp_s)
        poller.stamp_s = stamp_s
        for link in self._links:
            link.begin(now, stamp_s)
        if awaited:
            # This runs while the devices are at work, and leaves the caches warm for when they answer.
            self._publish(stamp_s)
        else:
            poller.serve(now, now)
        while awaited:
            now = poller.serve(now, deadline, True)
            if now >= deadline:
                self._stop_waiting(deadline - began)
        self._publish(stamp_s)

    def _publish(self, stamp_s: float) -> None:
        self._publish_inputs(stamp_s)
        if self.output_status:
            outputs, slots = self._outputs, self._output_slots
            self.values[slots] = outputs.values
            self.quality[slots] = outputs.quality
            self.sampled_s[slots] = outputs.sampled_s
            self.output_status[:] = outputs.status

    def _start(self, now: float, stamp_s: float) -> None:
        self._started = True
        warm_s = stamp_s - min((now - (self._warmed_at or now)) * self._poller.speed, self._poller.cycle_s)
        self._readings.date_early_replies(warm_s)
        for place, sampled_s in enumerate(self._outputs.sampled_s):
            if isnan(sampled_s) and self._outputs.status[place]:
                self._outputs.sampled_s[place] = warm_s
        for link in self._modbus_links:
            for request in link.pending.values():
                request.dated_s = warm_s

    def _stop_waiting(self, budget_s: float) -> None:
        for link in self._modbus_links:
            if link in self._poller.awaited:
                link.overran(budget_s)
        self._poller.awaited.clear()

    def write(self, demands: Sequence[float], armed: Sequence[int], deadline: float) -> None:
        """Send each demand that is new or due for a refresh. NaN is no demand.

        It returns once the writes are on their way; `idle` collects the acknowledgements.
        """
        outputs, stamp_s = self._outputs, self._poller.stamp_s
        demanded = bytes(map(isfinite, demands))
        if demanded != outputs.demanded:
            outputs.replan(demanded)
        soon_s = stamp_s + self._jitter_s
        for write in outputs.writes:
            write.demand(demands, soon_s)
        now = monotonic()
        unsent = []
        for link in self._modbus_links:
            if link.writes:
                link.advance(now)
                if link.writes and link.is_prompt():
                    unsent.append(link)
        outputs.demands = demands[:]
        if armed != self._armed:
            self._arm(bytes(armed))
        if unsent:
            self._send_the_rest(unsent, now, deadline)
        for heartbeat in self._beating:
            if not heartbeat.due_s > soon_s:
                heartbeat.beat(soon_s, stamp_s)
                heartbeat.link.advance(monotonic())

    def _send_the_rest(self, links: list[ModbusLink], began: float, deadline: float) -> None:
        """A link takes one write at a time, and the next should not wait for the rest of the cycle's work."""
        awaited, now = self._poller.awaited, began
        awaited.update(links)
        while awaited and now < deadline:
            now = self._poller.serve(now, deadline, True)
            awaited.difference_update([link for link in links if not link.writes])
        self._stop_waiting(deadline - began)

    def _arm(self, armed: bytes) -> None:
        self._armed = armed
        self._outputs.clear_failing(place for place, mode in enumerate(armed) if not mode)
        self._beating = []
        for heartbeat, places in self._heartbeats:
            if any(armed[place] for place in places):
                self._beating.append(heartbeat)
            else:
                heartbeat.stop()
                heartbeat.device.clear_fault(heartbeat)

    def idle(self, until: float) -> bool:
        """Serve the links until then. It returns True, and early, if `wake_fd` is readable."""
        poller = self._poller
        if poller.woken:
            poller.listen_for_wake()
        now = poller.serve(monotonic(), until)
        while now < until and not poller.woken:
            now = poller.serve(now, until)
        return poller.woken

    def flush(self, demands: Sequence[float], deadline: float) -> list[str | None]:
        """Write every demand and wait. For each output: why its write is not acknowledged, or None."""
        outputs, now = self._outputs, monotonic()
        self._arm(bytes(len(self._armed)))
        outputs.demands = demands[:]
        outputs.replan(bytes(map(isfinite, demands)))
        for write in sorted(outputs.writes, key=attrgetter("device.in_doubt")):
            write.link.cancel(write)
            write.acknowledged, write.failures, write.was_refused = None, 0, False
            write.demand(demands, inf)
        for link in self._modbus_links:
            link.hurry(now)
            link.advance(now)
        self._await_writes(now, deadline)
        errors: list[str | None] = [None] * len(demands)
        for write in outputs.writes:
            if not _is_done(write):
                write.link.cancel(write)
                device = write.device
                why = device.faults.get(write) or device.failure or (device.in_doubt and device.last_error)
                for place in write.places:
                    errors[place] = f"{device.name}: {why or f'{write}: no acknowledgement in time'}"
        for link in self._modbus_links:
            link.hurried = False
        return errors

    def _await_writes(self, now: float, deadline: float) -> None:
        retry_at, patient_until = now + FLUSH_RETRY_S, now + SHORTEST_FLUSH_S
        while now < deadline:
            unfinished = [
                write for write in self._outputs.writes if not (_is_done(write) or write.was_refused)
            ]
            if all(write.failures >= MOST_FLUSH_FAILURES and now >= patient_until for write in unfinished):
                return
            if now >= retry_at:
                retry_at = now + FLUSH_RETRY_S
                for write in sorted(unfinished, key=attrgetter("sent_at")):
                    write.demand(self._outputs.demands, inf)
                    write.link.advance(now)
            now = self._poller.serve(now, min(retry_at, deadline))

    def take_changes(self) -> list[tuple[str, bool, str]]:
        """(device, ok, message) for each device whose state has become known, or has changed."""
        if not self._changed:
            return []
        changes = [device.take_change() for device in self._changed.values()]
        self._changed.clear()
        return [change for change in changes if change]

    def busy_devices(self) -> set[str]:
        """Those with a request queued or under way, or whose link is not usable yet."""
        return {
            device.name
            for link in self._links
            for device in (link.busy_devices() if link.usable else link.devices)
        }

    def is_lost(self, device: str) -> bool:
        return bool(self._devices[device].failure)

    def health(self) -> dict[str, dict[str, Any]]:
        """For each device in use: its state, counts and reply times."""
        return {device.name: device.health() for link in self._links for device in link.devices}

    def close(self) -> None:
        for link in self._links:
            link.close()
        self._poller.close()


def _is_done(write: OutputWrite) -> bool:
    return write.acknowledged == write.wanted and not write.busy
