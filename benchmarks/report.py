"""Rewrites the docs' tables from pytest-benchmark's results: python -m benchmarks.report RESULTS.json...

A table stands between `<!-- table: NAME -->` and `<!-- end -->`. Tables that the results lack are left alone.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

from ptr_fast.bench import Measurement, tables
from ptr_fast.files import atomic_path

DOCS = Path(__file__).parent.parent / "docs"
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


def main(paths: list[str]) -> None:
    groups: dict[str, list[Measurement]] = defaultdict(list)
    for path in paths:
        for case in json.loads(Path(path).read_text())["benchmarks"]:
            if "peak_bytes" in case["extra_info"]:
                groups[case["group"]].append(Measurement(**case["extra_info"]))

    def rewritten(marked: re.Match[str]) -> str:
        name = marked[1]
        return (
            f"<!-- table: {name} -->\n{tables.table(groups[name])}\n<!-- end -->"
            if name in groups
            else marked[0]
        )

    for page in DOCS.glob("*.md"):
        text = re.sub(r"<!-- table: (.+?) -->.*?<!-- end -->", rewritten, page.read_text(), flags=re.DOTALL)
        with atomic_path(page) as draft:
            draft.write_text(text)
    rows = {(m.name, m.shape): m for group in groups.values() for m in group}
    if all(headline in rows for headline in HEADLINES):
        tables.plot(
            [rows[headline] for headline in HEADLINES],
            DOCS / "speed.png",
            "ptr_fast against PyTorch, float32 on CPU",
        )


if __name__ == "__main__":
    main(sys.argv[1:])
