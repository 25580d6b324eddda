"""Run suites, each in a process of its own, and write their figures into docs/benchmarks.md."""

import argparse
import importlib
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import GIB, Figure

SUITES = (
    "peers",
    "local",
    "threads",
    "reads",
    "remote",
    "gpu",
    "tensorflow",
    "ranks",
    "varying",
    "nulls",
    "sequences",
    "images",
    "clips",
    "volumes",
    "science",
    "curating",
    "versions",
    "convert",
    "arrow",
    "cluster",
)
ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    cores = len(os.sched_getaffinity(0))
    processor = model[1] if model else platform.machine()
    return f"{cores} cores of {processor}, {memory:.0f} GiB, Python {platform.python_version()}"


def run_suite(name: str, scratch: Path) -> str:
    """Print each result as it comes, and return the suite's section, which is empty if it could not run here."""
    suite = importlib.import_module(f"benchmarks.{name}")
    title, _, method = (suite.__doc__ or name).partition("\n")
    print(f"\n{title}", flush=True)
    lines, in_table = [], False
    for result in suite.run(scratch):
        is_figure = isinstance(result, Figure)
        if is_figure and not in_table:
            lines += ["", "| Measure | Result | Goal | Detail |", "| --- | --- | --- | --- |"]
        lines += [f"| {' | '.join(result.cells())} |"] if is_figure else ["", result]
        in_table = is_figure
        print(lines[-1], flush=True)
    head = [f"## {title.rstrip('.')}", "", method.strip(), "", f"`scripts/benchmark {name}` on {hardware()}."]
    return "\n".join([*head, *lines]) if lines else ""


def write_section(name: str, section: str) -> None:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    page = PAGE.read_text()
    before, found, rest = page.partition(start)
    after = rest.partition(end)[2] if found else "\n"
    PAGE.write_text(f"{before if found else page + chr(10)}{start}\n{section}\n{end}{after}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--scratch", type=Path, default=ROOT / ".benchmark", help="a folder for the data")
    parser.add_argument("--keep", action="store_true", help="keep the data, for the next run to use")
    parser.add_argument("--no-docs", action="store_true", help="only print the figures")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}")
    scratch = arguments.scratch / "chunkstore-benchmark"
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        if len(arguments.suites) == 1:
            section = run_suite(arguments.suites[0], scratch)
            if section and not arguments.no_docs:
                write_section(arguments.suites[0], section)
            return 0
        command = [sys.executable, "-m", "benchmarks", "--keep", "--scratch", str(arguments.scratch)]
        command += ["--no-docs"] * arguments.no_docs
        return max(abs(subprocess.call([*command, name])) for name in arguments.suites or SUITES)
    finally:
        if not arguments.keep:
            shutil.rmtree(scratch)


if __name__ == "__main__":
    sys.exit(main())
