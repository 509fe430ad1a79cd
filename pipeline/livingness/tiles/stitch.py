"""Stitching: pieces that share an overlap pixel form one region. Regions are merged one level at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from livingness.method.components import label_graph_components
from livingness.method.exact_sum import compute_thresholds, to_float_sums
from livingness.method.ht_index import MIN_DECOMPOSABLE_HIERARCHY, compute_ht_indices
from livingness.method.recursion import NODE_DTYPE, MethodOptions
from livingness.method.regions import compute_offsets, concatenate_records
from livingness.method.scores import MAX_SMALL_AREA
from livingness.tiles.seams import NO_PIXEL, PIXEL_INDEX_BITS, SplitReport


@dataclass
class OpenLevel:
    """The open regions at one level: the roots, or the substructures that reach a seam. Arrays are by region."""

    roots: np.ndarray
    parents: np.ndarray
    """Regions of the previous level, or -1 for a root."""
    areas: np.ndarray
    light_sums: np.ndarray
    thresholds: np.ndarray
    piece_regions: dict[int, np.ndarray]
    """By tile, the region of each piece, or -1 if the piece was dropped."""
    has_first_pixel: dict[int, np.ndarray]
    """By tile, whether each piece holds its region's first pixel."""


class LevelResult(NamedTuple):
    """The result of splitting the regions of an `OpenLevel`. The first five arrays are by region."""

    child_counts: np.ndarray
    small_child_counts: np.ndarray
    hierarchies: np.ndarray
    first_head_counts: np.ndarray
    figure_areas: np.ndarray
    closed_nodes: np.ndarray
    """The decomposable closed descendants, as `NODE_DTYPE` records whose `parent` is the open region."""


class SplitRequest(NamedTuple):
    """The pieces of one tile to split, and the threshold of each."""

    piece_indices: np.ndarray
    thresholds: np.ndarray
    raster_piece_count: int
    """The selected pieces below this index belong to the whole raster, and the others to zones."""


class LevelTables(NamedTuple):
    """The level tables of all roots. Each array has the shape (root, level), and column 0 is level 1."""

    S: np.ndarray
    D: np.ndarray
    LR: np.ndarray
    small_LR: np.ndarray
    """The part of `LR` that comes from small substructures."""


def sum_by_group(groups: np.ndarray, group_count: int, values: np.ndarray) -> np.ndarray:
    """Return the sum of the rows of `values` in each group, where row `i` is in group `groups[i]`.

    Integers are summed exactly, which a weighted `np.bincount` would not do.
    """
    totals = np.zeros((group_count, *values.shape[1:]), np.result_type(values, np.int64))
    for column in np.ndindex(values.shape[1:]):  # `np.add.at` is fast only for one dimension and one dtype.
        np.add.at(totals[:, *column], groups, values[:, *column].astype(totals.dtype, copy=False))
    return totals


class Stitcher:
    """The driver's state of the recursion: totals of the open regions, and no pixels.

    Alternate `get_split_requests` and `merge_reports` until `is_done`. Then `results[k]` describes the split of
    `levels[k]`, and the last level has no region.

    Parameters
    ----------
    dtype
        The type of the raster's values.
    root_areas, root_digits
        The pixel count and the exact sum of each root.
    tile_roots
        By tile, the root of each of its pieces at level 0.
    root_threshold
        A value of `dtype` that replaces the mean of every root.
    """

    def __init__(
        self,
        options: MethodOptions,
        dtype: np.dtype,
        root_areas: np.ndarray,
        root_digits: np.ndarray,
        tile_roots: dict[int, np.ndarray],
        root_threshold: np.generic | None = None,
    ) -> None:
        self.options, self._dtype = options, dtype
        self.levels: list[OpenLevel] = []
        self.results: list[LevelResult] = []
        self._append_level(
            roots=np.arange(len(root_areas)),
            parents=np.full(len(root_areas), -1),
            areas=root_areas,
            digits=root_digits,
            piece_regions={tile: np.where(root_areas[roots] > 0, roots, -1) for tile, roots in tile_roots.items()},
            has_first_pixel={tile: np.zeros(len(roots), np.bool_) for tile, roots in tile_roots.items()},
        )
        if root_threshold is not None:
            self.levels[0].thresholds[:] = root_threshold

    @property
    def is_done(self) -> bool:
        return len(self.results) == len(self.levels)

    def get_split_requests(self) -> dict[int, SplitRequest]:
        """Return a request for each tile that has a piece of a region at the deepest level."""
        level, requests = self.levels[-1], {}
        for tile, regions in level.piece_regions.items():
            if len(piece_indices := np.flatnonzero(regions >= 0)):
                selected_regions = regions[piece_indices]
                raster_piece_count = int(piece_indices[level.roots[selected_regions] == 0].max(initial=-1)) + 1
                requests[tile] = SplitRequest(piece_indices, level.thresholds[selected_regions], raster_piece_count)
        return requests

    def merge_reports(self, reports_by_tile: dict[int, SplitReport]) -> None:
        """Append the deepest level's result and, unless there was nothing to split, the next level."""
        level, tiles = self.levels[-1], sorted(reports_by_tile)
        if not tiles:
            zeros = np.zeros(len(level.areas), np.int64)
            self.results.append(LevelResult(zeros, zeros, zeros + 1, zeros, zeros, np.empty(0, NODE_DTYPE)))
            return
        reports = [reports_by_tile[tile] for tile in tiles]
        piece_offsets = compute_offsets(np.array([len(report.parents) for report in reports]))
        piece_parents = np.concatenate([level.piece_regions[tile][reports_by_tile[tile].parents] for tile in tiles])
        piece_children = _merge_pieces(reports, piece_offsets, level.roots[piece_parents])
        child_count = int(piece_children.max(initial=-1)) + 1
        parents = np.empty(child_count, np.int64)
        parents[piece_children] = piece_parents
        areas = sum_by_group(piece_children, child_count, np.concatenate([report.areas for report in reports]))
        result = self._compute_result(reports, [level.piece_regions[tile] for tile in tiles], parents, areas)
        self.results.append(result)

        digits = sum_by_group(piece_children, child_count, np.concatenate([report.digits for report in reports]))
        piece_first_pixels = np.concatenate([report.first_pixels for report in reports])
        first_pixels = np.full(child_count, NO_PIXEL)
        np.minimum.at(first_pixels, piece_children, piece_first_pixels)
        is_retained = result.hierarchies[parents] >= MIN_DECOMPOSABLE_HIERARCHY

        def split_by_tile(piece_values: np.ndarray) -> dict[int, np.ndarray]:
            return dict(zip(tiles, np.split(piece_values, piece_offsets[1:-1]), strict=True))

        self._append_level(
            roots=level.roots[parents[is_retained]],
            parents=parents[is_retained],
            areas=areas[is_retained],
            digits=digits[is_retained],
            piece_regions=split_by_tile(np.where(is_retained, np.cumsum(is_retained) - 1, -1)[piece_children]),
            has_first_pixel=split_by_tile(piece_first_pixels == first_pixels[piece_children]),
        )

    def compute_level_offsets(self) -> np.ndarray:
        """Number the open regions level by level, and return each level's first number, followed by the total."""
        return compute_offsets(np.array([len(level.roots) for level in self.levels]))

    def compute_level_tables(self) -> LevelTables:
        """Return the level tables. The stitcher must be done."""
        parts = []
        for depth, (level, result) in enumerate(zip(self.levels, self.results, strict=True)):
            regions, nodes = np.flatnonzero(result.hierarchies >= MIN_DECOMPOSABLE_HIERARCHY), result.closed_nodes
            open_columns = (result.child_counts, result.small_child_counts, result.hierarchies)
            closed_columns = (nodes[name] for name in ("depth", "children", "small_children", "hierarchy"))
            depths = np.full(len(regions), depth)
            parts.append((level.roots[regions], depths, *(column[regions] for column in open_columns)))
            parts.append((level.roots[nodes["parent"]], *closed_columns))
        roots, depths, child_counts, small_counts, hierarchies = map(np.concatenate, zip(*parts, strict=True))
        root_count, level_count = len(self.levels[0].roots), int(depths.max(initial=-1)) + 1

        def tabulate(values: np.ndarray) -> np.ndarray:
            totals = sum_by_group(roots * level_count + depths, root_count * level_count, values)
            return totals.reshape(root_count, level_count)

        return LevelTables(
            S=tabulate(child_counts),
            D=tabulate(np.ones_like(child_counts)),
            LR=tabulate(child_counts * hierarchies),
            small_LR=tabulate(small_counts * hierarchies),
        )

    def _append_level(
        self,
        roots: np.ndarray,
        parents: np.ndarray,
        areas: np.ndarray,
        digits: np.ndarray,
        piece_regions: dict[int, np.ndarray],
        has_first_pixel: dict[int, np.ndarray],
    ) -> None:
        light_sums = to_float_sums(digits, self._dtype)
        thresholds = compute_thresholds(digits, np.maximum(areas, 1), self._dtype)
        self.levels.append(OpenLevel(roots, parents, areas, light_sums, thresholds, piece_regions, has_first_pixel))

    def _compute_result(
        self,
        reports: list[SplitReport],
        piece_regions: list[np.ndarray],
        open_parents: np.ndarray,
        open_areas: np.ndarray,
    ) -> LevelResult:
        """Combine the open children with the closed ones in `reports`. `piece_regions` has an array for each report."""
        region_count, options = len(self.levels[-1].areas), self.options
        pairs = list(zip(reports, piece_regions, strict=True))
        parents = np.concatenate(
            [open_parents, *(regions[report.closed_children.parents] for report, regions in pairs)]
        )
        areas = np.concatenate([open_areas, *(report.closed_children.areas for report in reports)])
        counts = np.concatenate([np.ones_like(open_areas), *(report.closed_children.counts for report in reports)])
        order, offsets = np.argsort(parents), compute_offsets(np.bincount(parents, minlength=region_count))
        hierarchies, first_head_counts = compute_ht_indices(
            areas[order], counts[order], offsets, options.uses_sqrt_area, options.checks_each_break
        )
        nodes = concatenate_records([report.closed_nodes for report in reports])
        nodes["parent"] = np.concatenate([regions[report.closed_nodes["piece"]] for report, regions in pairs])
        nodes["depth"] += len(self.results)
        return LevelResult(
            child_counts=sum_by_group(parents, region_count, counts),
            small_child_counts=sum_by_group(parents, region_count, counts * (areas <= MAX_SMALL_AREA)),
            hierarchies=hierarchies,
            first_head_counts=first_head_counts,
            figure_areas=sum_by_group(parents, region_count, counts * areas),
            closed_nodes=nodes[hierarchies[nodes["parent"]] >= MIN_DECOMPOSABLE_HIERARCHY],
        )


def _merge_pieces(reports: list[SplitReport], piece_offsets: np.ndarray, piece_roots: np.ndarray) -> np.ndarray:
    """Return the open child that each piece is part of. Roots may overlap, so only pieces of the same root merge."""
    pieces = np.concatenate([report.contacts.pieces + piece_offsets[index] for index, report in enumerate(reports)])
    keys = np.concatenate([report.contacts.pixels for report in reports]) | piece_roots[pieces] << PIXEL_INDEX_BITS
    order = np.argsort(keys)
    pieces, equals_next = pieces[order], np.diff(keys[order]) == 0
    return label_graph_components(len(piece_roots), pieces[:-1][equals_next], pieces[1:][equals_next])
