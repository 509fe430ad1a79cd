"""Export under a range of size limits, and print each result as a line of JSON.

python disk_sweep.py STORE DIRECTORY {rlimit,tmpfs} LIMIT_COUNT SUFFIX...

It runs as a subprocess because RLIMIT_FSIZE applies to the whole process. For tmpfs, DIRECTORY is a small mount.
"""

import json
import resource
import shutil
import sqlite3
import sys
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

import livingness

PAGE_BYTES = 4096


def read_contents(path):
    """Return what must be equal between two exports, which excludes timestamps."""
    if path.suffix == ".gpkg":
        with closing(sqlite3.connect(path)) as database:
            tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master ORDER BY name")]
            return tables, database.execute("SELECT * FROM a").fetchall()
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as archive:
            return archive.read("xl/worksheets/sheet1.xml")
    return {part.name: part.read_bytes()[4 * (part.suffix == ".dbf") :] for part in path.parent.iterdir()}


@contextmanager
def limit_space(mode, directory, byte_count):
    if mode == "rlimit":
        original = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original[1]))
        yield
        resource.setrlimit(resource.RLIMIT_FSIZE, original)
    else:
        padding_path = directory / "padding"
        padding_path.write_bytes(bytes(max(shutil.disk_usage(directory).free - byte_count, 0)))
        yield
        padding_path.unlink()


def sweep_limits(result, directory, mode, limit_count, suffix):
    target = directory / "exports" / f"a{suffix}"
    content = "label" if suffix == ".tif" else None
    expected = read_contents(result.export(target, content))
    sizes = [part.stat().st_size for part in target.parent.iterdir()]
    size = max(sizes) if mode == "rlimit" else sum(-(-size // PAGE_BYTES) * PAGE_BYTES for size in sizes)
    # Errors in the last buffer, which is written on close, are the ones that libraries drop.
    limits = {*np.linspace(size // 8, 3 * size, limit_count, dtype=int).tolist(), size - 1, size - 500, 20 * size}
    limits |= {max(size - pages * PAGE_BYTES, 1) for pages in (1, 2, 3)}
    for limit in sorted(limits):
        shutil.rmtree(target.parent)
        target.parent.mkdir()
        target.write_text("old")
        message = None
        with limit_space(mode, directory, limit):
            try:
                result.export(target, content, overwrite=True)
            except Exception as error:
                message = f"{type(error).__name__}: {error}"
        if message:
            is_correct = [*target.parent.iterdir()] == [target] and target.read_text() == "old"
        else:
            try:
                is_correct = read_contents(target) == expected
            except sqlite3.Error:
                is_correct = False
        print(json.dumps({"suffix": suffix, "limit": limit, "error": message, "is_correct": is_correct}))
    shutil.rmtree(target.parent)


if __name__ == "__main__":
    store, directory, mode, limit_count, *suffixes = sys.argv[1:]
    for suffix in suffixes:
        sweep_limits(livingness.open(store), Path(directory), mode, int(limit_count), suffix)
