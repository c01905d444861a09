"""The operator's web page. It is only an MQTT client, so it can never slow a loop."""
