"""A Dask array gives a lazy result with the same values."""

import os
import signal
import time
import uuid
from unittest import mock

import chainer
import chainer.functions as F
import chainer.links as L
import dask.array
import distributed
import numpy as np
import pytest
import xarray
import zarr
from reference import assert_close

import chainer_deconv
from chainer_deconv import patching, tiled
from chainer_deconv.devices.cpu import cores, native
from chainer_deconv.tiling import neighbours


def upscaler():
    return chainer.Sequential(
        L.Convolution2D(2, 3, 5, pad=1), F.relu, L.Deconvolution2D(3, 1, 4, 2)
    )


def sample(*shape):
    return np.random.default_rng(0).standard_normal(shape, "f")


@pytest.mark.parametrize("options", [{}, {"halo": 4, "approximate": True}])
@pytest.mark.parametrize("tile", [16, (7, 100), 100])
@pytest.mark.parametrize("chunks", [-1, 1, 16, (1, 2, (3, 0, 40, 2), 9)], ids=str)
def test_any_chunks(chunks, tile, options):
    model, x = upscaler(), sample(2, 2, 45, 10 if chunks == 1 else 50)
    y = tiled(model, dask.array.from_array(x, chunks), tile, **options)
    assert isinstance(y, dask.array.Array) and y.shape == model(x).shape
    assert_close(y.compute(), model(x).array)


def test_several_results():
    up, x = upscaler(), sample(1, 2, 33, 40)

    def model(x):
        return {"up": up(x), "down": F.argmax(F.average_pooling_2d(x, 9, 2), 1)}

    (found,) = dask.compute(tiled(model, dask.array.from_array(x, 10), 8))
    for key, expected in model(x).items():
        assert found[key].dtype == expected.dtype
        assert_close(found[key], expected.array, 1e-5)


def test_nothing_is_read_until_it_is_needed():
    reads = []
    x = dask.array.ones((1, 2, 64, 64), chunks=16, dtype="f")
    y = tiled(upscaler(), x.map_blocks(lambda a: reads.append(1) or a, meta=x._meta), 16)
    assert not reads
    y[..., :4, :4].compute()
    assert len(reads) == 4


def test_out_is_refused():
    with pytest.raises(ValueError, match="out must be None"):
        tiled(upscaler(), dask.array.ones((1, 2, 8, 8)), out=np.ones(1))


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_sums_over_the_whole_input_read_it_again(scheduler):
    model = chainer.Sequential(L.GroupNormalization(1, 2), upscaler(), L.GroupNormalization(1, 1))
    x, reads = sample(1, 2, 40, 40), []
    lazy = dask.array.from_array(x, 20)
    y = tiled(model, lazy.map_blocks(lambda a: reads.append(1) or a, meta=lazy._meta), 16)
    assert_close(y.compute(scheduler=scheduler), model(x).array)
    assert len(reads) == 3 * 4


@pytest.mark.parametrize("hold", [np.asarray, dask.array.from_array])
def test_xarray(hold):
    model, x = upscaler(), sample(1, 2, 40, 40)
    y = tiled(model, xarray.DataArray(hold(x), dims=[*"nchw"]), 16)
    assert_close(np.asarray(y), model(x).array)


class Threads(chainer.FunctionNode):
    """It gives the number of threads that a kernel may take."""

    def forward(self, inputs):
        return (np.full_like(inputs[0], native.allowed_threads()),)


def threads_in_tiles(**options):
    x = dask.array.ones((1, 1, 64), "f")
    return {*tiled(lambda x: Threads().apply((x,))[0], x, 4, halo=0).compute(**options).ravel()}


def test_processes_share_the_cores_and_threads_do_not(kernels):
    everything = cores.allowed_cores()
    assert max(everything // 2, 1) in threads_in_tiles(scheduler="processes", num_workers=2)
    with distributed.Client(processes=False, n_workers=2, dashboard_address=None):
        assert threads_in_tiles() == {everything}


def test_workers_with_cores_of_their_own_do_not_divide_them(monkeypatch):
    places = {"a": ("here", 1, {0, 1}), "b": ("here", 2, {2, 3}), "c": ("there", 3, {0, 1})}
    monkeypatch.setattr(neighbours, "place", lambda: places["a"])
    client = type("Client", (), {"run": lambda *_, **__: places})()
    assert neighbours._in_cluster(client, 0) == 1
    places["b"] = "here", 2, {0, 1}
    assert neighbours._in_cluster(client, 1) == 2


@mock.patch.dict(os.environ)  # The cluster changes it.
def test_two_workers_of_which_one_is_killed(tmp_path):
    inner, x, log, caller = upscaler(), sample(1, 2, 96, 96), tmp_path / "log", os.getpid()
    log.touch()

    def model(x):
        if np.isfinite(x.array).all() and os.getpid() != caller:  # So the model itself must run.
            copy = vars(inner).setdefault("copy_name", uuid.uuid4().hex)
            is_patched = "convolution" in patching.patched()
            with log.open("a") as file:
                print(os.getpid(), copy, is_patched, native.allowed_threads(), file=file)
            time.sleep(0.05)
        return inner(x)

    zarr.save(tmp_path / "x.zarr", x)
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        with chainer_deconv.patch():
            y = tiled(model, dask.array.from_zarr(tmp_path / "x.zarr").rechunk(20), 12, halo=4)
        job = client.compute(y.to_zarr(tmp_path / "y.zarr", compute=False))
        while len(log.read_text().split()) < 4 * 12 and not job.done():
            time.sleep(0.01)
        victim = int(log.read_text().split()[0])
        os.kill(victim, signal.SIGKILL)
        job.result(timeout=120)
    assert_close(zarr.load(tmp_path / "y.zarr"), inner(x).array)
    calls = [line.split() for line in log.read_text().splitlines()]
    assert len(calls) >= 64 and calls[-1][0] != str(victim)
    assert len({tuple(call[:2]) for call in calls}) == len({call[0] for call in calls}) >= 2
    assert {call[2] for call in calls} == {"True"}
    assert int(calls[0][3]) == max(cores.allowed_cores() // 2, 1)
    assert os.environ["OMP_NUM_THREADS"] == "1"
    assert native.allowed_threads() == min(cores.allowed_cores(), native.MOST_THREADS)
