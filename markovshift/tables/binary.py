"""Files that are not text: NumPy, Parquet, netCDF and Excel. None of them can run code."""

import csv
import io
import math
import warnings
import zipfile
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from markovshift._checks import check_choice
from markovshift.errors import Notice
from markovshift.tables.options import check_bytes, check_shape

if TYPE_CHECKING:
    import xarray as xr


def read_npy(data: bytes) -> pd.DataFrame:
    """An array with one row per step. Only a structured one has names."""
    array = np.load(io.BytesIO(data), allow_pickle=False)
    if array.ndim not in (1, 2) or array.dtype.kind == "c":
        raise ValueError(
            f"it holds {array.dtype} of shape {array.shape}; save real numbers or labels of "
            "shape (steps,) or (steps, variables), a file for each run"
        )
    check_shape(len(array), math.prod(array.shape[1:]))
    return pd.DataFrame(array.astype(array.dtype.newbyteorder("="), copy=False))


def read_parquet(data: bytes) -> pd.DataFrame:
    """The columns, and the index where it has a name."""
    file = _extra("pyarrow.parquet", "parquet").ParquetFile(io.BytesIO(data))
    check_shape(file.metadata.num_rows, file.metadata.num_columns)
    frame = file.read().to_pandas()
    return frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)


def read_netcdf(data: bytes) -> pd.DataFrame:
    """ArviZ's posterior, or else the variables along the longest dimension."""
    import xarray as xr

    engine = "scipy" if data.startswith(b"CDF") else "h5netcdf"
    if engine == "scipy":
        return _flatten(xr.load_dataset(io.BytesIO(data), engine=engine))
    with xr.open_datatree(io.BytesIO(data), engine=engine, phony_dims="access") as tree:
        return _flatten(tree.children.get("posterior", tree).to_dataset())


def _flatten(dataset: "xr.Dataset") -> pd.DataFrame:
    if not dataset.sizes or not dataset.data_vars:
        raise ValueError("it has no variables at its top level, and no posterior group")
    named = [dim for dim in ("draw", "time", "step") if dim in dataset.sizes]
    time = named[0] if named else max(dataset.sizes, key=dataset.sizes.__getitem__)
    dims = ["chain", time] if "chain" in dataset.sizes and time != "chain" else [time]
    rows = math.prod(dataset.sizes[dim] for dim in dims)
    variables = {name: v for name, v in dataset.data_vars.items() if set(dims) <= set(v.dims)}
    check_shape(rows, sum(v.size for v in variables.values()) // max(rows, 1))
    grids = np.meshgrid(*(dataset[dim].to_numpy() for dim in dims), indexing="ij")
    columns = {
        str(dim): grid.ravel()
        for dim, grid in zip(dims, grids, strict=True)
        if dim == "chain" or dim in dataset.coords
    }
    for name, variable in variables.items():
        values = variable.transpose(*dims, ...).to_numpy()
        for index in np.ndindex(values.shape[len(dims) :]):
            suffix = "".join(f"[{i}]" for i in index)
            columns[f"{name}{suffix}"] = values[(..., *index)].ravel()
    return pd.DataFrame(columns)


def workbook_as_text(name: str, data: bytes, sheet: str | None) -> str:
    """A sheet as tab-separated text, since it has titles and empty rows as text files do."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()))
        if "xl/workbook.xml" not in archive.namelist():
            raise ValueError("it is a zip archive but no .xlsx workbook; unpack it, or save CSV")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles, which are not read
        book = _extra("openpyxl", "excel").load_workbook(
            io.BytesIO(data), read_only=True, data_only=True
        )
    titles = [page.title for page in book.worksheets if page.sheet_state == "visible"]
    if sheet is not None:
        titles = [check_choice("--sheet", sheet, book.sheetnames)]
    pages = {title: _sheet_rows(book[title]) for title in titles}
    lengths = {title: sum(map(any, rows)) for title, rows in pages.items()}
    # The first sheet that is more than a cover page.
    title = next(title for title in titles if 5 * lengths[title] >= max(lengths.values()))
    if sum(map(bool, lengths.values())) > 1:
        message = f"{name}: sheet {title!r} is read; choose another with --sheet"
        warnings.warn(message, Notice, stacklevel=2)
    width = max(map(len, pages[title]), default=0)
    check_shape(len(pages[title]), width)
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(
        row + [""] * (width - len(row)) for row in pages[title]
    )
    return text.getvalue()


def _sheet_rows(page: Any) -> list[list[str]]:
    page.reset_dimensions()  # some programs record them wrongly
    rows = page.iter_rows(values_only=True)
    return _trimmed([_trimmed(["" if cell is None else str(cell) for cell in row]) for row in rows])


def _trimmed(items: list[Any]) -> list[Any]:
    """Formatting alone makes a sheet reach beyond its data."""
    while items and not items[-1]:
        items.pop()
    return items


def _extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ValueError(f"reading it needs an extra: pip install 'markovshift[{extra}]'") from None
