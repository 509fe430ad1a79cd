"""The job model: its keys, their types and their constraints."""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    WrapValidator,
    model_validator,
)

from livingness import limits
from livingness.geo.bbox_validation import validate_bbox
from livingness.job.memory_objects import MemoryObject, wrap_object

DEFAULT_TILE_SIZE = 4096


def _coerce_list(value: Any) -> Any:
    value = wrap_object(value)
    return list(value) if isinstance(value, list | tuple) else [value]


def _coerce_path(value: Any) -> Any:
    return value.__fspath__() if hasattr(value, "__fspath__") else value


def _coerce_choice(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return int(value) if value.isdecimal() else value.strip().lower()


def _check_encoding(name: str) -> str:
    try:
        codecs.lookup(name)
    except LookupError:
        raise ValueError(f"{name} is not a text encoding, such as utf-8, gbk or cp1252") from None
    return name


def _expand_path_shorthand(value: Any) -> Any:
    return value if isinstance(value, dict | BaseModel) else {"path": value}


def _expand_object_shorthand(value: Any) -> Any:
    value = wrap_object(value)
    return {"path": value} if isinstance(value, MemoryObject) else value


def _expand_statistic_shorthand(value: Any) -> Any:
    return value if isinstance(value, dict | BaseModel) else {"statistic": value}


def _expand_bit_ranges(value: Any) -> list[Any]:
    bits: list[Any] = []
    for item in _coerce_list(value):
        if bounds := re.fullmatch(r"(\d\d?) *- *(\d\d?)", str(item)):
            first, last = sorted(map(int, bounds.groups()))
            bits += range(first, last + 1)
        else:
            bits.append(item)
    return bits


def _accept_object(is_geometry: bool) -> WrapValidator:
    """Return a validator that accepts, besides a path, geometries or else an array."""

    def validate_source(value: Any, validate_path: Callable[[Any], str]) -> str:
        value = wrap_object(value)
        if not isinstance(value, MemoryObject):
            return validate_path(value)
        if value.is_geometry != is_geometry:
            expected = "a GeoDataFrame or shapely polygons" if is_geometry else "an array"
            raise ValueError(f"give a path or {expected}, not {value}")
        return value

    return WrapValidator(validate_source)


PathString = Annotated[str, BeforeValidator(_coerce_path), Field(min_length=1)]
PolygonSource = Annotated[PathString, _accept_object(is_geometry=True)]
RasterSource = Annotated[PathString, _accept_object(is_geometry=False)]
OneOrMore = BeforeValidator(_coerce_list, json_schema_input_type=str | list[str])
PathList = Annotated[list[RasterSource], OneOrMore, Field(min_length=1)]
BitList = Annotated[
    list[Annotated[int, Field(ge=0, le=63)]],
    BeforeValidator(_expand_bit_ranges, json_schema_input_type=int | str | list[int | str]),
    AfterValidator(lambda bits: sorted(set(bits))),
    Field(min_length=1),
]
Number = Annotated[int | float, Field(union_mode="left_to_right")]
NumberList = Annotated[list[Number], BeforeValidator(_coerce_list, json_schema_input_type=float | list[float])]
Choice = BeforeValidator(_coerce_choice)
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True, validate_by_name=True
    )

    def _list_given_keys(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def iter_objects(self, prefix: str = "") -> Iterator[tuple[str, MemoryObject]]:
        """Yield each array or geometry in this section or below it, with its section's dotted key after `prefix`."""
        for name, value in self:
            if isinstance(value, Section):
                yield from value.iter_objects(f"{prefix}.{name}".lstrip("."))
            elif name == "path":
                yield from ((prefix, item) for item in _coerce_list(value) if isinstance(item, MemoryObject))


class Mask(Section):
    """Keeps the pixels at which a second raster or variable passes a test."""

    path: PathList | None = Field(None, description="The mask's files. By default, the input's own.")
    member: str | None = Field(None, description="A name or glob within an archive.")
    variable: str | None = None
    band: Count | None = None
    bits: BitList | None = Field(None, description="Test only these bits, such as 6-7, as a number. Bit 0 is lowest.")
    min: FiniteFloat | None = Field(None, description="The minimum stored value to keep.")
    max: FiniteFloat | None = Field(None, description="The maximum stored value to keep.")
    keep: NumberList | None = Field(None, description="The stored values to keep.")

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if not self._list_given_keys("path", "member", "variable", "band"):
            raise ValueError("say where the mask is, with path, member, variable or band")
        is_boolean_array = self.path and isinstance(self.path[0], MemoryObject) and not self.bits
        if not (self._list_given_keys("min", "max", "keep") or is_boolean_array):
            raise ValueError("say which values to keep, with min, max or keep")
        for value in [*(self.keep or ()), self.min or 0] if self.bits else ():
            if not 0 <= value < (limit := 1 << len(self.bits or ())):
                raise ValueError(f"bits {self.bits} are read as a number from 0 to {limit - 1}, never {value:g}")
        return self


class Clip(Section):
    path: PolygonSource
    layer: str | None = None


class Exclude(Section):
    path: Annotated[list[PolygonSource], OneOrMore, Field(min_length=1)]
    layer: str | None = None


class Composite(Section):
    """Reduces each pixel's valid values, over all files and dates, to one."""

    statistic: Annotated[Literal["median", "mean"], Choice] = "median"
    min_count: Count = Field(1, description="A pixel with fewer valid values is invalid.")


class InputOptions(Section):
    """The input keys other than `path`, which apply to arrays too."""

    member: str | None = Field(None, description="A name or glob within a .zip, .tar or .tgz archive.")
    variable: str | None = Field(None, description="Of an HDF5, NetCDF or Zarr input, by its short name.")
    band: Count | None = Field(None, description="Counted from 1.")
    time: str | None = Field(None, description="A date on the file's time axis, such as 2016-01.")
    product: Annotated[Literal["vnl", "viirs-monthly", "black-marble", "dmsp"], Choice] | None = Field(
        None, description="A preset of archive member, variable and fill values."
    )
    nodata: NumberList | None = Field(
        None,
        description="Stored values that are invalid, besides the file's own. [] says that there are none.",
    )
    crs: str | None = Field(None, description="For a file that has no CRS or a wrong one, such as EPSG:4326.")
    mask: Annotated[Mask, BeforeValidator(_expand_object_shorthand)] | None = None
    composite: (
        Annotated[
            Composite,
            BeforeValidator(_expand_statistic_shorthand, json_schema_input_type=Literal["median", "mean"] | Composite),
        ]
        | None
    ) = Field(None, description="The median or mean over the files that overlap, or over the dates that time selects.")
    # Omitted when false, because the identities in older stores do not have the key.
    truncate: bool = Field(
        False, description="Drop the fraction of each physical value.", exclude_if=lambda value: not value
    )
    floor: FiniteFloat | None = Field(None, description="Physical values below this become 0.")
    cap: FiniteFloat | None = Field(None, description="Physical values above this become this.")
    bbox: Annotated[list[FiniteFloat], Field(min_length=4, max_length=4)] | None = Field(
        None, description="West, south, east and north, in degrees."
    )
    clip: Annotated[Clip, BeforeValidator(_expand_path_shorthand, json_schema_input_type=str | Clip)] | None = Field(
        None, description="Polygons outside which pixels are invalid."
    )
    exclude: (
        Annotated[Exclude, BeforeValidator(_expand_path_shorthand, json_schema_input_type=str | list[str] | Exclude)]
        | None
    ) = Field(None, description="Polygons inside which pixels are invalid. They do not make a zone partial.")

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        if self.bbox:
            validate_bbox(self.bbox)
        if self.floor is not None and self.cap is not None and self.cap < self.floor:
            raise ValueError("cap is below floor")
        if len(self._list_given_keys("band", "time")) > 1:
            raise ValueError("give band or time, not both")
        return self


class Input(InputOptions):
    path: PathList = Field(description="A file, glob, list or URL, relative to the job file.")


class Method(Section):
    figure: Annotated[Literal["light", "dark"], Choice] = Field(
        "light", description="The pixels above the mean, or the others."
    )
    connectivity: Annotated[Literal[4, 8], Choice] = 4
    size: Annotated[Literal["sqrt_area", "area"], Choice] = Field("sqrt_area", description="A child's size.")
    breaks: Annotated[Literal["average", "each"], Choice] = Field(
        "average", description="Head/tail breaks 2.0 (average) or 1.0 (each)."
    )
    root_threshold: FiniteFloat | None = Field(
        None, description="A physical value that replaces the mean of the root, and of each zone's root."
    )


class Tiles(Section):
    size: int = Field(DEFAULT_TILE_SIZE, ge=8, le=limits.MAX_TILE_SIZE, description="It never changes a result.")


class Zones(Section):
    """Polygons from a file, square cells, or an earlier result's substructures."""

    path: PolygonSource | None = None
    layer: str | None = None
    id: str | None = Field(None, description="The field that names each zone.")
    crs: str | None = Field(None, description="For a file that has no CRS or a wrong one, such as EPSG:4326.")
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = Field(
        None, description="For a file that declares no text encoding or a wrong one, such as gbk."
    )
    dissolve: bool = Field(False, description="Join the polygons that share an id.")
    keep: Annotated[tuple[str, ...], BeforeValidator(_coerce_list, json_schema_input_type=str | list[str])] | None = (
        Field(None, description="Fields to copy to the zone table.")
    )
    cell: Count | None = Field(None, description="Pixels along one side of a cell.")
    store: PathString | None = None
    level: Count = Field(1, description="The level of the store's substructures.")
    min_area: Count = Field(1, description="Their minimum area in pixels.")

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        kinds = self._list_given_keys("path", "cell", "store")
        if len(kinds) != 1:
            raise ValueError("give exactly one of path, cell and store")
        for kind, names in {
            "path": ("layer", "id", "crs", "encoding", "dissolve", "keep"),
            "store": ("level", "min_area"),
        }.items():
            for name in names:
                if kind not in kinds and getattr(self, name) != type(self).model_fields[name].default:
                    raise ValueError(f"{name} goes with {kind}, not with {kinds[0]}")
        return self


class Stability(Section):
    """Scores each zone again at every offset of up to `shift` pixels along both axes."""

    shift: int = Field(2, ge=0, le=10, description="The largest offset in pixels. 2 gives 25 offsets.")


class Output(Section):
    path: PathString = Field(description="The Zarr store to write: a directory or URL.")
    cell: Count = Field(120, description="Pixels along one side of a cell of the score grid.")
    pixels: bool = Field(True, description="Write the depth and label rasters.")


class Tls(Section):
    ca_file: PathString
    cert: PathString
    key: PathString | None = None


class Cluster(Section):
    """Where tasks run. By default, on a thread for each core that this process may use."""

    workers: Annotated[int, Field(ge=1, le=10_000)] | None = Field(
        None, description="Threads or processes on this machine, or the size to scale a class to."
    )
    processes: bool = Field(False, description="Start a local distributed cluster instead of threads.")
    address: str | None = Field(None, description="A running scheduler, such as tls://host:8786.")
    scheduler_file: PathString | None = None
    tls: Tls | None = None
    class_: str | None = Field(None, alias="class", description="Such as dask_jobqueue.SLURMCluster.")
    options: dict[str, Any] = Field({}, description="The class's arguments.", repr=False)
    timeout: FiniteFloat | None = Field(
        None, gt=0, description="Seconds to wait while there is no worker: 60, or an hour for a class."
    )

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        kinds = self._list_given_keys("address", "scheduler_file", "class_") + ["processes"] * self.processes
        if len(kinds) > 1:
            raise ValueError("give only one of address, scheduler_file, class and processes")
        address_keys = self._list_given_keys("address", "scheduler_file")
        if address_keys and self.workers:
            raise ValueError(f"a running cluster has its own size: remove workers or {address_keys[0]}")
        if self.tls and not address_keys:
            raise ValueError("tls goes with address or scheduler_file")
        if self.options and not self.class_:
            raise ValueError("options go with class")
        return self


Label = str | int | float
Labels = Annotated[
    list[Label], BeforeValidator(_coerce_list, json_schema_input_type=Label | list[Label]), Field(min_length=1)
]


class Job(Section):
    """A livingness job."""

    input: Annotated[Input, BeforeValidator(_expand_path_shorthand, json_schema_input_type=str | list[str] | Input)]
    method: Method = Field(default_factory=lambda: Method.model_validate({}))
    tiles: Tiles = Field(default_factory=lambda: Tiles.model_validate({}))
    zones: Annotated[Zones, BeforeValidator(_expand_object_shorthand)] | None = None
    stability: Stability | None = None
    series: dict[str, Labels] | None = Field(
        None, description='One result for each value, which fills "{name}" or sets the key of that name.'
    )
    output: Annotated[Output, BeforeValidator(_expand_path_shorthand, json_schema_input_type=str | Output)]
    cluster: Cluster = Field(default_factory=lambda: Cluster.model_validate({}))

    @model_validator(mode="after")
    def _check_stability_has_zones(self) -> Self:
        if self.stability and not self.zones:
            raise ValueError("stability moves zones, and there are none. Add zones, or remove stability")
        return self
