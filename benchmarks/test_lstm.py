"""The models' LSTM against torch's, on the same weights."""

from typing import Any

import pytest
import torch
from torch import Tensor
from torch.nn.utils import rnn

from ptr_fast.bench import OURS, kernels
from ptr_fast.models.lstm import LSTM

CASES = [
    ("LSTM", (128, 50, 2, 128)),
    ("LSTM", (1, 50, 2, 128)),
    ("LSTM", (1, 100, 128, 256)),
    ("LSTM", (32, 20, 512, 1024)),
    ("bidirectional", (16, 400, 128, 256)),
    ("bidirectional", (1, 400, 128, 256)),
    ("bidirectional, lengths", (16, 400, 128, 256)),
]


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize(("name", "shape"), CASES, ids=str)
def test_lstm(compare: Any, name: str, shape: tuple[int, ...], backward: bool) -> None:
    batch, steps, inputs, hidden = shape
    model = LSTM(inputs, hidden, bidirectional="bidirectional" in name)
    lengths = torch.linspace(steps, steps // 4, batch).long() if "lengths" in name else None

    def ours(x: Tensor, *_: Tensor) -> Tensor:
        return model.outputs(x, lengths=lengths)

    def plain(x: Tensor, *_: Tensor) -> Tensor:
        if lengths is None:
            return model(x)[0]
        return rnn.pad_packed_sequence(model(rnn.pack_padded_sequence(x, lengths, True))[0], True)[0]

    tensors = [torch.randn(batch, steps, inputs), *model.parameters()]
    with torch.set_grad_enabled(backward):
        comparison = kernels.comparison_of(name, shape, {OURS: ours, "nn.LSTM": plain}, tensors, backward)
        compare("lstm", comparison, rounds=15, seconds=1.5)
