"""All field I/O of one controller, on the caller's thread: the cycle's timing, over any drivers."""

from collections.abc import Callable, Sequence
from functools import cache
from math import isfinite, isnan
from operator import attrgetter
from time import monotonic
from typing import Any

from firmware_io.device import Device, devices_in_use, take_changes
from firmware_io.driver import Awaited, Driver, Flush, Kept
from firmware_io.image import ProcessImage
from firmware_io.poller import Poller
from firmware_io.quality import BAD
from firmware_io.registry import driver_for
from firmware_io.settings import Devices, Inputs, Outputs, Point

# A flush asks again this often. It is patient with a device that keeps failing for this long after progress.
FLUSH_RETRY_S = 0.02
FLUSH_PATIENCE_S = 1.0

MakeDriver = Callable[[list[Device], ProcessImage, Poller], Driver]


class Scanner:
    """A cycle is `scan`, `write`, `idle`. Deadlines are `time.monotonic()` seconds.

    `values`, `quality` and `sampled_s` hold the inputs and then the outputs. They and `output_status` change
    only in `scan`, so what a step saw can still be recorded after the write. Poll periods, ages and refreshes
    go by the controller's time, which runs `speed` times as fast as the clock; timeouts go by the clock.

    If the caller stalls, every device counts as lost: a watchdog may have moved its valves meanwhile.
    """

    def __init__(
        self,
        devices: Devices,
        inputs: Inputs,
        outputs: Outputs,
        cycle_s: float,
        wake_fd: int | None = None,
        speed: float = 1.0,
        stand_in: MakeDriver | None = None,
    ) -> None:
        """It opens nothing, so it can be built on another thread. `stand_in` replaces every driver."""
        self.poller = poller = Poller(cycle_s, wake_fd, speed)
        self._image = image = ProcessImage(devices, inputs, outputs, cycle_s)
        self.values, self.quality, self.sampled_s = image.values, image.quality, image.sampled_s
        self.output_status = image.output_status
        self.confirmed = [False] * len(outputs)  # Which values the latest flush read back.
        self._input_names = list(inputs)
        self._changed: dict[str, Device] = {}
        self._devices = devices_in_use(devices, inputs, outputs, self._changed)
        served: dict[MakeDriver, list[Device]] = {}
        for device in self._devices.values():
            served.setdefault(stand_in or driver_for(device.settings.url), []).append(device)
        self._drivers = [make(own, image, poller) for make, own in served.items()]
        self._writers = [driver for driver in self._drivers if driver.output_settings]
        poller.on_stall.append(self.lose_everything)
        self._began_at = 0.0
        self._armed = bytes(len(outputs))
        self._started = False
        self._warm_up_began_at: float | None = None

    def take_over(self, old: "Scanner") -> None:
        """Between two cycles: keep what still holds of the scanner before a reload, and close the rest."""
        self._started = True
        self.poller.take_over(old.poller)
        self.pin(old.pinned())
        kept = self._kept_of(old)
        for name in filter(kept.devices.__contains__, self._devices):
            self._devices[name].take_over(old._devices[name])
        self._image.take_inputs(old._image, kept.inputs, old.poller.stamp_s)
        old_drivers = {type(driver): driver for driver in old._drivers}
        for driver in self._drivers:
            if type(driver) in old_drivers:
                driver.take_over(old_drivers[type(driver)], kept)
        old.close()

    def _kept_of(self, old: "Scanner") -> Kept:
        kept = Kept(set(), {}, {})
        old_indices = {name: index for index, name in enumerate(old._input_names)}
        for driver in self._drivers:
            for device in driver.devices:
                before = old._devices.get(device.name)
                if before is None or before.settings.identity != device.settings.identity:
                    continue
                kept.devices.add(device.name)
                meaning = _meaning(driver.input_settings)
                # Readings from before the first scan have no date to age from.
                for index, point in () if isnan(old.poller.stamp_s) else device.inputs.items():
                    old_index = old_indices.get(self._input_names[index], -1)
                    if old_index in before.inputs and meaning(point) == meaning(before.inputs[old_index]):
                        kept.inputs[index] = old_index
                if driver.output_settings:
                    meaning = _meaning(driver.output_settings, "has_readback")
                    was = {repr(meaning(point)): index for index, point in before.outputs.items()}
                    now = {repr(meaning(point)): index for index, point in device.outputs.items()}
                    kept.outputs.update({now[key]: was[key] for key in now if key in was})
        return kept

    def pinned(self) -> dict[str, dict[str, str]]:
        """A copy of each `Device.pinned`, by its link."""
        found: dict[str, dict[str, str]] = {}
        for device in self._devices.values():
            if device.pinned:
                found.setdefault(device.settings.link, {}).update(device.pinned)
        return found

    def pin(self, earlier: dict[str, dict[str, str]]) -> None:
        for device in self._devices.values():
            device.pinned.update(earlier.get(device.settings.link, {}))

    def lose_everything(self) -> None:
        """Drop the queued writes, and forget what the outputs hold."""
        for device in self._devices.values():
            device.lose()

    def excuse_stalls(self) -> None:
        """For a simulated plant, which waits for the controller however long that takes."""
        self.poller.on_stall.clear()

    def warm_up(self, deadline: float) -> None:
        """Connect and read everything once, for the first scan to publish. Instruments are not waited for."""
        self._warm_up_began_at = now = monotonic()
        for driver in self._drivers:
            driver.warm_up(now)
        deadline += max((driver.login_s for driver in self._drivers), default=0.0)
        now = self.poller.serve(now, now)
        while self.poller.awaited and now < deadline:
            now = self.poller.serve(now, deadline)
        self.poller.awaited.clear()

    def scan(self, deadline: float, stamp_s: float, meanwhile: Callable[[], None] | None = None) -> None:
        """Ask every link for what is due, and wait for those that usually answer by the deadline."""
        poller, drivers = self.poller, self._drivers
        awaited = poller.awaited
        self._began_at = now = poller.now()
        if not self._started:
            self._start(now, stamp_s)
        poller.set_time(stamp_s)
        for driver in drivers:
            driver.scan(now, stamp_s)
        if awaited:
            # This runs while the devices are at work, and leaves the caches warm for when they answer.
            self._image.publish(stamp_s)
            if meanwhile:
                meanwhile()
            if len(drivers) == 1:
                drivers[0].wait(deadline)
            if awaited:
                self._await_replies(deadline)
        else:
            poller.serve(now, now)
        self._image.publish(stamp_s)

    def _await_replies(self, deadline: float) -> None:
        poller = self.poller
        now = poller.now()
        while poller.awaited:
            now = poller.serve(now, deadline, True)
            if now >= deadline:
                self._stop_waiting(deadline - self._began_at)

    def _start(self, now: float, stamp_s: float) -> None:
        """Date what was read before there was a controller's time. As in a scan, it ages from the asking."""
        self._started = True
        warm_s = stamp_s - (now - (self._warm_up_began_at or now)) * self.poller.speed
        self._image.date_early_readings(warm_s)
        for driver in self._drivers:
            driver.date_early_replies(warm_s)

    def _stop_waiting(self, budget_s: float) -> None:
        awaited: set[Awaited] = self.poller.awaited
        for link in awaited:
            link.back_off.overran(budget_s)
        awaited.clear()

    def write(self, demands: Sequence[float], armed: Sequence[int], deadline: float) -> None:
        """Send each demand that is new or due for a refresh. NaN is no demand.

        It returns once the writes are on their way; `idle` collects the acknowledgements. After a stall it
        sends nothing, since the demands were worked out for a plant that has moved on.
        """
        outputs, poller = self._image.outputs, self.poller
        if (now := monotonic()) > poller.stalled_at:
            now = poller.now()
        if poller.has_stalled:
            return
        outputs.demanded = bytes(map(isfinite, demands))
        for driver in self._writers:
            driver.write(demands, now)
        outputs.demands = demands[:]
        if armed != self._armed:
            self._arm(bytes(armed))
        if poller.awaited:
            self._send_the_rest(now, deadline)
        for driver in self._writers:
            driver.end_cycle(self._began_at)

    def _send_the_rest(self, began: float, deadline: float) -> None:
        """A link takes one write at a time, and the next should not wait for the rest of the cycle's work."""
        awaited, now = self.poller.awaited, began
        while awaited and now < deadline:
            now = self.poller.serve(now, deadline, True)
            awaited.difference_update([link for link in awaited if not link.writes])
        self._stop_waiting(deadline - began)

    def _arm(self, armed: bytes) -> None:
        self._armed = armed
        self._image.outputs.clear_failing(index for index, mode in enumerate(armed) if not mode)
        for driver in self._writers:
            driver.arm(armed)

    def idle(self, until: float) -> bool:
        """Serve the links until then. It returns True, and early, if `wake_fd` is readable."""
        poller = self.poller
        if poller.woken:
            poller.listen_for_wake()
        now = poller.now()
        while True:
            now = poller.serve(now, until)
            if now >= until or poller.woken:
                return poller.woken

    def flush(
        self, demands: Sequence[float], deadline: float, on_progress: Callable[[], None] | None = None
    ) -> list[str | None]:
        """Write every demand, wait, and read it back. For each output: what went wrong, or None.

        The deadline moves on with each acknowledgement or read-back, and `on_progress` is then called.
        Afterwards `confirmed` tells a value that was read back from one that was only acknowledged.
        """
        self._arm(bytes(len(self._armed)))
        now, outputs = self.poller.now(), self._image.outputs
        outputs.demands, outputs.demanded = demands[:], bytes(map(isfinite, demands))
        flushes = [driver.flush(outputs.demands, now) for driver in self._writers]
        self._finish(flushes, now, deadline - now, on_progress)
        errors: dict[int, str] = {}
        confirmed: set[int] = set()
        for flush in flushes:
            flush.end()
            errors |= flush.errors
            confirmed |= flush.confirmed
        self.confirmed = [index in confirmed for index in range(len(demands))]
        return [errors.get(index) for index in range(len(demands))]

    def _finish(
        self, flushes: list[Flush], now: float, patience_s: float, on_progress: Callable[[], None] | None
    ) -> None:
        progress_at = now
        while now < progress_at + patience_s:
            hopes = [flush.go_on(now, now < progress_at + FLUSH_PATIENCE_S) for flush in flushes]
            if not any(hopes):
                return
            until = min(now + FLUSH_RETRY_S, progress_at + patience_s)
            now = self.poller.serve(now, until)
            while now < until and any(flush.is_sending() for flush in flushes):
                now = self.poller.serve(now, until)
            if sum(flush.has_progressed() for flush in flushes):
                progress_at = now
                if on_progress:
                    on_progress()

    def take_changes(self) -> list[tuple[str, bool, str]]:
        """(device, ok, message) for each device whose state has become known, or has changed."""
        return take_changes(self._changed) if self._changed else []

    def busy_devices(self) -> set[str]:
        """Those with a request queued or under way, or whose link is not usable yet."""
        return {device.name for driver in self._drivers for device in driver.busy_devices()}

    def is_lost(self, device: str) -> bool:
        return device in self._devices and bool(self._devices[device].failure)

    def why_bad(self) -> dict[str, str]:
        """For each input that is bad: what came, and which check it failed."""
        return {
            self._input_names[index]: driver.why_bad(index)
            for driver in self._drivers
            for device in driver.devices
            for index in device.inputs
            if self.quality[index] == BAD
        }

    def health(self) -> dict[str, dict[str, Any]]:
        """For each device in use: its state, counts and reply times."""
        return {name: device.health() for name, device in self._devices.items()}

    def close(self) -> None:
        for driver in self._drivers:
            driver.close()
        self.poller.close()


@cache
def _meaning(model: type[Point], *more: str) -> Callable[[Point], object]:
    """The settings that a value depends on. It survives a reload that leaves them alone."""
    return attrgetter(*sorted(model.model_fields.keys() - model.incidental_keys), *more)
