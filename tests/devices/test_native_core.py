"""The C++ core as a guest in a process: missing, interrupted, or still running at exit."""

import shutil
import sys
from pathlib import Path

import pytest
from programs import attempt, python

import chainer_deconv

PACKAGE = Path(chainer_deconv.__file__).parent
CALLS = """
import numpy, chainer_deconv
for size in 2, 3:
    print(chainer_deconv.ops.deconvolution(numpy.ones((1, 1, size)), numpy.ones((1, 1, 2))).sum())
"""
# Hours of work, in little memory.
ENDLESS = """
import numpy as np, signal, threading, time
from chainer_deconv import ops
signal.signal(signal.SIGINT, signal.default_int_handler)
small = lambda: ops.convolution(np.ones((8, 64, 32, 32), "f"), np.ones((64, 64, 3, 3), "f")).sum()
x = np.broadcast_to(np.float32(1), (10**6, 256, 64, 64))
endless = lambda: ops.filter_gradient(x, x, 3, pad=1)
"""


@pytest.fixture
def sources(tmp_path):
    """A copy of the package without its core."""
    shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("*.so"))
    return tmp_path


def run_in(folder, *arguments, path=(), **variables):
    libraries = [each for each in sys.path if each.endswith("-packages")]
    libraries = [each for each in libraries if not Path(each, PACKAGE.name).exists()]
    variables["PYTHONPATH"] = ":".join([*map(str, path), *libraries])
    return attempt(sys.executable, "-S", *arguments, cwd=folder, **variables)


@pytest.mark.parametrize(
    ("extra", "path", "cause", "status"),
    [
        ("README.md", [], "was not compiled; install a C++17 compiler", 0),
        ("setup.py", [], "was not compiled; run 'pip install -e .'", 0),
        ("setup.py", [PACKAGE.parent], "instead of the package in", 1),
        ("chainer_deconv/devices/cpu/_core.cpython-39.so", [], "for another Python", 1),
        ("chainer_deconv/devices/cpu/_core.so", [], "does not load", 1),
    ],
)
def test_a_missing_core_warns_once_with_the_cause(sources, extra, path, cause, status):
    (sources / extra).touch()
    done = run_in(sources, "-W", "always", "-c", CALLS, path=path)
    assert done.stdout.split() == ["4.0", "6.0"] and done.stderr.count(cause) == 1
    done = run_in(sources, "-m", "chainer_deconv", "doctor", path=path)
    assert done.returncode == status and cause in done.stdout


def test_no_warning_if_numpy_is_chosen(sources):
    done = run_in(sources, "-W", "error", "-c", CALLS, CHAINER_DECONV_BACKEND="numpy")
    assert (done.stdout.split(), done.stderr) == (["4.0", "6.0"], "")


@pytest.mark.parametrize("threads", ["1", "3"])
def test_ctrl_c_ends_a_call_and_leaves_the_core_usable(threads):
    code = f"""{ENDLESS}
expected = small()
threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
try:
    endless()
except KeyboardInterrupt:
    print(small() == expected)
"""
    assert python(code, OMP_NUM_THREADS=threads) == "True"


def test_a_signal_handler_may_call_the_core():
    code = f"""{ENDLESS}
signal.signal(signal.SIGALRM, lambda *_: exit(print(small())))
signal.setitimer(signal.ITIMER_REAL, 0.5)
endless()
"""
    assert float(python(code, OMP_NUM_THREADS="3")) == pytest.approx(8 * 64 * 900 * 576)


@pytest.mark.parametrize("call", ["small", "endless"])
def test_a_daemon_thread_may_be_in_a_call_at_exit(call):
    code = f"""{ENDLESS}
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.4)  # Python is exiting, and the thread asks for the GIL meanwhile.
slow = Slow()
exec("def work():\\n    while True: call()", names := {{"call": {call}}})
threading.Thread(target=names["work"], daemon=True).start()
time.sleep(0.3)
print("done")
"""
    assert python(code, OMP_NUM_THREADS="2") == "done"
