"""The scores of one root, and their names."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

Status = Literal["scored", "not_decomposable", "empty"]

SCORE_NAMES = ("S", "D", "I", "LR", "V", "L")
"""In the order of stored tables."""
INTEGER_SCORE_NAMES = (*SCORE_NAMES, "children", "hierarchy")
"""The fields of `Scores` that are integers, or None for an empty root."""
SCORE_DESCRIPTIONS = {
    "LR": "livingness: children x hierarchy, summed over decomposable regions",
    "S": "substructures, at all levels",
    "D": "decomposable regions, the root included",
    "I": "levels that hold a substructure",
    "V": "D x I",
    "L": "the root's children x its hierarchy: the non-recursive score",
}
"""In display order."""
MAX_SMALL_AREA = 4
"""A substructure of at most this many pixels is small. Most substructures of noise are."""
SMALL_SHARE_DESCRIPTION = f"share of LR that comes from substructures of {MAX_SMALL_AREA} pixels or fewer"


@dataclass(frozen=True)
class Level:
    """A row of the level table: the substructures at one level, their parents, and the parents' LR."""

    level: int
    D: int
    S: int
    LR: int
    H: float
    """The mean hierarchy, LR / S."""
    U: int
    """The number of the level's substructures that are not decomposable."""
    small_share: float | None = field(default=None, compare=False)
    """The share of `LR` that comes from substructures of four pixels or fewer. An older store has None."""


@dataclass(frozen=True)
class Scores:
    """The scores of a raster or a zone. If `status` is "empty", they are None and not 0."""

    status: Status
    S: int | None = None
    D: int | None = None
    I: int | None = None
    LR: int | None = None
    V: int | None = None
    L: int | None = None
    levels: tuple[Level, ...] = ()
    mean: float | None = None
    """The root's mean, in physical units."""
    children: int | None = None
    hierarchy: int | None = None
    head_share: float | None = None
    """The share of the root's children in the first head."""
    figure_share: float | None = None
    """The share of valid pixels in the root's figure."""
    valid_pixels: int = 0
    valid_area: float | None = None
    """In km². None without a CRS, and if only scores were requested."""
    minimum: float | None = None
    maximum: float | None = None
    small_share: float | None = None
    """The share of `LR` that comes from substructures of four pixels or fewer. None without an LR above 0."""
    fixed_threshold: float | None = None
    """The job's `method.root_threshold`, which then replaced `mean` as the root's threshold."""

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Scores:
        """Invert `to_dict`. Unknown keys of `values` are ignored, and fields that it lacks take their defaults."""
        known_values = {entry.name: values[entry.name] for entry in fields(cls) if entry.name in values}
        return cls(**{**known_values, "levels": tuple(Level(**level) for level in values["levels"])})

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        return {**asdict(self), "levels": [asdict(level) for level in self.levels]}


def create_level_table(rows: Sequence[Sequence[int]]) -> tuple[Level, ...]:
    """Return the level table for `rows` that start at level 1. A row is D, S, LR and, if it is known, small LR."""
    next_level_D = [row[0] for row in rows[1:]] + [0]
    return tuple(
        Level(index + 1, D, S, LR, LR / S, S - next_level_D[index], small_LR[0] / LR if small_LR else None)
        for index, (D, S, LR, *small_LR) in enumerate(rows)
    )
