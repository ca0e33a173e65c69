"""The many ways in which PyTorch code writes a view, a sum, a product or a write, each brought to one form."""

import inspect
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor, fx
from torch.nn import functional

from ptr_fast.nn.compiler.axes import size_of


class PassOver(Exception):
    """Why a tanh stays as it is."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RESHAPES = _names("view view_as reshape reshape_as unsqueeze squeeze flatten unflatten contiguous clone")
CASTS = _names("to type_as float half bfloat16")
PERMUTATIONS = _names("permute transpose t swapaxes swapdims movedim moveaxis T mT")
BROADCASTS = _names("expand expand_as broadcast_to repeat tile repeat_interleave")
SIZE_QUERIES = _names("size shape")
_MATRIX_PRODUCTS = {  # with their operands' keywords
    "matmul": ("input", "other"),
    "bmm": ("input", "mat2"),
    "mm": ("input", "mat2"),
    "mv": ("input", "vec"),
}
_IN_PLACE_OPERATORS = _names(
    "iadd isub imul itruediv ifloordiv imod ipow imatmul iand ior ixor ilshift irshift"
)
_CHANGES_METADATA = _names(
    "unsqueeze_ squeeze_ transpose_ t_ swapaxes_ swapdims_ resize_ resize_as_ as_strided_ set_ detach_"
)
_STALE = "ptr_fast: stale shape"
_HOMES = (torch, functional, operator, torch.linalg, Tensor)
_ATTRIBUTE_OPS = {"numpy_T": "T", "mT": "mT"}  # as torch 2.14 traces them


def name_of(node: fx.Node) -> str:
    """The name of the torch function, method, attribute or operator that a node calls, or "" for anything else."""
    if node.op == "call_method":
        return str(node.target)
    if node.op != "call_function":
        return ""
    if node.target is getattr:
        return str(node.args[1])
    name = getattr(node.target, "__name__", "").removeprefix("linalg_")
    if name in _ATTRIBUTE_OPS and node.target is getattr(torch.ops.aten, name):
        return _ATTRIBUTE_OPS[name]
    return name if any(getattr(home, name, None) is node.target for home in _HOMES) else ""


def example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else node


def is_tensor(node: Any) -> bool:
    return isinstance(example(node), Tensor)


def shape_of(node: Any) -> list[sympy.Expr]:
    return [size_of(size) for size in example(node).shape]


def arguments(node: fx.Node, *names: str, **defaults: Any) -> list[Any] | None:
    """The node's arguments by position, or None if it has others than these."""
    order = [*names, *defaults]
    given = defaults | dict(zip(order, node.args, strict=False)) | dict(node.kwargs)
    return (
        [given[name] for name in order]
        if len(node.args) <= len(order) == len(given) and given.keys() == set(order)
        else None
    )


def is_tanh(node: fx.Node) -> bool:
    return name_of(node) in ("tanh", "tanh_")


def source_of(node: fx.Node) -> fx.Node | None:
    """The tensor that a view, or a function of one tensor, is applied to."""
    source: Any = node.args[0] if node.args else node.kwargs.get("input")
    usable = is_tensor(source) and is_tensor(node) and "out" not in node.kwargs and not is_stale(source, node)
    return source if usable else None


def keeps_order(node: fx.Node) -> bool:
    """Whether a node gives its source's elements unchanged and in the same order."""
    name, source = name_of(node), source_of(node)
    if source is None:
        return False
    before, after = example(source), example(node)
    if (before.dtype, before.device, size_of(before.numel())) != (
        after.dtype,
        after.device,
        size_of(after.numel()),
    ):
        return False
    if name == "getitem":
        index = node.args[1] if isinstance(node.args[1], tuple) else (node.args[1],)
        return all(part is None or part is ... or isinstance(part, slice | int) for part in index)
    if name == "dropout" and node.target is functional.dropout:
        given = arguments(node, "input", p=0.5, training=True, inplace=False)
        return given is not None and (given[2] is False or given[1] == 0)
    return name in RESHAPES or name in CASTS


def permutation(node: fx.Node) -> list[int] | None:
    """For each dimension of a node that reorders its source's, which one of those it is."""
    name, source = name_of(node), source_of(node)
    if name not in PERMUTATIONS or source is None or node.all_input_nodes != [source]:
        return None
    probe = torch.empty(tuple(range(2, 2 + example(source).ndim)), device="meta")
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda _: probe)
    function: Any = getattr(Tensor, name) if node.op == "call_method" else node.target
    return [size - 2 for size in function(*args, **kwargs).shape]


def summands(node: fx.Node) -> list[tuple[Any, float]] | None:
    """A sum, a difference or a multiple, as tensors and numbers with their factors."""
    name, given = name_of(node), arguments(node, "input", "other")
    if given is None or not all(is_tensor(part) or isinstance(part, float | int) for part in given):
        return None
    left, right = given
    if name in ("add", "add_", "iadd", "sub", "sub_", "isub"):
        return [(left, 1), (right, 1 if "add" in name else -1)]
    if name == "mul" and is_tensor(left) != is_tensor(right):
        return [(left, right)] if is_tensor(left) else [(right, left)]
    if name in ("truediv", "div") and not is_tensor(right) and right != 0:
        return [(left, 1 / right)]
    return None


def concatenated(node: fx.Node) -> tuple[list[fx.Node], int] | None:
    given = arguments(node, "tensors", dim=0)
    if (
        name_of(node) not in ("cat", "concat", "concatenate")
        or given is None
        or not isinstance(given[1], int)
    ):
        return None
    rank = example(node).ndim
    if not isinstance(given[0], Sequence) or any(example(part).ndim != rank for part in given[0]):
        return None
    return list(given[0]), given[1] % rank


def summed_dims(node: fx.Node) -> tuple[list[int], bool] | None:
    """For a sum over some dimensions: which, and whether they stay as 1."""
    given = arguments(node, "input", "dim", keepdim=False) or arguments(node, "input", "axis", keepdims=False)
    if name_of(node) != "sum" or given is None:
        return None
    source, dims, keep = given
    dims = dims if isinstance(dims, Sequence) else [dims]
    if not dims or not example(source).ndim or not all(isinstance(dim, int) for dim in dims):
        return None
    return [dim % example(source).ndim for dim in dims], keep


Labels = Sequence[Hashable]


class Product(NamedTuple):
    """An einsum of two tensors, plus a bias. A label stands for a dimension; one of size 1 broadcasts."""

    operands: tuple[fx.Node, fx.Node]
    labels: tuple[Labels, Labels]
    result: Labels
    bias: fx.Node | None = None
    bias_labels: Labels = ()


def product(node: fx.Node) -> Product | None:
    name = name_of(node)
    if not is_tensor(node) or is_stale(node, *node.all_input_nodes):
        return None
    result = _leading(example(node).ndim)
    if name == "mul" and (given := arguments(node, "input", "other")) and all(map(is_tensor, given)):
        return Product((given[0], given[1]), (_leading(_rank(given[0])), _leading(_rank(given[1]))), result)
    if name == "linear" and (given := arguments(node, "input", "weight", bias=None)):
        x, weight, bias = given
        rows, out = _leading(_rank(x) - 1), ["out"] * (_rank(weight) - 1)
        if bias is None or _rank(bias) <= len(out):
            return Product(
                (x, weight),
                ([*rows, "in"], [*out, "in"]),
                [*rows, *out],
                bias,
                out if bias and _rank(bias) else (),
            )
    if name in _MATRIX_PRODUCTS and (given := arguments(node, *_MATRIX_PRODUCTS[name])):
        return _matrix_product(given[0], given[1], len(result))
    if name == "einsum" and not node.kwargs:
        return _einsum(*node.args)
    if name == "conv1d":
        return _pointwise_convolution(node)
    return None


def _rank(node: fx.Node) -> int:
    return example(node).ndim


def _leading(count: int) -> list[Hashable]:
    """Labels for dimensions that broadcast, and so are counted from the right."""
    return list(range(-count, 0))


def _matrix_product(left: fx.Node, right: fx.Node, rank: int) -> Product:
    row, column = ["row"] * (_rank(left) > 1), ["column"] * (_rank(right) > 1)
    labels = ([*_leading(_rank(left) - 2), *row, "in"], [*_leading(_rank(right) - 2), "in", *column])
    return Product((left, right), labels, [*_leading(rank - len(row + column)), *row, *column])


def _einsum(equation: Any, *operands: Any) -> Product | None:
    if len(operands) == 1 and isinstance(operands[0], Sequence):
        operands = tuple(operands[0])
    if not isinstance(equation, str) or len(operands) != 2:
        return None

    def labels(text: str, rank: int) -> list[Hashable]:
        before, dots, after = text.partition("...")
        return [*before, *_leading(rank - len(before + after) if dots else 0), *after]

    inputs, arrow, output = equation.replace(" ", "").partition("->")
    left, right = (labels(text, _rank(x)) for text, x in zip(inputs.split(","), operands, strict=True))
    if len(set(left)) < len(left) or len(set(right)) < len(right):  # a diagonal
        return None
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    dotted = len({label for label in left + right if isinstance(label, int)})
    return Product(operands, (left, right), labels(output, len(output.replace("...", "")) + dotted))


def _pointwise_convolution(node: fx.Node) -> Product | None:
    given = arguments(node, "input", "weight", bias=None, stride=1, padding=0, dilation=1, groups=1)
    if given is None:
        return None
    x, weight, bias, stride, padding, _, groups = given
    if (
        shape_of(weight)[2] != 1
        or groups != 1
        or stride not in (1, (1,), [1])
        or padding not in (0, (0,), [0])
    ):
        return None
    batch = _leading(_rank(x) - 2)
    labels = ([*batch, "in", "place"], ["out", "in", "tap"])
    return Product((x, weight), labels, [*batch, "out", "place"], bias, ["out"])


def mark_stale_shapes(graph: fx.Graph) -> None:
    """A node records its tensor as it is at the end of the graph, after `unsqueeze_` and the like."""
    reshaped_later = set()
    for node in reversed(graph.nodes):
        if id(example(node)) in reshaped_later:
            node.meta[_STALE] = True
        if name_of(node) in _CHANGES_METADATA:
            reshaped_later |= {id(example(tensor)) for tensor in written_by(node)}


def is_stale(*nodes: fx.Node) -> bool:
    return any(_STALE in node.meta for node in nodes)


def written_by(node: fx.Node) -> list[fx.Node]:
    """The tensors that a node may change in place. An unknown function may change any that it gets."""
    name = name_of(node)
    if (
        name == "setitem"
        or name in _IN_PLACE_OPERATORS
        or (name.endswith("_") and name not in ("and_", "or_"))
    ):
        written = [node.args[0]] if node.args and is_tensor(node.args[0]) else node.all_input_nodes
    elif not name or "out" in node.kwargs or _asks_in_place(node) or "_norm" in name or "embedding" in name:
        written = node.all_input_nodes
    else:
        written = []
    return [tensor for tensor in written if is_tensor(tensor)]  # type: ignore[misc]


def _asks_in_place(node: fx.Node) -> bool:
    if not inspect.isfunction(node.target):
        return False
    given = dict(zip(inspect.signature(node.target).parameters, node.args, strict=False)) | dict(node.kwargs)
    return bool(given.get("inplace"))


def switches_mode(node: fx.Node) -> bool:
    """Whether a node may turn gradients, autocast or another global mode on or off."""
    if node.op != "call_function" or name_of(node):
        return False
    return example(node) is None and not any(map(is_tensor, node.all_input_nodes))
