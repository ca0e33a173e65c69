"""Tours from a step-by-step PointerNet."""

import numpy as np
import torch

from ptr_fast.models import PointerNet
from ptr_fast.ops.checks import check_count

MOST_CITIES = 10_000  # each step scores every open city, so the work grows with the square
MOST_BEAMS = 100_000
MOST_BEAMS_TIMES_CITIES = 20_000_000


def into_unit_square(points: np.ndarray) -> np.ndarray:
    """Shifts and scales [..., n, 2] so that the longer side spans 0 to 1, keeping the shape."""
    points = points - points.min(-2, keepdims=True)
    extent = points.max((-2, -1), keepdims=True)
    return points / np.where(extent > 0, extent, 1)


def check_beam(beam: int, items: int) -> int:
    if check_count("beam", beam) > (widest := min(MOST_BEAMS, MOST_BEAMS_TIMES_CITIES // max(items, 1))):
        raise ValueError(f"beam is {beam:,}, but may be at most {widest:,} for {items:,} points")
    return int(beam)


def pointer_tours(points: np.ndarray, network: torch.nn.Module, beam: int) -> np.ndarray:
    """The tours [found, n] that end up in a beam over points [n, 2]."""
    cities, beam = len(points), check_beam(beam, len(points))
    if cities > MOST_CITIES:
        raise ValueError(
            f"a step-by-step PointerNet takes at most {MOST_CITIES:,} cities, but there are {cities:,}"
        )
    if (
        not isinstance(network, PointerNet)
        or network.input_size != points.shape[1]
        or network.rules.end_token
    ):
        raise ValueError(
            f"the model must be a PointerNet over {points.shape[1]} coordinates, with no end token"
        )
    x = torch.from_numpy(into_unit_square(points)).to(network.first_input)
    found = network.decode(x[None], beam=beam, n_best=beam)
    tours = found.indices.view(beam, cities)[found.log_prob.view(beam).isfinite()]
    if len(tours) == 0:
        raise ValueError("the model gives no tour a finite probability; its weights may hold NaN")
    return tours.cpu().numpy()
