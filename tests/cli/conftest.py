import json
import shlex
from typing import NamedTuple

import pytest
from typer.testing import CliRunner

from markovshift.cli.main import app


def _refuse(word):
    raise AssertionError(f"a bare {word} is not JSON")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=_refuse)

    @property
    def error(self):
        """The one message of a refused input."""
        assert (self.status, self.out) == (2, "")
        (message,) = [line for line in self.err.splitlines() if line.startswith("error: ")]
        return message


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run a command line in an empty folder. Any traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def command(line, stdin=None):
        done = CliRunner().invoke(app, shlex.split(line), input=stdin, catch_exceptions=False)
        return Outcome(done.exit_code, done.stdout, done.stderr)

    return command
