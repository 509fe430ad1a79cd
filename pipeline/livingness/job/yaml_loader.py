"""Loading of a job file's YAML."""

from pathlib import Path
from typing import Any

import yaml

from livingness import limits
from livingness.errors import InputError

_STRING_TAG = "tag:yaml.org,2002:str"
_TYPED_SCALAR_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("int", "float", "bool", "timestamp")}


class _JobLoader(yaml.SafeLoader):
    """Refuses duplicate keys, and documents over the limits. An alias counts as the size of its expansion."""

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        self._check_depth(self._depth, self.get_mark())
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _check_depth(self, depth: int, mark: Any) -> None:
        if depth > limits.MAX_JOB_NESTING:
            raise yaml.MarkedYAMLError(problem=f"nested more than {limits.MAX_JOB_NESTING} deep", problem_mark=mark)

    def construct_document(self, node: Any) -> Any:
        """Leave scalars for the job model to parse: YAML 1.1 reads the month 010 as 8, and the field NO as false.

        The options of a cluster class have no model, so they keep their YAML types.
        """
        pending, value_count = [(node, 1, False)], 0
        while pending:
            item, depth, keeps_types = pending.pop()
            self._check_depth(depth, item.start_mark)
            value_count += 1
            if value_count > limits.MAX_JOB_VALUES:
                raise yaml.MarkedYAMLError(problem=f"more than {limits.MAX_JOB_VALUES:,} values")
            if isinstance(item, yaml.MappingNode):
                seen_keys = set()
                for key, value in item.value:
                    name = str(key.value) if isinstance(key, yaml.ScalarNode) else id(key)
                    if name in seen_keys:
                        raise yaml.MarkedYAMLError(problem=f"{name} is given twice", problem_mark=key.start_mark)
                    seen_keys.add(name)
                    pending += [(key, depth + 1, keeps_types), (value, depth + 1, keeps_types or name == "options")]
            elif isinstance(item, yaml.SequenceNode):
                pending += [(value, depth + 1, keeps_types) for value in item.value]
            elif item.tag in _TYPED_SCALAR_TAGS and not keeps_types:
                item.tag = _STRING_TAG
        return super().construct_document(node)


def read_job_file(path: Path) -> dict[str, Any]:
    """Return the keys of the job file at `path`. Raises `InputError` with the line of a syntax error."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.MAX_JOB_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the job file ({error.strerror}).") from None
    if len(data) > limits.MAX_JOB_BYTES:
        raise InputError(
            f"{path} is over {limits.MAX_JOB_BYTES >> 20} MiB, so it is not a job file. "
            "To score a raster, use `livingness score`."
        )
    try:
        document = yaml.load(data, _JobLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        location = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{location}: not valid YAML: {error.problem}.{_get_advice(error, data)}") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not UTF-8 text. Save the job file as UTF-8.") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid YAML: {error}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a job: it needs the keys input and output.")
    return document


def _get_advice(error: yaml.MarkedYAMLError, data: bytes) -> str:
    if "\N{NO-BREAK SPACE}".encode() in data:
        return " The file holds no-break spaces, as pasted text often does. Type plain ones."
    problem = f"{error.context} {error.problem}"
    if r"'\t'" in problem:
        return " Indent with spaces, not tabs."
    if "double-quoted" in problem:
        return " Put a Windows path in single quotes."
    if "alias" in problem or "'{'" in problem or "<scalar>" in problem:
        return " Put quotes around a value that starts with * or holds {braces}."
    return ""
