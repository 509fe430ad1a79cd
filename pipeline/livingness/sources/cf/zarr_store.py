"""Bands of Zarr groups and arrays, version 2 or 3."""

from __future__ import annotations

import posixpath
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray
import xxhash
import zarr
from zarr.storage import FsspecStore, LocalStore

from livingness.errors import InputError, LivingnessError, redact_url
from livingness.filesystem.discovery import get_input_filesystem, is_http, replace_url_path
from livingness.filesystem.retry import call_with_retry
from livingness.filesystem.urls import is_url
from livingness.sources.archives import create_damage_error
from livingness.sources.band import Band, FileHandles
from livingness.sources.cf.image import VariableLoader, create_cf_band, find_images
from livingness.sources.cf.netcdf import UNDECODED
from livingness.sources.cf.variable import CfVariable
from livingness.sources.selector import BandSelector
from livingness.tiles.grid import Window

SAMPLE_SIDE = 64
_CODEC_ERRORS = (ValueError, RuntimeError, EOFError)


@dataclass(frozen=True)
class ZarrLoader(VariableLoader):
    name: str

    def __call__(self, indexers: dict[str, Any], handles: FileHandles) -> np.ndarray:
        try:
            return call_with_retry(lambda: VariableLoader.__call__(self, indexers, handles))
        except LivingnessError:
            raise
        except Exception as error:
            if isinstance(error, _CODEC_ERRORS) or type(error).__module__.startswith(("zlib", "gzip", "_lzma")):
                raise create_damage_error(self.name, f"a chunk does not decode: {error}") from None
            raise


def open_zarr_band(url: str, selector: BandSelector) -> Band:
    """Return the image that `selector` chooses from the Zarr group or array at `url`."""
    name = redact_url(url)
    try:
        node = _open_node(url)
        url, images = _find_array_image(url, node) if isinstance(node, zarr.Array) else (url, _find_images(url, node))
        path = list(images)[selector.choose_variable(name, list(images))]
        band = create_cf_band(name, images[path], selector, ZarrLoader(images[path].data, name))
    except LivingnessError:
        raise
    except (OSError, KeyError, TypeError, *_CODEC_ERRORS) as error:
        raise InputError(
            f"{name} is not a Zarr store, or is a damaged one ({error}). For many files, use a glob."
        ) from None
    return replace(band, files=(url,), selected_path=path + (f"#{_hash_samples(band)}" if is_http(url) else ""))


def _create_store(url: str) -> Any:
    fs, path = get_input_filesystem(url)
    return FsspecStore.from_mapper(fs.get_mapper(path), True) if is_url(url) else LocalStore(path, read_only=True)


def _open_node(url: str) -> zarr.Array | zarr.Group:
    """Over HTTP nothing can be listed, so a group's metadata must be consolidated. Elsewhere that may be stale."""
    with suppress(zarr.errors.NodeTypeValidationError, zarr.errors.ContainsGroupError, FileNotFoundError):
        return zarr.open_array(_create_store(url), mode="r")
    return zarr.open_group(_create_store(url), mode="r", use_consolidated=is_http(url))


def _find_array_image(url: str, array: zarr.Array) -> tuple[str, dict[str, CfVariable]]:
    """Return the URL to identify, and the image. An array in a group takes its coordinates from that group."""
    parent_path, name = posixpath.split(get_input_filesystem(url)[1].rstrip("/"))
    parent_url = replace_url_path(url, parent_path)
    with suppress(FileNotFoundError, PermissionError, ValueError, KeyError):
        if isinstance(parent := _open_node(parent_url), zarr.Group):
            return parent_url, {name: _find_images(parent_url, parent)[name]}
    return url, {name: _wrap_bare_array(array, {})}


def _find_images(url: str, root: zarr.Group) -> dict[str, CfVariable]:
    arrays = {path: node for path, node in root.members(max_depth=None) if isinstance(node, zarr.Array)}
    try:
        groups = xarray.open_groups(
            _create_store(url),
            engine="zarr",
            consolidated=is_http(url),
            use_zarr_fill_value_as_mask=False,
            create_default_indexes=False,
            cache=False,
            **UNDECODED,
        )
    except KeyError:  # xarray needs dimension names on every array.
        return {path: _wrap_bare_array(each, dict(root.attrs)) for path, each in arrays.items() if each.ndim >= 2}
    images = find_images(groups)
    for path, image in images.items():
        image.data.encoding |= _get_fill_encoding(arrays[path])
    return images


def _get_fill_encoding(array: zarr.Array) -> dict[str, Any]:
    fill_value = array.metadata.fill_value
    return {"fill_value": [] if fill_value is None else fill_value, "zarr_format": array.metadata.zarr_format}


def _wrap_bare_array(array: zarr.Array, group_attrs: dict[str, Any]) -> CfVariable:
    import dask.array

    attrs: dict[str, Any] = dict(array.attrs)
    names = getattr(array.metadata, "dimension_names", None) or attrs.get("_ARRAY_DIMENSIONS") or [None] * array.ndim
    dims = [name or f"dim_{index}" for index, name in enumerate(names)]
    return CfVariable(
        xarray.Variable(dims, dask.array.from_zarr(array), attrs, _get_fill_encoding(array)), {}, group_attrs
    )


def _hash_samples(band: Band) -> str:
    """Over HTTP the chunks cannot be listed, so three windows stand for them in the input's identity."""
    height, width = (min(side, SAMPLE_SIDE) for side in band.georef.shape)
    digest, values = xxhash.xxh3_64(), np.empty((height, width), band.dtype)
    for quarter in (1, 2, 3):
        top, left = (band.georef.height - height) * quarter // 4, (band.georef.width - width) * quarter // 4
        band.reader.read(Window(top, left, height, width), values, FileHandles())
        digest.update(values.tobytes())
    return digest.hexdigest()
