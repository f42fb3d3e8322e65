"""Removed aliases work under ``chainer-deconv run``, and only there."""

import sys

import pytest
from programs import COMMAND, attempt

OLD = """
import sys
assert "numpy" not in sys.modules
from collections import Iterable
import collections, multiprocessing, time
import numpy as np
from PIL import Image

def in_worker():
    return np.int(2.5)

if __name__ == "__main__":
    assert isinstance([], Iterable) and isinstance({}, collections.Mapping) and time.clock() > 0
    assert np.zeros(1, np.float).dtype == "d" and np.object is object and np.product([2, 3]) == 6
    assert Image.ANTIALIAS == Image.LANCZOS and not hasattr(np, "never")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(in_worker))
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "old.py").write_text(OLD)
    return tmp_path / "old.py"


def test_one_notice_lists_them(script):
    done = attempt(*COMMAND, "run", script)
    assert (done.returncode, done.stdout) == (0, "2\n")
    (notice,) = done.stderr.splitlines()
    assert "collections.Iterable, collections.Mapping, numpy.float, numpy.object" in notice


def test_nowhere_else(script):
    for done in (
        attempt(sys.executable, script, CHAINER_DECONV_PATCH="1"),
        attempt(*COMMAND, "run", script, CHAINER_DECONV_ALIASES="0"),
    ):
        assert "cannot import name 'Iterable'" in done.stderr


def test_a_library_that_only_asks_learns_the_truth(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "asking.py").write_text(
        "import collections as c; print(hasattr(c, 'Sized') and c.Sized)"
    )
    (folder / "using.py").write_text("import collections as c; print(c.Sized.__name__)")
    done = attempt(*COMMAND, "run", "-c", "import asking, using", cwd=folder)
    assert done.stdout.split() == ["False", "Sized"]


def test_every_alias_leads_somewhere():
    code = """
import importlib, _chainer_deconv_aliases as own
for module, names in own.ALIASES.items():
    print(all(hasattr(importlib.import_module(module), name) for name in names))
"""
    assert set(attempt(*COMMAND, "run", "-c", code).stdout.split()) == {"True"}


def test_a_float_in_the_place_of_wscale_gets_a_notice(tmp_path):
    lines = (
        "import chainer.links as L",
        "L.Convolution2D(3, 4, 3, 1, 1, True)",
        "L.Deconvolution2D(3, 4, 3, 1, 1, 0.5)",
    )
    (tmp_path / "old.py").write_text("\n".join(lines))
    notices = attempt(*COMMAND, "run", "old.py", cwd=tmp_path).stderr
    assert notices.count("was wscale") == 1 and "old.py:3" in notices
