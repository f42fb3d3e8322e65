"""Plan thousands of layers, and launch those that lie near one of the GPU's limits."""

import numpy as np
import pytest
from gpus import DEVICES, cuda_programs
from layers import check_candidates, offered_by, problem
from reference import Layer

from chainer_deconv import devices
from chainer_deconv.core.settings import Settings
from chainer_deconv.operators.convolution.cuda import tiles
from chainer_deconv.operators.convolution.geometry import Pass

SHARES, LAYERS = 10, 200  # in each share; all three passes of each are planned
NEAR = 256  # bytes
# These take exactly the shared memory that a kernel gets without asking, on an H100.
AT_THE_LIMIT = [
    Layer((14, 14), 3, 1, 1, batch=4, c_in=3, c_out=128),
    Layer((14, 14), 5, 2, 2, extra=1, batch=4, c_in=128, c_out=1),
]


def usual_layer(seed):
    random = np.random.default_rng(seed)
    pick = lambda *options: int(random.choice(options))  # noqa: E731
    ndim, kernel = pick(1, 2, 2, 2, 3), pick(1, 2, 3, 3, 4, 5, 7)
    size = (pick(4, 7, 8, 14, 16, 28) * (9 if ndim == 1 else 1) // (2 if ndim == 3 else 1),) * ndim
    c_in, c_out = (pick(1, 3, 16, 32, 48, 64, 128, 256) for _ in range(2))
    layer = Layer(
        size,
        kernel,
        min(pick(1, 2), kernel),
        (kernel - 1) // 2,
        batch=pick(1, 4, 8),
        c_in=c_in,
        c_out=c_out,
    )
    return layer, ["float16", "float32"][pick(0, 1)]


def shared_bytes(layer, dtype, limits):
    """By the name of each pass's programs."""
    return {
        (which, program.name): max(launch.shared_bytes for launch in program.launches)
        for which in Pass
        for program in cuda_programs(problem(layer, dtype, which), Settings(), limits)
    }


@pytest.mark.parametrize("device", DEVICES)
def test_plans_leave_room_for_static_shared_memory(device):
    found = [
        n for seed in range(40) for n in shared_bytes(*usual_layer(seed), DEVICES[device]).values()
    ]
    assert found and max(found) + tiles.BARRIER_BYTES <= DEVICES[device].shared_per_block


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("backend", ["cupy"], indirect=True)
@pytest.mark.parametrize("share", range(SHARES))
def test_launches_near_a_limit(backend, share):
    limits, launched = devices.gpu(0).limits, 0
    layers = [*map(usual_layer, range(share * LAYERS, (share + 1) * LAYERS))]
    for number, (layer, dtype) in enumerate(
        [*[(each, "float16") for each in AT_THE_LIMIT[share : share + 1]], *layers]
    ):
        needs = shared_bytes(layer, dtype, limits)
        edges = 48 << 10, limits.shared_per_block
        chosen = {key for key, n in needs.items() if any(abs(n - edge) <= NEAR for edge in edges)}
        chosen = chosen if number % 100 else set(needs)

        def own(task, chosen=chosen):
            return [each for each in offered_by("cupy")(task) if (task.which, each.name) in chosen]

        launched += sum(check_candidates(backend, layer, dtype, own)) if chosen else 0
    assert launched


@pytest.mark.gpu
@pytest.mark.parametrize("dynamic", [(48 << 10) - 128, 48 << 10, 60 << 10, 1 << 20])
def test_a_kernel_gets_the_shared_memory_that_it_needs(dynamic):
    from chainer_deconv.core.errors import Refusal
    from chainer_deconv.devices.cuda import packets
    from chainer_deconv.devices.cuda.device import by_value

    device, source = devices.gpu(0), packets.source("operators/softmax/kernels.cu", 4, HELD=1)
    if dynamic > device.limits.shared_per_block:
        with pytest.raises(Refusal, match="bytes of shared memory"):
            device.kernel(source, "counted", dynamic)
        return
    labels, counts = device.xp.asarray(np.int32([3, 7])), device.xp.zeros(2, "f")
    device.kernel(source, "counted", dynamic)(
        1, 32, (labels.data, counts.data, by_value(2, "i8"), by_value(7, "i8"))
    )
    assert counts.tolist() == [1, 0]
