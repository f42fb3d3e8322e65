"""Plan a function of arrays once, and from then on launch its kernels without Python.

The C++ in ``src`` finds a call's plan by its key, and launches it. The same function runs on the
arrays themselves at the first call, without the core, and wherever a plan cannot serve.
"""

import collections
import functools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_deconv.core import settings
from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import DECLINES, Refusal
from chainer_deconv.devices import Device, device_of, drafts
from chainer_deconv.devices.cpu import cores, native
from chainer_deconv.devices.drafts import LIBRARY, Draft
from chainer_deconv.devices.slots import Slot
from chainer_deconv.engine import graphs

Plan = Any  # an object of the core's
Compute = Callable[..., Sequence[Array]]  # It takes options, and then arrays.

_BYTES = np.dtype("u1")
# A CUDA graph takes no kernel that touches a result. One that moves so many bytes hides its launch.
LEAST_LENT_ON_A_GPU = 16 << 20


def finished(draft: Draft, results: Sequence[Slot | None], is_model: bool = False) -> Plan:
    """A whole model's results lend their memory, and its kernels on a GPU are joined in graphs."""
    device, maker = draft.device, draft.device.maker
    least_lent = 0 if device.is_host else LEAST_LENT_ON_A_GPU
    places, size = draft.temporaries(results, least_lent if is_model else math.inf)
    launches = [
        draft.bound(each, places) if each.kind == LIBRARY else each for each in draft.launches
    ]
    if is_model and not device.is_host:
        launches = [*graphs.joined(core, device, launches, places)]
    return core.make_plan(
        None if device.is_host else device,
        [places.get(s.number) or maker(s.shape, s.dtype) for s in draft.made],
        maker((size,), _BYTES) if places else None,
        draft.derived,
        launches,
        results,
        draft.inputs,
        draft.owned,
    )


def draft_for(arrays: Sequence[Array]) -> Draft | None:
    """None if they are not plain arrays of one device."""
    device = device_of(arrays[0])
    return Draft(device) if all(map(device.is_plain, arrays)) else None


def _plan(compute: Compute, options: Any, arrays: Sequence[Array]) -> Plan | None:
    draft = draft_for(arrays)
    return draft and _planned(functools.partial(compute, options), draft, arrays)


def _planned(
    compute: Callable[..., Sequence[Array]],
    draft: Draft,
    arrays: Sequence[Array],
    is_model: bool = False,
) -> Plan | None:
    """A faulty call gets none, so that the arrays themselves raise the error."""
    try:
        return finished(draft, drafts.within(draft, compute, *map(draft.input, arrays)), is_model)
    except (MemoryError, *DECLINES):
        return None


def _run(compute: Compute, options: Any, arrays: Sequence[Array]) -> Sequence[Array]:
    return drafts.at_once(compute, options, *arrays)


call: Callable[[Compute, Any, Sequence[Array]], Sequence[Array]]
"""``compute(options, *arrays)``. It must be a function of a module, and never read values."""

try:
    core: Any = native.core()
except Refusal:
    core, call = None, _run
else:
    call = core.call
    core.bind_engine(
        types.SimpleNamespace(
            host_array=np.ndarray,
            host_number=(np.floating, np.integer),
            dtype=np.dtype,
            configured=settings.CONFIGURED,
            forced=(*settings.FORCED, cores.workers),
            places=settings.PLACES,
            draft=drafts.OPEN,
            failures=(MemoryError, *DECLINES),
            plan=_plan,
            run=_run,
        )
    )


def forget() -> None:
    if core:
        core.forget()


class Plans:
    """Those of one function that holds large constants, so that they go when it does."""

    MOST = 4  # for other settings, or other strides

    def __init__(self) -> None:
        self._seen: collections.deque[bytes] = collections.deque(maxlen=self.MOST)
        self._plans: dict[bytes, Plan | None] = {}

    def call(
        self, compute: Callable[..., Sequence[Array]], device: Device, arrays: Sequence[Array]
    ) -> Sequence[Array]:
        run = functools.partial(drafts.at_once, compute, *arrays)
        if not (key := core and core.key_of(arrays)):
            return run()  # type: ignore[no-any-return]
        if key not in self._plans:
            if key in self._seen:  # Many sizes come only once.
                plan = _planned(compute, Draft(device), arrays, is_model=True)
                self._plans = dict([*self._plans.items()][1 - self.MOST :]) | {key: plan}
            self._seen.append(key)
        if plan := self._plans.get(key):
            if (results := core.launch(plan, arrays, run)) is not None:
                return results  # type: ignore[no-any-return]
            self._plans.pop(key, None)
        return run()  # type: ignore[no-any-return]
