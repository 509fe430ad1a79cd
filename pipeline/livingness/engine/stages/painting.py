"""Painting regions one chunk at a time, so that the chunk stays in the CPU cache until it is encoded."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from livingness.jit.decorators import kernel
from livingness.method.regions import Regions, compute_offsets
from livingness.store.arrays import MAP_CHUNK_SIDE
from livingness.store.schema import INVALID_DEPTH
from livingness.tiles.grid import TileGrid, Window

SEGMENT_DTYPE = np.dtype([("offset", "u4"), ("label", "u4"), ("length", "u2"), ("depth", "u1")], align=True)
"""The part of a run that lies in one chunk. `offset` indexes the flattened chunk."""


class LabeledRegions(NamedTuple):
    """Regions of one tile, with the label and the level of each.

    Label 0 at level 0 marks valid pixels outside any substructure. At any other level it marks a dropped region.
    """

    regions: Regions
    labels: np.ndarray
    levels: np.ndarray
    tile_window: Window
    """The pixels that the tile owns, relative to the first chunk."""


def group_segments_by_chunk(groups: Iterable[LabeledRegions], chunks: TileGrid) -> list[list[np.ndarray]]:
    """Return, for each of `chunks`, one array of segments for each of `groups` that intersects it, in input order."""
    segments_by_chunk: list[list[np.ndarray]] = [[] for _ in range(chunks.tile_count)]
    for regions, labels, levels, tile_window in groups:
        clip = tile_window.intersect(Window(0, 0, chunks.height, chunks.width))
        assert clip
        split_runs = partial(
            _split_runs, *regions, labels, levels, tile_window, clip, chunks.column_count, chunks.tile_width
        )
        counts = np.zeros(chunks.tile_count, np.int64)
        split_runs(counts, np.empty(0, SEGMENT_DTYPE))
        offsets = compute_offsets(counts)
        segments = np.empty(offsets[-1], SEGMENT_DTYPE)
        split_runs(offsets[:-1].copy(), segments)
        for chunk in np.flatnonzero(counts):
            segments_by_chunk[chunk].append(segments[offsets[chunk] : offsets[chunk + 1]])
    return segments_by_chunk


def paint_chunk(segment_groups: list[np.ndarray], depth: np.ndarray, label: np.ndarray) -> bool:
    """Paint the segments into `depth` and `label`. Return whether any has a label; if not, `label` is undefined."""
    depth.fill(INVALID_DEPTH)
    if has_labels := any(segments[0]["label"] for segments in segment_groups):
        label.view(np.uint8).fill(0)
    for segments in segment_groups:
        _paint_segments(segments, depth.reshape(-1), label.reshape(-1))
    return has_labels


@kernel
def _split_runs(
    runs: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    levels: np.ndarray,
    tile_window: Window,
    clip: Window,
    chunk_column_count: int,
    chunk_width: int,
    cursors: np.ndarray,
    segments: np.ndarray,
) -> None:
    """`cursors[chunk]` is the index of the chunk's next segment. If `segments` is empty, only `cursors` advance."""
    for region in range(len(labels)):
        label, depth = labels[region], min(levels[region], INVALID_DEPTH - 1)
        if label == 0 and depth > 0:
            continue
        for index in range(np.uint64(offsets[region]), np.uint64(offsets[region + 1])):
            row, col = tile_window.top + runs[index].row, max(tile_window.left + runs[index].start, clip.left)
            stop = min(tile_window.left + runs[index].stop, clip.left + clip.width)
            while col < stop and clip.top <= row < clip.top + clip.height:
                chunk = np.uint64(row // MAP_CHUNK_SIDE * chunk_column_count + col // MAP_CHUNK_SIDE)
                start = col % MAP_CHUNK_SIDE
                length = min(stop - col, MAP_CHUNK_SIDE - start)
                if len(segments):
                    segment = segments[np.uint64(cursors[chunk])]
                    segment.offset, segment.length = row % MAP_CHUNK_SIDE * chunk_width + start, length
                    segment.label, segment.depth = label, depth
                cursors[chunk] += 1
                col += length


@kernel
def _paint_segments(segments: np.ndarray, depths: np.ndarray, labels: np.ndarray) -> None:
    """A later segment overwrites an earlier one. A segment with label 0 leaves `labels` unchanged."""
    for index in range(len(segments)):
        segment = segments[index]
        start, stop = np.uint64(segment.offset), np.uint64(segment.offset + segment.length)
        depth, label = segment.depth, segment.label
        for pixel in range(start, stop):
            depths[pixel] = depth
        for pixel in range(start, stop if label else start):
            labels[pixel] = label
