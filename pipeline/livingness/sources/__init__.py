"""Input rasters and polygons, read by window."""
