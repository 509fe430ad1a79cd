"""Georeferencing: coordinates, areas and polygons on a raster's grid."""
