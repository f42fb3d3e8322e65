"""The core converts float16 as NumPy does."""

import numpy as np

from chainer_deconv.devices import CPU

EVERY_HALF = np.arange(2**16, dtype="u2").view("e")
FINITE = EVERY_HALF[np.isfinite(EVERY_HALF)]


def assert_converts_as_numpy(source, dtype):
    target = np.empty((len(source), 2), dtype)[:, 0]
    with np.errstate(all="ignore"):
        CPU.assign(target, source)
        packed = np.empty_like(source, dtype)
        CPU.assign(packed, source)
        expected = source.astype(dtype)
    for found in target, packed:
        np.testing.assert_array_equal(found, expected)
        assert (np.signbit(found) == np.signbit(expected)).all()


def test_widening():
    for source in FINITE, EVERY_HALF:
        assert_converts_as_numpy(source, "f")


def test_narrowing_around_every_tie():
    exact = np.sort(FINITE.astype("f"))
    ties = (exact[1:] + exact[:-1]) / 2
    for source in (
        exact,
        ties,
        np.nextafter(ties, np.inf, dtype="f"),
        np.nextafter(ties, -np.inf, dtype="f"),
    ):
        assert_converts_as_numpy(source, "e")


def test_narrowing_out_of_range():
    for source in EVERY_HALF.astype("f"), FINITE.astype("f") * 1.5, FINITE.astype("f") * 1e-30:
        assert_converts_as_numpy(source, "e")
