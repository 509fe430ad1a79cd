"""The sizes above which a job is refused. Each is far above what real jobs need."""

MAX_PIXELS = 10**12
MAX_SIDE_PIXELS = 10**7
MAX_TILES = 250_000
MAX_TILE_SIZE = 16_384
MAX_FILES = 20_000
MAX_ARCHIVE_MEMBERS = 200_000
MAX_ZONES = 1_000_000
MAX_MEMBERS = 8_000_000
"""Zones times offsets. The stitcher packs a root's index into 23 bits."""
MAX_GRID_CELLS = 25_000_000
MAX_SUBSTRUCTURES = 2**32 - 1
MAX_STEPS = 10_000
MAX_JOB_BYTES = 1 << 20
MAX_JOB_NESTING = 20
MAX_JOB_VALUES = 100_000
