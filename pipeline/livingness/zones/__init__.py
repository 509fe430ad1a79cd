"""Zones: additional roots, each of which is scored as a separate image."""
