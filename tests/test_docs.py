"""The manual's snippets run, its links lead somewhere, and imports point the way it says."""

import ast
import re
from pathlib import Path

import pytest

import ptr_fast as pf

ROOT = Path(__file__).parent.parent
RUNNABLE = [
    "README.md",
    "docs/ops.md",
    "docs/pointer-net.md",
    "docs/summarize.md",
    "docs/tasks.md",
    "docs/training.md",
]
LAYERS = ["files", "_extension", "ops", "nn", "models", "tsp", "tasks", "verify", "bench", "train", "cli"]


@pytest.mark.parametrize("page", RUNNABLE)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert snippets
    exec("\n".join(snippets), {"__name__": "snippet"})


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_imports_point_one_way():
    for rank, layer in enumerate(LAYERS):
        for source in (ROOT / "ptr_fast" / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(source.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("ptr_fast"):
                    for name in node.names:
                        imported = f"{node.module}.{name.name}".split(".")[1]
                        assert imported in LAYERS[: rank + 1], f"{source} imports {imported}"


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/api.md").read_text()))
    names = {
        *pf.__all__,
        *(f"{part}.{name}" for part in ("nn", "tsp", "train") for name in getattr(pf, part).__all__),
    }
    assert names - listed == {"nn"}
