"""Writers that export a store's rasters, tables and graphs to GIS, spreadsheet and graph file formats."""
