import re
import runpy
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.helpers import edgectl, eventually

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def test_the_reference_is_up_to_date():
    for name, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert (ROOT / "docs/reference" / name).read_text() == text, "run `make docs`"


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
        ):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor and target.exists() else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize(
    ("page", "place"), [("alarms.md", 0), ("console.md", 0), ("mqtt.md", 0), ("mqtt.md", 2)]
)
def test_a_fragment_fits_the_first_loop(tmp_path, page, place):
    (tmp_path / "c.toml").write_text(examples("configuration.md", "toml")[0] + examples(page, "toml")[place])
    assert edgectl("check", str(tmp_path / "c.toml")).exit_code == 0


def test_the_first_loop_as_the_manual_types_it(station, mosquitto, program, tmp_path):
    text = examples("configuration.md", "toml")[0] + examples("alarms.md", "toml")[0]
    text += f'[mqtt]\nurl = "{mosquitto.url}"\nevery = "100ms"\ncommands = true\n'
    station.path.write_text(
        text.replace("5020", str(station.rack.port)).replace("tank1", station.name).replace(":100", ":10")
    )
    for line in (examples("configuration.md", "sh")[0] + examples("alarms.md", "sh")[0]).splitlines():
        _, verb, _, *arguments = shlex.split(line, comments=True)
        if verb == "run":
            station.start()
        else:
            assert station.cli(verb, *arguments).exit_code == 0, line
    eventually(lambda: max(station.rack.written(10), default=0) > 100)

    rows = tmp_path / "rows.sqlite"
    with subprocess.Popen(
        [sys.executable, ROOT / "examples/subscriber.py", rows, "127.0.0.1", str(mosquitto.port)]
    ) as store:
        try:
            publish = f"{program('mosquitto_pub')} -p {mosquitto.port}"
            command = (
                examples("mqtt.md", "sh")[1].replace("mosquitto_pub", publish).replace("tank1", station.name)
            )
            subprocess.run(command, shell=True, check=True)
            eventually(lambda: stored(rows, "signal = 'level_loop.setpoint' AND value = 31"))
        finally:
            store.kill()


def stored(path, condition):
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(path)) as database:
        return database.execute(f"SELECT * FROM readings WHERE {condition}").fetchall()
