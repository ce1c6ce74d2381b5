"""The binary formats, each known by its first bytes and read by its library. None can run code."""

import csv
import io
import math
import warnings
import zipfile
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from markovshift._checks import check_choice
from markovshift.errors import Notice
from markovshift.tables.arrays import as_frame
from markovshift.tables.frames import dataset_table, frame_table, time_dimension
from markovshift.tables.options import ReadOptions, check_bytes, check_shape
from markovshift.tables.table import Table


def _read_npy(name: str, data: bytes, options: ReadOptions) -> Table:
    """An array with one row per step. Only a structured one has names."""
    file, npy = io.BytesIO(data), np.lib.format
    read_header = (
        npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
    )
    shape, _, dtype = read_header(file)
    if len(shape) not in (1, 2) or dtype.kind == "c":
        raise ValueError(
            f"it holds {dtype} of shape {shape}; save real numbers or labels of "
            "shape (steps,) or (steps, variables), a file for each run"
        )
    check_shape(shape[0], math.prod(shape[1:]))
    check_bytes(math.prod(shape) * dtype.itemsize)
    array = np.load(io.BytesIO(data), allow_pickle=False)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    frame = as_frame(array)
    return frame_table(name, pd.DataFrame(array) if frame is None else frame, options=options)


def _read_parquet(name: str, data: bytes, options: ReadOptions) -> Table:
    file = _extra("pyarrow.parquet", "parquet").ParquetFile(io.BytesIO(data))
    check_shape(file.metadata.num_rows, file.metadata.num_columns)
    return frame_table(name, file.read().to_pandas(), options=options)


def _read_netcdf(name: str, data: bytes, options: ReadOptions) -> Table:
    """ArviZ's posterior, or else the top level. Times stay numbers, whatever their calendar."""
    import h5py
    import xarray as xr

    def read(dataset: xr.Dataset) -> Table:
        if not dataset.sizes or not dataset.data_vars:
            raise ValueError("it has no variables at its top level, and no posterior group")
        time = time_dimension(dataset) or max(dataset.sizes, key=dataset.sizes.__getitem__)
        return dataset_table(name, dataset, str(time), options=options)

    raw: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}
    if data.startswith(b"CDF"):
        return read(xr.load_dataset(io.BytesIO(data), engine="scipy", **raw))
    with h5py.File(io.BytesIO(data)) as file:  # xarray loads every coordinate as it opens a file
        file.visititems(lambda _, item: check_shape(max(getattr(item, "shape", ()) or [0]), 1))
    with xr.open_datatree(io.BytesIO(data), engine="h5netcdf", phony_dims="access", **raw) as tree:
        return read(tree.children.get("posterior", tree).to_dataset())


def _read_matrix_market(name: str, data: bytes, options: ReadOptions) -> Table:
    from scipy.io import mminfo, mmread

    rows, columns, entries, layout, _, symmetry = mminfo(io.BytesIO(data))
    stored = entries if layout == "coordinate" or symmetry == "general" else entries // 3
    if stored > len(data) or max(rows, columns) > max(2 * entries, 1) or not entries:
        raise ValueError(
            f"it declares {rows:,} by {columns:,} with {entries:,} entries, so it is cut short or "
            "has empty rows; an absorbing state has a 1 on the diagonal"
        )
    matrix = mmread(io.BytesIO(data + b"\n"), spmatrix=False)
    if layout == "array":
        check_shape(rows, columns)
        return frame_table(name, pd.DataFrame(matrix), options=options)
    listed = pd.DataFrame({"row": matrix.row, "column": matrix.col, "value": matrix.data})
    return frame_table(name, listed, options=options, matrix=matrix)


BINARY: dict[bytes, Callable[[str, bytes, ReadOptions], Table]] = {
    b"\x93NUMPY": _read_npy,
    b"PAR1\x15": _read_parquet,
    b"\x89HDF": _read_netcdf,
    b"CDF\x01": _read_netcdf,
    b"CDF\x02": _read_netcdf,
    b"%%MatrixMarket": _read_matrix_market,
}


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
