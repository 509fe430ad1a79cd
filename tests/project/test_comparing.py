"""The table in docs/comparing.md."""

import pytest

from benchmarks import sensitivity
from tests.support.helpers import get_test_data_path


@pytest.mark.slow
def test_the_table_is_what_the_script_measures():
    get_test_data_path("night")
    assert sensitivity.measure_table() in sensitivity.PAGE_PATH.read_text(encoding="utf-8")
