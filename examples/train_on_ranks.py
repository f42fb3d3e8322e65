"""Train a small autoencoder on several processes, which may be on several machines.

    mpiexec -n 2 chainer-deconv run examples/train_on_ranks.py

The script is plain Chainer and ChainerMN. Each rank takes its share of every batch, so any number
of ranks reaches the same weights.
"""

import argparse
from pathlib import Path

import chainer
import chainer.functions as F
import chainer.links as L
import chainermn
import numpy as np
import skimage.data

BATCH, SIDE = 48, 32


def parse_arguments(ranks: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--out", type=Path, default=Path("ranks.npz"), help="default: %(default)s")
    arguments = parser.parse_args()
    if BATCH % ranks:
        parser.error(f"there are {ranks} ranks: their number must divide the batch, {BATCH}")
    if not arguments.out.parent.is_dir():
        parser.error(f"--out {arguments.out}: its folder does not exist")
    return arguments


def main() -> None:
    chainermn.global_except_hook.add_hook()  # If one rank fails, the others must not wait for it.
    world = chainermn.create_communicator("naive")
    arguments = parse_arguments(world.size)
    np.random.seed(0)
    model = chainer.Sequential(
        L.Convolution2D(3, 32, 4, 2, 1),
        F.tanh,
        L.Convolution2D(32, 16, 4, 2, 1),
        L.Deconvolution2D(16, 32, 4, 2, 1),
        F.tanh,
        L.Deconvolution2D(32, 3, 4, 2, 1),
    )
    optimizer = chainermn.create_multi_node_optimizer(chainer.optimizers.MomentumSGD(0.2), world)
    optimizer.setup(model)
    photo = skimage.data.astronaut().transpose(2, 0, 1).astype("f") / 255 - 0.5
    for step in range(arguments.steps):
        corners = np.random.randint(photo.shape[1] - SIDE, size=(BATCH, 2))
        own = corners[world.rank :: world.size]
        x = np.stack([photo[:, top : top + SIDE, left : left + SIDE] for top, left in own])
        loss = F.mean_squared_error(model(x), x)
        model.cleargrads()
        loss.backward()
        optimizer.update()  # It averages the gradients of all ranks.
        if step % 50 == 0 or step == arguments.steps - 1:
            mean = world.allreduce_obj(float(loss.array)) / world.size
            if world.rank == 0:
                print(f"step {step}: mean squared error {mean:.5f}", flush=True)
    if world.rank == 0:
        chainer.serializers.save_npz(arguments.out, model)
        print("saved", arguments.out)


if __name__ == "__main__":
    main()
