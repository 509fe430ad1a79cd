"""The Zarr store that holds a result: its schema, and how it is written, read, verified and updated."""
