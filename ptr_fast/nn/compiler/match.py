"""Reads the graph around one tanh as sum over hidden of v · tanh(term + term + ...). It changes nothing."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import fx

from ptr_fast.nn.compiler import axes, spellings
from ptr_fast.nn.compiler.axes import Axis, Dim, Layout
from ptr_fast.nn.compiler.spellings import PassOver, example, name_of, shape_of
from ptr_fast.ops import dispatch

OURS = "ptr_fast"  # marks, in their meta, the nodes that a rewrite added


@dataclass
class Operand:
    node: fx.Node
    layout: Layout
    window: tuple[int, Any, Any] | None = None  # only this (dimension, start, length) of the node counts

    @property
    def axes(self) -> list[Axis]:
        return axes.axes_of(self.layout)


@dataclass
class Term:
    """scale * tensor, or with a weight, scale * the sum over `inner` of tensor * weight."""

    tensor: Operand
    weight: Operand | None = None
    inner: Dim = field(default_factory=list)
    scale: float = 1
    is_bias: bool = False

    @property
    def axes(self) -> set[Axis]:
        return {*self.tensor.axes, *(self.weight.axes if self.weight else ())} - {*axes.finest(self.inner)}


@dataclass
class Match:
    terms: list[Term]
    constant: float
    inside: list[Axis]  # all the tanh's axes
    hidden: list[Axis]
    v: Operand
    bias: Operand | None
    result: Operand  # the node to replace
    steps: list[fx.Node]  # the nodes that the rewrite reads through, and deletes if nothing else needs them
    changes: bool  # whether an operand is changed in place, before or after


def changed_storages(graph: fx.Graph) -> set[Any]:
    return {_storage(tensor) for node in graph.nodes for tensor in spellings.written_by(node)}


def read(tanh: fx.Node, changed: set[Any]) -> Match:
    source = spellings.source_of(tanh)
    if source is None:
        raise PassOver("its input or result is changed in place")
    _check_tensor(tanh)
    reader, layout = _Reader(), [axes.new_dim(size) for size in shape_of(tanh)]
    hidden, v, bias, result = reader.follow(tanh, layout)
    if name_of(tanh) == "tanh_" and not _is_temporary(source):
        raise PassOver("it overwrites a tensor that is used elsewhere")
    terms = reader.terms(source, layout)
    operands = [v, *([bias] if bias else []), *(o for t in terms for o in (t.tensor, t.weight) if o)]
    for operand in operands:
        _check_tensor(operand.node, example(tanh).device)
    _check_undisturbed(reader.steps, [operand.node for operand in operands], result.node)
    changes = any(_storage(operand.node) in changed for operand in operands)
    inside, hidden = axes.axes_of(layout), axes.finest(hidden)
    return Match(terms, reader.constant, inside, hidden, v, bias, result, reader.steps, changes)


def readers_of(node: fx.Node) -> list[fx.Node]:
    """The users that need more than a node's shape."""
    return [user for user in node.users if name_of(user) not in spellings.SIZE_QUERIES]


class _Reader:
    def __init__(self) -> None:
        self.steps: list[fx.Node] = []
        self.constant = 0.0

    def follow(self, node: fx.Node, layout: Layout) -> tuple[list[Axis], Operand, Operand | None, Operand]:
        """From the tanh to its product with v. Returns the hidden axes, v, a bias and the result."""
        inside = layout
        node, layout, user = self._follow_views(node, layout)
        product = spellings.product(user)
        if product is None or product.operands.count(node) != 1:
            raise PassOver("it is not multiplied by a vector")
        mine = product.operands.index(node)
        dims = dict(zip(product.labels[mine], layout, strict=True))
        v = _labelled(product.operands[1 - mine], product.labels[1 - mine], dims)
        bias = _labelled(product.bias, product.bias_labels, dims) if product.bias else None
        if v is None or (product.bias and not bias):
            raise PassOver("it is multiplied by a matrix, not a vector")
        layout = [dims.get(label, []) for label in product.result]
        if name_of(user) == "mul":
            _, layout, user = self._follow_views(user, layout)
            if (summed := spellings.summed_dims(user)) is None:
                raise PassOver("its product is not summed")
            over, keep = summed
            layout = [[] if d in over else dim for d, dim in enumerate(layout) if keep or d not in over]
        self.steps.append(user)
        v = self._source(v.node, v.layout)
        hidden = [axis for axis in axes.axes_of(inside) if axis not in axes.axes_of(layout)]
        if not hidden:
            raise PassOver("nothing is summed over")
        return hidden, v, bias, Operand(user, layout)

    def _follow_views(self, node: fx.Node, layout: Layout) -> tuple[fx.Node, Layout, fx.Node]:
        """The last view of a node, its layout, and its one user."""
        while True:
            self.steps.append(node)
            users = readers_of(node)
            if len(users) != 1 or users[0].op == "output":
                raise PassOver("its result is also used elsewhere")
            user, viewed = users[0], None
            if spellings.source_of(user) is node:
                if (order := spellings.permutation(user)) is not None:
                    viewed = [layout[d] for d in order]
                elif spellings.keeps_order(user):
                    viewed = axes.reshaped(layout, shape_of(user))
            if viewed is None:
                return node, layout, user
            node, layout = user, viewed

    def _views(self, node: fx.Node, layout: Layout) -> list[Operand]:
        """A node, the tensor that it is a view or a broadcast of, and so on."""
        chain = [Operand(node, layout)]
        while (source := spellings.source_of(node)) is not None:
            before: Layout | None = None
            if (order := spellings.permutation(node)) is not None:
                before = [layout[order.index(d)] for d in range(len(order))]
            elif spellings.keeps_order(node):
                before = axes.reshaped(layout, shape_of(source))
            elif name_of(node) in spellings.BROADCASTS and _has_plain_counts(node):
                before = axes.before_broadcast(layout, shape_of(source))
            if before is None:
                break
            node, layout = source, before
            chain.append(Operand(node, layout))
        return chain

    def _source(self, node: fx.Node, layout: Layout) -> Operand:
        """The tensor as it was before any broadcast."""
        return self._smallest(self._views(node, layout))

    def _smallest(self, chain: list[Operand]) -> Operand:
        depth = min(range(len(chain)), key=lambda i: len(chain[i].axes))
        self.steps += [view.node for view in chain[:depth]]
        return chain[depth]

    def terms(self, node: fx.Node, layout: Layout, scale: float = 1) -> list[Term]:
        """Takes a sum apart. What is also needed elsewhere is computed anyway, and stays whole."""
        chain = self._views(node, layout)
        if all(len(readers_of(view.node)) == 1 for view in chain):
            last = chain[-1]
            terms = self._summands(last, scale) or self._products(last, scale)
            if terms:
                self.steps += [view.node for view in chain]
                return terms
        return [Term(self._smallest(chain), scale=scale)]

    def _summands(self, whole: Operand, scale: float) -> list[Term] | None:
        parts = spellings.summands(whole.node)
        if parts is None or (spellings.written_by(whole.node) and not _is_temporary(parts[0][0])):
            return None
        tensors = [(part, factor) for part, factor in parts if spellings.is_tensor(part)]
        layouts = [axes.before_broadcast(whole.layout, shape_of(part)) for part, _ in tensors]
        if None in layouts or not all(example(part).is_floating_point() for part, _ in tensors):
            return None
        self.constant += scale * sum(part * factor for part, factor in parts if not spellings.is_tensor(part))
        return [
            term
            for (part, factor), layout in zip(tensors, layouts, strict=True)
            for term in self.terms(part, layout, scale * factor)  # type: ignore[arg-type]
        ]

    def _products(self, whole: Operand, scale: float) -> list[Term] | None:
        product = spellings.product(whole.node)
        if product is None or not all(example(part).is_floating_point() for part in product.operands):
            return None
        dims = dict(zip(product.result, whole.layout, strict=True))
        sizes = [
            dict(zip(ls, shape_of(x), strict=True))
            for x, ls in zip(product.operands, product.labels, strict=True)
        ]
        summed = {label for each in sizes for label, size in each.items() if label not in dims and size != 1}
        if len(summed) > 1 or any(sizes[0].get(label) != sizes[1].get(label) for label in summed):
            return None
        inner: Dim = []
        for label in summed:
            dims[label] = inner = axes.new_dim(sizes[0][label])
        left, right = (_labelled(*pair, dims) for pair in zip(product.operands, product.labels, strict=True))
        bias = _labelled(product.bias, product.bias_labels, dims) if product.bias else None
        if left is None or right is None or (product.bias and not bias):
            return None
        terms = self._by_parts(left, right, inner) or self._by_parts(right, left, inner)
        terms = terms or [
            Term(self._source(left.node, left.layout), self._source(right.node, right.layout), inner)
        ]
        return [replace(term, scale=scale) for term in terms + ([Term(bias, is_bias=True)] if bias else [])]

    def _by_parts(self, x: Operand, weight: Operand, inner: Dim) -> list[Term] | None:
        """W [query; key] is W₁ query + W₂ key."""
        chain = self._views(x.node, x.layout)
        joined, found = chain[-1], spellings.concatenated(chain[-1].node)
        if found is None or not inner or inner[0].parts or joined.layout[found[1]] != inner:
            return None
        (parts, along), terms, start = found, [], 0
        if not all(example(part).is_floating_point() and 0 not in shape_of(part) for part in parts):
            return None
        for part in parts:
            length = shape_of(part)[along]
            own = axes.new_dim(length)
            layouts = [[own if dim == inner else dim for dim in o.layout] for o in (joined, weight)]
            window = (weight.layout.index(inner), start, length)
            terms.append(Term(self._source(part, layouts[0]), Operand(weight.node, layouts[1], window), own))
            start += length
        self.steps += [view.node for view in chain]
        return terms


def _has_plain_counts(node: fx.Node) -> bool:
    """repeat_interleave is a broadcast only along a given dimension and by one count for all."""
    if name_of(node) != "repeat_interleave":
        return True
    given = spellings.arguments(node, "input", "repeats", "dim")
    return given is not None and given[2] is not None and not spellings.is_tensor(given[1])


def _labelled(node: fx.Node, labels: Iterable[Hashable], dims: dict[Hashable, Dim]) -> Operand | None:
    """An operand of a product, if the known labels give all its axes."""
    layout = axes.before_broadcast([dims.get(label, []) for label in labels], shape_of(node))
    return None if layout is None else Operand(node, layout)


def _is_temporary(node: Any) -> bool:
    """Whether only its one reader would notice a change to this tensor."""
    if not spellings.is_tensor(node) or len(readers_of(node)) != 1:
        return False
    if spellings.summands(node) and spellings.written_by(node):
        return _is_temporary(node.args[0])
    return bool(spellings.summands(node) or spellings.product(node))


def _check_tensor(node: fx.Node, device: torch.device | None = None) -> None:
    tensor = example(node)
    if not isinstance(tensor, torch._subclasses.FakeTensor) or tensor.layout != torch.strided:
        raise PassOver("it works on a tensor subclass or under a torch.func transform")
    if tensor.dtype not in dispatch.KERNEL_DTYPES:
        raise PassOver(f"there is no kernel for {tensor.dtype}")
    if not (tensor.device.type == "cpu" or (tensor.device.type == "cuda" and dispatch.build_info()["cuda"])):
        raise PassOver(f"there is no kernel for {tensor.device.type}")
    if device not in (None, tensor.device) or 0 in shape_of(node):
        raise PassOver("an operand is empty or on another device")


def _check_undisturbed(steps: list[fx.Node], operands: list[fx.Node], result: fx.Node) -> None:
    """The kernel reads its operands where the result stands, later than the original did."""
    involved = {_storage(node) for node in steps + operands}
    waiting, node = set(steps) - {result}, result
    while waiting:
        node = node.prev
        if node in waiting:
            waiting.remove(node)
        elif node.meta.get(OURS):
            continue
        elif spellings.switches_mode(node):
            raise PassOver("gradients or autocast are switched on or off midway")
        elif any(_storage(written) in involved for written in spellings.written_by(node)):
            raise PassOver("a tensor may be changed in place midway")
    if spellings.is_stale(*steps, *operands):
        raise PassOver("a tensor is reshaped in place")


def _storage(node: fx.Node) -> Any:
    tensor = example(node)
    return tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else node
