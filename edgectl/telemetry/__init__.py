"""Publishing over MQTT, and taking commands from it."""
