"""Gives other libraries' attention layers our forward pass, by changing their class and nothing else."""

import copy
import inspect
from functools import cache
from typing import Any, TypeVar

from torch import nn

from ptr_fast.nn.findings import logger
from ptr_fast.nn.hosts import ADAPTERS, Adapter

Model = TypeVar("Model", bound=nn.Module)


def fuse(model: Model) -> Model:
    """Makes the known attention layers in `model` run on the kernels, in place, and returns `model`.

    Each layer stays the same object, with the same parameters, attributes and hooks.
    """
    _check_model(model)
    found = False
    for name, layer in model.named_modules():
        known = _adapter_for(type(layer))
        if known is None:
            continue
        found, label = True, f"{name or 'the model'} ({type(layer).__name__})"
        if isinstance(layer, Adapter):
            continue
        host, adapter = known
        changed = [method for method in adapter.replaces if _is_overridden(layer, host, method)]
        if changed:
            logger.warning("fuse left %s alone: it overrides %s", label, " and ".join(changed))
        elif not _is_known_release(host, adapter):
            logger.warning("fuse left %s alone: its forward is not that of the supported release", label)
        else:
            layer.__class__ = _fused_class(type(layer))  # type: ignore[arg-type]
            layer._start()
            logger.info("fuse swapped %s", label)
    if not found:
        logger.warning(
            'fuse found no attention layer that it knows in %s; try torch.compile(model, backend="ptr_fast")',
            type(model).__name__,
        )
    return model


def unfuse(model: Model) -> Model:
    """Undoes `fuse`, in place, and returns `model`."""
    _check_model(model)
    for layer in model.modules():
        if isinstance(layer, Adapter):
            _make_plain(layer)
    return model


def _check_model(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")


def _adapter_for(kind: type) -> tuple[type, type[Adapter]] | None:
    for base in kind.__mro__:
        if adapter := ADAPTERS.get(f"{base.__module__}.{base.__qualname__}"):
            return base, adapter
    return None


def _is_overridden(layer: nn.Module, host: type, method: str) -> bool:
    return method in vars(layer) or getattr(type(layer), method, None) is not getattr(host, method, None)


def _is_known_release(host: Any, adapter: Any) -> bool:
    theirs, ours = (list(inspect.signature(kind.forward).parameters) for kind in (host, adapter))
    return theirs == ours and set(adapter.host_calls) <= set(inspect.unwrap(host.forward).__code__.co_names)


@cache
def _fused_class(kind: type) -> Any:
    _, adapter = _adapter_for(kind)  # type: ignore[misc]
    members = {
        "__module__": __name__,
        "_plain_class": kind,
        "__reduce_ex__": _reduce,
        "__prepare_scriptable__": _plain_twin,
    }
    return type(f"Fused{kind.__name__.lstrip('_')}", (adapter, kind), members)


def _reduce(layer: Any, _: int) -> tuple[Any, ...]:
    """pickle cannot find a class made at run time by its name."""
    return _empty_layer, (layer._plain_class,), layer.__getstate__()


def _empty_layer(kind: type) -> Any:
    return object.__new__(_fused_class(kind))


def _plain_twin(layer: Any) -> Any:
    """TorchScript cannot hold the kernels, so it gets the host's own layer over the same parameters."""
    twin = copy.copy(layer)
    _make_plain(twin)
    return twin


def _make_plain(layer: Any) -> None:
    layer._stop()
    layer.__class__ = layer._plain_class
