"""Routine direct.cl and direct_gradient.cl, which suit any device and any dtype."""

import functools
import math
from collections.abc import Iterator

from chainer_deconv.core.integers import ceil_div
from chainer_deconv.devices.kernels import Launch
from chainer_deconv.operators.convolution.geometry import Pass
from chainer_deconv.operators.convolution.gpu.program import Option, Program, Task

MOST_ROW_TAPS = 32
MOST_WINDOW = 96  # pixels of one row that a thread holds
MOST_CHANNEL_PAIRS = 1024  # in a group; beyond that, a matrix product is far faster
MOST_WORKSPACE_BYTES = 64 << 20


def options(task: Task) -> Iterator[Option]:
    last, pairs = task.axes[-1], math.prod(task.channels)
    is_gradient = task.which is Pass.FILTER_GRADIENT
    # In a filter gradient, one thread adds up each tap.
    if task.has_vast_steps or (is_gradient and _gradient_threads(task) < MOST_ROW_TAPS):
        return
    if pairs > MOST_CHANNEL_PAIRS or max(last.kernel, last.stride, last.span // 2) > MOST_ROW_TAPS:
        return
    # A thread's run of fine pixels fills one or two 16-byte packets.
    usual = max(16 // task.item_bytes // last.stride, 1)
    runs = (2 * usual, usual) if is_gradient else (usual, 2 * usual)
    for run in runs if pairs <= 16 else runs[:1]:
        if (run - 1) * last.stride + last.span <= MOST_WINDOW:
            name, write = f"direct, runs of {run}", _gradient if is_gradient else _correlation
            yield Option(name, _is_promising(task), functools.partial(write, name, run))


def _gradient_threads(task: Task) -> int:
    threads = min(task.block_threads, 128)
    while MOST_ROW_TAPS * (threads + 1) * task.sum_bytes > task.limits.shared_per_block:
        threads //= 2
    return threads


def _files(*names: str) -> list[str]:
    return [f"gpu/{name}" for name in names]


def _is_promising(task: Task) -> bool:
    # Tensor cores need 8 columns, which only channels or a deconvolution's phases can fill.
    pairs, phases = math.prod(task.channels), math.prod(axis.stride for axis in task.axes)
    is_narrow = pairs <= 4 and not (task.upward and phases * task.channels[1] >= 16)
    return is_narrow or pairs * task.geometry.taps <= 128


def _row_constants(task: Task, run: int) -> dict[str, int]:
    last, packet = task.axes[-1], 16 // task.item_bytes
    coarse_width = math.gcd(run, last.coarse, packet)
    fine_width = math.gcd(run * last.stride, last.fine, packet)
    if task.upward:
        start = ceil_div(last.pad - last.span + 1, last.stride)
        stop = (run * last.stride - 1 + last.pad) // last.stride + 1
    else:
        start, stop = -last.pad, (run - 1) * last.stride + last.span - last.pad
    return {
        "RUN": run,
        "ROW_TAPS": last.kernel,
        "ROW_STRIDE": last.stride,
        "ROW_PAD": last.pad,
        "WINDOW_START": start,
        "WINDOW": stop - start,
        "SOURCE_WIDTH": coarse_width if task.upward else fine_width,
        "TARGET_WIDTH": fine_width if task.upward else coarse_width,
        "FILTER_WIDTH": math.gcd(last.kernel, packet),
    }


def _correlation(name: str, run: int, task: Task) -> Program:
    results, targets = run * (task.axes[-1].stride if task.upward else 1), task.channels[1]
    chunks = ceil_div(targets, max(min(32 // results, 8), 1))
    pieces = [axis.fine if task.upward else axis.coarse for axis in task.axes]
    pieces[-1] = ceil_div(pieces[-1], results)
    count, threads = math.prod(pieces) * task.geometry.groups * chunks, task.block_threads
    tries = tuple(
        ceil_div(axis.kernel, axis.stride if task.upward and axis.dilate == 1 else 1)
        for axis in task.axes
    )
    constants = {
        **_row_constants(task, run),
        "CHUNK": ceil_div(targets, chunks),
        "ROWS": math.prod(tries[:-1]),
    }
    return Program(
        name,
        task.source(_files("rows.h", "direct.cl"), THREADS=threads, TRIES=tries, **constants),
        (Launch("correlate", ceil_div(count, threads), threads),),
        task.sizes(pieces, count),
        0,
    )


def _gradient(name: str, run: int, task: Task) -> Program:
    row_taps, threads = task.axes[-1].kernel, _gradient_threads(task)
    all_rows = task.geometry.taps // row_taps
    row_sets = ceil_div(all_rows, MOST_ROW_TAPS // row_taps)
    pieces = [axis.coarse for axis in task.axes]
    pieces[-1] = ceil_div(pieces[-1], run)
    count, units = math.prod(pieces), task.weights // task.geometry.taps * row_sets
    part_bytes = task.weights * task.sum_bytes
    parts = min(ceil_div(64 * task.limits.multiprocessors, units), ceil_div(count, 8 * threads))
    parts = max(min(parts, MOST_WORKSPACE_BYTES // part_bytes), 1)
    constants = {**_row_constants(task, run), "ROWS": ceil_div(all_rows, row_sets)}
    return Program(
        name,
        task.source(
            _files("rows.h", "partial_sums.h", "direct_gradient.cl"), THREADS=threads, **constants
        ),
        (Launch("sum_part", units * parts, threads), task.adding_parts(parts)),
        task.sizes(pieces, count, parts),
        parts * part_bytes,
    )
