"""Writes a match as one call to `additive_scores`, and deletes what it replaces."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor, fx

from ptr_fast import ops
from ptr_fast.nn.compiler import axes, spellings
from ptr_fast.nn.compiler.axes import Axis
from ptr_fast.nn.compiler.match import OURS, Match, Operand, Term, readers_of
from ptr_fast.nn.compiler.spellings import PassOver, example

Groups = Sequence[Sequence[Axis]]


def additive_scores(
    query: Tensor, key: Tensor, v: Tensor, features: Tensor | None, feature_weight: Tensor | None
) -> Tensor:
    """Rounds nothing: tensors of mixed dtypes meet in float32, also under autocast."""
    given = (query, key, v, features, feature_weight)
    dtype = query.dtype if all(t is None or t.dtype == query.dtype for t in given) else torch.float32
    cast: Any = [None if t is None else t.to(dtype) for t in given]
    with torch.autocast(query.device.type, enabled=False):
        return ops.additive_scores(*cast[:3], features=cast[3], feature_weight=cast[4])


class _Roles(NamedTuple):
    query: list[Term]
    key: list[Term]
    features: list[Term]
    batch: list[Axis]
    heads: list[Axis]
    queries: list[Axis]
    keys: list[Axis]


def replace(match: Match) -> str:
    """Returns a description of the call."""
    roles, result = _cast_roles(match), match.result.node
    writer = _Writer(match)
    try:
        new = _write(writer, match, roles)
        sizes = {query: writer.answer(query) for query in _size_queries(match)}
    except PassOver:
        writer.undo()
        raise
    for old, replacement in (*sizes.items(), (result, new)):
        replacement.meta["example_value"] = example(old)
        old.replace_all_uses_with(replacement)
    _erase_unused([*sizes, *match.steps])
    described = {
        "batch": axes.extent(roles.batch),
        "heads": axes.extent(roles.heads),
        "queries": axes.extent(roles.queries),
        "keys": axes.extent(roles.keys),
        "hidden": axes.extent(match.hidden),
        "features": sum(axes.extent(term.inner) for term in roles.features),
    }
    return ", ".join(f"{name} {size}" for name, size in described.items())


def _cast_roles(match: Match) -> _Roles:
    """Any split of the terms into query, key and features is right. This one keeps each of them small."""
    hidden, hint = set(match.hidden), _size_hints(match)
    order = [axis for axis in match.inside if axis not in hidden]

    def rows(term: Term) -> set[Axis]:
        return term.axes - hidden

    def count(some: Any) -> float:
        return float(axes.extent(some).xreplace(hint))

    def can_be_features(term: Term) -> bool:
        if term.weight and count(rows(term) & {*term.weight.axes}) > count(rows(term) & {*term.tensor.axes}):
            term.tensor, term.weight = term.weight, term.tensor
        narrow = hidden.isdisjoint(term.tensor.axes) and 2 * count(term.inner) <= count(hidden)
        return narrow and (term.weight is None or rows(term) & {*term.weight.axes} <= {*match.v.axes})

    spanned = set[Axis]().union(*map(rows, match.terms))
    features = [term for term in match.terms if rows(term) == spanned and can_be_features(term)]
    plain = [term for term in match.terms if not any(term is other for other in features)]
    if features and (len(plain) < 2 or set[Axis]().union(*map(rows, plain)) != spanned):
        features.sort(key=lambda term: count(term.inner))
        plain.append(features.pop())

    plain.sort(key=lambda term: -count(rows(term)))
    first = rows(plain[0])
    second = next((rows(t) for t in plain if not rows(t) <= first), None)
    if second is None:
        second = next((rows(t) for t in plain if rows(t) != first), None)
    elif max(map(order.index, first ^ second)) in map(order.index, second):
        first, second = second, first  # keys run along the last axis, as in the kernel's result
    if second is None or all(term.is_bias for term in plain if rows(term) <= second):
        raise PassOver("it is not the sum of a query and keys that broadcast against each other")
    query = [term for term in plain if rows(term) <= second]
    key = [term for term in plain if not rows(term) <= second]

    on_key = set[Axis]().union(*map(rows, key))
    heads = [axis for axis in order if axis in match.v.axes]
    batch = [axis for axis in order if axis not in heads and axis in second and axis in on_key]
    queries = [axis for axis in order if axis not in heads and axis in second and axis not in on_key]
    keys = [axis for axis in order if axis not in heads and axis not in second and axis in on_key]
    if not keys:
        raise PassOver("each key has a vector of its own")
    return _Roles(query, key, features, batch, heads, queries, keys)


def _size_hints(match: Match) -> dict[Any, Any]:
    """The sizes of the call being compiled. They choose among equal results, and so need no guard."""
    nodes = match.steps + [o.node for term in match.terms for o in (term.tensor, term.weight) if o]
    sizes = [size for node in nodes for size in example(node).shape if isinstance(size, torch.SymInt)]
    if any(size.node.hint is None for size in sizes):
        raise PassOver("a size depends on the data")
    return {
        symbol: sympy.Integer(size.node.shape_env.create_symintnode(symbol, hint=None).node.hint)
        for size in sizes
        for symbol in size.node.expr.free_symbols
    }


def _write(writer: "_Writer", match: Match, roles: _Roles) -> fx.Node:
    _, _, _, batch, heads, queries, keys = roles
    hidden = match.hidden
    query = writer.total(roles.query, [batch, heads, queries, hidden])
    if match.constant:
        query = writer.call(operator.add, query, match.constant)
    key = writer.total(roles.key, [batch, heads, keys, hidden])
    v = writer.arrange(match.v, [heads, hidden], hidden)
    features = weight = None
    if roles.features:
        pairs = [writer.features(term, [batch, heads, queries, keys], hidden) for term in roles.features]
        features, weight = pairs[0]
        if len(pairs) > 1:
            features = writer.call(torch.cat, [pair[0] for pair in pairs], -1)
            weight = writer.call(torch.cat, [pair[1] for pair in pairs], -2)
    given = [query, key, v, features, weight]
    if match.changes:  # the kernel keeps these for its backward pass, where the original kept only the tanh
        given = [node and writer.method("clone", node) for node in given]
    scores = writer.call(additive_scores, *given)

    # Heads that only a broadcast spans come back with size 1.
    layout = [batch, heads, queries, keys]
    scores = writer.method("expand", scores, writer.shape(layout))
    scores = writer.arrange(Operand(scores, layout), match.result.layout, axes.axes_of(match.result.layout))
    if match.bias:
        scores = writer.call(operator.add, scores, writer.arrange(match.bias, match.result.layout))
    return writer.lay_out_like(scores, example(match.result.node))


class _Writer:
    """Adds nodes in front of the result, and can take them back."""

    def __init__(self, match: Match) -> None:
        self._result, self._graph = match.result.node, match.result.node.graph
        self._before, self._doomed = self._result, set(match.steps)
        self._added: list[fx.Node] = []

    def call(self, function: Callable[..., Any], *args: Any) -> fx.Node:
        return self._add("call_function", function, args)

    def method(self, name: str, *args: Any) -> fx.Node:
        return self._add("call_method", name, args)

    def _add(self, kind: str, target: Any, args: Any) -> fx.Node:
        with self._graph.inserting_before(self._before):
            node = self._graph.create_node(kind, target, args)
        node.meta.update(
            {k: v for k, v in self._result.meta.items() if k in ("stack_trace", "nn_module_stack")}
        )
        node.meta[OURS] = True
        self._added.append(node)
        return node

    def undo(self) -> None:
        for node in reversed(self._added):
            self._graph.erase_node(node)

    def size(self, size: Any) -> Any:
        """A number, or a node that computes a symbolic size from what the graph already holds."""
        size = sympy.sympify(size)
        if size.is_Integer:
            return int(size)
        for node in self._graph.nodes:
            if node is self._before:
                break
            value = None if spellings.is_stale(node) else example(node)
            if isinstance(value, torch.SymInt) and axes.size_of(value) == size and node.op == "placeholder":
                return node
            if isinstance(value, Tensor) and node not in self._doomed and size in spellings.shape_of(node):
                return self.method("size", node, spellings.shape_of(node).index(size))
        if size.is_Pow and size.exp.is_Integer and size.exp > 0:
            return self.call(operator.pow, self.size(size.base), int(size.exp))
        if size.is_Mul or size.is_Add:
            combine = operator.mul if size.is_Mul else operator.add
            return reduce(lambda a, b: self.call(combine, a, b), map(self.size, size.args))
        raise PassOver(f"the size {size} is not at hand")

    def shape(self, groups: Groups) -> list[Any]:
        return [self.size(axes.extent(group)) for group in groups]

    def answer(self, query: fx.Node) -> fx.Node:
        """What `x.size()`, `x.size(d)` or `x.shape` gives, without x."""
        self._before, value = query, example(query)
        if isinstance(value, torch.SymInt | int):
            return self.call(operator.add, self.size(axes.size_of(value)), 0)
        if value is None:
            raise PassOver("its shape is used elsewhere")
        return self.call(torch.Size, [self.size(axes.size_of(size)) for size in value])

    def arrange(self, operand: Operand, groups: Groups, whole: Sequence[Axis] = ()) -> fx.Node:
        """The operand with one dimension for each group, of size 1 if it has none of that group's axes.

        Groups with an axis in `whole` always get their full size.
        """
        node, own = operand.node, operand.axes
        if operand.window:
            dim, start, length = operand.window
            node = self.method("narrow", node, dim, self.size(start), self.size(length))
        groups = [axes.finest(group) for group in groups]
        groups = [group if {*own, *whole} & set(group) else [] for group in groups]
        wanted = [axis for group in groups for axis in group]
        order = [own.index(axis) for axis in wanted if axis in own]
        if order != sorted(order):
            node = self.method("reshape", node, self.shape([[axis] for axis in own]))
            node = self.method("permute", node, order)
        if len(wanted) > len(own):
            node = self.method("reshape", node, self.shape([[axis] * (axis in own) for axis in wanted]))
            node = self.method("expand", node, self.shape([[axis] for axis in wanted]))
        return self.method("reshape", node, self.shape(groups))

    def total(self, terms: list[Term], groups: Groups) -> fx.Node:
        """The sum of the terms, smallest first. The last group is the hidden one."""
        parts = [self._scaled(self.arrange(self._value(t), groups, groups[-1]), t) for t in reversed(terms)]
        return reduce(lambda a, b: self.call(operator.add, a, b), parts)

    def _scaled(self, node: fx.Node, term: Term) -> fx.Node:
        return node if term.scale == 1 else self.call(operator.mul, node, term.scale)

    def _value(self, term: Term) -> Operand:
        if term.weight is None:
            return term.tensor
        x, weight, inner = term.tensor, term.weight, axes.finest(term.inner)
        shared = [axis for axis in x.axes if axis in weight.axes and axis not in inner]
        rows, columns = ([axis for axis in o.axes if axis not in shared + inner] for o in (x, weight))
        lead = [shared] if shared else []
        left = self.arrange(x, [*lead, rows, inner], inner)
        right = self.arrange(weight, [*lead, inner, columns], inner)
        if x.window or weight.window:  # the concatenation would have promoted its parts
            dtype = torch.promote_types(example(x.node).dtype, example(weight.node).dtype)
            left, right = self.method("to", left, dtype), self.method("to", right, dtype)
        return Operand(
            self.call(torch.matmul if inner else operator.mul, left, right), [*lead, rows, columns]
        )

    def features(self, term: Term, rows: Groups, hidden: list[Axis]) -> tuple[fx.Node, fx.Node]:
        """The features [batch, heads, T, S, F] and their weight [heads, F, H]."""
        inner, heads = axes.finest(term.inner), rows[1]
        features = self.arrange(term.tensor, [*rows, inner], [*inner, *(a for row in rows for a in row)])
        if term.weight is None:
            weight = self.method("new_ones", features, self.shape([heads, [], hidden]))
        else:
            weight = self.arrange(term.weight, [heads, inner, hidden], [*heads, *inner, *hidden])
        return features, self._scaled(weight, term)

    def lay_out_like(self, node: fx.Node, like: Tensor) -> fx.Node:
        """With the same dtype and order in memory, on which a later `view` may rely."""
        strides = [
            stride.node.hint if isinstance(stride, torch.SymInt) else stride for stride in like.stride()
        ]
        order = sorted(range(like.ndim), key=lambda d: -strides[d])
        node = self.method("contiguous", self.method("permute", self.method("to", node, like.dtype), order))
        return self.method("permute", node, [order.index(d) for d in range(like.ndim)])


def _size_queries(match: Match) -> list[fx.Node]:
    """The nodes that would keep a replaced tensor alive for its shape alone."""
    replaced = [step for step in dict.fromkeys(match.steps) if step is not match.result.node]
    return [user for step in replaced for user in step.users if user not in readers_of(step)]


def _erase_unused(nodes: list[fx.Node]) -> None:
    waiting = dict.fromkeys(nodes)
    while unused := [node for node in waiting if not node.users]:
        for node in unused:
            node.graph.erase_node(node)
            del waiting[node]
