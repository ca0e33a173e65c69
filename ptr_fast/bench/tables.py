"""Measurements as a Markdown table and as a plot."""

import os
from collections.abc import Sequence

from ptr_fast.bench.comparison import OURS, Measurement
from ptr_fast.files import atomic_path


def duration(seconds: float) -> str:
    value, unit = (
        (seconds, "s")
        if seconds >= 1
        else (seconds * 1e3, "ms")
        if seconds >= 1e-3
        else (seconds * 1e6, "µs")
    )
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def megabytes(count: int | None) -> str:
    return "" if count is None else "<1" if count < 1e6 else f"{count / 1e6:,.0f}"


def table(measurements: Sequence[Measurement]) -> str:
    """The speed-up and the second memory figure are against the fastest peer."""
    names = list(dict.fromkeys(name for m in measurements for name in m.seconds))
    rows = [["", "shape", *names, "speed-up", "peak MB, ours / peer"]]
    has_limits = any(m.limit for m in measurements)
    rows[0] += ["of the limit"] * has_limits
    for m in measurements:
        times = [duration(m.seconds[name]) if name in m.seconds else "" for name in names]
        peer = min((name for name in m.seconds if name != OURS), key=m.seconds.__getitem__, default=None)
        speedup = "" if peer is None else f"{m.speedup:.{1 if m.speedup >= 2 else 2}f}×"
        memory = " / ".join(megabytes(m.peak_bytes[name]) for name in (OURS, peer) if name is not None)
        share = f"{m.limit[0] / m.seconds[OURS]:.0%} {m.limit[1]}" if m.limit else ""
        rows.append([m.name, m.shape, *times, speedup, memory, *[share] * has_limits])
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width if i < 2 else "-" * (width - 1) + ":" for i, width in enumerate(widths)])
    return "\n".join(
        "| "
        + " | ".join(
            c.ljust(w) if i < 2 else c.rjust(w) for i, (c, w) in enumerate(zip(row, widths, strict=True))
        )
        + " |"
        for row in rows
    )


def plot(measurements: Sequence[Measurement], path: str | os.PathLike[str], title: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.9 + 0.3 * len(measurements)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(measurements)), [m.speedup for m in measurements], color="#2b6cb0")
    axes.set_yticks(range(len(measurements)), [f"{m.name}, {m.shape}" for m in measurements])
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("speed-up over the fastest peer")
    figure.suptitle(title, fontsize=10, parse_math=False)
    with atomic_path(path) as draft:
        figure.savefig(draft, dpi=110)
