import copy

import pytest
import torch
from torch.utils import _pytree as pytree

from ptr_fast.verify.judge import GRADIENT_TOLERANCE, largest


def evaluate(run, model, arguments, dtype=torch.float32, autocast=None):
    """The results of run(model, *arguments), then the gradients of its inputs and parameters, by name."""
    arguments = pytree.tree_map_only(
        torch.Tensor,
        lambda t: t.detach().to(dtype, copy=True).requires_grad_() if t.is_floating_point() else t.clone(),
        arguments,
    )
    torch.manual_seed(1)
    with torch.autocast("cpu", autocast, enabled=autocast is not None):
        results = [r for r in pytree.tree_leaves(run(model, *arguments)) if isinstance(r, torch.Tensor)]
    inputs = [t for t in pytree.tree_leaves(arguments) if isinstance(t, torch.Tensor)]
    leaves = {f"input {i}": t for i, t in enumerate(inputs)} | dict(model.named_parameters() if model else {})
    leaves = {name: t for name, t in leaves.items() if t.requires_grad}
    outputs, generator = [r for r in results if r.requires_grad], torch.Generator().manual_seed(0)
    above = [(torch.randint(-8, 9, r.shape, generator=generator) / 8).to(r) for r in outputs]
    grads = torch.autograd.grad(outputs, list(leaves.values()), above, materialize_grads=True)
    found = {f"result {i}": r.detach() for i, r in enumerate(results)}
    return found | {f"gradient of {name}": g for name, g in zip(leaves, grads, strict=True)}


def error_of(found, expected):
    assert found.shape == expected.shape
    return largest(torch.where(found == expected, 0, found.double() - expected).nan_to_num(1e30))


def check_agreement(ours, plain, arguments=(), model=None, our_model=None, autocast=None, same_dtypes=True):
    """Holds ours(our_model, ...) to plain(model, ...) in float64: within 2e-5, or twice plain's own error."""
    found = evaluate(ours, our_model or model, arguments, autocast=autocast)
    own = evaluate(plain, model, arguments, autocast=autocast)
    torch.set_default_dtype(torch.float64)
    try:
        exact = evaluate(plain, model and copy.deepcopy(model).double(), arguments, torch.float64)
    finally:
        torch.set_default_dtype(torch.float32)
    assert found.keys() == exact.keys()
    for name, expected in exact.items():
        # One rounding to 16 bits may fall either way, so plain's error alone is no bound on a few numbers.
        tolerance = 2 * torch.finfo(autocast).eps if autocast else GRADIENT_TOLERANCE
        bound = max(tolerance * max(largest(expected), 0.1), 2 * error_of(own[name], expected))
        assert error_of(found[name], expected) <= bound, name
        assert not same_dtypes or found[name].dtype == own[name].dtype, name


@pytest.fixture
def agree():
    return check_agreement


@pytest.fixture
def saved_bytes():
    """saved_bytes(run) counts the distinct memory that run() keeps for the backward pass."""

    def count(run):
        storages = {}

        def pack(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            run()
        return sum(storage.nbytes() for storage in storages.values())

    return count
