"""Decides how a call runs: straight into the extension, through torch.library, or as plain PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ptr_fast._extension import native

KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
PLAIN_TYPES = (Tensor, torch.nn.Parameter)

_library = torch.library.Library("ptr_fast", "DEF")
_kernels_on = True


def build_info() -> dict[str, Any]:
    """The CPU instruction set in use, and the CUDA architectures built (None without CUDA)."""
    architectures = native.cuda_architectures()
    return {"cpu": native.instruction_set(), "cuda": architectures and architectures.split()}


def instruction_sets() -> list[str]:
    """The ones that this processor runs, fastest first."""
    return native.instruction_sets()


@contextmanager
def instruction_set(name: str) -> Iterator[None]:
    """Makes the whole process use that one's kernels, for comparisons."""
    before = native.instruction_set()
    native.use_instruction_set(name)
    try:
        yield
    finally:
        native.use_instruction_set(before)


def run_at_peak(function: str, count: int) -> None:
    """Evaluates the CPU kernels' "division", "exp" or "tanh" that often and nothing else, for benchmarks."""
    native.peak(("division", "exp", "tanh").index(function), count, torch.get_num_threads())


def usable_device(device: str | torch.device) -> torch.device:
    try:
        probe = torch.zeros(1, device=device)
        probe.item()  # a meta tensor holds no numbers
        return probe.device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"device {str(device)!r} cannot be used: {str(error).splitlines()[0]}") from None


def launch_site(tensor: Tensor) -> Any:
    """What the extension needs in order to run where `tensor` lives."""
    if tensor.is_cpu:
        return torch.get_num_threads()
    # The stream is read as torch.compile's generated code reads it; torch.cuda.current_stream costs microseconds.
    device = tensor.get_device()
    return device, torch._C._cuda_getCurrentRawStream(device), tensor, torch.uint8


def on_cpu(tensor: Tensor) -> bool:
    """For ops whose kernel is CPU only. The CUDA emulator replaces this, to reach the path that a GPU takes."""
    return tensor.is_cpu


def has_kernels(tensor: Tensor) -> bool:
    """False where the plain-PyTorch twin must run: float64, other devices, torch.func and forward-mode AD."""
    return (
        _kernels_on
        and tensor.dtype in KERNEL_DTYPES
        and (tensor.is_cpu or tensor.is_cuda)
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


@contextmanager
def plain_pytorch() -> Iterator[None]:
    """Makes every op in the process run its twin, for comparisons."""
    global _kernels_on
    before, _kernels_on = _kernels_on, False
    try:
        yield
    finally:
        _kernels_on = before


def is_traced(tensor: Tensor) -> bool:
    """Whether something records the call, so that it must go through a registered op."""
    return (
        torch.compiler.is_compiling()
        or type(tensor) not in PLAIN_TYPES
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def _any_requires_grad(*inputs: Any) -> bool:
    return any(isinstance(x, Tensor) and x.requires_grad for x in inputs)


# torch's own is a microsecond quicker, but torch 2.6 lacks it.
any_requires_grad = getattr(torch._C, "_any_requires_grad", _any_requires_grad)


def needs_plain_backward(grad: Tensor) -> bool:
    """Whether this backward pass is itself differentiated or vmapped."""
    return torch.is_grad_enabled() or not torch._C._has_storage(grad)


def plain_gradients(
    plain: Callable[..., Any], inputs: Sequence[Any], grads: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """What a backward pass returns when `needs_plain_backward`: the gradients of the op's twin, as `wanted`."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views tell apart a tensor that is given twice, or made from another input.
        views = [x.view_as(x) if want else x for x, want in zip(inputs, wanted, strict=False)]
        results = plain(*views)
    used = [
        (out, grad.to(out.dtype))
        for out, grad in zip(results if isinstance(results, tuple) else [results], grads, strict=True)
        if grad is not None and out is not None and out.requires_grad
    ]
    if not used:
        return [None] * len(wanted)
    sources = [view for view, want in zip(views, wanted, strict=False) if want]
    outs, above = zip(*used, strict=True)
    found = iter(torch.autograd.grad(outs, sources, above, create_graph=create_graph, allow_unused=True))
    return [next(found) if want else None for want in wanted]


def with_memory(grad: Any) -> Any:
    """Autograd passes some all-zero gradients, such as that of sign(), as tensors without memory."""
    if grad is None or not grad._is_zerotensor():
        return grad
    return torch.zeros((), dtype=grad.dtype, device=grad.device).expand(grad.shape)


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """The dtype that autocast gives products of this tensor, or None if it leaves them alone."""
    if not torch._C._is_any_autocast_enabled() or tensor.dtype == torch.float64 or tensor.is_meta:
        return None
    kind = tensor.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def log_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype of log-probabilities made from this tensor."""
    return tensor.dtype if autocast_dtype(tensor) is None else torch.float32


def register(
    schema: str,
    kernel: Callable[..., Any],
    allocate: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., None] | None = None,
) -> Callable[..., Any]:
    """Defines a torch.library op. `allocate` makes its outputs without filling them."""
    name = _library.define(schema)
    for backend in ("CPU", "CUDA"):
        _library.impl(name, kernel, backend)
    torch.library.register_fake(f"ptr_fast::{name}", allocate, lib=_library)
    if backward is not None:
        torch.library.register_autograd(
            f"ptr_fast::{name}", backward, setup_context=setup_context, lib=_library
        )
    return getattr(torch.ops.ptr_fast, name).default


def define_op(
    schema: str,
    kernel: Callable[..., Any],
    allocate: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., None] | None = None,
    *,
    first_only: bool = False,
) -> Callable[..., Any]:
    """Registers an op and returns a function that reaches its kernel by the cheapest road that is right.

    With `first_only`, the other results only serve the backward pass, and autograd is spared tracking them.
    """
    registered = register(schema, kernel, allocate, backward, setup_context)

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = kernel(*inputs)
        if setup_context is not None:
            setup_context(ctx, inputs, output)
        return output[0] if first_only else output

    methods = {"forward": staticmethod(forward), "backward": backward and staticmethod(backward)}
    function: Any = type(
        schema.partition("(")[0].title().replace("_", ""), (torch.autograd.Function,), methods
    )
    apply = direct_apply(function)

    def call(*inputs: Any) -> Any:
        traced = is_traced(inputs[0])
        if not traced and backward and torch.is_grad_enabled() and any_requires_grad(*inputs):
            return apply(*inputs)
        output = registered(*inputs) if traced else kernel(*inputs)
        return output[0] if first_only else output

    return call


def direct_apply(function: Any) -> Callable[..., Any]:
    """Function.apply without its Python wrapper, which serves torch.func alone and costs microseconds."""
    return super(torch.autograd.Function, function).apply
