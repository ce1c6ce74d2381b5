"""Result files. Opening one reads numbers and text, and never imports what its spec names."""

import glob
import io
import itertools
import os
import time
from pathlib import Path

import h5netcdf
import xarray as xr

from markovshift.tables.atomic import replacing

FORMAT_VERSION = 1
OWN_FIGURE = {"Comment": "The figure of a markovshift result, which the next run replaces"}
"""The metadata by which a figure is known as one that may be replaced."""
_NO_LOCK = False  # beside a dask client, xarray would by default ask the cluster for one


def open_result(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read a result into memory, and check that its format is one that this version knows.

    Parameters
    ----------
    path
        A ``.nc`` file that `run` wrote.

    Returns
    -------
    xarray.Dataset

    References
    ----------
    Hoyer and Hamman, "xarray: N-D labeled arrays and datasets in Python", Journal of Open
    Research Software 5, 2017.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     spec = {"name": "gaps", "source": ms.AR1(0.5)}
    ...     _ = ms.run(spec, out=folder, n_jobs=1)
    ...     ms.open_result(f"{folder}/gaps.nc").gap_source.item()
    0.75
    """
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


def save_result(result: xr.Dataset, folder: Path) -> Path | None:
    """Write NAME.nc. Return where an earlier result that it does not repeat went, if any."""
    path = result_path(folder, result.attrs["name"])
    with replacing(path) as draft:
        draft.write_bytes(_encoded(result))
        if path.exists() and not _is_repeated_by(path, result):
            return _move_aside(path)
    return None


def figure_path(path: Path) -> Path:
    """Where a result's own figure goes: NAME.png, unless that is someone else's file."""
    endings = itertools.chain(
        [""], (f"-figure{count if count > 1 else ''}" for count in itertools.count(1))
    )
    names = (path.with_name(f"{path.stem}{ending}.png") for ending in endings)
    return next(name for name in names if not os.path.lexists(name) or _is_own_figure(name))


def figures_set_aside(path: Path) -> list[Path]:
    """The figures of a result's earlier versions, the latest last."""
    dated = path.parent.glob(f"{glob.escape(path.stem)}.{'[0-9]' * 8}-*.png")
    return sorted(dated, key=lambda file: file.stat().st_mtime)


def _is_own_figure(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:  # a PNG's text comes before its pixels
        return OWN_FIGURE["Comment"].encode() in file.read(1024)


def _encoded(result: xr.Dataset) -> bytes:
    """HDF5 does not survive a failed write, so it writes to memory and Python to the disk."""
    content = io.BytesIO()
    # Beside pandas 3, an older xarray cannot write text that is held as objects.
    text = {name: v.astype(str) for name, v in result.variables.items() if v.dtype == object}
    result = result.assign(text)
    with h5netcdf.File(content, "w") as file:
        result.dump_to_store(xr.backends.H5NetCDFStore(file, mode="w", lock=_NO_LOCK))
    return content.getvalue()


def _is_repeated_by(path: Path, result: xr.Dataset) -> bool:
    """Whether the settings are the same, and none of the file's numbers has changed or failed."""
    try:
        old = open_result(path)
    except ValueError:
        return False
    same = any(old.attrs.get(key) == result.attrs[key] for key in ("settings_digest", "spec"))
    return same and all(
        name in result and _holds(result[name], values)
        for name, values in old.items()
        if values.dtype.kind == "f" and values.notnull().any()
    )


def _holds(new: xr.DataArray, old: xr.DataArray) -> bool:
    return new.shape == old.shape and bool((old.isnull().values | (old.values == new.values)).all())


def _move_aside(path: Path) -> Path:
    """Name the old result, and its figure, by the time at which it was written."""
    stem = f"{path.stem}.{time.strftime('%Y%m%d-%H%M%S', time.localtime(path.stat().st_mtime))}"
    aside, count = path.with_name(f"{stem}.nc"), 1
    while aside.exists():
        count += 1
        aside = path.with_name(f"{stem}-{count}.nc")
    path.rename(aside)
    if (figure := figure_path(path)).exists():
        figure.rename(figure_path(aside))
    return aside
