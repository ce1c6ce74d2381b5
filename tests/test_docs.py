"""Every example in the README and the manual runs, and every link leads somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import markovshift as ms

ROOT = Path(__file__).resolve().parents[1]
TUTORIALS = sorted((ROOT / "docs" / "tutorials").glob("*.md"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *TUTORIALS]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def statements(page):
    """A page's blocks as one script. A block that starts with ``# NAME.ext`` is that file."""
    text = page.read_text(encoding="utf-8")
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if named := re.match(r"# (\S+\.\w+)\n", code):
            yield f"__import__('pathlib').Path({named[1]!r}).write_text({code!r}, 'utf-8')"
        elif language == "python":
            yield code
        elif language == "sh":
            yield f"__import__('subprocess').run(['bash', '-ec', {code!r}], check=True)"
        elif language == "toml":
            yield f"__import__('tomllib').loads({code!r})"


@each_page
def test_the_examples_run(page, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(statements(page)), encoding="utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@each_page
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_in_the_api_page():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    names = [*ms.__all__, *ms.plots.__all__]
    assert [name for name in names if not re.search(rf"`(plots\.)?{name}\b", page)] == []
