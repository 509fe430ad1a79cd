"""Paths, URLs and requests on any fsspec file system."""
