"""Train a small upsampler on a synthetic tune, and stream its output into a WAV file."""

import argparse
import time
import wave
from pathlib import Path

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

import chainer_deconv

RATE, FACTOR = 16_000, 4  # of the output, and over the input
CHUNK = 40  # input samples: 10 ms


def tune(seconds: float, seed: int) -> np.ndarray:
    """Plucked notes of a pentatonic scale, each with an overtone."""
    t = np.arange(RATE // 4) / RATE
    steps = np.random.default_rng(seed).choice([0, 2, 4, 7, 9, 12], int(4 * seconds))
    phases = 2 * np.pi * 330 * 2 ** (steps[:, None] / 12) * t
    notes = (np.sin(phases) + np.sin(2 * phases) / 2) * np.exp(-12 * t) / 2
    return notes.reshape(1, 1, -1).astype("f")


def upsampler() -> chainer.Link:
    return chainer.Sequential(
        L.Convolution1D(1, 16, 7, pad=3),
        F.leaky_relu,
        L.Deconvolution1D(16, 16, 2 * FACTOR, FACTOR, FACTOR // 2),
        F.leaky_relu,
        L.Convolution1D(16, 1, 7, pad=3),
    )


def train(model: chainer.Link, steps: int) -> None:
    clips, optimizer = (
        tune(16, seed=0).reshape(-1, 1, 400),
        chainer.optimizers.Adam(5e-3).setup(model),
    )
    with chainer_deconv.patch():
        for _ in range(steps):
            batch = clips[np.random.randint(len(clips), size=16)]
            optimizer.update(F.mean_squared_error, model(batch[..., ::FACTOR]), batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("stream_audio.wav"))
    parser.add_argument("--steps", type=int, default=600, help="of training; default: %(default)s")
    arguments = parser.parse_args()
    if not arguments.out.parent.is_dir():
        parser.error(f"{arguments.out}: its folder does not exist")
    train(model := upsampler(), arguments.steps)

    original, stream, pieces = tune(4, seed=1), chainer_deconv.streamed(model), []
    coarse, start = original[..., ::FACTOR], time.perf_counter()
    with wave.open(str(arguments.out), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))

        def play(sound: np.ndarray) -> None:
            file.writeframes((sound.clip(-1, 1) * 32767).astype("<i2").tobytes())
            pieces.append(sound)

        for at in range(0, coarse.shape[2], CHUNK):
            play(stream(coarse[..., at : at + CHUNK]))
        play(stream.finish())
    factor = (time.perf_counter() - start) / (original.size / RATE)
    noise = np.mean((np.concatenate(pieces, 2) - original) ** 2)
    print(f"signal to noise: {10 * np.log10(np.mean(original**2) / noise):.1f} dB")
    print(f"delay: {stream.delay} input samples, {1000 * stream.delay * FACTOR / RATE:.2f} ms")
    print(f"real-time factor: {factor:.4f} seconds of work for each second of sound")
    print("saved", arguments.out)


if __name__ == "__main__":
    main()
