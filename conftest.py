"""Options and fixtures for the tests and the doctests."""

import collections
import dataclasses
import zlib

import chainer
import numpy as np
import pytest

import chainer_deconv
import chainer_deconv.functions as F
import chainer_deconv.links as L
from chainer_deconv import devices
from chainer_deconv.core.errors import Refusal
from chainer_deconv.devices import drafts
from chainer_deconv.devices.cpu import native
from chainer_deconv.engine import backends, dispatch, plans, selection
from chainer_deconv.operators.convolution import cpu

# CuPy and cuDNN may be missing, and these modules have no doctests.
collect_ignore = [
    "chainer_deconv/__main__.py",
    "chainer_deconv/devices",
    "chainer_deconv/operators",
    "chainer_deconv/cli",
    "chainer_deconv/exporting",
    "docs/conf.py",
    "tests/support/emulator",  # Importing it would make its CuPy pass for the real one.
]


@dataclasses.dataclass
class Backend:
    name: str

    @property
    def device(self):
        return backends.BACKENDS[self.name].home

    @property
    def chainer_device(self):
        return getattr(self.device, "index", -1)

    @property
    def xp(self):
        return self.device.xp

    def send_views(self, *views):
        """Like `send`, but each stays a view with the same steps."""

        def sent(view):
            if self.device is devices.CPU or view is None or view.base is None:
                return self.send(view)[0]
            steps = np.floor_divide(view.strides, view.base.strides)
            return self.xp.asarray(view.base)[(*(slice(None, None, int(i)) for i in steps), ...)]

        return [sent(view) for view in views]

    def send(self, *host_arrays):
        return [None if array is None else self.xp.asarray(array) for array in host_arrays]


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="test the CUDA back ends instead")
    parser.addoption("--one-in", type=int, default=1, help="run a sample of each test's cases")
    parser.addoption(
        "--opencl",
        choices=["skip", "if-present", "sample", "all"],
        default="if-present",
        help="a sample leaves out most of the layers, since each takes a second to compile",
    )


def is_emulated():
    return hasattr(chainer.backends.cuda.cupy, "is_emulated")


def expected_backends(config):
    if is_emulated():
        return ["cupy"]
    return [*(devices.gpu(0) if config.getoption("--gpu") else devices.CPU).backends, "opencl"]


def why_not(config, name):
    if name == "opencl" and config.getoption("--opencl") == "skip":
        return "the opencl back end is left out by --opencl=skip"
    try:
        backends.require(name)
    except Refusal as refusal:
        return f"the {name} back end is {refusal}"


def pytest_configure(config):
    is_optional = config.getoption("--opencl") in ("skip", "if-present")
    for name in expected_backends(config):
        if not (name == "opencl" and is_optional) and why_not(config, name):
            raise pytest.UsageError(why_not(config, name))


def pytest_report_header(config):
    return [
        why_not(config, name) or f"{name}: {backends.BACKENDS[name].describe()}"
        for name in expected_backends(config)
    ]


def pytest_terminal_summary(terminalreporter):
    skips = terminalreporter.stats.get("skipped", ())
    for reason, count in collections.Counter(skip.longrepr[2] for skip in skips).items():
        terminalreporter.line(f"{reason} ({count} tests)", yellow=True)


def pytest_generate_tests(metafunc):
    own = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "backend" in metafunc.fixturenames and "backend" not in own:
        names = expected_backends(metafunc.config)
        if metafunc.definition.get_closest_marker("gpu"):  # Such tests use CuPy.
            names = [name for name in names if name != "opencl"]
        metafunc.parametrize("backend", names, indirect=True)
    if "level" in metafunc.fixturenames and "level" not in own:
        levels = list(native.levels())[: 1 if metafunc.config.getoption("--gpu") else None]
        metafunc.parametrize("level", levels, indirect=True)


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        name = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        marked, on_gpu = item.get_closest_marker("gpu") is not None, config.getoption("--gpu")
        if name and name not in expected_backends(config):
            return False
        if is_emulated() and item.get_closest_marker("hardware"):
            return False
        if name == "opencl" and config.getoption("--opencl") != "all":
            share = item.get_closest_marker("one_in")
            if share and zlib.crc32(item.name.encode()) % (3 * share.args[0]):
                return False
        return bool(name or marked) if on_gpu else not marked

    def is_sampled(item):
        """Every test keeps its first case."""
        is_first = firsts.setdefault(item.nodeid.partition("[")[0], item) is item
        return is_first or not zlib.crc32(item.name.encode()) % config.getoption("--one-in")

    firsts = {}
    kept = dict.fromkeys(filter(is_sampled, filter(is_wanted, items)))
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = kept


@pytest.fixture
def backend(request, monkeypatch):
    """Each expected back end in turn. cuDNN is preferred, not forced, since it refuses much."""
    if reason := why_not(request.config, request.param):
        pytest.skip(reason)
    if request.param == "cudnn":
        monkeypatch.setattr(devices.gpu(0), "backends", ("cudnn", "cupy"))
    selection.select.cache_clear()
    with chainer_deconv.using_backend(None if request.param == "cudnn" else request.param):
        yield Backend(request.param)
    selection.select.cache_clear()


@pytest.fixture
def level(request, monkeypatch):
    """Each instruction set of this processor, on three threads however small the work."""
    monkeypatch.setenv("CHAINER_DECONV_SIMD", request.param)
    monkeypatch.setattr(native, "threads_for", lambda cycles: 3)


@pytest.fixture
def kernels(monkeypatch):
    """Lists the titles of those that run. Small arrays run too."""
    ran, fill = [], dispatch.fill

    def recording(selection, *others):
        fill(selection, *others)
        drafts.call(ran.append, selection.problem.title)

    for device in devices.CPU, devices.gpu(0):
        monkeypatch.setattr(device, "small_size", 0)
    monkeypatch.setattr(dispatch, "fill", recording)
    return ran


@pytest.fixture
def no_rankings(monkeypatch, tmp_path):
    """Nothing is tuned yet. Calling the result forgets what is only in memory."""

    def forget():
        selection.select.cache_clear()
        selection._timings_of_class.cache_clear()

    monkeypatch.setenv("CHAINER_DECONV_CACHE", str(tmp_path / "cache"))
    forget()
    yield forget
    forget()


@pytest.fixture(autouse=True)
def _no_earlier_plans():
    """A plan keeps what its test had changed: thresholds, threads, or a spy among its launches."""
    plans.forget()
    cpu._ranked.cache_clear()


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace, request):
    if request.node.name == "opencl.rst" and (reason := why_not(request.config, "opencl")):
        pytest.skip(reason)
    doctest_namespace.update(np=np, chainer_deconv=chainer_deconv, F=F, L=L, ops=chainer_deconv.ops)
