"""Writes measured tables into the docs, where each stands between `<!-- table: NAME -->` and `<!-- end -->`."""

import os
import platform
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import torch

import ptr_fast as pf
from ptr_fast.bench import Measurement, tables
from ptr_fast.files import atomic_path

DOCS = Path(os.environ.get("PTR_FAST_DOCS", Path(__file__).parent.parent / "docs"))
HEADLINES = [
    ("additive_scores", "128×48×48×128"),
    ("additive_scores + backward", "128×48×48×128"),
    ("additive_attention + backward", "64×50×50×128"),
    ("pointer_cross_entropy + backward", "64×50×50×128"),
    ("additive_scores", "16×1×400×512"),
    ("masked_softmax", "1000×1000"),
    ("beam_step", "16×4×50000"),
    ("greedy", "128×50"),
    ("beam 16", "32×50"),
]


def write_table(name: str, table: str, part: str, peers: Iterable[str] = ()) -> None:
    """`part` is what `make bench` calls the code that measured it, and `peers` are the packages that took part."""
    marked = re.compile(rf"<!-- table: {re.escape(name)} -->.*?<!-- end -->", re.DOTALL)
    pages = [page for page in DOCS.glob("*.md") if marked.search(page.read_text())]
    if len(pages) != 1:
        raise ValueError(f"{len(pages)} pages of the docs have a table named {name!r}, but one must")
    versions = ", ".join(f"{package} {version(package).partition('+')[0]}" for package in ("torch", *peers))
    caption = f"{_hardware()}; Python {platform.python_version()}, {versions}; `make bench ONLY={part}`"
    block = f"<!-- table: {name} -->\n{table}\n\n<sub>{caption}</sub>\n<!-- end -->"
    with atomic_path(pages[0]) as draft:
        draft.write_text(marked.sub(lambda _: block, pages[0].read_text()))


def draw_headlines(measurements: Iterable[Measurement]) -> None:
    """Leaves the plot alone unless they were all measured."""
    rows = {(m.name, m.shape): m for m in measurements}
    if all(headline in rows for headline in HEADLINES):
        title = f"ptr_fast against PyTorch {version('torch').partition('+')[0]}, float32; {_hardware()}"
        tables.plot([rows[headline] for headline in HEADLINES], DOCS / "speed.png", title)


def _hardware() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    threads = torch.get_num_threads()
    return f"{names[0]}, {threads} thread{'s' * (threads > 1)}, {pf.build_info()['cpu']}"
