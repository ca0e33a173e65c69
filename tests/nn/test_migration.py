"""Runs each section of docs/migration.md. The snippets hold their own assertions."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "migration.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])


@pytest.mark.parametrize(
    "title",
    [pytest.param(t, marks=[] if "layer" in t else pytest.mark.integration) for t in SECTIONS],
)
def test_section(title):
    before, after = re.findall(r"```python\n(.*?)```", SECTIONS[title], re.DOTALL)
    if "rl4co" in before:
        pytest.importorskip("rl4co")
    assert "assert_close" in after
    exec(before + after, {"__name__": "migration"})
