"""The page in Chromium, on a 1024 × 768 touch panel. The controller cycles only when a test says so."""

import csv
import re
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from edgectl.console.operators import set_operator
from edgectl.core.frame import Command, Event, Notice
from edgectl.telemetry.parts import dumps
from edgectl.telemetry.rows import encode_event
from hil.catalog import find_plant
from hil.virtual import VirtualBench
from tests.console.rig import Published, console
from tests.console.tank import LEVEL, LOOP, MARKUP, VALVE, tank
from tests.helpers import eventually
from tests.telemetry.broker import Mosquitto

pytestmark = pytest.mark.slow
expect.set_options(timeout=40_000)
# Each visible thing that is cut off, and each button that is too small for a finger.
MISFITS = """[...document.querySelectorAll("body *")].filter((node) => node.offsetParent && (
  node.clientWidth && !node.matches(".spot, .bar") && node.scrollWidth > node.clientWidth + 1
  || node.matches("button, a") && Math.min(node.offsetWidth, node.offsetHeight) < 44
)).map((node) => node.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def site(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    set_operator(folder / "operators", "王小明", "sugar and steam")
    with (
        closing(Mosquitto(program("mosquitto"), folder)) as broker,
        console(broker, "--operators", folder / "operators", "--state-dir", folder) as (_, url),
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(viewport={"width": 1024, "height": 768}, has_touch=True, timezone_id="UTC")
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Error" in line.text and faults.append(line.text))
        page.goto(f"{url}#all")
        page.get_by_role("button", name="Log in").tap()
        page.get_by_label("Name").fill("王小明")
        page.get_by_label("Password").fill("sugar and steam")
        page.keyboard.press("Enter")
        expect(page.locator("#user")).to_have_text("王小明")
        yield SimpleNamespace(broker=broker, url=url, page=page, faults=faults, browser=browser)


class Shift:
    def __init__(self, site, name):
        self.rig, self.page, self.url = tank(), site.page, f"{site.url}#/{name}"
        self.published = Published(self.rig.controller, self.rig.frame, site.broker, name)

    def cycle(self, commands=0, notices=(), **readings):
        self.published.cycle(lambda given: self.rig.step(1, given, notices, **readings), commands)

    def command(self, verb, targets):
        self.published.show(self.rig.step(commands=[Command(verb, targets, "socket: anna")]).events)

    def tap(self, name, within="body"):
        self.page.locator(within).last.get_by_role("button", name=name).first.tap()

    def open(self, tab=""):
        self.page.goto(self.url + tab)
        expect(self.page.locator("h1")).to_have_text("制糖车间一号煮糖罐")
        expect(self.page.locator("#banner")).to_be_hidden()


@pytest.fixture
def shift(site, request):
    made = Shift(site, request.node.originalname[-40:])
    with closing(made.published):
        yield made
        site.page.locator(".outcome button").evaluate_all("found => found.forEach((one) => one.click())")
        site.page.goto(f"{site.url}#all")
    faults, site.faults[:] = site.faults[:], []
    assert faults == []


def is_on_top(locator):
    """In the window, and below every dialog."""
    return locator.evaluate("""(node) => {
      const box = node.getBoundingClientRect();
      const dialogs = [...document.querySelectorAll("dialog")]
        .map((one) => one.getBoundingClientRect().bottom);
      return box.height > 0 && box.bottom <= innerHeight && Math.max(0, ...dialogs) <= box.top;
    }""")


def test_a_new_alarm_is_in_view_whatever_else_stands(shift):
    page = shift.page
    shift.cycle(heat=99)
    shift.command("ack", {})
    shift.command("shelve", {f"hot{n}": 3600 for n in range(6)})
    shift.cycle(heat=52.5, level=5)
    shift.cycle(heat=99)
    shift.command("ack", {f"hot{n}": None for n in range(30)})
    shift.open("/alarms")
    expect(page.locator("main .alarm")).to_have_count(31)
    page.locator("main .alarm").last.scroll_into_view_if_needed()
    first = page.locator(".alarm-bar .alarm").first
    expect(first).to_contain_text(f"稀释箱液位过低，请检查进料泵 ({LEVEL} is 5, below 10) new")
    assert is_on_top(first) and first.locator(".mark").evaluate("(mark) => mark.getAnimations().length")
    expect(page.locator("main .shelved").first).to_contain_text(re.compile(r"still active, 5\d min left"))
    expect(page.locator(".alarm-bar .counts")).to_have_text("1 new24 acknowledged6 shelved")
    shift.tap("Acknowledge", ".alarm-bar")
    assert is_on_top(first) and page.evaluate(MISFITS) == []
    shift.tap("Confirm")
    shift.cycle(1)
    assert shift.rig.alarms()["level_low"] == "acknowledged"


def test_a_card_shows_what_stands_and_a_held_batch(shift):
    shift.command("set", {"batch.command": "start"})
    shift.command("set", {"batch.command": "hold"})
    shift.cycle(level=5, notices=[Notice("system.mqtt", True, "the broker is gone")])
    shift.cycle(notices=[Notice("system.mqtt", False)])
    shift.page.goto(shift.url.partition("#")[0] + "#all")
    card = shift.page.locator(".card", has_text=shift.published.name)
    expect(card.locator(".alarm")).to_have_text([re.compile("稀释箱液位过低")])
    expect(card.locator(".counts")).to_have_text("1 new1 cleared")
    expect(card.locator(".modes")).to_contain_text("煮糖 held")
    assert shift.page.evaluate(MISFITS) == []


def test_each_command_of_a_slow_cycle_has_its_own_outcome(shift):
    page = shift.page
    shift.open()
    shift.tap(VALVE, ".outputs")
    shift.tap("manual", ".valve")
    expect(page.locator(".ask")).to_contain_text(f"{VALVE}: auto → manual")
    shift.tap("Confirm")
    line = page.locator(".outcome", has_text=f"{VALVE} → manual")
    expect(line).to_contain_text(re.compile("sent.*within 20 s"))
    shift.tap("Set", ".plate.loop")
    page.locator("input[name=value]").fill("35")
    shift.cycle(1)
    expect(line).to_contain_text("done")
    expect(page.locator(".ask .effect")).to_have_text("40.0 % → 35 %")
    shift.tap("Cancel")
    expect(page.locator(".plate.loop .authority")).to_have_text(f"Not in control: {VALVE}: manual")

    shift.tap("Set", ".valve .actions")
    page.locator("input[name=value]").fill("90")
    shift.tap("Confirm")
    shift.cycle(1)
    expect(page.locator(".valve .note")).to_have_text("Moving to 90.0 %")
    assert page.evaluate(MISFITS) == []
    shift.tap("auto", ".valve")
    shift.tap("Confirm")
    shift.cycle(1, level=99)
    expect(page.locator(".outcome.refused")).to_contain_text(
        f"{VALVE} cannot go to auto: interlock: 液位过高"
    )
    expect(page.locator(".valve .reason")).to_have_text("Cannot go to manual or auto: interlock: 液位过高")
    expect(page.locator(".valve .control")).to_have_text(["safe", "shadow"])

    claim = Event("command", "purity", "done", "set purity = 7, from mqtt: console-1 (王小明)", seq=999)
    shift.published.show([claim])
    shift.open("/events")
    expect(page.locator(".events .warning")).to_contain_text(re.compile(r"missed 9\d\d of the events"))
    dated = rf"\d{{4}}-\d\d-\d\d [\d:]{{8}}{VALVE} → 90 %王小明$"
    expect(page.locator(".event", has_text="→ 90 %")).to_have_text(re.compile(dated))
    expect(page.locator(".event", has_text="→ 7").locator(".who")).to_contain_text("not from this console")


def test_the_latest_command_s_outcome_is_in_view_after_a_flood_is_acknowledged(shift):
    shift.cycle(heat=99)
    shift.open("/alarms")
    for _ in range(4):
        shift.tap("Acknowledge all 30")
        shift.tap("Confirm")
        expect(shift.page.locator(".ask")).to_have_count(0)
    shift.tap("Shelve", "main")
    shift.page.get_by_label("For 1 hour").check()
    shift.tap("Confirm")
    expect(shift.page.locator(".outcome")).to_have_count(5)
    expect(shift.page.locator(".outcome", has_text="Shelve")).to_be_in_viewport(ratio=1)
    expect(shift.page.locator(".outcome", has_text="Acknowledge 30 alarms")).to_have_count(4)
    shift.cycle(5)
    expect(shift.page.locator(".outcome.done")).to_have_count(5)


def test_a_valve_that_is_tapped_before_its_status_has_come_gets_its_own_faceplate(shift, monkeypatch):
    status = shift.published.status()
    monkeypatch.setattr(shift.published, "status", lambda: status | {"outputs": {}})
    shift.cycle()
    shift.open()
    expect(shift.page.locator(".outputs")).to_contain_text("unknown")
    shift.tap("排料阀", ".outputs")
    monkeypatch.undo()
    shift.cycle()
    expect(shift.page.locator(".valve").get_by_role("button", name="safe")).to_be_visible()


def test_an_output_with_no_permit_promises_no_move(shift):
    shift.cycle(remote=0)
    shift.open()
    shift.tap("排料阀", ".outputs")
    expect(shift.page.locator(".valve .note")).to_contain_text(
        "Nothing is written. With its permit, it is in manual"
    )
    shift.tap("safe", ".valve")
    expect(shift.page.locator(".ask h2")).to_have_text("排料阀: manual → safe")
    expect(shift.page.locator(".ask .effect")).to_have_text(
        "It has no permit, so nothing is written until it has."
    )


def test_a_number_is_taken_as_it_was_meant_or_not_at_all(shift):
    page = shift.page
    shift.open()
    shift.tap("Set", ".settings")
    expect(page.locator(".ask h2")).to_have_text("Set 糖浆纯度化验值")
    for typed, said in {"2,732": "two ways", "5 5": "not a number", "9e9": "outside", "5,5": "→ 5.5"}.items():
        page.locator("input[name=value]").fill(typed)
        expect(page.locator(".ask")).to_contain_text(said)
    page.locator("input[name=value]").fill("５５。５")
    shift.tap("Confirm")
    shift.cycle(1)
    assert shift.rig["purity"] == 55.5

    shift.tap("排料阀", ".outputs")
    shift.tap("Set", ".valve .actions")
    page.get_by_label("开", exact=True).check()
    shift.tap("Confirm")
    shift.cycle(1)
    assert shift.rig.registers["drain"] == 1


def test_advice_is_ordered_as_shown_or_refused(shift):
    meta = shift.published.meta
    meta["blocks"]["advised"]["verdict"] = {"level": "fail", "text": f"It does not beat {MARKUP}."}
    shift.published.publish("meta", dumps(meta), retain=True)
    for tab, part in (("/system", ".models"), ("", ".advice")):
        shift.open(tab)
        expect(shift.page.locator(f"{part} .warning")).to_contain_text(f"It does not beat {MARKUP}.")
    shift.tap("Accept", ".advice")
    shift.cycle(heat=26.28)
    expect(shift.page.locator(".advice")).to_contain_text("2628 kg")
    expect(shift.page.locator(".ask")).to_contain_text("This orders 2732 kg.")
    shift.tap("Confirm")
    shift.cycle(1)
    expect(shift.page.locator(".outcome.refused")).to_contain_text("the advice is now 2628.4")
    shift.tap("Accept", ".advice")
    shift.tap("Confirm")
    shift.cycle(1)
    assert (shift.rig["tap"], shift.rig["tap.count"]) == (2628, 1)


def test_a_sequence_offers_what_is_possible_and_shades_what_ran(shift):
    page = shift.page
    shift.cycle(level=50)
    shift.open()
    expect(page.locator(".sequence .actions")).to_have_text(f"cannot start until {LEVEL} < 45. 请先排空")
    shift.cycle(level=40)
    shift.tap("开始")
    shift.tap("Confirm")
    shift.cycle(1)
    shift.cycle()
    expect(page.locator(".sequence li.now")).to_have_text("养晶")
    expect(page.locator(".sequence li.done")).to_have_text(["进料"])
    expect(page.locator(".sequence .control")).to_have_text(["hold", "abort"])


def test_the_picture_is_live_and_nothing_in_it_runs(shift):
    page, asked = shift.page, []
    page.on("request", lambda request: asked.append(request.url))
    shift.open()
    expect(page.locator("[data-value]")).to_have_text(["40.0 %", "levle?"])
    expect(page.locator("[data-state]")).to_have_attribute("data-shows", "shut")
    shift.cycle(level=5)
    shift.cycle()
    expect(page.locator("[data-state]")).to_have_attribute("data-shows", "open")
    expect(page.locator(".spot .mark.medium.active")).to_be_visible()
    shift.tap(LEVEL, ".picture")
    expect(page.locator("dialog .plate h2")).to_have_text(LOOP)
    markup = page.locator(".drawing").evaluate("(host) => host.shadowRoot.innerHTML")
    assert not re.search(r"\bran\b|elsewhere", markup + "".join(asked)) and not page.evaluate("window.ran")
    assert page.locator(".drawing").evaluate("(host) => host.shadowRoot.getAnimations().length") == 0
    assert is_on_top(page.locator(".alarm-bar .alarm"))
    shift.tap("Close")
    for tab in ("", "/trends", "/loops", "/events", "/system"):
        shift.open(tab)
        expect(page.locator(f".page.{tab[1:] or 'process'} section").first).to_be_visible()
        assert page.evaluate(MISFITS) == []
    expect(page.locator(".signals")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0


def test_the_past_can_be_read_by_touch_and_linked_to(shift):
    page, start_s = shift.page, time.time() // 60 * 60 - 3 * 86400
    shift.open()
    rows = [
        {"time": start_s + 20 * n, "run": 1, "cycle": n, "quality": {}, "modes": {}}
        | {"values": {"level": 0 if n > 150 else 44, "valve": 12.5, "heat": 20 + n}}
        for n in range(181)
    ]
    shift.published.publish("history", dumps({"rows": rows}))
    event = Event("alarm", "level_low", "active", "稀释箱液位过低，请检查进料泵", "medium", 77)
    shift.published.publish("events", encode_event(1, start_s + 1800, event))
    shift.open("/events")
    page.locator(".event", has_text="请检查进料泵").tap()
    expect(page.locator(".toolbar .note")).to_contain_text("Alarm active: 稀释箱液位过低")
    expect(page.locator(".legend .past:visible").last).to_have_text("12.5 %")

    shift.tap("Add signal")
    page.get_by_label("Part of its name").fill("温度")
    expect(page.locator(".found button")).to_have_count(1)
    page.locator(".found button").tap()
    expect(page.locator(".legend .past").first).to_have_text("110 °C")

    def window():
        found = dict(re.findall(r"(from|to)=([\d.]+)", page.evaluate("location.hash")))
        return float(found["from"]) - start_s, float(found["to"]) - start_s

    box, touch = page.locator("canvas").first.bounding_box(), page.context.new_cdp_session(page)

    def swipe(*places):
        for kind, xs in zip(("touchStart", "touchMove", "touchMove", "touchEnd"), (*places, []), strict=True):
            points = [{"x": box["x"] + x, "y": box["y"] + 60, "id": n} for n, x in enumerate(xs)]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    swipe([300], [250], [200])
    eventually(lambda: window()[0] > 1400)
    assert window()[1] - window()[0] == pytest.approx(1200, abs=1)
    swipe([200, 250], [175, 275], [150, 300])
    eventually(lambda: window()[1] - window()[0] < 700)

    shift.open(f"/trends?from={start_s}&to={start_s + 3600}&signal=heat")
    page.locator("canvas").nth(1).tap(position={"x": box["width"] - 50, "y": 50})
    expect(page.locator(".chart", has_text=LEVEL).locator(".past").first).to_have_text("0.0 %")
    # Off its fixed axis the pen leaves gaps between its arrows, where a line along the edge would have none.
    edge = """(canvas) => [...canvas.getContext("2d")
      .getImageData(canvas.width - 90, canvas.height - 21, 30, 1).data]
      .filter((_, index, data) => index % 4 == 3 && data[index] > 99 && data[index - 3] < 99).length"""
    assert page.locator("canvas").nth(1).evaluate(edge) < 15
    with page.expect_download() as download:
        page.get_by_text("CSV").tap()
    table = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert (len(table), table[90]["heat"], table[90]["level"]) == (180, "110.0", "44.0")
    shift.tap("Link")
    link, legend = (
        page.locator("dialog input").input_value(),
        page.locator(".legend .past").all_text_contents(),
    )
    page.goto(link.replace("#", "?again#"))
    expect(page.locator(".legend .past")).to_have_text(legend)
    page.goto(shift.url)


def test_a_faceplate_says_who_has_the_valve_and_which_setpoint_counts(site):
    bench, page = VirtualBench(find_plant("sugar_pan")(1)), site.page
    bench.run(7000, each_cycle=lambda _: bench.panel.state("boiler") == "in control")
    bench.panel.set("boiler.level.setpoint", 99)
    bench.run(4000, each_cycle=lambda _: bench.panel["tank_level"] > 73)
    with closing(Published(bench.controller, bench.frame, site.broker)):
        page.goto(f"{site.url}#/pan1")
        page.get_by_role("button", name="Tank level").tap()
        loop = page.locator("dialog .plate.loop")
        expect(loop).to_contain_text("Not in control: Adaptive predictive control has the valve")
        expect(loop).to_contain_text(re.compile("in use, of Adaptive predictive control99.0.*not in use60.0"))
        expect(page.locator(".planner .variable", has_text="Tank level")).to_contain_text(
            "its high limit, 75.0"
        )
        expect(page.locator(".planner .plan")).to_have_count(5)
        loop.locator(".inactive .control").tap()
        expect(page.locator(".ask .warning")).to_contain_text("no effect now")
        page.goto(f"{site.url}#/pan1/loops")
        expect(page.locator(".plate", has_text="Calandria pressure limit")).to_contain_text("overridden by")
    assert site.faults == []


def test_it_says_why_nothing_can_be_operated_and_what_is_gone(site, mosquitto):
    rig, page = tank(), site.browser.new_page()
    with (
        console(mosquitto, "--operate-once") as (process, url),
        closing(Published(rig.controller, rig.frame, mosquitto, commands=False)) as published,
    ):
        page.goto(link := process.stdout.readline().split()[1])
        expect(page.locator("#user")).to_contain_text("link")
        page.goto(f"{url}#/tank")
        expect(page.locator(".view-only")).to_contain_text("commands = true")
        expect(page.locator(".control:visible")).to_have_count(0)
        page.goto(link)
        expect(page.locator(".ask")).to_contain_text("used already")
        page.goto(f"{url}#/tank")
        page.locator(".outputs").get_by_text(VALVE).click()
        published.fall_silent()
        published.publish("status", b'{"state": "offline"}')
        expect(page.locator("#banner")).to_contain_text("is offline")
        assert is_on_top(page.locator("#banner"))
        page.goto(f"{url}#all")
        expect(page.locator(".alarm-bar")).to_have_text("Not all alarms are known1 not live")
        mosquitto.close()
        expect(page.locator("#banner")).to_contain_text("No link to the broker")
        process.kill()
        expect(page.locator("#banner")).to_contain_text("No link to the console")
