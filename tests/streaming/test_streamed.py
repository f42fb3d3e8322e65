"""Joined, a stream's results are the model's on the whole input."""

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest
import random_models
from reference import assert_close

from chainer_deconv import frozen, streamed


def sample(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "f")


def padded(before, after, mode="constant"):
    return lambda x: F.pad(x, [(0, 0), (0, 0), (before, after)], mode)


def vocoder():
    layers = padded(3, 3, "reflect"), L.Convolution1D(2, 4, 7), L.Deconvolution1D(4, 1, 8, 4, 2)
    return chainer.Sequential(*layers, F.tanh)


def joined(stream, chunks, axis=-1):
    return np.concatenate([*[stream(*each) for each in chunks], stream.finish()], axis)


def in_steps(x, step=1):
    return [[x[..., at : at + step]] for at in range(0, x.shape[-1], step)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(24))
def test_random_models_and_chunks(backend, seed):
    assert random_models.check_streamed(seed, backend.chainer_device) in ("right", "refused")


@pytest.mark.parametrize(("before", "after"), [(4, 0), (2, 2), (1, 3)])
def test_an_output_comes_as_soon_as_its_inputs_have(before, after):
    stream = streamed(chainer.Sequential(padded(before, after), L.Convolution1D(2, 2, 3, dilate=2)))
    counts = [stream(*each).shape[2] for each in in_steps(sample(1, 2, 9))]
    assert counts == [0] * after + [1] * (9 - after)
    assert stream.delay == stream.finish().shape[2] == after


def test_memory_does_not_grow():
    stream, kept = streamed(vocoder()), set()
    for count, chunk in enumerate(in_steps(sample(1, 2, 600), 2)):
        stream(*chunk)
        kept |= (
            {(sum(each.size for each in stream._contexts), stream._position)}
            if count > 20
            else set()
        )
    assert len(kept) == 1


def test_several_rates_and_an_input_without_time():
    up, mix = L.Deconvolution1D(2, 1, 8, 4, 2), L.Convolution1D(2, 1, 5, pad=2)

    def model(frames, noise, code):
        return mix(F.concat([up(frames), noise])) * F.broadcast_to(code[:, :, None], noise.shape)

    frames, noise, code = sample(1, 2, 30), sample(1, 1, 120), sample(1, 1)
    chunks = [
        (frames[..., i : i + 3], noise[..., 4 * i : 4 * i + 12], code) for i in range(0, 30, 3)
    ]
    assert_close(joined(streamed(model), chunks), model(frames, noise, code).array)


def test_layers_that_take_each_frame_as_a_row():
    norm, linear, x = L.LayerNormalization(9), L.Linear(9, 3), sample(1, 9, 20)
    norm.gamma.array[:], norm.beta.array[:] = sample(2, 9)

    def model(x):
        return F.swapaxes(linear(norm(F.swapaxes(x, 1, 2)[0])[None], n_batch_axes=2), 1, 2)

    assert_close(joined(streamed(model), in_steps(x, 3)), model(x).array)


def test_the_time_axis_of_a_video():
    model, x = L.Convolution3D(2, 2, 3, (2, 1, 1), 1), sample(1, 2, 11, 4, 4)
    assert_close(
        joined(streamed(model, axis=2), [[x[:, :, [i]]] for i in range(11)], 2), model(x).array
    )


def test_streams_of_one_frozen_model_are_independent_and_start_anew():
    net, x = frozen(model := vocoder()), sample(1, 2, 20)
    first, second = streamed(net), streamed(net)
    first(x[..., :9])
    for _ in range(2):
        assert_close(joined(second, in_steps(-x, 3)), model(-x).array)
    first.reset()
    assert_close(joined(first, in_steps(x)), model(x).array)


def test_a_wrong_chunk_leaves_the_stream_as_it_was():
    stream, x = streamed(model := vocoder()), sample(1, 2, 20)
    start = stream(x[..., :9])
    for wrong in x[:, :1], x.astype("d"), x[0]:
        with pytest.raises(ValueError, match="must be like the first"):
            stream(wrong)
    assert_close(np.concatenate([start, joined(stream, [[x[..., 9:]]])], 2), model(x).array)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: x - F.mean(x, 2, keepdims=True), "whole time axis"),
        (lambda x: F.fft((x, x))[0], "no rule"),
        (lambda x: F.flip(x, 2), "reverses"),
        (lambda x: x / x.shape[2], "depends on the length"),
        (lambda x: x[..., : x.shape[2] // 2], "depends on the length"),
        (lambda x: F.concat([x, x], 2), "one stream after"),
    ],
)
def test_what_needs_the_end_is_refused_at_once(model, reason):
    with pytest.raises(ValueError, match=rf"cannot be streamed.*{reason}.*test_streamed.py:\d+"):
        streamed(model)(sample(1, 2, 4))
