"""Writing a file so that a failure leaves the older one intact."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write, with the same suffix; it replaces ``path`` once the block ends."""
    final = Path(path).resolve()
    draft = final.with_name(f".{uuid.uuid4().hex}.partial{final.suffix}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)
