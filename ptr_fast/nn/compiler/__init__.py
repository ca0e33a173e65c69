"""The torch.compile backends, which pyproject.toml names as entry points. Importing this loads the compiler.

Around each tanh in a traced graph, `match` reads the sum inside and the product outside in terms of the named axes of
`axes`, whatever `spellings` they were written in. `emit` then writes the same thing as one call to the kernel.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx

from ptr_fast.nn.compiler import emit, match, spellings
from ptr_fast.nn.findings import Finding, report


def with_inductor(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """backend="ptr_fast". mode and options are Inductor's."""
    from torch import _inductor

    rewrite(module)
    settings = {name.replace("-", "_"): value for name, value in (options or {}).items()}
    settings = (_inductor.list_mode_options(mode) if mode else {}) | settings
    return _inductor.compile(module, list(example_inputs), settings)


def eager(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """backend="ptr_fast_eager"."""
    rewrite(module)
    return module.forward


def rewrite(module: fx.GraphModule) -> None:
    """Swaps in the kernel, in place, here and in the subgraphs of checkpoints and the like."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            tanhs = [node for node in part.graph.nodes if spellings.is_tanh(node)]
            if not tanhs:
                continue
            spellings.mark_stale_shapes(part.graph)
            changed = match.changed_storages(part.graph)
            if sum(_rewrite_one(tanh, changed) for tanh in tanhs):
                part.graph.lint()
                part.recompile()


def _rewrite_one(tanh: fx.Node, changed: set[Any]) -> bool:
    try:
        finding = Finding(True, emit.replace(match.read(tanh, changed)), _source(tanh))
    except spellings.PassOver as reason:
        finding = Finding(False, str(reason), _source(tanh))
    report(finding)
    return finding.rewritten


def _source(node: fx.Node) -> str:
    """The innermost line of the user's code."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [f"{path}:{line}" for path, line in frames if not Path(path).is_relative_to(torch.__path__[0])]
    return own[-1] if own else node.name
