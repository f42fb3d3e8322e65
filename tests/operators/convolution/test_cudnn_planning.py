"""What cuDNN is told, checked without a GPU."""

import numpy as np
import pytest
from layers import TABLE, problem, random_layer
from reference import Layer

from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.integers import packed_strides
from chainer_deconv.core.settings import Settings
from chainer_deconv.operators.convolution.cudnn import planning


def test_cudnn_would_derive_our_sizes():
    for layer in [*TABLE.values(), *map(random_layer, range(300))]:
        if len(layer.size) <= 3:
            geometry, inside = planning.layout(problem(layer), Settings())
            assert len(geometry.axes) in (2, 3)
            assert np.prod([part.stop - part.start for part in inside]) == np.prod(layer.outsize)
            for axis, part in zip(geometry.axes, inside, strict=True):
                assert axis.pad >= 0 and part.start >= 0 and part.stop <= axis.fine
                assert (axis.fine + 2 * axis.pad - axis.span) // axis.stride + 1 == axis.coarse


def test_margins_only_where_needed():
    assert not planning.layout(problem(TABLE["kernel 3, stride 2"]), Settings()).has_margins
    geometry, inside = planning.layout(problem(TABLE["uneven pads"]), Settings())
    assert (geometry.fine_size, inside) == ((7, 8), (slice(0, 6), slice(1, 8)))


@pytest.mark.parametrize(
    ("layer", "settings", "reason"),
    [
        (TABLE["4-D, groups"], Settings(), "at most 3 spatial axes"),
        (Layer((2**15, 2**15), 1), Settings(), r"2\*\*31"),
        (TABLE["1-D"], Settings(use_cudnn=False), "use_cudnn is 'never'"),
    ],
)
def test_refusals(layer, settings, reason):
    with pytest.raises(Refusal, match=reason):
        planning.layout(problem(layer), settings)


@pytest.mark.parametrize(
    ("dtype", "allowed_by"), [("float32", ["always"]), ("float16", ["always", "auto"])]
)
@pytest.mark.parametrize("setting", ["always", "auto", "never"])
def test_tensor_cores(dtype, allowed_by, setting):
    barred = planning.barred_notes(problem(TABLE["1-D"], dtype), Settings(tensor_core=setting))
    assert ("TENSOR_CORE" not in barred) == (setting in allowed_by)


@pytest.mark.parametrize("deterministic", [False, True])
def test_determinism(deterministic):
    barred = planning.barred_notes(problem(TABLE["1-D"]), Settings(deterministic=deterministic))
    assert ("NONDETERMINISTIC" in barred) == deterministic


def test_strides_of_unit_axes_come_from_the_shape():
    assert packed_strides((2, 1, 1, 5)) == [5, 5, 5, 1]
