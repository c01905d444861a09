from contextlib import closing

import pytest

from tests.telemetry.broker import Cable, Listener


@pytest.fixture
def listener(mosquitto):
    with closing(Listener(mosquitto.port)) as made:
        yield made


@pytest.fixture
def cable(mosquitto):
    with closing(Cable(mosquitto.port)) as made:
        yield made
