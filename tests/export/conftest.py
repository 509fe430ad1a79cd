import pytest

import livingness


@pytest.fixture(scope="session")
def result(korea):
    return livingness.open(korea)
