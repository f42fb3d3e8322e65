"""The kernels of normalisation, against their definitions in float64."""

import numpy as np
import pytest
from reference import assert_close, scattered

from chainer_deconv.operators import normalization

pytestmark = pytest.mark.parametrize("backend", ["native", "cupy"], indirect=True)


def normalize(x, gamma, beta, eps, dtype, groups=0, averages=(), decay=0.0):
    return normalization.normalize((x, gamma, beta, *averages), x.shape, dtype, eps, decay, groups)


def gradients(x, gy, gamma, mean, inv_std, groups=0, is_fixed=False):
    return normalization.gradients((x, gy, gamma, mean, inv_std), x.shape, groups, is_fixed)


def mean_of_units(array, groups):
    """Broadcast to the array."""
    if not groups:
        return np.broadcast_to(array.mean((0, 2), keepdims=True), array.shape)
    units = array.reshape(len(array), groups, -1)
    return np.broadcast_to(units.mean(2, keepdims=True), units.shape).reshape(array.shape)


def expected(x, gy, gamma, beta, groups, eps):
    x, gy, gamma, beta = (each.astype(float) for each in (x, gy, gamma[:, None], beta[:, None]))
    centred = x - mean_of_units(x, groups)
    deviation = np.sqrt(mean_of_units(centred**2, groups) + eps)
    standard, scaled = centred / deviation, gy * gamma
    gx = (
        scaled - mean_of_units(scaled, groups) - standard * mean_of_units(scaled * standard, groups)
    )
    return standard * gamma + beta, gx / deviation, (gy * standard).sum((0, 2)), gy.sum((0, 2))


@pytest.mark.parametrize("seed", range(18))
def test_random_shapes(backend, level, seed):
    random, dtype = np.random.default_rng(seed), "efd"[seed % 3]
    groups = int(random.choice([0, 0, 1, 2, 3]))
    channels = int(random.integers(1, 4)) * max(groups, 1)
    shape = random.integers(1, 4), channels, random.choice([5, 16, 49, 1030, 40_001])
    x, gy = (scattered(random, shape, dtype) for _ in range(2))
    wide = np.promote_types(dtype, "f")
    gamma, beta = (scattered(random, [channels], wide) for _ in range(2))
    sent_x, sent_gy, *others = *backend.send_views(x, gy), *backend.send(gamma.copy(), beta.copy())
    y, mean, variance, inv_std = normalize(sent_x, *others, 0.01, wide, groups)
    found = y, *gradients(sent_x, sent_gy, others[0], mean, inv_std, groups)
    for result, wanted in zip(found, expected(x, gy, gamma, beta, groups, 0.01), strict=True):
        assert_close(result, wanted)
    assert_close(inv_std, (backend.device.to_host(variance).astype(float) + 0.01) ** -0.5)


@pytest.mark.parametrize("dtype", "efd")
def test_fixed_statistics(backend, level, dtype):
    random, wide = np.random.default_rng(0), np.promote_types(dtype, "f")
    x, gy = (scattered(random, (2, 5, 300), dtype) for _ in range(2))
    gamma, beta, mean, inv_std = numbers = random.uniform(0.5, 2, (4, 5, 1)).astype(wide)
    standard, (variance,) = (x - mean) * inv_std, backend.send(inv_std[:, 0] ** -2 - 0.1)
    maps, flat = backend.send_views(x, gy), backend.send(*numbers[..., 0])
    y = normalization.normalize_by((maps[0], *flat[:3], variance), x.shape, 0.1)
    found = gradients(*maps, flat[0], *flat[2:], is_fixed=True)
    wanted = gy * gamma * inv_std, (gy * standard).sum((0, 2)), gy.astype(float).sum((0, 2))
    for pair in (y, standard * gamma + beta), *zip(found, wanted, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("groups", [0, 2])
@pytest.mark.parametrize("first", [0, 1e3])
def test_a_large_mean_costs_no_digits(backend, level, groups, first):
    x = (np.random.default_rng(0).standard_normal((3, 4, 20_000)) + 1e4).astype("f")
    x[..., 0] += first
    ones = np.ones(4, "f")
    y, _, variance, _ = normalize(*backend.send(x, ones, ones), 0.0, x.dtype, groups)
    units = x.reshape(6, -1) if groups else x.swapaxes(0, 1).reshape(4, -1)
    np.testing.assert_allclose(variance.tolist(), units.astype(float).var(1), rtol=2e-6)
    assert_close(y, expected(x, x, ones, ones, groups, 0)[0], 1e-6)


@pytest.mark.parametrize("shape", [(2, 3, 5), (3, 2, 9000)])
def test_running_averages(backend, shape):
    x = np.random.default_rng(0).normal(3, 2, shape)
    sent, *averages, ones = backend.send(x, *np.ones((3, shape[1])))
    normalize(sent, ones, ones, 0.1, x.dtype, averages=averages, decay=0.75)
    for found, new in zip(averages, (x.mean((0, 2)), x.var((0, 2), ddof=1)), strict=True):
        assert_close(found, 0.75 + new / 4)


@pytest.mark.parametrize("slope", [0.0, 0.25])
def test_groups_of_many_channels_with_a_slope(backend, slope):
    random = np.random.default_rng(0)
    arrays = *random.standard_normal((2, 2, 140, 3)), *random.standard_normal((2, 140))
    (y, *wanted), (x, gy, gamma, beta) = expected(*arrays, 2, 0.1), backend.send(*arrays)
    found, mean, _, inv_std = normalization.normalize(
        (x, gamma, beta), x.shape, x.dtype, 0.1, groups=2, slope=slope
    )
    assert_close(found, np.maximum(y, slope * y))
    for each, want in zip(gradients(x, gy, gamma, mean, inv_std, 2), wanted, strict=True):
        assert_close(each, want)
