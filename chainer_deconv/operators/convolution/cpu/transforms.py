"""The matrices of Winograd's minimal filtering, F(tile, taps), for one axis.

Read `tile` coarse pixels and `taps` taps as two polynomials. The fine pixels are their product,
which follows from its values at ``tile + taps - 1`` points: one multiplication for each.
"""

import functools
from typing import Any, NamedTuple

import numpy as np


class Transforms(NamedTuple):
    values: Any  # three flat matrices, with a row for each point: coarse pixels, fine pixels, taps
    error_growth: float  # of rounding errors, over the direct sum's
    worst_growths: tuple[float, float]  # at any one place: of a convolution, of a deconvolution


@functools.cache
def transforms(tile: int, taps: int) -> Transforms:
    points = tile + taps - 1
    if tile == 1:
        coarse, fine, filters = np.ones((points, 1)), np.eye(points), np.eye(points)
    else:
        # Points spread evenly around the projective line keep the matrices well conditioned.
        angles = np.pi * np.arange(points)[:, None] / points

        def evaluation(terms: int) -> Any:
            powers = np.arange(terms)
            return np.sin(angles) ** powers * np.cos(angles) ** (terms - 1 - powers)

        coarse, filters = evaluation(tile), evaluation(taps)
        fine = np.linalg.inv(evaluation(points)).T
    matrices = (coarse, fine, filters)
    for matrix in matrices:  # Products of such rounding errors would be subnormal, which is slow.
        matrix[abs(matrix) < 1e-12] = 0
    powers = np.prod([np.square(matrix).sum(1) for matrix in matrices], axis=0)
    down, up = (powers / np.square(m).sum(1) @ np.square(m) / taps for m in (coarse, fine))
    up = np.bincount(np.arange(points) % tile, up)  # A deconvolution's tiles overlap.
    growth, *worst = np.sqrt([powers.sum() / (tile * taps), down.max(), up.max()]).tolist()
    return Transforms(np.concatenate(matrices, axis=None), growth, (worst[0], worst[1]))
