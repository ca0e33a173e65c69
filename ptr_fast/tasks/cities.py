"""Synthetic instances that look like the ones people bring: scattered, clustered, on lattices, on circuit boards."""

import numpy as np
from numpy.random import Generator


def uniform(rng: Generator, n: int) -> np.ndarray:
    return rng.random((n, 2))


def clustered(rng: Generator, n: int) -> np.ndarray:
    """Towns of many sizes and shapes over a thin countryside."""
    towns = int(np.exp(rng.uniform(np.log(2), np.log(40))))
    town = rng.choice(towns, n, p=rng.dirichlet(np.full(towns, rng.uniform(0.7, 5))))
    shapes = np.eye(2) + rng.uniform(0, 0.7) * rng.normal(size=(towns, 2, 2))
    spread = (
        np.exp(rng.uniform(-2.5, -0.7) + rng.uniform(0, 0.6) * rng.normal(size=(towns, 1, 1))) / towns**0.5
    )
    points = rng.random((towns, 2))[town] + np.einsum(
        "nij,nj->ni", (shapes * spread)[town], rng.normal(size=(n, 2))
    )
    return np.where(rng.random((n, 1)) < rng.choice([0, 0.1, 0.4]), uniform(rng, n), points)


def lattice(rng: Generator, n: int) -> np.ndarray:
    """Some of the sites of a grid, whose cells may be oblong and whose rows may be staggered."""
    side = int(np.ceil((n / rng.uniform(0.15, 0.97)) ** 0.5))
    row, column = np.divmod(np.arange(side * side), side)
    sites = np.stack(
        [column + rng.choice([0, 0, 0, 0.5]) * (row % 2), row * rng.choice([1, 1, 1, 0.87, 1.5, 2])], 1
    )
    waves = np.sin(sites @ rng.normal(size=(2, 4)) * 8 / side + rng.uniform(0, 7, 4)).sum(1)
    chosen = np.argsort(rng.uniform(0, 2) * waves + rng.gumbel(size=len(sites)))[:n]
    return sites[chosen] + rng.choice([0, 0, 0, 0.05]) * rng.normal(size=(n, 2))


def drill_board(rng: Generator, n: int) -> np.ndarray:
    """Rows, double rows and blocks of holes, with single ones between them."""
    side, longest, singles = n**0.5 * rng.uniform(2, 8), rng.integers(4, 25), rng.uniform(0.3, 0.95)
    upright, tracks = rng.choice([0, 0.2, 0.5]), rng.choice([0.5, 1, 1, 2, 4])
    holes: dict[tuple[float, float], None] = {}
    while len(holes) < n:
        across, down = (
            (1, 1) if rng.random() < singles else (rng.integers(2, longest), rng.choice([1, 1, 1, 2, 2, 4]))
        )
        pitch = np.array([rng.choice([1, 1, 1, 2]), rng.choice([1, 2, 3, 6])])
        part = np.indices((int(across), int(down))).reshape(2, -1).T * pitch
        corner = np.round(rng.uniform(0, side, 2) / [0.5, tracks]) * [0.5, tracks]
        holes.update(dict.fromkeys(map(tuple, corner + (part[:, ::-1] if rng.random() < upright else part))))
    return np.array(list(holes)[:n])


def mixed(rng: Generator, n: int) -> np.ndarray:
    """[n, 2] from one of the above."""
    kinds = (uniform, clustered, lattice, drill_board)
    return kinds[rng.choice(len(kinds), p=[0.55, 0.18, 0.1, 0.17])](rng, n).astype(np.float64)
