"""A pytest plugin that runs the tests on the extension in the folder PTR_FAST_TEST_EXTENSION names.

If that is the emulated build, CPU tensors take the CUDA path.
"""

import importlib.util
import os
import sys
from pathlib import Path

import torch

(_file,) = Path(os.environ["PTR_FAST_TEST_EXTENSION"]).glob("_C.*.so")
_spec = importlib.util.spec_from_file_location("ptr_fast._C", _file)
native = sys.modules["ptr_fast._C"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(native)

if native.cuda_architectures() == "emulated":
    from ptr_fast.ops import decode, decode_graph, dispatch, lstm, reference

    dispatch.launch_site = lambda tensor: (0, 0, tensor, torch.uint8)
    dispatch.on_cpu = lambda tensor: False
    lstm._lstm = lambda *given: reference.lstm(*given[:-1])  # stands in for cuDNN
    decode.decode_on_cuda, decode.decode_natively = decode_graph.decode_in_fused_steps, decode.decode_on_gpu
    os.environ.setdefault("PTR_FAST_CASES", "40")

    # Millions of CUDA threads each. `make gpu-test` runs them.
    TOO_LARGE = (
        "test_every_half_value_is_read",
        "test_frequencies",
        "test_long_sums_of_equal_terms",
        "test_samples_follow_the_distribution",
        "test_threads_give_right_and_repeatable_results",
    )

    def pytest_collection_modifyitems(items):
        """The large device costs more, so outside this folder only the random calls run on it."""
        items[:] = [
            item
            for item in items
            if not item.name.startswith(TOO_LARGE)
            and (
                "emulated-large" not in item.name or item.path.parent.name == "cuda" or "random" in item.name
            )
        ]
