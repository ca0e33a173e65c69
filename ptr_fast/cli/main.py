"""The `ptr-fast` command.

Each command is a module of this package, named in `COMMANDS`. Its `add_parser(subparsers)` sets a default
`run(arguments)`, which imports what it needs and may return an exit status.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

COMMANDS = [
    "tsp",
    "pointing",
    "ask",
    "summarize",
    "train",
    "check",
    "bench",
]

MISTAKE = 2
INTERRUPTED = 130
_TRAIN_EXTRA = ("filelock", "regex", "rouge_score")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(MISTAKE, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="ptr-fast", description="Fused additive attention, and pointer networks that use it."
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        importlib.import_module(f"ptr_fast.cli.{command}").add_parser(subparsers)
    arguments = parser.parse_args(argv)
    try:
        status = arguments.run(arguments) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError) as error:
        has_path = isinstance(error, OSError) and error.filename is not None
        cause = (
            f"{error.filename}: {error.strerror}" if has_path and isinstance(error, OSError) else str(error)
        )
        print(f"ptr-fast: error: {' '.join(cause.split())}", file=sys.stderr)
        return MISTAKE
    except ModuleNotFoundError as error:
        if error.name not in _TRAIN_EXTRA:
            raise
        print(
            f'ptr-fast: error: {error.name} is missing: install the train extra, pip install ".[train]"',
            file=sys.stderr,
        )
        return MISTAKE
    except KeyboardInterrupt:
        print("ptr-fast: interrupted", file=sys.stderr)
        return INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
