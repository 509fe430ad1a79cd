"""Pixel stage: write the maps of the group `pixels`, in blocks of whole chunks so that each chunk has one writer."""

from collections.abc import Container, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from livingness.engine.context import Continuation, TaskContext, TaskResult
from livingness.engine.stage_runner import StageRunner
from livingness.engine.stages.compositing import read_valid_counts
from livingness.engine.stages.gather import load_gather_payload
from livingness.engine.stages.numbering import IdResolver
from livingness.engine.stages.painting import LabeledRegions, group_segments_by_chunk, paint_chunk
from livingness.engine.stages.split import OpenPieces, load_split_payloads
from livingness.engine.stages.survey import SurveyResult, ValidPixels, load_survey_payload
from livingness.engine.stages.written_chunks import WrittenChunks, are_chunks_intact, write_chunks
from livingness.filesystem.directory import FileContent
from livingness.method.forest import Forest
from livingness.method.regions import Regions
from livingness.store.arrays import MAP_CHUNK_SIDE
from livingness.store.checksums import ChunkRecords
from livingness.store.schema import create_pixel_arrays
from livingness.store.writer import encode_chunk_file
from livingness.tiles.grid import TileGrid, Window

STAGE_NAME = "paint"
MAX_BLOCK_CHUNKS = 4
"""The maximum side of a block, in chunks."""


class PixelBlockArguments(NamedTuple):
    window: Window
    gathered_tiles: list[int]
    """The tiles that intersect `window` and have a gather checkpoint."""


def create_block_grid(grid: TileGrid) -> TileGrid:
    """Return the blocks for the tiles of `grid`: the tile size, rounded up to whole chunks and capped."""
    side = MAP_CHUNK_SIDE * min(MAX_BLOCK_CHUNKS, -(-grid.tile_width // MAP_CHUNK_SIDE))
    return TileGrid.from_tile_size((grid.height, grid.width), side)


def run_write_pixels(runner: StageRunner, survey: SurveyResult, gathered_tiles: Container[int]) -> ChunkRecords:
    """Write the pixel arrays, and return the records of their chunks."""
    grid = runner.context.grid
    blocks = create_block_grid(grid)
    windows = [blocks.get_owned_window(block) for block in range(blocks.tile_count)]
    arguments = {
        block: PixelBlockArguments(window, [tile for tile in grid.find_tiles(window) if tile in gathered_tiles])
        for block, window in enumerate(windows)
    }
    summaries = runner.run(
        "Writing pixels",
        STAGE_NAME,
        write_pixel_block,
        WrittenChunks,
        arguments,
        grid=blocks,
        get_cost=lambda block: sum(map(survey.get_cost, grid.find_tiles(windows[block]))),
        is_reusable=partial(are_chunks_intact, runner.context),
    )
    return {name: record for chunks in summaries.values() for name, record in chunks.to_chunk_records().items()}


def write_pixel_block(context: TaskContext, arguments: PixelBlockArguments) -> Continuation[WrittenChunks]:
    files = list(_iter_chunk_files(context, arguments))
    return lambda: TaskResult(write_chunks(context, files))


def _iter_chunk_files(context: TaskContext, arguments: PixelBlockArguments) -> Iterator[FileContent]:
    window, specs = arguments.window, create_pixel_arrays(context.raster.georef.shape, has_counts=True)
    chunk_shape = specs["depth"].chunk_shape
    chunks = TileGrid(window.height, window.width, *chunk_shape)
    depth, label = np.empty(chunk_shape, np.uint8), np.empty(chunk_shape, np.uint32)
    for chunk, segment_groups in enumerate(group_segments_by_chunk(_iter_labeled_regions(context, arguments), chunks)):
        row, col = chunks.get_position(chunk)
        index = (window.top // MAP_CHUNK_SIDE + row, window.left // MAP_CHUNK_SIDE + col)
        if context.raster.composite:
            counts = read_valid_counts(context, chunks.get_owned_window(chunk).translate(window.top, window.left))
            yield encode_chunk_file("pixels/valid_count", specs["valid_count"], index, counts)
        if not segment_groups:  # An omitted chunk reads as the fill value.
            continue
        has_labels = paint_chunk(segment_groups, depth, label)
        yield encode_chunk_file("pixels/depth", specs["depth"], index, depth)
        if has_labels:
            yield encode_chunk_file("pixels/label", specs["label"], index, label)


def _iter_labeled_regions(context: TaskContext, arguments: PixelBlockArguments) -> Iterator[LabeledRegions]:
    """Yield each tile's valid pixels, open pieces and forest, in that order, so that a child overwrites its parent."""
    resolver = IdResolver(context)
    for tile in context.grid.find_tiles(arguments.window):
        tile_window = context.grid.get_owned_window(tile).relative_to(arguments.window)
        valid_region = Regions.from_runs(load_survey_payload(context, tile, ValidPixels).valid_runs)
        yield LabeledRegions(valid_region, np.zeros(1, np.uint32), np.zeros(1, np.uint16), tile_window)
        if tile not in arguments.gathered_tiles:
            continue
        piece_references, blocks = load_gather_payload(context, tile)
        for level, (pieces,) in enumerate(load_split_payloads(context, tile, len(piece_references), OpenPieces)):
            labels = resolver.resolve_references(tile, piece_references[level])
            yield LabeledRegions(pieces, labels, np.full(pieces.region_count, level + 1, np.uint16), tile_window)
        forest = Forest.concatenate(blocks)
        labels = resolver.resolve_range(tile, 0, len(forest.entries))
        yield LabeledRegions(forest.regions, labels, forest.entries["level"].copy(), tile_window)
