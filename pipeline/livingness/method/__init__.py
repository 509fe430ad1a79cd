"""The scoring method on in-memory arrays. It depends on neither Dask nor file I/O."""
