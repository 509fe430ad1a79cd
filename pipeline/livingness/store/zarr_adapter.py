"""A group of a finished store as a zarr-python store, so that Zarr's and xarray's reads are checked too."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store

from livingness.store.chunk_reader import ChunkReader
from livingness.store.metadata import METADATA_FILE, extract_group, parse_file_name


class VerifiedZarrStore(Store):
    """A read-only view of `group`. Its metadata is the consolidated snapshot in `reader`, so nothing is listed."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, reader: ChunkReader, group: str) -> None:
        super().__init__(read_only=True)
        self._reader, self._group = reader, group

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VerifiedZarrStore) and (other._reader, other._group) == (self._reader, self._group)

    def __repr__(self) -> str:
        return str(self._reader.directory / self._group)

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        if byte_range is not None:
            raise ValueError(f"{key}: a checksum covers a whole chunk, so {byte_range} cannot be read.")
        pool = ThreadPoolExecutor(1)  # The event loop's own pool would allow only a few concurrent requests.
        future = pool.submit(self._read_key, key)
        pool.shutdown(wait=False)
        data = await asyncio.wrap_future(future)
        return None if data is None else prototype.buffer.from_bytes(data)

    def _read_key(self, key: str) -> bytes | None:
        if key == METADATA_FILE:
            return json.dumps(extract_group(self._reader.members, self._group)).encode()
        file = parse_file_name(f"{self._group}/{key}")
        if file is None or file.path not in self._reader.members:
            return None
        if file.chunk_index is None:
            return json.dumps(self._reader.members[file.path]).encode()
        return self._reader.read_bytes(file.path, file.chunk_index)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._read_key, key) is not None

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    def _refuse_listing(self, prefix: str = "") -> AsyncIterator[str]:
        raise NotImplementedError(f"{self!r} does not support listing.")

    list = list_prefix = list_dir = _refuse_listing
