"""Inputs for the tests of models that point."""

import torch


def points(model, *shape):
    return torch.randn(*shape, model.input_size).to(model.first_input.device)


def anything(chosen):
    """Allows everything, and so forces the step-by-step loop."""
    return torch.ones(1, 1, 1, dtype=torch.bool, device=chosen.device)
