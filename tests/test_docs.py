"""The manual's snippets run, its commands parse, its links lead somewhere, and imports point the way it says."""

import ast
import re
import shlex
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import ptr_fast as pf
from ptr_fast.cli.main import main, parse

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]}
LAYERS = ["files", "_extension", "ops", "nn", "models", "tsp", "tasks", "verify", "bench", "train", "cli"]


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def snippets_in(text):
    return re.findall(r"```py(?:thon)?\n(.*?)```", text, re.DOTALL)


def run_snippets(text, **given):
    module = types.ModuleType("snippet")
    vars(module).update(given)
    sys.modules["snippet"] = module  # torch.compile may import a function's module
    exec("\n".join(snippets_in(text)), vars(module))


def commands_in(text):
    """From lines of code blocks, `spans` and images' alt texts."""
    pattern = r'(^|`|: |-m )(?:ptr-fast|ptr_fast\.cli\.main) ((?:[^`"\n]|"[^"\n]*")+)'
    for before, command in re.findall(pattern, text.replace("\\\n", ""), re.MULTILINE):
        if before == "`" and re.match(
            r"train \S+ --(?!out)", command
        ):  # prose may leave out the run's folder
            command += " --out DIR"
        if "…" not in command:
            yield command


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets_in(text_of(page)) and page != "migration.md"]
)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page == "babi.md":
        Path("stories.txt").write_text("1 Ann went to the hall.\n2 Where is Ann?\thall\n" * 2)
        assert main(["train", "babi", "--data", "stories.txt", "--out", "runs/babi", "--steps", "1"]) == 0
    run_snippets(text_of(page), **({"points": np.random.rand(2, 9, 2)} if page == "tsp.md" else {}))


@pytest.mark.parametrize(
    "section",
    [
        pytest.param(
            text,
            id=text.partition("\n")[0],
            marks=[pytest.mark.integration] * bool(re.search("rl4co|compile", text)),
        )
        for text in text_of("migration.md").split("\n## ")
        if snippets_in(text)
    ],
)
def test_migrations_give_what_they_replace(section):
    if "rl4co" in section:
        pytest.importorskip("rl4co")
    assert "assert_close" in snippets_in(section)[-1]
    run_snippets(section)


@pytest.mark.parametrize(
    "command", sorted({command for page in PAGES for command in commands_in(text_of(page))})
)
def test_commands_parse(command):
    words = [
        "hull" if word == "TASK" else "1" if word.isupper() else word
        for word in shlex.split(command, comments=True)
    ]
    if any(word.startswith("--") for word in words) and "--help" not in words:
        assert parse(words).run
    else:  # prose may name a command without its arguments
        with pytest.raises(SystemExit, match=r"^0$"):
            parse([*words, "--help"])


def test_links_lead_somewhere():
    for page in PAGES.values():
        for target in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize(
    "name", [name for page in PAGES for name in re.findall(r"<!-- table: (.+?) -->", text_of(page))]
)
def test_a_benchmark_writes_every_marked_table(name):
    sources = (ROOT / "benchmarks").rglob("*.py")
    assert any(f'"{name}"' in path.read_text(encoding="utf-8") for path in sources)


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
