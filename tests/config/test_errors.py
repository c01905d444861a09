import json
import tomllib

import jsonschema
import pytest

from edgectl.config.kinds import config_schema
from hil.catalog import find_plant
from tests.helpers import edgectl
from tests.runtime.station import CONFIG

GOOD = CONFIG.replace("PORT", "5020")


def check(tmp_path, content, *options):
    path = tmp_path / "c.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return edgectl("check", str(path), *options)


@pytest.mark.parametrize(
    ("old", "new", "key", "words"),
    [
        ('cycle = "20ms"', "cycle = 20", "controller.cycle", "with a unit"),
        ('cycle = "20ms"', 'cycle = "0ms"', "controller.cycle", "longer than zero"),
        ('name = "NAME"', 'name = "a/#"', "controller.name", "MQTT topics"),
        ("[controller]", "[controler]", "controler", "did you mean 'controller'"),
        ("valid = [0, 100]", "vaild = [0, 100]", "inputs.level.vaild", "did you mean 'valid'"),
        ("valid = [0, 100]", "valid = [100, 0]", "inputs.level.valid", "low below high"),
        ('device = "rio"', 'device = "roi"', "inputs.level.device", "rio"),
        ('kind = "setting"', 'kind = "seting"', "blocks.wanted.kind", "did you mean 'setting'"),
        ('source = "wanted"', 'source = "wantd"', "outputs.valve.source", "did you mean 'wanted'"),
        ("safe = 5\n", "", "outputs.valve.safe", "required. Its value after a trip"),
        ("safe = 5", "safe = nan", "outputs.valve.safe", "nan"),
        ("safe = 5", "safe = true", "outputs.valve.safe", "true"),
        ("safe = 5", "safe = -5", "outputs.valve.safe", "does not fit the register"),
        ("safe = 5", 'safe = "hold"', "interlocks.high_level.value", "required"),
        ("holding:20", "holding:10", "outputs.spare.register", "valve"),
        ("[inputs.remote]", "[inputs.time]", "inputs.time", "reserved"),
        ("[inputs.remote]", "[inputs.valve]", "outputs.valve", "already has this name"),
        ("level > 80", "__import__('os')", "interlocks.high_level.when", "__import__"),
        ('["valve"]', '"valve"', "interlocks.high_level.outputs", "must be a list, in [ ]"),
        ('["valve"]', "[]", "interlocks.high_level.outputs", "must hold at least 1"),
        ("[10, 90]", "[10]", "outputs.valve.limits.1", "too short"),
        ('["valve"]', '["vlave"]', "interlocks.high_level.outputs", "did you mean 'valve'"),
    ],
)
def test_each_error_names_its_key_and_the_way_out(tmp_path, old, new, key, words):
    assert old in GOOD
    result = check(tmp_path, GOOD.replace(old, new, 1), "--json")
    errors = {error["key"]: error["message"] for error in json.loads(result.stdout)["errors"]}
    assert result.exit_code == 2
    assert words.lower() in errors[key].lower()


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("value = 60,5", "decimal point"),
        ("value = sixty", "in quotes"),
        ("value = 60s", "in quotes"),
        ("value = True", "lower case"),
        ("value = “60”", "plain quotes"),
        ("value =\u00a060", "unusual space"),
    ],
)
def test_a_line_that_is_not_toml_is_shown_with_its_cure(tmp_path, line, cure):
    said = check(tmp_path, GOOD.replace("value = 60", line).replace("\n", "\r\n")).stderr.splitlines()
    assert said[1].strip() == line.replace("\u00a0", r"\xa0")
    assert cure in said[2]


def test_a_number_out_of_range_is_told_the_range_and_the_keys_meaning(tmp_path):
    loop = '[blocks.loop]\nkind = "pid"\npv = "level"\nsetpoint = 1\naction = "direct"\ngain = -4'
    said = check(tmp_path, GOOD + loop).stderr
    assert "found -4; must be greater than 0. Output units per pv unit" in said and "`action`" in said


def test_errors_of_every_kind_come_together(tmp_path):
    text = (
        GOOD.replace("timeout", "timout")
        .replace("level > 80", "lvel > 80")
        .replace("safe = 7", 'safe = "off"')
    )
    stderr = check(
        tmp_path, text + '[blocks.m]\nkind = "onnx"\nmodel = "none.onnx"\ninputs = ["level"]'
    ).stderr
    for key in ("devices.rio.timout", "interlocks.high_level.when", "outputs.spare.safe", "blocks.m.model"):
        assert key in stderr


def test_a_loop_of_blocks_is_named(tmp_path):
    text = GOOD + '[blocks.a]\nkind = "formula"\nformula = "b"\n[blocks.b]\nkind = "formula"\nformula = "a"\n'
    assert "a -> b -> a" in check(tmp_path, text).stderr
    assert check(tmp_path, text.replace('formula = "a"', 'formula = "previous(a)"')).exit_code == 0


@pytest.mark.parametrize("secret", ['password = "hunter22"', 'url = "mqtt://me:hunter22@127.0.0.1"'])
def test_a_secret_in_the_file_is_refused_and_not_echoed(tmp_path, secret):
    result = check(tmp_path, f"{GOOD}[mqtt]\n{secret}\n")
    assert result.exit_code == 2
    assert "password_file" in result.stderr and "hunter22" not in result.stderr
    assert "hunter22" not in check(tmp_path, f"{GOOD}[mqtt]\n{secret[:-1]}\n").stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    assert check(tmp_path, f"# 液位 °C\n{GOOD}".replace("\n", "\r\n").encode(encoding)).exit_code == 0


@pytest.mark.parametrize("content", [b"", b"[a\n", b"\x00\xff\xfe\x01", b"a = " + b"[" * 5000, b"inputs = 3"])
def test_rubbish_gets_words_and_no_traceback(tmp_path, content):
    result = check(tmp_path, content)
    assert (result.exit_code, "c.toml" in result.stderr) == (2, True)


def test_the_schema_takes_a_shipped_config_and_refuses_a_typo():
    document = tomllib.loads(find_plant("sugar_pan").config_path().read_text())
    validator = jsonschema.Draft202012Validator(config_schema())
    validator.validate(document)
    next(iter(document["blocks"].values()))["gian"] = 1
    assert not validator.is_valid(document)


def test_a_bus_that_cannot_keep_its_inputs_fresh_fails_the_check(tmp_path):
    slow = '[devices.slow]\nurl = "modbus+rtu:///dev/ttyUSB9?baud=1200&format=8E1"\n'
    points = [f'[inputs.p{n}]\ndevice = "slow"\nregister = "input:{9 * n}"\n' for n in range(20)]
    result = check(tmp_path, GOOD + slow + "".join(points))
    assert (result.exit_code, "cannot be met" in result.stderr) == (2, True)
    result = check(tmp_path, GOOD + slow + 'poll = "10s"\n' + "".join(points))
    assert (result.exit_code, "load" in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("block", "bounds"),
    [
        ('kind = "pid"\npv = "remote"\nsetpoint = 31\ngain = 1\naction = "direct"', "setpoint_limits"),
        ('kind = "setting"\nvalue = 31', "limits"),
        ('kind = "sample"\nexpires = "1h"', "limits"),
    ],
)
def test_check_names_a_settable_value_that_has_no_bounds(tmp_path, block, bounds):
    text = f"{GOOD}\n[blocks.typed]\n{block}\n"
    assert "warning: typed" in check(tmp_path, text).stderr
    assert "typed" not in check(tmp_path, f"{text}{bounds} = [0, 50]\n").stderr
