"""Random access to bytes."""

from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from livingness.filesystem import ranges
from livingness.filesystem.ranges import ByteSource

DATA = bytes(range(251)) * 80
BYTE_RANGES = st.lists(st.tuples(st.integers(0, 15_000), st.integers(1, 5000)).map(lambda r: (r[0], r[0] + r[1])))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(BYTE_RANGES)
def test_buffering_returns_the_requested_bytes_for_any_access_pattern(byte_ranges):
    source, expected = (
        ByteSource(lambda start, stop: DATA[start:stop], len(DATA)),
        [DATA[start:stop] for start, stop in byte_ranges],
    )
    with patch.multiple(ranges, BLOCK_BYTES=1000, MIN_READAHEAD_BYTES=100, MAX_READAHEAD_BYTES=4000):
        for wrapper in (source.with_readahead(), source.with_block_cache()):
            assert [wrapper.read(*byte_range) for byte_range in byte_ranges] == expected
