"""Tiles as the tasks of a Dask graph."""

import bisect
import contextlib
import functools
import itertools
import pickle
import threading
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import dask.array
import numpy as np
from dask.delayed import Delayed
from dask.graph_manipulation import bind
from dask.highlevelgraph import HighLevelGraph

from chainer_deconv import patching
from chainer_deconv.core import structures
from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices.cpu import cores
from chainer_deconv.operations.base import Box, Spec
from chainer_deconv.tiling import neighbours, storage
from chainer_deconv.tiling.plan import Job, Tile
from chainer_deconv.tiling.storage import Index

Piece = tuple[Index, Index]  # of a source, and of the array that is put together

# A tile takes all of a process's cores, and a model need not be safe for threads.
_one_at_a_time = threading.Lock()


def tiled(job: Job, x: Any) -> Any:
    name = f"tiled-{uuid.uuid4().hex}"
    # One key for the model, so that a worker gets it once, and again if it has to start anew.
    tasks: dict[Any, Any] = {
        (model := f"model-{name}"): cloudpickle.dumps((job, patching.patched()))
    }
    edges = [[0, *itertools.accumulate(sizes)] for sizes in x.chunks]
    chunks, sums = [list(map(range, each, each[1:])) for each in edges], list[Any]()
    for level in range(job.levels + 1):
        tiles, chunk = [*job.tiles(level)], _chunks_anew(x, name, level, tasks)
        for number, tile in enumerate(tiles):
            # Tasks of their own, so that a chunk is not kept for the sake of its rim.
            found = list(_meeting(chunks, tile.read))
            keys = [(f"piece-{name}", level, number, count) for count in range(len(found))]
            for key, (place, (source, _)) in zip(keys, found, strict=True):
                tasks[key] = functools.partial(_copy, source), (chunk, *place)
            join = functools.partial(_join, tile.read, x.dtype, [(..., to) for _, (_, to) in found])
            tasks[name, level, number] = (
                functools.partial(_compute, level, tile, join),
                model,
                keys,
                [*sums],
            )
        if level < job.levels:
            sums.append((f"sums-{name}", level))
            keys = [(name, level, number) for number in range(len(tiles))]  # type: ignore[misc]
            tasks[sums[-1]] = functools.partial(_total, level, tiles), model, keys
    graph = HighLevelGraph.from_collections(name, tasks, [x])
    results = [_result(graph, (name, job.levels), tiles, *each) for each in enumerate(job.results)]
    return structures.rebuilt(job.structure, results)


def _result(
    graph: Any, prefix: tuple[str, int], tiles: Sequence[Tile], number: int, result: Spec
) -> Any:
    """A chunk is a tile's own region, with its neighbours' shares of that if they are blended."""
    found = {count: part for count, tile in enumerate(tiles) if (part := tile.parts[number])}
    if not found:
        return dask.array.empty(result.shape, dtype=result.dtype)
    keys = {
        tuple([each.start for each in part.own]): (*prefix, count) for count, part in found.items()
    }
    lines = [
        sorted(
            {(p.own[axis], p.write[axis]) for p in found.values()}, key=lambda pair: pair[0].start
        )
        for axis in range(len(result.shape))
    ]
    writes, own, blocks = (
        [[write for _, write in line] for line in lines],
        f"y{number}-{prefix[0]}",
        {},
    )
    for place in itertools.product(*(range(len(line)) for line in lines)):
        region = tuple([line[index][0] for line, index in zip(lines, place, strict=True)])
        meeting = dict(_meeting(writes, region))
        sources = [
            keys[tuple([line[i][0].start for line, i in zip(lines, at, strict=True)])]
            for at in meeting
        ]
        join = functools.partial(_join, region, result.dtype, list(meeting.values()))
        blocks[(own, *place)] = functools.partial(_gather, number, join), sources
    graph = HighLevelGraph({**graph.layers, own: blocks}, {**graph.dependencies, own: {prefix[0]}})
    sizes = tuple(tuple(len(span) for span, _ in line) for line in lines)
    return dask.array.Array(graph, own, sizes, meta=np.empty((0,) * len(sizes), result.dtype))


def _chunks_anew(x: Any, name: str, level: int, tasks: dict[Any, Any]) -> str:
    """The name of the input's chunks for a pass. Each later pass makes them again, and only when
    its sums are there. Else Dask would keep the whole input from one pass to the next."""
    if not level:
        return x.name  # type: ignore[no-any-return]
    sums = Delayed((f"sums-{name}", level - 1), {(f"sums-{name}", level - 1): None})
    own = bind(x, sums, seed=f"{name}-{level}")
    tasks.update(
        {key: task for key, task in dict(own.__dask_graph__()).items() if key not in tasks}
    )
    return own.name  # type: ignore[no-any-return]


def _meeting(grid: Sequence[Sequence[range]], region: Box) -> Iterator[tuple[Shape, Piece]]:
    """The places of a grid's boxes that meet the region, and the part that each has in common."""
    for box in itertools.product(*map(_meeting_on_axis, grid, region)):
        place, source, target = zip(*box, strict=True) if box else ((), (), ())
        yield place, (source, target)


def _meeting_on_axis(boxes: Sequence[range], wanted: range) -> Iterator[tuple[Any, ...]]:
    first = bisect.bisect_right(boxes, wanted.start, key=lambda box: box.stop)
    end = bisect.bisect_left(boxes, wanted.stop, key=lambda box: box.start)
    for index, box in enumerate(boxes[first:end], start=first):
        start, stop = max(box.start, wanted.start), min(box.stop, wanted.stop)
        yield index, *(slice(start - each.start, stop - each.start) for each in (box, wanted))


def _copy(index: Index, chunk: Array) -> Array:
    return chunk[index].copy()


def _join(region: Box, dtype: Dtype, pieces: Sequence[Any], sources: Sequence[Array]) -> Array:
    whole = np.zeros([*map(len, region)], dtype)
    for (source, target), array in zip(pieces, sources, strict=True):
        whole[target] += array[source]
    return whole


def _gather(number: int, join: Any, results: Sequence[Sequence[Array]]) -> Array:
    return join([each[number] for each in results])


def _compute(
    level: int,
    tile: Tile,
    join: Any,
    shipped: bytes,
    pieces: Sequence[Array],
    sums: Sequence[Sequence[Array]],
) -> list[Array]:
    with _one_at_a_time:
        job, families = _unpacked(shipped)
        patched = patching.patch(families) if families else contextlib.nullcontext()
        with patched, cores.shared_among(neighbours.count()):
            found = job.compute(level, tile, join(pieces), [*itertools.chain(*sums)])
        arrays = (np.array(storage.on_host(each)) for each in found)
        return [*arrays] if level < job.levels else [part and next(arrays) for part in tile.parts]


def _total(level: int, tiles: Sequence[Tile], shipped: bytes, found: Sequence[Any]) -> list[Array]:
    return _unpacked(shipped)[0].total(level, zip(tiles, found, strict=True))


@functools.lru_cache(maxsize=2)
def _unpacked(shipped: bytes) -> tuple[Job, list[str]]:
    return pickle.loads(shipped)  # type: ignore[no-any-return]
