"""Overlapping tiles, and the stitching of the pieces that cross their seams."""
