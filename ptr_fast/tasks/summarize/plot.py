"""A picture of where a summary looked, and what it copied."""

import os
import warnings
from typing import TYPE_CHECKING

import numpy as np

from ptr_fast.files import atomic_path, printable
from ptr_fast.tasks.summarize.writing import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_COLUMNS, _MOST_ROWS = 120, 150
_INCHES_A_TOKEN = 0.14


def draw(summary: Summary) -> "Figure":
    """Of a long source, it shows the stretches that got the most attention."""
    from matplotlib.figure import Figure

    if summary.attention is None or summary.copied is None or not summary.tokens:
        raise ValueError("there is nothing to plot: the summary is empty, or was made without `explain`")
    attention, copied = summary.attention[:_MOST_ROWS], summary.copied[:_MOST_ROWS]
    nearby = np.convolve(attention.sum(0), [1, 2, 4, 2, 1])[2:-2]
    shown = np.sort(np.argsort(-nearby, kind="stable")[:_MOST_COLUMNS])
    width, height = max(3, _INCHES_A_TOKEN * len(shown)), max(1, 1.3 * _INCHES_A_TOKEN * len(copied))
    figure = Figure(figsize=(width + 3.5, height + 2), dpi=120, layout="constrained")
    axes, bars = figure.subplots(1, 2, sharey=True, width_ratios=[width, 1.2])
    image = axes.imshow(attention[:, shown], cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for gap in np.flatnonzero(np.diff(shown) > 1):
        axes.axvline(gap + 0.5, color="0.6", linewidth=0.6, linestyle=":")
    sources = [printable(summary.source_tokens[place])[:20] for place in shown]
    axes.set_xticks(range(len(shown)), sources, rotation=90, fontsize=7, parse_math=False)
    written = [printable(token)[:20] for token in summary.tokens[:_MOST_ROWS]]
    axes.set_yticks(range(len(written)), written, fontsize=8, parse_math=False)
    axes.set_title(
        "attention on the source" + " (dots mark omissions)" * (len(shown) < len(nearby)), fontsize=9
    )
    figure.colorbar(image, ax=axes, pad=0.005, aspect=12)
    bars.barh(range(len(copied)), copied, color="tab:orange")
    bars.set_xlim(0, 1)
    bars.set_title("share copied", fontsize=9)
    return figure


def save(summary: Summary, path: str | os.PathLike[str]) -> None:
    with atomic_path(path) as draft, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw(summary).savefig(draft)
