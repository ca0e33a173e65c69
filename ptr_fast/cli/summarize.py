"""`ptr-fast summarize`, and the flags of `train summarize` and `eval summarize`"""

import argparse
import io
import json
import sys
from pathlib import Path
from typing import Any

from ptr_fast.files import check_destination


def add_parser(subparsers: Any) -> None:
    summary = "summarise a text file, or each record of a JSON Lines or CSV file"
    parser = subparsers.add_parser(
        "summarize", help=summary, description=summary, argument_default=argparse.SUPPRESS
    )
    add = parser.add_argument
    add("file", metavar="FILE")
    add(
        "--model",
        required=True,
        metavar="CKPT",
        help="a checkpoint, or the folder of `ptr-fast train summarize`",
    )
    add("--source-column", default="source", metavar="NAME", help="default: source")
    _decoding_options(parser)
    add("--device", default="cpu")
    add("--plot", default=None, metavar="F.png", help="draw the first summary's attention and what it copied")
    add("--json", action="store_true", default=False, help="print JSON")
    parser.set_defaults(run=run)


def _decoding_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--beam", type=int, metavar="K", help="default: 4")
    add("--min-length", type=int, metavar="N", help="in tokens (default: from the training summaries)")
    add("--max-length", type=int, metavar="N", help="in tokens (default: from the training summaries)")
    add("--length-penalty", type=float, metavar="P", help="higher favours longer summaries (default: 1)")
    add(
        "--block-ngrams",
        type=int,
        metavar="N",
        help="no run of N tokens comes twice (default: usually 3; 0 is off)",
    )
    add("--max-source-length", type=int, metavar="N", help="tokens to read (default: as in training)")


def _data_options(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        required=required,
        metavar="FILE",
        help="pairs in JSON Lines or CSV, gzipped or not",
    )
    add("--source-column", metavar="NAME", help="default: source")
    add("--summary-column", metavar="NAME", help="default: summary")


def evaluation_options(parser: argparse.ArgumentParser, task: str) -> None:
    _data_options(parser, required=True)
    _decoding_options(parser)


def training_options(parser: argparse.ArgumentParser, task: str) -> None:
    _data_options(parser, required=False)  # a resumed run knows its data
    add = parser.add_argument
    add("--valid", type=Path, metavar="FILE", help="pairs for validation (default: split off from --data)")
    add("--word-vectors", type=Path, metavar="FILE", help="start the embeddings from word2vec or GloVe text")
    add("--no-copy", dest="copy", action="store_false", help="choose every word from the vocabulary")
    coverage = parser.add_mutually_exclusive_group().add_argument
    coverage("--no-coverage", dest="coverage", action="store_false", help="leave coverage out")
    coverage("--coverage-from", type=float, metavar="SHARE", help="start it after this share of the budget")
    for flag, kind, default in [
        ("--coverage-weight", float, 1),
        ("--max-source-length", int, "400 tokens"),
        ("--max-summary-length", int, "100 tokens"),
        ("--vocabulary-size", int, "at most 6000 words"),
        ("--embedding-size", int, "128, or that of the word vectors"),
        ("--hidden-size", int, 128),
        ("--attention-size", int, "the hidden size"),
        ("--dropout", float, 0.2),
        ("--batch-size", int, 32),
        ("--learning-rate", float, 0.004),
    ]:
        add(flag, type=kind, metavar="N" if kind is int else "X", help=f"default: {default}")


def run(arguments: argparse.Namespace) -> None:
    from ptr_fast.files import PLOT_SUFFIXES, checked_suffix
    from ptr_fast.models.checkpoint import load
    from ptr_fast.tasks.summarize import plot, records, text, writing

    options = dict(vars(arguments))
    _, file, picture, as_json = (options.pop(name) for name in ("run", "file", "plot", "json"))
    if picture:
        checked_suffix(picture, PLOT_SUFFIXES)
        check_destination(picture, file)
    model = load(options.pop("model"), options.pop("device"))
    sources = records.read_documents(file, options.pop("source_column"))
    first = next((source for source in sources if not text.is_blank(source)), None)
    if first is None:
        raise ValueError(f"{file} holds no text")
    summaries = writing.predict(model, sources, verbose=True, **options)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # like the files that are read, whatever the locale
    if as_json:
        print(
            json.dumps(
                {
                    "summaries": [summary.text for summary in summaries],
                    "finished": [summary.finished for summary in summaries],
                    "skipped": sum(map(text.is_blank, sources)),
                    "truncated": sum(summary.truncated for summary in summaries),
                },
                ensure_ascii=False,
            )
        )
    else:
        print("\n".join(summary.text for summary in summaries))
    if picture:
        plot.save(writing.predict(model, [first], explain=True, **options)[0], picture)
