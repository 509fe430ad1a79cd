"""Retries with fixed delays."""

from unittest.mock import Mock

import pytest

from livingness.filesystem.retry import call_with_delays


@pytest.mark.parametrize(("error_type", "expected_call_count"), [(TimeoutError, 3), (ValueError, 1)])
def test_only_listed_errors_are_retried_once_for_each_delay(error_type, expected_call_count):
    action = Mock(side_effect=error_type)
    with pytest.raises(error_type):
        call_with_delays(action, (TimeoutError,), (0, 0))
    assert action.call_count == expected_call_count


def test_last_delay_repeats_until_the_action_succeeds():
    action = Mock(side_effect=[TimeoutError] * 5 + ["result"])
    assert call_with_delays(action, (TimeoutError,), (0,), repeat_last=True) == "result"
