import pytest

from livingness.filesystem import retry


@pytest.fixture(autouse=True)
def disable_retry_delays(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_DELAYS_SECONDS", (0, 0, 0))
