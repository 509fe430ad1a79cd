"""Opening a composite: its files and dates, each with its own mask."""

import glob
from collections import defaultdict
from dataclasses import replace

from livingness.errors import InputError, format_list, redact_url
from livingness.geo.georeference import Georeference
from livingness.job.memory_objects import MemoryObject
from livingness.job.model import Input, Mask
from livingness.sources.band import Band
from livingness.sources.composite import Composite, Observation
from livingness.sources.mask_pairing import pair_mask_names
from livingness.sources.masks import RasterMask
from livingness.sources.mosaic import Mosaic
from livingness.sources.products import create_mask_selector, create_selector
from livingness.sources.source_bands import expand_sources, open_source, open_sources
from livingness.tiles.grid import Window

MAX_OBSERVATIONS_PER_PIXEL = 10_000
_DAY_LENGTH = len("YYYY-MM-DD")

type SourceBands = list[tuple[str, list[Band]]]
"""Each URL or array with its bands."""


def select_dates(sources: SourceBands, options: Input) -> SourceBands:
    """Return `sources` with only the dates that `options.time` matches. Raises `InputError` if there is none."""
    selector = create_selector(options)
    selected = [
        (source, matches)
        for source, bands in sources
        if (matches := [band for band in bands if selector.includes_date(band.date or "")])
    ]
    if not selected:
        dates = [band.date for band in open_source(sources[0][0], replace(selector, time=None))]
        raise InputError(
            f"input.time: no date is in {options.time}. Those of {sources[0][1][0].name} are {format_list(dates, 3)}, "
            f"to {dates[-1]}. Give a year, month or day, as in {str(dates[0])[:4]}."
        )
    return selected


def create_composite(sources: SourceBands, mosaic: Mosaic, options: Input) -> Composite:
    """Return the composite of the bands of `mosaic`, which is cropped already. They are from `sources`.

    Raises
    ------
    InputError
        If a date has no mask of its own, or if no pixel can have `min_count` observations.
    """
    assert options.composite
    windows = {id(band): window for band, window in zip(mosaic.bands, mosaic.windows, strict=True)}
    masks = _open_masks(sources, windows, mosaic.georef, options, options.mask) if options.mask else {}
    observations = [Observation(band, windows[id(band)], masks.get(id(band))) for band in mosaic.bands]
    if all(band.date for band in mosaic.bands):  # The dates of one time axis stay together, as they share chunks.
        first_dates = {band.name: str(band.date) for band in reversed(mosaic.bands)}
        observations.sort(key=lambda observation: first_dates[observation.band.name])
    statistic, min_count = options.composite.statistic, options.composite.min_count
    composite = Composite(tuple(observations), Window(0, 0, *mosaic.georef.shape), statistic == "median", min_count)
    if composite.layer_count > MAX_OBSERVATIONS_PER_PIXEL:
        raise InputError(
            f"input.composite: {composite.layer_count:,} images overlap, and the limit is "
            f"{MAX_OBSERVATIONS_PER_PIXEL:,}. Select fewer files or dates."
        )
    if composite.layer_count < min_count:
        raise InputError(
            f"input.composite.min_count is {min_count}, but no pixel is in more than {composite.layer_count} of the "
            "selected files and dates. Lower it, or select more."
        )
    return composite


def _open_masks(
    sources: SourceBands, windows: dict[int, Window], georef: Georeference, options: Input, rule: Mask
) -> dict[int, RasterMask]:
    """Return the mask of each band that is in `windows`. Both are keyed by the band's `id`."""
    if sum(isinstance(each, MemoryObject) for each in rule.path or ()) > 1:
        raise InputError(
            "input.mask: arrays have no names by which to pair them. Concatenate the masks, and the inputs, along time."
        )
    selector = replace(create_mask_selector(options, rule, None), is_composite=True, default_times=())
    if selector.default_band:  # The mask is in the input's file, and is read at the input's band.
        selector = replace(selector, is_composite=False)
    north_up = georef.transform[4] < 0
    # The masks in a source belong to its own bands. Those of `rule.path` may belong to any.
    groups = [([source], bands) for source, bands in sources if any(id(band) in windows for band in bands)]
    if rule.path:
        groups = [(expand_sources(rule.path, "input.mask.path"), [band for _, bands in sources for band in bands])]
    patterns = [redact_url(each) for each in rule.path or [rule.member or ""] if not isinstance(each, MemoryObject)]
    may_be_shared = not any(glob.has_magic(pattern.rpartition("/")[2]) for pattern in patterns)
    masks = {}
    for mask_sources, bands in groups:
        mask_bands = defaultdict(list)
        for source_bands in open_sources(mask_sources, selector, options.crs, north_up):
            for band in source_bands:
                mask_bands[band.name].append(band)
        input_names = list(dict.fromkeys(band.name for band in bands))
        mask_names = pair_mask_names(input_names, list(mask_bands), may_be_shared)
        for band in bands:
            if id(band) in windows:
                mask_band = _choose_date(band, mask_bands[mask_names[band.name]])
                mask = RasterMask.from_bands([mask_band], rule, band.georef, band.name)
                window = windows[id(band)]
                mask_windows = tuple(each.translate(window.top, window.left) for each in mask.mosaic.windows)
                masks[id(band)] = mask._replace(mosaic=Mosaic(mask.mosaic.bands, mask_windows, georef))
    return masks


def _choose_date(band: Band, mask_bands: list[Band]) -> Band:
    """Return the only one of `mask_bands`, or else the one of the date or of the day of `band`."""
    if len(mask_bands) == 1:
        return mask_bands[0]
    for length in (None, _DAY_LENGTH) if band.date else ():
        matches = [each for each in mask_bands if str(each.date)[:length] == str(band.date)[:length]]
        if len(matches) == 1:
            return matches[0]
    problem = f"no single date {band.date}, which {band.name} has" if band.date else f"dates, and {band.name} has none"
    raise InputError(
        f"input.mask: {mask_bands[0].name} has {problem}. Its dates are "
        f"{format_list((each.date for each in mask_bands), 3)}. Give a mask that has the input's dates."
    )
