"""Checkpoints: one safetensors file with the model's class, its config and a format version. No pickle."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ptr_fast.files import atomic_path
from ptr_fast.models.entity_memory import EntityMemory
from ptr_fast.models.pointer_generator import PointerGenerator
from ptr_fast.models.pointer_net import PointerNet
from ptr_fast.models.round_pointer import RoundPointer
from ptr_fast.models.seq2seq import Seq2Seq
from ptr_fast.ops.dispatch import usable_device

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"  # inside a training run's folder
_SHIPPED = Path(__file__).parent.parent / "weights"
_MODELS: dict[str, type[nn.Module]] = {
    "EntityMemory": EntityMemory,
    "PointerGenerator": PointerGenerator,
    "PointerNet": PointerNet,
    "RoundPointer": RoundPointer,
    "Seq2Seq": Seq2Seq,
}


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Writes one of this package's models to `path`, whole or not at all."""
    check_savable(model)
    write_file(path, {"model": type(model).__name__, "config": model.config}, model.state_dict())


def check_savable(model: nn.Module) -> None:
    if type(model) not in _MODELS.values():
        raise TypeError(
            f"model is a {type(model).__name__}, but only these can be saved: {', '.join(_MODELS)}"
        )


def load(path_or_name: str | os.PathLike[str], device: str | torch.device = "cpu") -> Any:
    """Opens a checkpoint, a training run's folder, or a shipped model such as "tsp", in eval mode."""
    path, device = _locate(path_or_name), usable_device(device)
    header, tensors = read_file(path)
    try:
        return _build(header, tensors).to(device).eval()
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} cannot be loaded: {error}") from None


def write_file(
    path: str | os.PathLike[str], header: dict[str, Any], tensors: dict[str, torch.Tensor]
) -> None:
    # Copies, because cuDNN keeps an LSTM's weights in one block, which safetensors refuses.
    copies = {key: t.detach().to("cpu", copy=True).contiguous() for key, t in tensors.items()}
    metadata = {"ptr_fast": json.dumps({"format_version": FORMAT_VERSION, **header})}
    with atomic_path(path) as draft:
        draft.write_bytes(safetensors.torch.save(copies, metadata))


def read_file(path: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("ptr_fast", "null"))
            version = header.get("format_version") if isinstance(header, dict) else None
            if not isinstance(version, int):
                raise ValueError(f"{path} is a safetensors file, but ptr_fast did not write it")
            if version > FORMAT_VERSION:
                raise ValueError(f"{path} is in format {version}, from a newer release; upgrade ptr_fast")
            # Copies, so that nothing depends on the file staying as it is.
            return header, {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is not a whole safetensors file: {error}") from None


_FILLS = (
    nn.init.normal_,
    nn.init.uniform_,
    nn.init.kaiming_uniform_,
    torch.Tensor.normal_,
    torch.Tensor.uniform_,
)


class _WithoutFirstValues(TorchFunctionMode):
    """On the meta device these calls import torch's compiler, which takes as long as importing torch."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.randn, torch.linspace):
            return torch.empty(args[2:] if func is torch.linspace else args, device="meta")
        if func in _FILLS or func in (torch.Tensor.mul, torch.Tensor.div):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def _build(header: dict[str, Any], tensors: dict[str, torch.Tensor]) -> nn.Module:
    if "model" not in header:
        raise ValueError(f"it is a training state; the model is {MODEL_FILE} beside it")
    if header["model"] not in _MODELS:
        raise ValueError(f"it holds a {header['model']}, from a newer release; upgrade ptr_fast")
    with torch.device("meta"), _WithoutFirstValues():  # allocates nothing, and leaves the random state alone
        model = _MODELS[header["model"]](**header["config"])
    expected = {key: t.shape for key, t in model.state_dict().items()}
    if expected != {key: t.shape for key, t in tensors.items()}:
        raise ValueError("its tensors do not fit its config")
    model.load_state_dict(tensors, assign=True)
    return model


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in _SHIPPED.glob("*.safetensors")}


def _locate(path_or_name: str | os.PathLike[str]) -> Path:
    if isinstance(path_or_name, str) and path_or_name in shipped():
        return shipped()[path_or_name]
    path = Path(path_or_name)
    if path.is_dir():
        if not (path / MODEL_FILE).is_file():
            raise FileNotFoundError(f"{path} holds no {MODEL_FILE}; a run writes it at its first validation")
        return path / MODEL_FILE
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} does not exist, and is none of the shipped models: {', '.join(sorted(shipped()))}"
        )
    return path
