"""Timing, peak memory and the tables that the docs show."""

import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"


def best_time(work, budget=1.0, repeats=7):
    """The least wall time over a few calls, and the result. Compile before calling this."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def measure_process(setup, work):
    """Seconds that ``work`` takes in a new interpreter, and that process's peak memory in MB."""
    script = (
        f"import time\n{setup}\nstart = time.perf_counter()\n{work}\n"
        "seconds = time.perf_counter() - start\n"
        # ru_maxrss would count the parent's memory too.
        "status = open('/proc/self/status').read()\n"
        "print(seconds, int(status.split('VmHWM:')[1].split()[0]) / 1024)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True, cwd=ROOT
    )
    seconds, megabytes = map(float, done.stdout.split()[-2:])
    return seconds, megabytes


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def figure(value):
    """Three significant digits, with no exponent for large numbers."""
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value)


def table(rows):
    """A Markdown table from dicts with the same keys."""
    lines = [list(rows[0]), ["---"] * len(rows[0])]
    lines += [[figure(value) for value in row.values()] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def publish(name, title, *blocks):
    """Write docs/benchmarks/NAME.md from paragraphs and tables, and print it."""
    machine = f"{len(os.sched_getaffinity(0))} cores of {processor()}"
    origin = (
        f"Written by `make bench BENCH={name}` on {machine}, Python {platform.python_version()}."
    )
    page = "\n\n".join([f"# {title}", origin, *blocks]) + "\n"
    (ROOT / "docs" / "benchmarks" / f"{name}.md").write_text(page, encoding="utf-8")
    print(page)


def processor():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()
