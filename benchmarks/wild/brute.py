"""A slow and obvious solver, in NumPy alone, for two choosers of whom one has a concave objective on [0, 1].

The other's best reply comes from grids that zoom in. An equilibrium is a sign change of the first one's slope.
"""

import itertools

import numpy as np


def cube(count, dim):
    return np.array(list(itertools.product(np.linspace(0, 1, count), repeat=dim)))


def best(f, space):
    """The maximisers and maxima of many functions. `f` takes points of shape (1 or function, point, coordinate)."""
    if space.points is not None:
        values = f(space.points[None])
        return space.points[values.argmax(1)], values.max(1)
    count, blocks = (321, 8) if space.dim == 1 else (25, 5)
    grid, steps, width = cube(count, space.dim), cube(5, space.dim) * 2 - 1, 2 / count
    values = f(space.place(grid)[None])
    parts = np.array_split(np.arange(len(grid)), blocks)
    tops = np.stack([grid[part][values[:, part].argmax(1)] for part in parts], 1)
    while width > 1e-9:
        near = np.clip(tops[:, :, None] + width * steps, 0, 1)
        values = f(space.place(near.reshape(len(near), -1, space.dim))).reshape(near.shape[:3])
        tops = np.take_along_axis(near, values.argmax(2)[..., None, None], 2)[:, :, 0]
        width *= 0.45 if space.dim == 1 else 0.6
    return space.place(tops[np.arange(len(tops)), values.max(2).argmax(1)]), values.max((1, 2))


def equilibria(own, theirs, space, steps=400):
    """Rows of the first chooser's point and the mean of the other's. Both objectives take them in that order."""

    def drift(x):
        reply = best(lambda y: theirs(x[:, None, None], y), space)[0]
        return (own(x[:, None] + 1e-6, reply) - own(x[:, None] - 1e-6, reply)) / 2e-6, reply

    slopes, replies = drift(grid := np.linspace(0, 1, steps + 1))
    found = [[0, *replies[0]]] * bool(slopes[0] < 0) + [[1, *replies[-1]]] * bool(slopes[-1] > 0)
    for cell in np.flatnonzero(np.diff(slopes > 0)):
        low, high = grid[cell : cell + 2]
        for _ in range(4):
            slopes, replies = drift(places := np.linspace(low, high, 25))
            k = np.diff(slopes > 0).argmax()
            low, high = places[k : k + 2]
        share = slopes[k] / (slopes[k] - slopes[k + 1])
        found.append([low, *(replies[k] + share * (replies[k + 1] - replies[k]))])
    return np.array(found)


def regret(f, space, atoms, others, weights):
    """What a chooser's worst atom loses against a mixture of the other's. `f` takes her own point first."""

    def mean(points):
        return sum(weight * f(points, other) for other, weight in zip(others, weights, strict=True))

    return best(mean, space)[1][0] - mean(atoms).min()
