from contextlib import closing

import pytest

from tests.runtime.station import Station


@pytest.fixture
def station(tmp_path):
    with closing(Station(tmp_path)) as made:
        yield made
