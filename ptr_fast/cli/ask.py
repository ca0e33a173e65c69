"""`ptr-fast ask`, and the flags of `train babi` and `eval babi`"""

import argparse
import os
import re
import sys
from typing import Any

from ptr_fast.files import as_text, naming, read_text

ENTITIES_SHOWN = 5


def add_parser(subparsers: Any) -> None:
    summary = "answer a question about a story"
    parser = subparsers.add_parser("ask", help=summary, description=summary)
    parser.add_argument(
        "story", metavar="STORY", help="a text file, - for standard input, or the story itself"
    )
    parser.add_argument("question", metavar="QUESTION")
    parser.add_argument("--model", required=True, metavar="CKPT", help="from `ptr-fast train babi`")
    parser.add_argument(
        "--hops", action="store_true", help="show on stderr the entities that each hop looked at"
    )
    parser.add_argument("--device", default="cpu")
    parser.set_defaults(run=run)


def training_options(parser: argparse.ArgumentParser, task: str) -> None:
    _data_options(parser, required=False)  # a resumed run knows its data
    parser.add_argument(
        "--design",
        metavar="NAME",
        help="described, end-to-end, gated, recency, copying or pointing (the default): each adds a change",
    )
    parser.add_argument(
        "--embeddings", type=os.path.abspath, metavar="FILE", help="word2vec or GloVe text to start from"
    )


def evaluation_options(parser: argparse.ArgumentParser, task: str) -> None:
    _data_options(parser, required=True)


def _data_options(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument
    add(
        "--data",
        required=required,
        type=os.path.abspath,
        metavar="PATH",
        help="a task file, a folder or a tar archive",
    )
    add("--task", dest="tasks", type=int, nargs="+", action="extend", metavar="N", help="default: all")
    add("--size", choices=["1k", "10k"], help="where PATH holds both (default: 1k)")


def run(arguments: argparse.Namespace) -> None:
    from ptr_fast.models.checkpoint import load
    from ptr_fast.tasks.babi import ask

    answer = ask(load(arguments.model, arguments.device), _story_text(arguments.story), arguments.question)
    if answer.unknown_words:
        print(f"words the model never saw: {', '.join(answer.unknown_words)}", file=sys.stderr)
    if answer.absent_entities:
        print(f"the story does not mention: {', '.join(answer.absent_entities)}", file=sys.stderr)
    for hop, weights in enumerate(answer.hops if arguments.hops else [], 1):
        heaviest = [f"{name} {weight:.2f}" for name, weight in list(weights.items())[:ENTITIES_SHOWN]]
        print(f"hop {hop}: {', '.join(heaviest)}", file=sys.stderr)
    print(answer.text)


def _story_text(story: str) -> str:
    # A mistyped path must not pass for a story.
    words, like_path = len(story.split()), re.search(r"[/\\]|\.\w+$", story)
    like_text = (words >= 2 and story.rstrip().endswith((".", "!"))) or (words >= 3 and not like_path)
    if like_text and not os.path.exists(story):
        return story
    with naming(story):
        return as_text(sys.stdin.buffer.read()) if story == "-" else read_text(story)
