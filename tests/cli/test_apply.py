"""``chainer-deconv apply``."""

import io
import os
import pickle
import signal
import sys
import zipfile

import numpy as np
import pytest
import reference
from programs import attempt, python
from reference import Layer, assert_close

from chainer_deconv import ops
from chainer_deconv.cli import applier, main

LAYER = Layer((4, 5), 3, (2, 3), 1, dilate=(1, 2), extra=1, c_in=4, c_out=6, groups=2)
FLAGS = ["--stride", "2,3", "--pad", "1", "--dilate", "1,2", "--groups", "2", "--outsize", "8,16"]
X, W = np.ones((1, 1, 2), "f"), np.ones((1, 1, 2), "f")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def apply(*flags):
    return main(["apply", "in.npz", "out.npz", *flags])


def result(key="y"):
    with np.load("out.npz") as archive:
        assert archive.files == [key]
        return archive[key]


def test_every_option(backend, capsys):
    x, W, b, _ = LAYER.arrays()
    np.savez("in.npz", x=x, W=W, b=b, notes=np.array([{}]))
    device = [] if backend.name in ("native", "numpy") else ["--device", "0"]
    assert apply(*FLAGS, "--check", "--backend", backend.name, *device) == 0
    assert_close(result(), reference.deconvolution(LAYER, x, W, b))
    check, summary = capsys.readouterr().out.splitlines()
    assert check.startswith("check: the error is ")
    assert summary == "out.npz: y (2, 6, 8, 16) float32; not used: 'notes'"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("stored", "dtype"),
    [
        ("f2", "f2"),
        ("f8", "f8"),
        (">f4", "f4"),
        ("u1", "f4"),
        (">i2", "f4"),
        ("i8", "f8"),
        ("?", "f4"),
    ],
)
def test_forms_of_arrays(save, order, stored, dtype):
    x, W, b = (np.array(abs(a * 4).round(), stored, order=order) for a in LAYER.arrays()[:3])
    save("in.npz", x=x, W=W, b=b)
    assert apply(*FLAGS, "--check") == 0
    assert result().dtype == dtype
    assert_close(result(), reference.deconvolution(LAYER, x, W, b))


def test_feature_and_kernel():
    layer = Layer((4, 5), (2, 3), 2, batch=1)
    x, W, _, _ = layer.arrays()
    np.savez("in.npz", feature=x[0].transpose(1, 2, 0), kernel=W.transpose(1, 0, 2, 3))
    assert apply("--stride", "2") == 0
    assert_close(result("output"), reference.deconvolution(layer, x, W)[0].transpose(1, 2, 0))


def test_needs_no_chainer():
    np.savez("in.npz", x=X, W=W)
    code = """
        import sys
        sys.modules["chainer"] = None
        from chainer_deconv.cli import main
        sys.exit(main(["apply", "in.npz", "out.npz", "--pad", "same"]))
    """
    python(code)
    assert result().tolist() == [[[1, 2]]]


def saved(save=np.savez, **arrays):
    save(file := io.BytesIO(), **arrays)
    return file.getvalue()


def with_member(content):
    with zipfile.ZipFile(file := io.BytesIO(saved(W=W)), "a") as archive:
        archive.writestr("x.npy", content)
    return file.getvalue()


def header_only(shape):
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


GOOD = saved(x=X, W=W)
BAD = {
    "found 'x', 'w'": (saved(x=X, w=W), []),
    "found no arrays": (saved(), []),
    "either": (saved(x=X, W=W, feature=X, kernel=W), []),
    "it is truncated": (GOOD[:-30], []),
    "not from numpy.savez": (pickle.dumps(Trap()), []),
    "x is truncated, damaged": (with_member(pickle.dumps(Trap())), []),
    "CRC": (GOOD.replace(X.tobytes(), bytes(8), 1), []),
    "x has pickled objects": (saved(x=np.array([Trap()]), W=W), []),
    "x has dtype complex": (saved(x=X * 1j, W=W), []),
    "x is truncated: shape (1, 1, 1000000000000)": (with_member(header_only((1, 1, 10**12))), []),
    "GiB of memory": (GOOD, ["--stride", str(10**13)]),
    "(h, w, c_in)": (saved(feature=X, kernel=W), []),
    "b has shape (3,)": (saved(x=X, W=W, b=np.ones(3)), []),
    "x has shape ()": (saved(x=1.0, W=W), []),
    "pad=-1": (GOOD, ["--pad", "-1"]),
    "--stride '2x2'": (GOOD, ["--stride", "2x2"]),
    "each of the 1 spatial axes": (GOOD, ["--dilate", "1,1"]),
    "backend='best'": (GOOD, ["--backend", "best"]),
    "--device '0': needs --backend": (GOOD, ["--device", "0"]),
}


def assert_refused(capsys, status, message):
    (line,) = capsys.readouterr().err.splitlines()
    assert status == 1 and line.startswith("error: ") and message in line
    assert sorted(os.listdir()) == ["in.npz", "out.npz"]
    assert result("old") == 7


@pytest.fixture
def earlier_output():
    np.savez("in.npz", x=X, W=W)
    np.savez("out.npz", old=7)


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_refused_before_any_work(
    tmp_path, earlier_output, monkeypatch, capsys, message
):
    content, flags = BAD[message]
    (tmp_path / "in.npz").write_bytes(content)
    monkeypatch.delattr(ops, "deconvolution")
    assert_refused(capsys, apply(*flags), message)


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["absent.npz", "out.npz"], "absent.npz: No such file"),
        (["in.npz", "./in.npz"], "not the input"),
        (["in.npz", "."], "must be a file"),
        (["in.npz", "absent/out.npz"], "its folder must exist"),
        (["in.npz", "in.npz/out.npz"], "its folder must exist"),
        (["in.npz", "o" * 300], "File name too long"),
        (["i" * 300, "out.npz"], "File name too long"),
    ],
)
def test_bad_paths(earlier_output, capsys, paths, message):
    assert_refused(capsys, main(["apply", *paths]), message)


def test_no_damaged_byte_changes_the_result(tmp_path):
    whole = saved(np.savez_compressed, x=X, W=W, b=np.ones(1))
    for place, byte in enumerate(whole):
        (tmp_path / "in.npz").write_bytes(whole[:place] + bytes([byte ^ 128]) + whole[place + 1 :])
        assert apply() == 1 or result().tolist() == [[[2, 3, 2]]]


def test_too_little_memory_for_the_input(earlier_output, monkeypatch, capsys):
    monkeypatch.setattr(applier, "_free_memory", lambda: 20)
    assert_refused(capsys, apply(), "GiB of memory")


@pytest.mark.parametrize("fault", [1.001, np.nan])
def test_a_failed_check(earlier_output, monkeypatch, capsys, fault):
    right = ops.deconvolution
    monkeypatch.setattr(
        ops, "deconvolution", lambda x, W: right(x, W) * (fault if x.dtype == "f" else 1)
    )
    assert_refused(capsys, apply("--check"), "the check failed")


def test_a_full_disk(earlier_output, monkeypatch, capsys):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    assert_refused(capsys, apply(), "out.npz: cannot write it: No space left")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_during_the_write(earlier_output, number):
    code = f"""
import os, signal
from chainer_deconv.cli import main
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
os.fsync = lambda descriptor: signal.raise_signal({int(number)})
main(["apply", "in.npz", "out.npz"])
"""
    assert attempt(sys.executable, "-c", code).returncode in (128 + number, -number)
    assert sorted(os.listdir()) == ["in.npz", "out.npz"] and result("old") == 7


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_output_keeps_its_permissions(earlier_output, mode):
    os.chmod("out.npz", mode)
    assert apply() == 0 and result().size == 3
    assert os.stat("out.npz").st_mode & 0o777 == mode


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_check_takes_an_input_that_is_not_finite(odd):
    layer = Layer((32, 32), 4, 2, batch=1, c_in=64, c_out=64)
    x, W, _, _ = layer.arrays()
    x[0, 0, 5, 5] = odd
    np.savez("in.npz", x=x, W=W)
    assert apply("--stride", "2", "--check") == 0
    assert (~np.isfinite(result())).sum() == 16 * 64
