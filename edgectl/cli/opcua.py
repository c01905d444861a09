"""`edgectl probe` for an OPC UA server. What it prints can be pasted into a config."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import click
import tomli_w

from edgectl.cli.options import print_json
from edgectl.config.load import name_problem
from edgectl.config.problems import ConfigError
from edgectl.errors import EdgectlError, InputError
from firmware_io.opcua.browsing import OBJECTS, Variable, browse, describe_endpoints
from firmware_io.opcua.session import discover, open_session, why_not_opened
from firmware_io.opcua.settings import Node, OpcUaSettings, parse_node

DEVICE = "plc"
MOST_VARIABLES = 5000
LONGEST_NAME = 100


def probe(settings: OpcUaSettings, node: str | None, as_json: bool) -> None:
    try:
        start = parse_node(node) if node else OBJECTS
    except ValueError as error:
        raise InputError(f"the node is {node!r}, but {error}") from None
    if problems := list(settings.file_problems()):
        raise ConfigError(problems)
    try:
        server = describe_endpoints(discover(settings))
    except Exception as error:  # asyncua's decoders raise many types.
        raise EdgectlError(why_not_opened(settings, error)) from None
    settings = _as_offered(settings, server["security"])
    if not as_json:
        click.echo("\n".join(_server_lines(settings, server)))
    try:
        variables, is_all = _variables(_for_browsing(settings, server), start)
    except EdgectlError:
        if as_json:
            print_json({"server": server})
        raise
    if as_json:
        print_json({"server": server, "variables": variables, "complete": is_all})
    else:
        click.echo("\n".join(_input_lines(variables)))
    if not is_all:
        click.echo("There are more. Name a node after the URL to see those below it.", err=True)
    elif not variables:
        click.echo(f"There are no variables below {start}.", err=True)


def _variables(settings: OpcUaSettings, start: Node) -> tuple[list[Variable], bool]:
    try:
        with closing(open_session(settings)) as session:
            return browse(session, start, MOST_VARIABLES)
    except Exception as error:
        raise EdgectlError(
            why_not_opened(settings, error).replace("no session with", "cannot browse")
        ) from None


def _as_offered(settings: OpcUaSettings, offered: list[str]) -> OpcUaSettings:
    """A certificate alone asks for the server's best security. A password or a pin never gets less."""
    given = settings.model_fields_set
    if not (settings.certificate_file and offered) or given & {"security", "server_fingerprint", "username"}:
        return settings
    if offered[0] == "none":
        kept = given - {"certificate_file", "key_file"}
        settings = settings.model_construct(**{key: getattr(settings, key) for key in kept})
    return settings if offered[0] == "encrypt" else settings.model_copy(update={"security": offered[0]})


def _for_browsing(settings: OpcUaSettings, server: dict[str, Any]) -> OpcUaSettings:
    """A probe that sends no password and writes nothing can do without a pin, and without security."""
    given = settings.model_fields_set
    if not given & {"security", "certificate_file", "key_file", "server_fingerprint", "username"}:
        if "none" in server["anonymous"]:
            return settings.model_copy(update={"security": "none"})
        if server["security"] == ["none"]:
            raise EdgectlError("to browse it, give --security none, --username and --password-file")
    if settings.security != "none" and not settings.certificate_file:
        raise EdgectlError(
            "to browse it, run `edgectl certificate`, and give --certificate-file and --key-file"
        )
    if settings.security != "none" and not settings.server_fingerprint and server["certificate"]:
        if settings.username:
            raise EdgectlError(
                "before a password is sent, check the fingerprint and give --server-fingerprint"
            )
        settings = settings.model_copy(update={"server_fingerprint": server["certificate"]["sha256"]})
    if problems := list(settings.problems()) if server["certificate"] or settings.security == "none" else []:
        raise ConfigError(problems)
    return settings


def _server_lines(settings: OpcUaSettings, server: dict[str, Any]) -> Iterator[str]:
    offered, certificate = server["security"], server["certificate"]
    yield f"# {server['name'] or 'The server'} offers security: {', '.join(offered) or 'deprecated only'}"
    table = settings.model_dump(
        mode="json", by_alias=True, exclude_unset=True, exclude={"timeout_s", "retries"}
    )
    if offered and offered[0] != "encrypt":
        table.setdefault("security", offered[0])
    if certificate:
        yield f"# Its certificate: {certificate['subject']}, valid until {certificate['expires']}"
        yield f"# Compare the fingerprint below, or the SHA-1 thumbprint {certificate['sha1']}, with its own."
    if certificate and table.get("security") != "none":
        files = {"certificate_file": "edgectl.der", "key_file": "edgectl.key"}
        table |= {"server_fingerprint": certificate["sha256"]} | {
            key: table.get(key, files[key]) for key in files
        }
    yield tomli_w.dumps({"devices": {DEVICE: table}}).rstrip()


def _input_lines(variables: list[Variable]) -> Iterator[str]:
    numbers = [one for one in variables if one.is_number]
    for name, one in zip(_names([one.path for one in numbers]), numbers, strict=True):
        value = (
            one.status if one.status != "Good" else "no number" if one.value is None else f"{one.value:.7g}"
        )
        kind = one.type + (f", {one.elements} elements" if one.elements is not None else "")
        yield f"\n# {'/'.join(one.path)} = {value} ({kind}{', writable' * one.is_writable})"
        table: dict[str, Any] = {"device": DEVICE, "node": one.node}
        table |= {"element": 0} if one.elements is not None else {}
        table |= {key: text for key, text in (("unit", one.unit), ("label", one.label)) if text}
        yield tomli_w.dumps({"inputs": {name: table}}).rstrip()
    if others := Counter(one.type for one in variables if not one.is_number):
        yield "\n# Left out, as they hold no number: " + ", ".join(
            f"{kind} ({n})" for kind, n in others.items()
        )


def _names(paths: list[list[str]]) -> Iterator[str]:
    """Each variable's own name, with its folder's where that is needed to tell it from another."""
    counts = Counter(_name(path[-1:]) for path in paths)
    taken: set[str] = set()
    numbers: Counter[str] = Counter()
    for path in paths:
        name = stem = _name(path[-1:] if counts[_name(path[-1:])] == 1 else path[-2:])
        while name in taken:
            numbers[stem] += 1
            name = f"{stem}_{numbers[stem] + 1}"
        taken.add(name)
        yield name


def _name(words: list[str]) -> str:
    text = unicodedata.normalize("NFKC", "_".join(words))
    name = re.sub("_+", "_", "".join(one if f"_{one}".isidentifier() else "_" for one in text))
    name = name.strip("_").lower()[:LONGEST_NAME]
    return f"tag_{name}" if name_problem("inputs", name) or keyword.iskeyword(name) else name
