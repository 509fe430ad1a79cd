"""Helpers that read a report in a browser, or its printed PDF."""

import io
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

MARKUP = "</script><img src=x onerror=alert(1)> $\\bad{$ 서울 القاهرة"


def read_table(page, selector):
    rows = page.locator(f"{selector} tbody tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))")


def get_screen_position(page, selector, row_fraction, column_fraction):
    """Return the screen (x, y) at the given fractions of the height and width of a map's raster."""
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(f"{selector} .hatching").bounding_box()
    return box["x"] + column_fraction * box["width"], box["y"] + row_fraction * box["height"]


def decode_png(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def get_screen_color(page, x, y):
    return tuple(decode_png(page.screenshot(clip={"x": x, "y": y, "width": 1, "height": 1}))[0, 0])


def run_poppler(pdf, command, *arguments):
    """Return the output of a Poppler command on the bytes `pdf`. Skip the test if it is not installed."""
    if not shutil.which(command):
        pytest.skip(f"{command} is not on PATH")
    return subprocess.run([command, *map(str, arguments)], input=pdf, capture_output=True, check=True).stdout


def read_pdf_texts(pdf):
    """Return the text of each page."""
    return run_poppler(pdf, "pdftotext", "-layout", "-", "-").decode().split("\f")[:-1]


def render_pdf_page(pdf, page_index):
    return decode_png(run_poppler(pdf, "pdftoppm", "-png", "-r", 96, "-f", page_index + 1, "-singlefile", "-"))
