"""Writing a file so that a failure leaves the older one intact, and no one new can read it."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str], like: Path | None = None) -> Iterator[Path]:
    """Yield a path to write, with the same suffix; it replaces ``path`` once the block ends.

    It gets the permissions of the file that it replaces, or if there is none those of ``like``.
    """
    final = Path(path).resolve()
    older = next((file.stat() for file in (final, like) if file and file.exists()), None)
    draft = final.with_name(f".{uuid.uuid4().hex}.partial{final.suffix}")
    try:
        draft.touch(0o600 if older else 0o666, exist_ok=False)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if older:
            _take_permissions(draft, older)
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


def _take_permissions(file: Path, older: os.stat_result) -> None:
    if hasattr(os, "chown"):
        for owner in ((-1, older.st_gid), (older.st_uid, -1)):
            with suppress(OSError):  # only root may give a file away
                os.chown(file, *owner)
    mode = stat.S_IMODE(older.st_mode)
    if file.stat().st_gid != older.st_gid:
        mode &= ~stat.S_IRWXG  # those rights were another group's
    with suppress(OSError):  # a file system without modes
        file.chmod(mode)
