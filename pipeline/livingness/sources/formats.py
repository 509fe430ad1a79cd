"""The choice of a reader for an input file."""

from livingness.errors import InputError, LivingnessError
from livingness.filesystem.discovery import create_access_error, is_zarr
from livingness.filesystem.urls import is_url
from livingness.sources.archives import HEADER_BYTES, InputFile, refuse_web_page, select_members
from livingness.sources.band import Band
from livingness.sources.selector import BandSelector

_NETCDF_MAGIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_HDF5_MAGIC, _HDF5_USER_BLOCK_BYTES = b"\x89HDF\r\n\x1a\n", 512
_TIFF_MAGIC = (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")
_GDAL_HDF5_SUFFIXES = (".kea", ".bag")
"""Formats on top of HDF5 that have GDAL drivers of their own."""


def open_bands(url: str, selector: BandSelector) -> list[Band]:
    """Return the band that `selector` chooses from `url`, or one for each chosen member of an archive."""
    try:
        if is_zarr(url):
            from livingness.sources.cf.zarr_store import open_zarr_band

            return [open_zarr_band(url, selector)]
        files = select_members(url, selector.member, selector.preferred_members, selector.key)
        return [_open_file_band(file, selector) for file in files]
    except LivingnessError:
        raise
    except Exception as error:  # File systems share no base class for their errors.
        if is_url(url):
            raise create_access_error(url, error) from None
        if isinstance(error, OSError):
            raise InputError(f"{url} cannot be read ({error.strerror or error}).") from None
        raise


def _open_file_band(file: InputFile, selector: BandSelector) -> Band:
    header = file.open_bytes().read(0, HEADER_BYTES)
    if not header:
        raise InputError(f"{file} is empty, so it is truncated. Download or copy it again.")
    refuse_web_page(file, header)
    is_hdf5 = _HDF5_MAGIC in (header[:8], header[_HDF5_USER_BLOCK_BYTES:][:8])
    if header.startswith(_NETCDF_MAGIC) or (is_hdf5 and not file.name.lower().endswith(_GDAL_HDF5_SUFFIXES)):
        from livingness.sources.cf.netcdf import open_netcdf_band

        return open_netcdf_band(file, selector)
    from livingness.sources.gdal import open_gdal_band

    return open_gdal_band(file, selector, header.startswith(_TIFF_MAGIC))
