"""Names on a Matplotlib map, positioned so that none overlaps another, and the fonts that can draw them."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox, Transform

MAX_LABEL_CHARACTERS = 32
MARKER_OFFSET_POINTS = 3.5
_MARKER_POSITIONS = (
    (1, 0, "left", "center"),
    (-1, 0, "right", "center"),
    (0, 1, "center", "bottom"),
    (0, -1, "center", "top"),
)
_AREA_POSITIONS = ((0, 0, "center", "center"), (0, 1, "center", "bottom"), (0, -1, "center", "top"))
"""Each is the direction of the text from its point, and its horizontal and vertical alignment."""

log = logging.getLogger("livingness")


class Label(NamedTuple):
    text: str
    col: float
    row: float
    has_marker: bool = False
    """Whether the text is beside a dot, instead of centered on its point."""


class LabelStyle(NamedTuple):
    color: str
    backdrop_color: str
    size: float
    """In points."""
    is_italic: bool = False


class LabelLayout:
    """Adds labels to `axes`, whose position and limits must be final. Earlier labels take precedence.

    `transform` maps a label's column and row to the display, and `obstacles` are display boxes to keep clear.
    """

    def __init__(self, axes: Axes, transform: Transform, obstacles: Iterable[Bbox] = ()) -> None:
        self.axes, self.transform, self.obstacles = axes, transform, list(obstacles)

    def add_labels(self, labels: Iterable[Label], style: LabelStyle, max_count: int) -> None:
        """Draw the first `max_count` of `labels` that fit."""
        for label in labels:
            if max_count <= 0:
                return
            max_count -= self._add_label(label, style)

    def _add_label(self, label: Label, style: LabelStyle) -> bool:
        """Draw `label` in the first position that is free, and return whether there is one."""
        axes, point = self.axes, (label.col, label.row)
        x, y = self.transform.transform(point)
        if not axes.bbox.contains(x, y) or any(box.contains(x, y) for box in self.obstacles):
            return False
        lines = [
            line if len(line) <= MAX_LABEL_CHARACTERS else f"{line[: MAX_LABEL_CHARACTERS - 1]}…"
            for line in label.text.splitlines()
        ]
        text, padding = "\n".join(lines), 1.5 * axes.figure.dpi / 72
        for *direction, horizontal, vertical in _MARKER_POSITIONS if label.has_marker else _AREA_POSITIONS:
            annotation = axes.annotate(
                text,
                point,
                xytext=(direction[0] * MARKER_OFFSET_POINTS, direction[1] * MARKER_OFFSET_POINTS),
                xycoords=self.transform,
                textcoords="offset points",
                ha=horizontal,
                va=vertical,
                color=style.color,
                fontsize=style.size,
                fontstyle="italic" if style.is_italic else "normal",
                # Unlike a halo, a box still fits if a viewer of the SVG substitutes the font.
                bbox={"boxstyle": "round,pad=0.12", "facecolor": style.backdrop_color, "alpha": 0.65, "linewidth": 0},
                zorder=6,
            )
            box = annotation.get_window_extent().padded(padding)
            if axes.bbox.count_contains(box.corners()) < 4 or box.count_overlaps(self.obstacles):
                annotation.remove()
                continue
            self.obstacles.append(box)
            if label.has_marker:
                axes.plot(
                    *point,
                    "o",
                    ms=2.6,
                    mew=0.5,
                    mfc=style.color,
                    mec=style.backdrop_color,
                    transform=self.transform,
                    zorder=5,
                )
                self.obstacles.append(Bbox([[x, y], [x, y]]).padded(2 * padding))
            return True
        return False


def find_font_families(texts: Iterable[str]) -> list[str]:
    """Return the default font family, followed by installed ones for the characters of `texts` that it lacks."""
    families = list(rcParams["font.family"])
    missing_codes = _find_missing_codes("".join(texts), families)
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda entry: ("Sans" not in entry.name, entry.name)):
        if not missing_codes:
            break
        if (
            (entry.style, entry.weight) == ("normal", 400)
            and entry.name not in families
            and "Last Resort" not in entry.name
        ):
            remaining_codes = _find_missing_codes("".join(map(chr, missing_codes)), [entry.name])
            families += [entry.name] * (remaining_codes != missing_codes)
            missing_codes = remaining_codes
    return families


def warn_about_missing_glyphs(figure: Figure) -> None:
    """Log one warning if a text of `figure` has a character that none of the current font families has."""
    text = "".join(artist.get_text() for artist in figure.findobj(Text))
    if missing_codes := _find_missing_codes(text, rcParams["font.family"]):
        log.warning(
            "No installed font has the characters %s, so they are drawn as boxes. "
            "Install one, such as Noto Sans CJK, or export SVG, whose text is drawn by its viewer.",
            " ".join(map(chr, sorted(missing_codes)[:10])),
        )


def _find_missing_codes(text: str, families: list[str]) -> set[int]:
    codes = {ord(character) for character in text if character.isprintable()}
    for family in families:
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
        codes -= font.get_charmap().keys()
    return codes
