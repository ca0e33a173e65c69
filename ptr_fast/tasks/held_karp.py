"""Optimal tours of a few cities, by the dynamic programme of Held and Karp, a whole batch at a time."""

import numpy as np

MOST_CITIES = 11  # the work doubles with each
_AT_ONCE = 256


def optimal_tours(points: np.ndarray) -> np.ndarray:
    """[B, n] for points [B, n, d]. Each tour ends in the last city."""
    return np.concatenate([_solve(points[i : i + _AT_ONCE]) for i in range(0, len(points), _AT_ONCE)])


def _solve(points: np.ndarray) -> np.ndarray:
    home, rows = points.shape[1] - 1, np.arange(len(points))
    distance = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1).transpose(1, 2, 0)
    cities, subsets = np.arange(home), np.arange(2**home)
    members = (subsets[:, None] >> cities & 1).astype(bool)
    # The shortest path from home through a subset that ends in a given city.
    shortest = np.full((2**home, home, len(points)), np.inf)
    shortest[1 << cities, cities] = distance[home, cities]
    for size in range(2, home + 1):
        of_size = members.sum(1) == size
        for city in cities:
            ending = subsets[of_size & members[:, city]]
            shortest[ending, city] = (shortest[ending ^ (1 << city)] + distance[:home, city]).min(1)
    tour, left = [np.full(len(points), home)], np.full(len(points), 2**home - 1)
    for _ in cities:
        tour.append((shortest[left, :, rows] + distance[tour[-1], :home, rows]).argmin(1))
        left = left ^ (1 << tour[-1])
    return np.stack(tour[::-1], 1)
