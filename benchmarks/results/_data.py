"""Other people's data, which lies beside the checkout."""

import sys
from pathlib import Path

DATA = Path(__file__).resolve().parents[3] / "shared/data"


def data_or_skip(name: str) -> Path:
    """Ends the program, without failing it, if the file is absent."""
    if not (path := DATA / name).exists():
        print(f"{Path(sys.argv[0]).stem}: skipped, as {path} is absent; the docs keep their figures")
        sys.exit(0)
    return path
