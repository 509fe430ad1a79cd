"""The figures that `export` offers. Matplotlib is imported only when one is written."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from livingness.errors import InputError
from livingness.query.filters import SubstructureFilter
from livingness.query.names import CITY_GROUP, has_names
from livingness.store.reader import Store
from livingness.store.schema import get_step_path

FIGURE_NAMES = ("levels", "zones", "change")
MAX_STEPS = 12


@dataclass(frozen=True)
class FigureRequest:
    """The figure `name` of `store`. A series gets one panel for each step."""

    name: str
    store: Store
    selection: SubstructureFilter
    progress: Callable[[int, int], None] = lambda done_count, total_count: None

    def write(self, path: Path) -> None:
        """Write the figure in the format of the suffix of `path`. Raise InputError for more than `MAX_STEPS` steps."""
        from livingness.export import figures, map_themes

        if len(labels := list(self.store.step_keys)) > MAX_STEPS:
            raise InputError(
                f"A figure has at most {MAX_STEPS} steps, and this series has {len(labels):,}. "
                f"Name one of them, such as {self.store.directory.url}/{get_step_path(labels[-1])}."
            )
        create_theme = map_themes.THEME_FACTORIES[self.name]
        steps = self.store.steps.values() or [self.store]
        place_sources = {step.get_group_attrs(CITY_GROUP)["source"] for step in steps if has_names(step)}
        figures.write_figure(create_theme(self.store, self.selection), sorted(place_sources), path, self.progress)
