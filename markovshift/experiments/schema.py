"""The shape of a spec's tables. An unknown key is named, with the nearest valid one."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from markovshift._checks import check_choice, check_count
from markovshift.tables.toml import check_keys

T = TypeVar("T", bound="StrictTable")

COLUMN_INCHES = {"one-column": 3.4, "two-column": 7.0}
"""The usual widths of a figure in a journal set in two columns."""


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value if isinstance(value, list | tuple | range) else [value]


def _size(value: Any) -> Any:
    """A width, and a height unless the panels are to decide it."""
    if isinstance(value, str):
        return COLUMN_INCHES[check_choice("it (unless in inches)", value, COLUMN_INCHES)], None
    return value if isinstance(value, list | tuple) else (value, None)


Count = Annotated[int, BeforeValidator(lambda value: check_count("it", value))]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Scale = Literal["linear", "log"]
Inches = Annotated[float, Field(ge=1, le=100)]


class StrictTable(BaseModel):
    """A table with a fixed set of keys."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            raise ValueError(f"it must be a table, got {table!r}")
        check_keys(table, cls.model_fields)
        return table

    @classmethod
    def read(cls: type[T], table: Any) -> T:
        """Check a table, and give the first fault as one line."""
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "missing":
            message = "it is missing"
        elif fault["type"] != "value_error":
            message = f"{message[0].lower()}{message[1:]}, got {fault['input']!r}"
        raise ValueError(f"{place}: {message}" if place else message)


def dimension_name(key: str) -> str:
    """``source.phi`` is the dimension ``source_phi``."""
    return key.replace(".", "_").replace("/", "_")


class Regression(StrictTable):
    """Y = f(X) + σ(X)·noise, and the constants of f that the bounds need."""

    function: Any = "sine"
    sigma: Any = 0.5
    noise: Any = None
    L: Annotated[float, Field(ge=0)] | None = None
    F: Annotated[float, Field(ge=0)] | None = None
    beta: Positive = 1.0


class Transfer(StrictTable):
    """The constants of the kernels from which ``transfer_bound`` follows."""

    exponent: Annotated[float, Field(ge=0)]
    epsilon: Annotated[float, Field(gt=0, le=1)]
    c: Positive = 1.0
    diameter: Positive = 1.0


class Settings(StrictTable):
    """All that can be swept."""

    seed: Count = 0
    n_source: Count = 0
    n_target: Count = 0
    n_unlabelled: Count = 0
    source: Any = None
    target: Any = None
    source_start: Any = None
    target_start: Any = None
    metric: Any = None
    regression: Regression = Regression()
    estimators: dict[str, Any] = {}
    transfer: dict[str, Any] = {}


class Measure(StrictTable):
    """What is recorded."""

    variables: Names | None = None
    custom: dict[str, Any] = {}
    h: Annotated[list[Positive], BeforeValidator(_listed)] = []
    horizon: Annotated[list[Annotated[Count, Field(ge=1)]], BeforeValidator(_listed)] = [1]
    points: Annotated[list[Any], BeforeValidator(_listed)] = []
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95
    average_noise: bool = False
    gap_steps: Count = 0
    rtol: Annotated[float, Field(gt=0, lt=1)] | None = None
    nodes: Annotated[Count, Field(ge=64, le=10_000_000)] = 2048


class Mark(StrictTable):
    """A tick at x = ``at`` / a variable, for each line."""

    at: Positive
    over: str
    label: str = ""


class Panel(StrictTable):
    """One plot, or with ``column`` a row of them."""

    x: str | None = None
    y: Names = []
    theory: Names = []
    hue: str | None = None
    column: str | None = None
    select: dict[str, Any] = {}
    rate_over: str | None = None
    slopes: bool = False
    draw: Literal["line", "band", "bars"] | None = None
    mark: Mark | None = None
    level: Annotated[float, Field(allow_inf_nan=False)] | None = None
    title: str | None = None
    xscale: Scale | None = None
    yscale: Scale | None = None
    ylabel: str | None = None


class FigureTable(Panel):
    """The [figure] table: one panel, or what its ``panels`` have in common."""

    panels: list[Panel] = []
    per_row: Annotated[Count, Field(ge=1)] = 3
    labels: dict[str, str] = {}
    tex: bool = False
    size: Annotated[tuple[Inches, Inches | None], BeforeValidator(_size)] | None = None

    def each_panel(self) -> list[Panel]:
        """The panels, each filled in with the keys that it leaves to the figure."""
        common = {key: getattr(self, key) for key in Panel.model_fields}
        own = [{key: getattr(p, key) for key in p.model_fields_set} for p in self.panels]
        return [Panel.model_construct(**(common | keys)) for keys in own or [{}]]


class Document(Settings):
    """A whole spec."""

    name: Annotated[str, Field(pattern=r"^\w[\w.+ -]*$", max_length=200)] = "experiment"
    description: str = ""
    repeats: Annotated[Count, Field(ge=1)] = 20
    sweep: dict[str, Any] = {}
    measure: Measure = Measure()
    figure: FigureTable = FigureTable()
