"""Read-only queries of a finished store: filters, the hierarchy, tables, rasters and polygons. Nothing here renders."""
