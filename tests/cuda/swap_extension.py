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
    from ptr_fast.ops import decode, decode_graph, dispatch

    dispatch.launch_site = lambda tensor: (0, 0, tensor, torch.uint8)
    decode.decode_natively = decode_graph.decode_in_fused_steps
