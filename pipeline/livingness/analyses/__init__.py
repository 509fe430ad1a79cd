"""Analyses of a finished store. `registry` lists them; `chunks`, `gas` and `moments` also work on plain arrays."""
