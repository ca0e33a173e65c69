"""The `ptr-fast` command.

Each command is a module of this package, named in `COMMANDS`. Its `add_parser(subparsers)` sets a default
`run(arguments)`, which imports what it needs and may return an exit status.
"""

import argparse
import importlib
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

COMMANDS = ["tsp", "pointing", "ask", "summarize", "train", "check", "bench"]

MISTAKE = 2
INTERRUPTED = 130
_TRAIN_EXTRA = ("filelock", "regex", "rouge_score")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(MISTAKE, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="ptr-fast", description="Fused additive attention, and pointer networks that use it."
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        importlib.import_module(f"ptr_fast.cli.{command}").add_parser(subparsers)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        status = arguments.run(arguments) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _refuse(str(error) if error.filename is None else f"{error.filename}: {error.strerror}")
    except ValueError as error:
        return _refuse(str(error))
    except (MemoryError, RuntimeError) as error:
        # Torch has no exception class for running out of main memory.
        if isinstance(error, RuntimeError) and not re.search(
            "can't allocate memory|out of memory", str(error)
        ):
            raise
        return _refuse(f"there is not enough memory; choose smaller sizes. {error}")
    except ModuleNotFoundError as error:
        if error.name not in _TRAIN_EXTRA:
            raise
        return _refuse(f'{error.name} is missing: install the train extra, pip install ".[train]"')
    except KeyboardInterrupt:
        print("ptr-fast: interrupted", file=sys.stderr)
        return INTERRUPTED


def _refuse(cause: str) -> int:
    print(f"ptr-fast: error: {' '.join(cause.split())}", file=sys.stderr)
    return MISTAKE


if __name__ == "__main__":
    sys.exit(main())
