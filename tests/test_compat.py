"""Chainer imports on today's stack. These run in fresh processes of this environment."""

import os
import subprocess
import sys
import textwrap

import chainer
import numpy as np
import pytest

from chainer_deconv.compat import requirements


def python(code, **variables):
    command = [sys.executable, "-W", "error::ImportWarning", "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("imports", "hook"),
    [
        ("chainer", "1"),
        ("chainer, chainer_deconv.links", "1"),
        ("chainer_deconv.links, chainer", "1"),
        ("chainerx", "1"),
        ("chainer_deconv, chainer", "0"),
    ],
)
def test_any_import_order(imports, hook):
    code = f"import {imports}; import chainer.testing; print(chainer.__version__)"
    assert python(code, CHAINER_DECONV_HOOK=hook) == "7.8.1"


def test_hook_waits_for_chainer():
    assert python("import sys; print({'chainer_deconv', 'numpy'} & set(sys.modules))") == "set()"


def test_off_switch():
    code = """
        import contextlib, sys
        with contextlib.suppress(Exception):
            import chainer
        print("chainer_deconv" in sys.modules)
    """
    assert python(code, CHAINER_DECONV_HOOK="0") == "False"


def test_other_libraries_see_no_fakes():
    code = """
        import importlib.util, numpy
        print(hasattr(numpy, "sctypes"), [
            getattr(importlib.util.find_spec(name), "origin", None)
            for name in ("pkg_resources", "numpy.distutils")
        ])
    """
    before = textwrap.dedent(code)
    assert python("import chainer.testing" + before) == python(before)


def test_without_chainer():
    code = """
        import sys
        sys.modules["chainer"] = None
        import numpy, chainer_deconv
        print(chainer_deconv.ops.deconvolution(numpy.ones((1, 1, 2)), numpy.ones((1, 1, 2))).sum())
        for line in "import chainer_deconv.links", "chainer_deconv.deconvolution_nd":
            try:
                exec(line)
            except ImportError as error:
                print("chainer-deconv install-chainer" in str(error))
    """
    assert python(code).split() == ["4.0", "True", "True"]


def test_as_strided_backward():
    x = chainer.Variable(np.arange(3, dtype="f"))
    chainer.functions.sum(chainer.functions.as_strided(x, (2, 2), (1, 1), 0)).backward()
    assert x.grad.tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    ("requirement", "met"), [("numpy>=1.10", True), ("numpy<1", False), ("not-installed", False)]
)
def test_requirements(requirement, met):
    from chainer import testing

    decorated = testing.with_requires(requirement)(lambda: None)
    assert getattr(decorated, "__unittest_skip__", False) != met
    if not met:
        with pytest.raises(requirements.ResolutionError):
            requirements.WorkingSet().require(requirement)
