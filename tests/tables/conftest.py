import pytest

from markovshift.tables.options import ReadOptions
from markovshift.tables.read import read_table


@pytest.fixture
def read(tmp_path):
    """Read text or bytes as the file t.csv."""

    def read(content, verbatim=False, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, ReadOptions(**options), verbatim=verbatim)

    return read
