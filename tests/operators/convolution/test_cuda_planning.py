"""The kernels' planners, with the limits of large, small and old GPUs."""

import dataclasses

import numpy as np
import pytest
from gpus import DEVICES, cuda_programs
from layers import TABLE, problem, random_layer
from reference import Layer

from chainer_deconv import devices
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda import rates
from chainer_deconv.operators.convolution.cuda import planning
from chainer_deconv.operators.convolution.geometry import Pass
from chainer_deconv.operators.convolution.gpu.program import _divisor

DENSE = Layer((32, 32), 4, 2, 1, batch=32, c_in=512, c_out=256)
LARGE = [
    DENSE,
    Layer((64, 64), 16, 8, 4, batch=16, c_in=21, c_out=21),
    Layer((16, 16, 16), 7, 1, 3, c_in=64, c_out=64),
    Layer((64, 64), 3, 1, 24, dilate=24, c_in=256, c_out=256),
    Layer((1, 1), 4, batch=70_000, c_in=128, c_out=1024),
    Layer((512, 512), 2, 2, batch=300, c_in=16, c_out=16),
]


def programs(layer, device="H100", dtype="float32", which=Pass.DECONVOLUTION, **settings):
    return cuda_programs(problem(layer, dtype, which), Settings(**settings), DEVICES[device])


def kinds(found):
    return {program.name.partition(",")[0] for program in found}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("which", Pass)
def test_launches_fit_the_device(device, which):
    planned = 0
    for index, layer in enumerate([*LARGE, *TABLE.values(), *map(random_layer, range(10))]):
        found = programs(layer, device, ["float32", "float16"][index % 2], which)
        assert len({program.name for program in found}) == len(found)
        for program in found:
            planned += 1
            assert program.workspace_bytes + program.arranged_bytes <= 256 << 20
            assert max(program.sizes) < 2 ** (8 * program.number_bytes - 1)
            for launch in program.launches:
                assert 0 < launch.blocks < 2**31 and launch.threads <= 1024
                assert launch.shared_bytes <= DEVICES[device].shared_per_block
    assert planned > 30


def test_less_shared_memory_splits_the_channels():
    def channels_at_a_time(device):
        return max(dict(program.source.constants)["CHUNK"] for program in programs(DENSE, device))

    assert channels_at_a_time("RTX 3060") < channels_at_a_time("H100")
    assert kinds(programs(DENSE, "RTX 3060")) == {"product"}


@pytest.mark.parametrize("which", [Pass.DECONVOLUTION, Pass.CONVOLUTION])
def test_few_pixels_with_long_sums_still_fill_the_device(which):
    neck = Layer((2, 2), 4, 2, 1, batch=1, c_in=1024, c_out=512)
    blocks = {each[0]: each.blocks for each in programs(neck, which=which)[0].launches}
    assert blocks["correlate"] >= DEVICES["H100"].multiprocessors // 2


@pytest.mark.parametrize("which", [Pass.DECONVOLUTION, Pass.CONVOLUTION])
def test_few_pixels_need_no_copy_of_a_float32_filter(which):
    def copies(batch):
        neck = Layer((2, 2), 4, 2, 1, batch=batch, c_in=1024, c_out=512)
        return programs(neck, which=which)[0].arranged_bytes // (1024 * 512 * 16 * 4)

    assert (copies(1), copies(4096)) == (0, 2)


def test_a_pad_of_half_the_stride_costs_no_pixel_and_stores_whole_packets():
    first = programs(
        Layer((16, 16), 4, 2, 1, batch=128, c_in=256, c_out=128), tensor_core="always"
    )[0]
    constants = dict(first.source.constants)
    assert (constants["SIDES"], constants["RESULT_PACKET"]) == (2, 4)
    assert (
        first.launches[1].blocks * constants["BOX_PIXELS"] * constants["COLUMNS"] == 128**2 * 32**2
    )


def test_tensor_cores_only_where_they_exist_and_are_allowed():
    layer = TABLE["few outputs"]
    assert kinds(programs(layer)) == {"direct", "product"}
    for found in (
        programs(layer, "T4"),
        programs(layer, dtype="float64"),
        programs(layer, tensor_core="never"),
    ):
        assert kinds(found) == {"direct"}


@pytest.mark.parametrize(("setting", "exact"), [("auto", True), ("always", False)])
def test_float32_is_exact_unless_tf32_is_allowed(setting, exact):
    assert {dict(r.source.constants)["EXACT"] for r in programs(DENSE, tensor_core=setting)} == {
        exact
    }


@pytest.mark.parametrize(
    ("device", "is_first"),
    [
        ("A100", True),
        ("H100", True),
        ("RTX 3090", False),
        ("RTX 4090", False),
        ("RTX 5090", False),
        ("T4", False),
    ],
)
@pytest.mark.parametrize("which", Pass)
def test_split_float32_goes_before_cudnn_only_where_tensor_cores_pay(device, is_first, which):
    def goes_first(layer, dtype="float32", **settings):
        found = planning.options(problem(layer, dtype, which), Settings(**settings), limits)
        return any(each.is_promising for each in found)

    limits = DEVICES[device]
    assert goes_first(DENSE) == is_first
    assert (
        goes_first(DENSE, "float16") == goes_first(DENSE, tensor_core="always") == (device != "T4")
    )
    if device != "T4":
        assert rates.published_gain(limits.capability) == limits.tf32_gain
        assert (
            goes_first(Layer((32, 32), 4, 2, 1, c_in=64, c_out=3))
            or which is not Pass.DECONVOLUTION
        )


@pytest.mark.gpu
@pytest.mark.hardware
def test_the_gain_of_tensor_cores_is_measured_once(no_rankings, monkeypatch):
    if (device := devices.gpu(0)).limits.capability < 80:
        pytest.skip("needs TF32")
    measured, measure = [], rates.measured_gain
    monkeypatch.setattr(
        rates, "measured_gain", lambda d: measured.append(measure(d)) or measured[0]
    )
    assert rates.tf32_gain.__wrapped__(device, True) and not measured
    first, second = (rates.tf32_gain.__wrapped__(device, False) for _ in range(2))
    assert len(measured) == 1 and first == second in rates.GAINS


@pytest.mark.parametrize("which", Pass)
def test_a_light_layer_has_one_kernel_from_one_power_of_two_to_the_next(which):
    layers = [Layer((h, w), 4, 2, 1, c_in=16, c_out=3) for h in (17, 24, 31) for w in range(17, 32)]
    assert len({programs(each, which=which)[0].source for each in layers}) == 1


def test_wide_indices_only_where_needed():
    assert {program.number_bytes for program in programs(DENSE)} == {4}
    assert {program.number_bytes for program in programs(LARGE[-1])} == {8}


@pytest.mark.parametrize("which", Pass)
@pytest.mark.parametrize("layer", [Layer((1,), 16, 8, 4, c_in=256, c_out=128), TABLE["1-D"]])
def test_varying_lengths_and_batches_share_kernels(layer, which):
    random = np.random.default_rng(0)
    sources = set()
    for _ in range(150):
        size, batch = int(random.integers(100, 4000)), int(random.integers(4, 33))
        changed = dataclasses.replace(layer, size=(size,), batch=batch)
        sources.add(programs(changed, which=which)[0].source)
    assert len(sources) <= 25


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 640, 65_537, 2**30 + 1, 2**31 - 1])
def test_division_by_multiplying(divisor):
    _, magic, shift = _divisor(divisor)
    for number in 0, divisor - 1, divisor, 2**31 - 1, (2**31 - 1) // divisor * divisor - 1:
        assert number * (magic % 2**32) >> shift == number // divisor
