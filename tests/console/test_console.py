import json
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from edgectl.console.trends import Trends
from tests.helpers import edgectl, eventually
from tests.runtime.station import LEVEL, VALVE
from tests.telemetry.broker import Listener

MARKUP = "<img src=x onerror=alert(1)>液位"
expect.set_options(timeout=40_000)


@contextmanager
def console(broker, *options):
    command = ["edgectl", "console", "--broker", broker.url, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[1]
        finally:
            process.kill()


def fetch(url, path, body=None, **headers):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=40)) as connection:
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


@pytest.fixture
def running(station, mosquitto):
    station.edit('unit = "m3"', f'unit = "m3"\nlabel = "{MARKUP}"')
    station.append(
        '[blocks.loop]\nkind = "pid"\npv = "level"\nsetpoint = 40\ngain = 1\naction = "reverse"\n'
        f'[mqtt]\nurl = "{mosquitto.url}"\nevery = "100ms"\ncommands = true\n'
    )
    station.edit('source = "wanted"\nlimits = [0, 100]', 'source = "loop"\nlimits = [0, 100]')
    station.start()
    return station


def test_an_operators_shift_in_chromium(running, mosquitto, program):
    with console(mosquitto, "--operate-once") as (process, url), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        page.set_viewport_size({"width": 1024, "height": 768})
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.goto(f"{url}#/{running.name}")
        expect(page.locator(".chart h2").first).to_contain_text(MARKUP)
        expect(page.locator(".plate")).to_contain_text("spare")
        expect(page.locator(".control:visible")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 1024

        page.goto(process.stdout.readline().split()[1])
        expect(page.locator(".control:visible").first).to_be_visible()
        page.get_by_text("All controllers").click()
        page.locator('.card[data-condition="live"]').click()
        page.locator(".list .row", has_text="wanted").get_by_text("Set").click()
        page.locator("input[name=value]").fill("70")
        assert running.rack.registers[VALVE] == 60
        page.get_by_text("Confirm").click()
        running.reaches(VALVE, 70)

        running.rack.registers[LEVEL] = 90
        page.locator(".alarm", has_text="high_level ·").get_by_role("button", name="Ack").click()
        page.get_by_text("Confirm").click()
        eventually(lambda: running.alarms()["high_level"]["state"] == "acknowledged")
        page.locator(".output button.tripped").click()
        page.get_by_label("Auto:").check()
        page.get_by_text("Confirm").click()
        expect(page.locator("dialog .error")).to_contain_text("cannot go to auto")
        page.get_by_text("Cancel").click()

        running.kill()
        expect(page.locator("#banner")).to_contain_text("is offline")
        mosquitto.close()
        expect(page.locator("#banner")).to_contain_text("No link to the broker")
        process.kill()
        expect(page.locator("#banner")).to_contain_text("No link to the console")
        assert (faults, page.locator("img").count()) == ([], 0)


def test_only_a_logged_in_request_from_its_own_page_operates(running, mosquitto, tmp_path):
    (tmp_path / "secret").write_text("sugar and steam\n")
    options = ["--operator-password-file", tmp_path / "secret", "--operate-once"]
    with console(mosquitto, *options) as (process, url), closing(Listener(mosquitto.port)) as other:
        page, wish = f"/api/controllers/{running.name}", {"set": {"wanted": 70}}
        eventually(lambda: '"condition":"live"' in fetch(url, page)[1])
        for topic in (
            "edgectl/junk/meta",
            f"edgectl/{running.name}/meta",
            f"edgectl/{running.name}/telemetry",
        ):
            other.client.publish(topic, '{"values": 1}')
        eventually(lambda: "edgectl_ignored_messages_total 3" in fetch(url, "/metrics")[1])
        signal = f'edgectl_signal{{controller="{running.name}",signal="level"}} 30.0'
        eventually(lambda: signal in fetch(url, "/metrics")[1])
        eventually(lambda: len(json.loads(fetch(url, page)[1])["rows"]) > 2)

        assert fetch(url, f"{page}/command", wish)[0] == 401
        token = json.loads(fetch(url, "/api/login", {"user": "day shift", "secret": "sugar and steam"})[1])[
            "token"
        ]
        session = {"Authorization": f"Bearer {token}"}
        assert fetch(url, f"{page}/command", wish, Origin="http://other.invalid", **session)[0] == 403
        assert fetch(url, f"{page}/command", wish, Host="rebound.invalid", **session)[0] == 403
        assert fetch(url, page, Host="rebound.invalid")[0] == 403
        assert running.rack.registers[VALVE] == 60
        assert fetch(url, f"{page}/command", wish, **session)[0] == 200
        eventually(lambda: "(day shift)" in running.log_path.read_text())
        fetch(url, "/api/logout", {"a": 1}, **session)
        assert fetch(url, f"{page}/command", wish, **session)[0] == 401

        link = {"secret": process.stdout.readline().strip().partition("#once=")[2]}
        assert [fetch(url, "/api/login", link)[0] for _ in range(2)] == [200, 401]
        assert any("too many" in fetch(url, "/api/login", {"secret": "guess"})[1] for _ in range(10))


def test_a_short_password_is_refused(tmp_path):
    (tmp_path / "secret").write_text("\n")
    options = ["--broker", "mqtt://127.0.0.1:1", "--operator-password-file", str(tmp_path / "secret")]
    result = edgectl("console", *options)
    assert (result.exit_code, "at least 8" in result.stderr) == (2, True)


def test_a_long_trend_keeps_a_spike_of_one_row():
    trends = Trends(["level"])
    for second in range(1000, 5000):
        trends.add(second, {"level": {2000: 90, 3001: 2, 4000: None}.get(second, 30)}, live=True)
    levels = [level for _, level in trends.since(8 * 3600, 0.0)]
    assert (min(levels), max(levels), len(levels)) == (2, 90, 85)
    assert trends.since(8 * 3600, 4997) == [[4998, 30], [4999, 30]]
