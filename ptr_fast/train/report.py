"""A run's metrics as a log and a plot."""

import json
import math
from pathlib import Path

from matplotlib.figure import Figure

from ptr_fast.files import atomic_path


def write_report(folder: Path, history: list[dict[str, float]], metric: str) -> None:
    with atomic_path(folder / "metrics.jsonl") as draft:
        draft.write_text("".join(json.dumps(row) + "\n" for row in history))
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("loss", metric), strict=True):
        axes.plot(
            [row["seconds"] / 60 for row in history], [row.get(name, math.nan) for row in history], marker="."
        )
        axes.set_xlabel("minutes")
        axes.set_ylabel(name, parse_math=False)
    with atomic_path(folder / "loss.png") as draft:
        figure.savefig(draft)
