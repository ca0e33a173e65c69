"""A solved tour, and the files it can be written to."""

import csv
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from ptr_fast.files import PLOT_SUFFIXES, atomic_path, checked_suffix
from ptr_fast.tsp import display, tsplib
from ptr_fast.tsp.instance import Instance

TOUR_SUFFIXES = (".tour", ".csv", ".json")


class Stage(NamedTuple):
    name: str
    length: float


@dataclass(frozen=True, eq=False)
class Tour:
    """`order` holds 0-based positions in the input. `stages` names the start, then each step after it."""

    instance: Instance
    order: np.ndarray
    closed: bool
    stages: tuple[Stage, ...]
    seconds: float

    @property
    def length(self) -> float:
        return self.stages[-1].length

    def labels(self) -> list[str]:
        """The cities in visiting order, by name where they have one, or else by id."""
        names = self.instance.names
        if names is None:
            return [str(city) for city in self.instance.ids[self.order].tolist()]
        return [names[city] for city in self.order.tolist()]

    def as_dict(self) -> dict[str, Any]:
        """What the JSON output holds."""
        return {
            "name": self.instance.name,
            "cities": len(self.order),
            "metric": self.instance.metric,
            "closed": self.closed,
            "length": self.length,
            "seconds": round(self.seconds, 4),
            "stages": [stage._asdict() for stage in self.stages],
            "order": self.order.tolist(),
            "ids": self.instance.ids[self.order].tolist(),
        } | ({} if self.instance.names is None else {"names": self.labels()})

    def write(self, path: str | os.PathLike[str]) -> None:
        """Writes TSPLIB's `.tour`, a `.csv` of the input's rows in visiting order, or `.json`."""
        suffix = checked_suffix(path, TOUR_SUFFIXES)
        encoding = self.instance.rows.encoding if self.instance.rows and suffix == ".csv" else "utf-8"
        with (
            atomic_path(path) as draft,
            draft.open("w", encoding=encoding, errors="surrogateescape", newline="") as file,
        ):
            if suffix == ".csv":
                self._write_rows(file)
            elif suffix == ".json":
                file.write(json.dumps(self.as_dict()) + "\n")
            else:
                comment = f"Length {self.length}" + ("" if self.closed else ", as an open path")
                file.write(tsplib.format_tour(Path(path).name, comment, self.instance.ids[self.order]))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the tour to a `.png`, `.svg`, `.pdf` or `.jpg` file."""
        checked_suffix(path, PLOT_SUFFIXES)
        with atomic_path(path) as draft:
            display.draw(self.instance, self.order, self.closed, self.length).savefig(draft)

    def _write_rows(self, file: TextIO) -> None:
        instance, rows = self.instance, self.instance.rows
        delimiter = "," if rows is None or rows.delimiter == " " else rows.delimiter
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        if rows is not None:
            writer.writerows([rows.header] if rows.header else [])
            writer.writerows(rows.cells[city] for city in self.order.tolist())
            return
        points = np.empty((len(instance), 0)) if instance.points is None else instance.points
        axes = ["latitude", "longitude"] if instance.metric == "haversine" else "xyz"[: points.shape[1]]
        writer.writerow(["id", *axes])
        writer.writerows(zip(instance.ids[self.order].tolist(), *points[self.order].T.tolist(), strict=True))
