"""Loads the compiled extension."""

import importlib
from pathlib import Path
from typing import Any

import torch  # noqa: F401  First, so that the extension shares torch's OpenMP runtime.

try:
    native: Any = importlib.import_module("ptr_fast._C")
except ModuleNotFoundError as error:
    raise ImportError(
        f"ptr_fast was imported from {Path(__file__).parent}, where its extension is not built. "
        "In a checkout, run `make build`, or leave the checkout's folder to use an installed copy."
    ) from error
