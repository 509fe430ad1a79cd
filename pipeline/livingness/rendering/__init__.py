"""Presentation of query results: colormaps, encoded images, number formats, charts, plots and notebook HTML."""
