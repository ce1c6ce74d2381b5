"""Run the named benchmarks, or all of them, each in a process of its own."""

import subprocess
import sys

from benchmarks.harness import ROOT

pages = sorted(page.stem for page in (ROOT / "docs" / "benchmarks").glob("*.md"))
for name in sys.argv[1:] or pages:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True, cwd=ROOT)
