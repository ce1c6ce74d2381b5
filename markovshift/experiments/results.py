"""Result files. Opening one reads numbers and text, and never imports what its spec names."""

import io
import os
import time
from pathlib import Path

import xarray as xr
from filelock import FileLock

from markovshift.tables.atomic import replacing

FORMAT_VERSION = 1
_NO_LOCK = False  # beside a dask client, xarray would by default ask the cluster for one


def open_result(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read a result into memory, and check that its format is one that this version knows."""
    with Path(path).open("rb") as file:
        try:
            result = xr.load_dataset(file, engine="h5netcdf", lock=_NO_LOCK)
        except (OSError, ValueError, KeyError, RuntimeError):
            result = xr.Dataset()
    version = result.attrs.get("format_version")
    if version is None or "spec" not in result.attrs:
        raise ValueError(f"{path} is not a result: give a .nc file that `markovshift run` wrote")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this markovshift reads version "
            f"{FORMAT_VERSION}: upgrade it"
        )
    return result


def result_path(folder: Path, name: str) -> Path:
    """Where the experiment of this name is saved."""
    return folder / f"{name}.nc"


def folder_lock(folder: Path) -> FileLock:
    """Held while a result or its figure is replaced, as several runs may share the folder."""
    return FileLock(folder / ".lock")


def save_result(result: xr.Dataset, folder: Path) -> Path | None:
    """Write NAME.nc. Return where an earlier result that it does not repeat went, if any."""
    path = result_path(folder, result.attrs["name"])
    with folder_lock(folder), replacing(path) as draft:
        draft.write_bytes(_encoded(result))
        if path.exists() and not _is_repeated_by(path, result):
            return _move_aside(path)
    return None


def _encoded(result: xr.Dataset) -> bytes:
    """HDF5 does not survive a failed write, so it writes to memory and Python to the disk."""
    content = io.BytesIO()
    with xr.backends.H5NetCDFStore.open(content, mode="w", lock=_NO_LOCK) as store:
        result.dump_to_store(store)
    return content.getvalue()


def _is_repeated_by(path: Path, result: xr.Dataset) -> bool:
    """Whether the settings are the same, and none of the file's numbers has changed or failed."""
    try:
        old = open_result(path)
    except ValueError:
        return False
    return old.attrs.get("settings_digest") == result.attrs["settings_digest"] and all(
        (values.isnull() | (values == result[name])).all()
        for name, values in old.items()
        if values.dtype.kind == "f"
    )


def _move_aside(path: Path) -> Path:
    """Name the old result, and its figure, by the time at which it was written."""
    stem = f"{path.stem}.{time.strftime('%Y%m%d-%H%M%S', time.localtime(path.stat().st_mtime))}"
    aside, count = path.with_name(f"{stem}.nc"), 1
    while aside.exists():
        count += 1
        aside = path.with_name(f"{stem}-{count}.nc")
    path.rename(aside)
    if (figure := path.with_suffix(".png")).exists():
        figure.rename(aside.with_suffix(".png"))
    return aside
