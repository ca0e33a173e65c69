"""README.md: the picture of a tour."""

from benchmarks.report import DOCS
from benchmarks.results._commands import command

CITIES = 2000


def main() -> None:
    command("tsp", "--random", CITIES, "--plot", DOCS / "tour.png", "--json")


if __name__ == "__main__":
    main()
