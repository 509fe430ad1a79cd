"""Every flag, job key, JSON key, Python name and stored array of release 0.3.1 is still there, with its values."""

import json
from pathlib import Path

import pytest

from tests.project.interface import describe_interface


@pytest.mark.slow
def test_released_interface_is_unchanged(tmp_path):
    released = json.loads(Path(__file__).with_name("released_interface.json").read_text())
    current = describe_interface(tmp_path)
    assert {subject: sorted({*names} - {*current[subject]}) for subject, names in released.items()} == {
        subject: [] for subject in current
    }
