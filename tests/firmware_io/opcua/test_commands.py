"""The commands, as a user types them."""

import json
import os
import subprocess
import sys
import tomllib
from functools import partial

import pytest
import tomli_w

from firmware_io import registry
from tests.firmware_io.opcua.peers import OTHER_URI, PASSWORD, URI, Server, files, node
from tests.helpers import edgectl, eventually, running

CONTROLLER = {"controller": {"name": f"opcua-{os.getpid()}", "cycle": "50ms"}}
LEVEL = {"level": {"device": "plc", "node": node("Tag7")}}


def write_config(folder, device, **tables):
    path = folder / "plant.toml"
    path.write_text(tomli_w.dumps(CONTROLLER | {"devices": {"plc": device}, "inputs": LEVEL} | tables))
    return path


def test_what_probe_prints_is_a_config_that_reads(server, tmp_path):
    own = ["--certificate-file", files() / "client.der", "--key-file", files() / "client.key"]
    result = edgectl("probe", server.url, "--timeout", "10s", *own)
    assert result.exit_code == 0, result.stderr
    assert "Plant/Tag7 = 7.5 (Float, writable)" in result.stdout and "no number: String (1)" in result.stdout
    (tmp_path / "c.toml").write_text(
        tomli_w.dumps(CONTROLLER) + result.stdout.replace("\nurl", '\ntimeout = "10s"\nurl')
    )
    tables = tomllib.loads(result.stdout)
    assert tables["devices"]["plc"]["server_fingerprint"] == server.device()["server_fingerprint"]
    values = json.loads(edgectl("read", tmp_path / "c.toml", "--json").stdout)["values"]
    assert values.keys() == tables["inputs"].keys() and None not in values.values()
    assert values["tag59"] == 59.5 and {values["plant_double"], values["plant_double_2"]} == {0, 66}
    if server.kind == "node-opcua":
        oven = tables["inputs"]["plant_oven_1"]
        assert (oven["unit"], oven["label"]) == ("°C", 'Top "zone" heat')


def test_probe_needs_no_certificate_where_the_server_allows_that_and_sends_no_password_unpinned(
    asyncua_server,
):
    words = "probe", asyncua_server.url, node("Tag7"), "--timeout", "10s"
    found = json.loads(edgectl(*words, "--json").stdout)
    assert [one["value"] for one in found["variables"]] == [7.5]
    assert found["server"]["security"] == ["encrypt", "sign", "none"]
    own = ["--certificate-file", files() / "client.der", "--key-file", files() / "client.key"]
    result = edgectl(*words, *own, "--username", "operator", "--password-file", files() / "password")
    assert result.exit_code == 1 and "--server-fingerprint" in result.stderr
    assert (
        "BadNodeIdUnknown" in edgectl("probe", asyncua_server.url, node("Nothing"), "--timeout", "10s").stderr
    )


@pytest.mark.parametrize(("policy", "security"), [("NoSecurity", "none"), ("_Sign", "sign")])
def test_the_manuals_probe_browses_a_server_that_cannot_encrypt_but_sends_it_no_password(policy, security):
    server = Server("asyncua", only=policy)
    words = "probe", server.url, node("Tag7"), "--timeout", "10s"
    own = ["--certificate-file", files() / "client.der", "--key-file", files() / "client.key"]
    login = ["--username", "operator", "--password-file", files() / "password"]
    pin = ["--server-fingerprint", server.device()["server_fingerprint"]]
    with server.process:
        found = edgectl(*words, *own)
        refused = [edgectl(*words, *own, *more) for more in (login + pin, pin, ["--security", "encrypt"])]
        server.process.kill()
    assert found.exit_code == 0, found.stderr
    tables = tomllib.loads(found.stdout)
    assert tables["devices"]["plc"]["security"] == security and "tag7" in tables["inputs"]
    assert ("certificate_file" in tables["devices"]["plc"]) == (security != "none")
    assert all('does not offer security = "encrypt"' in one.stderr for one in refused)


def test_a_new_certificate_works_and_is_never_overwritten(asyncua_server, tmp_path):
    keys = tomllib.loads(edgectl("certificate", tmp_path).stdout.partition("\n\n")[2])
    assert (tmp_path / "edgectl.key").stat().st_mode & 0o077 == 0
    assert edgectl("read", write_config(tmp_path, asyncua_server.device(**keys))).exit_code == 0
    assert "exists already" in edgectl("certificate", tmp_path).stderr


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, 'server_fingerprint: is required unless security = "none"'),
        ({"server_fingerprint": "ab" * 20}, "64 hex digits"),
        ({"url": "opc.tcp://user:secret@127.0.0.1"}, "must not hold a user or password"),
        ({"url": "opc.tcp://127.0.0.1:0"}, "a port from 1 to 65535"),
        ({"security": "none", "server_fingerprint": "AB:" * 31 + "AB"}, "protects nothing"),
        ({"security": "none", "heartbeat": "holding:1"}, "must be a node id"),
        ({"security": "none", "unit_id": 3}, "applies only to a Modbus device"),
        ({"security": "none", "username": "a", "password_file": "absent"}, "password_file: cannot read"),
        ({"certificate_file": "client.pem", "key_file": "stranger.key"}, "is not the key of"),
        ({"certificate_file": "client.key", "key_file": "client.key"}, "is not a certificate"),
        ({"certificate_file": "client.der", "key_file": "client.der"}, "is not an unencrypted RSA key"),
    ],
)
def test_check_names_what_is_wrong(tmp_path, keys, words):
    keys = {key: str(files() / value) if key.endswith("_file") else value for key, value in keys.items()}
    result = edgectl("check", write_config(tmp_path, {"url": "opc.tcp://127.0.0.1:1"} | keys))
    assert result.exit_code == 2 and words in result.stderr and "secret" not in result.stderr


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        ("Int16", {"scale": 0.001}, "as Int16 it holds only -32.768 to 32.767, not 100"),
        ("UInt16", {"safe": -1}, "as UInt16 it holds only 0 to 65535, not -1"),
        ("Boolean", {"limits": [0, 1]}, "set boolean = true"),
    ],
)
def test_read_finds_an_output_that_its_node_cannot_hold(asyncua_server, tmp_path, name, keys, words):
    valve = {"device": "plc", "node": node(name), "source": "level", "limits": [0, 100], "safe": 0} | keys
    result = edgectl("read", write_config(tmp_path, asyncua_server.device("none"), outputs={"valve": valve}))
    assert result.exit_code == 1 and words in result.stdout + result.stderr


def test_a_new_process_moves_no_other_namespace_s_node_after_an_index_has_moved(asyncua_server, tmp_path):
    server = asyncua_server
    found = json.loads(edgectl("probe", server.url, "ns=2;s=Int16", "--json", "--timeout", "10s").stdout)
    own, other = (URI, OTHER_URI) if URI in found["variables"][0]["node"] else (OTHER_URI, URI)
    valve = {"device": "plc", "node": "ns=2;s=Int16", "source": "level", "limits": [0, 100], "safe": 3}
    outputs = {"valve": valve | {"start": "auto", "fault_delay": "1min"}}
    config = write_config(tmp_path, server.device("none"), outputs=outputs)
    daemon = partial(running, sys.executable, "-m", "edgectl", "run", config, stderr=subprocess.DEVNULL)
    with daemon():
        eventually(lambda: server.order("get", own, "Int16") == 8)
        eventually(lambda: own in (tmp_path / "plant.state/state.json").read_text())
    server.order("restart")
    untouched, words = server.order("get", other, "Int16"), f"namespace 2 is no longer {own}"
    result = edgectl("safe", config)
    assert result.exit_code == 1 and words in result.output
    with daemon():
        eventually(lambda: words in edgectl("status", config, "--json").stdout)
    assert server.order("get", other, "Int16") == untouched


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda name: None)
    registry._installed_driver.cache_clear()
    assert ".[opcua]" in edgectl("check", write_config(tmp_path, {"url": "opc.tcp://127.0.0.1:1"})).stderr


def test_safe_reaches_the_valve_of_a_killed_daemon_and_no_secret_is_stored(asyncua_server, tmp_path):
    for name in ("client.der", "client.key", "password"):
        (tmp_path / name).write_bytes((files() / name).read_bytes())
    login = {"certificate_file": "client.der", "key_file": "client.key", "password_file": "password"}
    valve = {"device": "plc", "node": node("Int16"), "source": "level", "limits": [0, 100], "safe": 3}
    device = asyncua_server.device(username="operator", **login)
    config = write_config(
        tmp_path, device, outputs={"valve": valve | {"start": "auto", "fault_delay": "1min"}}
    )
    with running(
        sys.executable, "-m", "edgectl", "run", config.name, cwd=tmp_path, stderr=subprocess.DEVNULL
    ):
        eventually(lambda: asyncua_server.get("Int16") == 8)
    config.write_text("broken")
    assert edgectl("safe", config).stdout == "wrote    valve = 3\n" and asyncua_server.get("Int16") == 3
    stored = b"".join(path.read_bytes() for path in (tmp_path / "plant.state").iterdir() if path.is_file())
    assert PASSWORD.encode() not in stored and b"PRIVATE KEY" not in stored
