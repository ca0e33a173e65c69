"""Measures the tables and plots of the docs again, and rewrites them."""

import argparse
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
# Timed against peers by pytest, in about half an hour.
SPEED = {path.stem.removeprefix("test_"): path for path in sorted(FOLDER.glob("test_*.py"))}
# Tour lengths and accuracies, which take hours in all. Each is a program.
RESULTS = [path.stem for path in sorted(FOLDER.glob("results/[a-z]*.py"))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    known = ["speed", "results", *SPEED, *RESULTS]
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(known)} (default: all)")
    parts = set(parser.parse_args().parts or known)
    if unknown := parts.difference(known):
        parser.error(f"there is no part named {min(unknown)}; choose from {', '.join(known)}")
    timed = [str(path) for name, path in SPEED.items() if parts & {name, "speed"}]
    commands = [["pytest", "--write-docs", "--benchmark-quiet", *timed]] if timed else []
    commands += [[f"benchmarks.results.{name}"] for name in RESULTS if parts & {name, "results"}]
    statuses = [subprocess.call([sys.executable, "-m", *command], cwd=FOLDER.parent) for command in commands]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
