"""Tiles as the tasks of a Dask graph."""

import bisect
import contextlib
import functools
import itertools
import pickle
import sys
import threading
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from chainer_deconv import patching
from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices.cpu import cores
from chainer_deconv.tiling.plan import Part, Plan, Tile
from chainer_deconv.tiling.runner import Runner
from chainer_deconv.tiling.storage import Index
from chainer_deconv.tiling.tracing import Result

Piece = tuple[Index, Index]  # of a source, and of the array that is put together

# A tile takes all of a process's cores, and a model need not be safe for threads.
_one_at_a_time = threading.Lock()


def tiled(runner: Runner, x: Any, plan: Plan) -> Any:
    name, tiles = f"tiled-{uuid.uuid4().hex}", plan.tiles()
    # One key for the model, so that a worker gets it once, and again if it has to start anew.
    tasks: dict[Any, Any] = {f"model-{name}": cloudpickle.dumps((runner, patching.patched()))}
    edges = [[0, *itertools.accumulate(sizes)] for sizes in x.chunks]
    chunks = [list(map(slice, each, each[1:])) for each in edges]
    for number, tile in enumerate(tiles):
        # Tasks of their own, so that a chunk is not kept for the sake of its rim.
        found = list(_meeting(chunks, tile.read))
        keys = [(f"piece-{name}", number, count) for count in range(len(found))]
        for key, (place, (source, _)) in zip(keys, found, strict=True):
            tasks[key] = functools.partial(_copy, source), (x.name, *place)
        join = functools.partial(_join, tile.read, x.dtype, [(..., to) for _, (_, to) in found])
        tasks[name, number] = functools.partial(_compute, tile, join), f"model-{name}", keys
    graph = HighLevelGraph.from_collections(name, tasks, [x])
    pairs = enumerate(zip(plan.results, zip(*(t.parts for t in tiles), strict=True), strict=True))
    return runner.form.held([_result(graph, name, *pair, number) for number, pair in pairs])


def _result(graph: Any, name: str, result: Result, parts: Sequence[Part], number: int) -> Any:
    """A chunk is a tile's own region, with its neighbours' shares of that if they are blended."""
    corners = {part.corner: (name, count) for count, part in enumerate(parts) if part.has_own}
    lines = [
        list({span.own.start: span for span in spans}.values())
        for spans in zip(*(part.spans for part in parts if part.has_own), strict=True)
    ]
    writes, own, blocks = [[span.write for span in line] for line in lines], f"y{number}-{name}", {}
    for place in itertools.product(*(range(len(line)) for line in lines)):
        region = tuple(line[index].own for line, index in zip(lines, place, strict=True))
        found = dict(_meeting(writes, region))
        keys = [corners[Part(tuple(map(list.__getitem__, lines, at))).corner] for at in found]
        join = functools.partial(_join, region, result.dtype, list(found.values()))
        blocks[(own, *place)] = functools.partial(_gather, number, join), keys
    graph = HighLevelGraph({**graph.layers, own: blocks}, {**graph.dependencies, own: {name}})
    sizes = tuple(tuple(span.own.stop - span.own.start for span in line) for line in lines)
    return dask.array.Array(graph, own, sizes, meta=np.empty((0,) * len(sizes), result.dtype))


def _meeting(grid: Sequence[Sequence[slice]], region: Index) -> Iterator[tuple[Shape, Piece]]:
    """The places of a grid's boxes that meet the region, and the part that each has in common."""
    for box in itertools.product(*map(_meeting_on_axis, grid, region)):
        place, source, target = zip(*box, strict=True)
        yield place, (source, target)


def _meeting_on_axis(boxes: Sequence[slice], wanted: slice) -> Iterator[tuple[Any, ...]]:
    first = bisect.bisect_right(boxes, wanted.start, key=lambda box: box.stop)
    end = bisect.bisect_left(boxes, wanted.stop, key=lambda box: box.start)
    for index, box in enumerate(boxes[first:end], start=first):
        start, stop = max(box.start, wanted.start), min(box.stop, wanted.stop)
        yield index, *(slice(start - each.start, stop - each.start) for each in (box, wanted))


def _copy(index: Index, chunk: Array) -> Array:
    return chunk[index].copy()


def _join(region: Index, dtype: Dtype, pieces: Sequence[Any], sources: Sequence[Array]) -> Array:
    whole = np.zeros([each.stop - each.start for each in region], dtype)
    for (source, target), array in zip(pieces, sources, strict=True):
        whole[target] += array[source]
    return whole


def _gather(number: int, join: Any, results: Sequence[Sequence[Array]]) -> Array:
    return join([each[number] for each in results])


def _compute(tile: Tile, join: Any, shipped: bytes, pieces: Sequence[Array]) -> list[Array]:
    with _one_at_a_time:
        runner, families, workers = _unpacked(shipped)
        patched = patching.patch(families) if families else contextlib.nullcontext()
        with patched, cores.shared_among(workers):
            return [np.array(runner.home.send(y)) for y in tile.compute(runner, join(pieces))]


@functools.lru_cache(maxsize=2)
def _unpacked(shipped: bytes) -> tuple[Runner, list[str], int | None]:
    runner, families = pickle.loads(shipped)
    return runner, families, _workers_on_this_host()


def _workers_on_this_host() -> int | None:
    if not (distributed := sys.modules.get("distributed")):
        return None
    try:
        own = distributed.get_worker().address
    except ValueError:  # The scheduler is a local one.
        return None
    host = distributed.comm.get_address_host
    return sum(host(each) == host(own) for each in distributed.get_client().nthreads()) or 1
