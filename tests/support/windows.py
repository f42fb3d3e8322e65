"""That an output depends only on its own window, and data that tempt a kernel to break it."""

import dataclasses

import numpy as np
import reference
from layers import routines

from chainer_deconv.core.arguments import parse_options
from chainer_deconv.operators.convolution.geometry import Pass, deconvolution_geometry
from chainer_deconv.operators.convolution.problem import Problem

MOST_ERROR = {2: 2e-3, 4: 1e-5, 8: 1e-13}  # by item size


def _pixels(random, shape, share):
    """A mask that is the same in all channels, and not empty."""
    chosen = random.random((shape[0], 1, *shape[2:])) < share
    chosen.flat[chosen.size // 3] = True
    return chosen


def _with_no_data(*values):
    def draw(random, shape):
        x = random.random(shape)
        for value in values:
            x = np.where(_pixels(random, shape, 0.002), value, x)
        return x

    return draw


def _mask(random, shape):
    x = np.ones(shape)
    x[(..., *(slice(size // 5, size - size // 6) for size in shape[2:]))] = 0
    return x


def _one_element(random, shape):
    x = random.standard_normal(shape)
    x[0, -1].flat[x[0, 0].size // 2] = np.nan
    return x


DATA = {
    "mask": _mask,
    "-9999": _with_no_data(-9999),
    "1e20": _with_no_data(1e20),
    "not finite": _with_no_data(np.nan, np.inf),
    "one NaN": _one_element,
    "sparse": lambda random, shape: random.standard_normal(shape) * _pixels(random, shape, 0.05),
    "equal channels": lambda random, shape: (
        np.ones(shape) * np.exp(random.normal(0, 1, (shape[0], 1, *shape[2:])))
    ),
    "all scales": lambda random, shape: (
        random.random(shape) * np.exp(random.normal(0, 2, (shape[0], 1, *shape[2:])))
    ),
}


def _peaks(layer, which, x):
    """For each output, the largest |x| in its window."""
    single = dataclasses.replace(layer, c_in=layer.groups, c_out=layer.groups)
    grouped = np.abs(x.astype(float)).reshape(len(x), layer.groups, -1, *x.shape[2:]).max(2)
    upward = which is Pass.DECONVOLUTION
    peaks = np.zeros(single.shapes[3 if upward else 0])
    for at_x, _, at_y in single.joins():
        source, target = (at_x, at_y) if upward else (at_y, at_x)
        peaks[target] = np.maximum(peaks[target], grouped[source])
    return peaks.repeat((layer.c_out if upward else layer.c_in) // layer.groups, axis=1)


def check_windows(backend, layer, dtype, candidates_for, data=DATA):
    """Returns the worst error of each candidate, as a share of what is allowed."""
    random, dtype, worst = np.random.default_rng(0), np.dtype(dtype), {}
    geometry = deconvolution_geometry(
        *layer.shapes[:2], None, parse_options(len(layer.size), **layer.options)
    )
    for which, shape, function in (
        (Pass.DECONVOLUTION, layer.shapes[0], reference.deconvolution),
        (Pass.CONVOLUTION, layer.shapes[3], reference.convolution),
    ):
        problem = Problem(which, geometry, (dtype,) * 4, backend.device)
        built = list(routines(candidates_for, problem))
        for name in data:
            # Weights of one sign let errors, and infinities, add up.
            W = random.uniform(0.5 if name in ("mask", "not finite") else -1, 1, layer.shapes[1])
            with np.errstate(all="ignore"):
                x, W = DATA[name](random, shape).astype(dtype), (W / 64).astype(dtype)
                sums, peaks = function(layer, x, W), _peaks(layer, which, x)
                allowed = (
                    MOST_ERROR[dtype.itemsize] * peaks * function(layer, np.ones(shape), abs(W))
                )
            b = random.uniform(1, 2, sums.shape[1]).astype(dtype) * (name == "mask")
            expected, is_finite = sums + b.reshape(-1, *[1] * len(layer.size)), np.isfinite(sums)
            # Beyond that, a sum that is not empty is rounded with the bias.
            allowed += (
                4
                * (peaks > 0)
                * (np.finfo(dtype).eps * b.max() + np.finfo(dtype).smallest_subnormal)
            )
            for candidate, routine in built:
                case = f"{which.title}, {candidate}, {name}"
                out = backend.xp.full(sums.shape, 7, dtype)
                with np.errstate(invalid="ignore"):
                    routine(backend.send(x, W, b), [out], [1.0])
                out = out.get() if hasattr(out, "get") else out
                if not candidate.startswith("eng"):  # cuDNN's may change one to another value.
                    np.testing.assert_array_equal(out[~is_finite], expected[~is_finite], case)
                error, limit = abs(out[is_finite] - expected[is_finite]), allowed[is_finite]
                assert (error <= limit).all(), f"{case}: {(~(error <= limit)).sum()} are wrong"
                worst[case] = (error / (limit + 1e-300)).max(initial=0)
    return worst


def check_gradient_windows(backend, layer, dtype, candidates_for):
    """A fine pixel that is not finite reaches only the taps that meet it. Counts the candidates."""
    x, W, _, y = layer.arrays(dtype)
    geometry = deconvolution_geometry(
        x.shape, W.shape, None, parse_options(x.ndim - 2, **layer.options)
    )
    problem = Problem(Pass.FILTER_GRADIENT, geometry, (x.dtype,) * 3, backend.device)
    y[(0, 0, *[-1] * (y.ndim - 2))], y[(-1, -1, *[-2] * (y.ndim - 2))] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        expected, built = (
            reference.filter_gradient(layer, x, y),
            [*routines(candidates_for, problem)],
        )
        for name, routine in built:
            routine(backend.send(x, y), [out := backend.xp.full(W.shape, 7, dtype)], [0.0])
            out = out.get() if hasattr(out, "get") else out
            np.testing.assert_array_equal(np.isfinite(out), np.isfinite(expected), name)
            reference.assert_close(*[np.nan_to_num(a, posinf=0, neginf=0) for a in (out, expected)])
    return len(built)
