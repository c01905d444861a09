import json

import click

TOPICS = ("status", "meta", "telemetry", "history", "events", "command", "reply")


@click.command("schema")
@click.argument("name", type=click.Choice(["config", *TOPICS]))
def command(name: str) -> None:
    """Print the JSON Schema of the config, or of an MQTT topic's payload."""
    from edgectl.config.schema import config_schema
    from edgectl.telemetry.payloads import BY_TOPIC

    schema = config_schema() if name == "config" else BY_TOPIC[name].model_json_schema()
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    click.echo(json.dumps(dialect | schema, indent=2, ensure_ascii=False))
