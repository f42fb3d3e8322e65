"""Both ways to train on several GPUs, on one of them. Each needs a fresh process."""

import textwrap

import pytest
from programs import python

pytestmark = pytest.mark.gpu

# The program defines updater_for(iterator, optimizer), and its weights must be a lone GPU's.
TRAINING = """
import chainer, chainer.functions as F, chainer.links as L, numpy as np
from chainer.training import updaters

class Autoencoder(chainer.Sequential):
    def forward(self, x):
        return F.mean_squared_error(super().forward(x), x)

def train(updater_for):
    np.random.seed(0)
    model = Autoencoder(
        L.Convolution2D(3, 16, 4, 2, 1), L.BatchNormalization(16), F.tanh,
        L.Deconvolution2D(16, 3, 4, 2, 1),
    )
    pictures = np.random.rand(32, 3, 2, 2).repeat(8, 2).repeat(8, 3).astype(chainer.get_dtype())
    iterator = chainer.iterators.SerialIterator(pictures, 8, shuffle=False)
    before = float(model(pictures).array)
    updater = updater_for(iterator, chainer.optimizers.MomentumSGD(0.05).setup(model))
    for _ in range(20):
        updater.update()
    updater.finalize()
    model.to_device("@numpy")
    assert float(model(pictures).array) < before / 5
    return np.concatenate([each.array.ravel() for each in model.params()]).astype(float)

def alone(iterator, optimizer):
    optimizer.target.to_device(0)
    return updaters.StandardUpdater(iterator, optimizer, device=0)
"""


def difference(code, **variables):
    end = "\nprint(abs(train(updater_for) - train(alone)).max())"
    return float(python(TRAINING + textwrap.dedent(code) + end, **variables).splitlines()[-1])


@pytest.mark.parametrize(
    ("dtype", "transfer", "limit"),
    [("float32", None, 1e-4), ("float32", "float16", 1e-2), ("mixed16", None, 3e-2)],
)
def test_pure_nccl(dtype, transfer, limit):
    code = f"""
        import chainermn

        def updater_for(iterator, optimizer):
            world = chainermn.create_communicator(allreduce_grad_dtype={transfer!r})
            optimizer.target.to_device(0)
            shared = chainermn.create_multi_node_optimizer(optimizer, world)
            shared.setup(optimizer.target)
            shared.update()  # The first only broadcasts the weights.
            return updaters.StandardUpdater(iterator, shared, device=0)
    """
    assert difference(code, CHAINER_DTYPE=dtype, CHAINER_DECONV_PATCH="1") < limit


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 1e-4), ("mixed16", 3e-2)])
def test_multiprocess_parallel_updater(dtype, limit):
    code = """
        def updater_for(iterator, optimizer):
            from cupy.cuda import nccl

            updater = updaters.MultiprocessParallelUpdater([iterator], optimizer, devices=[0])
            updater.setup_workers()
            # With one GPU it would pack and send nothing.
            updater.comm = nccl.NcclCommunicator(1, nccl.get_unique_id(), 0)
            return updater
    """
    assert difference(code, CHAINER_DTYPE=dtype, CHAINER_DECONV_PATCH="1") < limit
