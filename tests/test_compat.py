"""Chainer imports on today's stack. These run in fresh processes of this environment."""

import textwrap
import types
import warnings

import chainer
import numpy as np
import pytest
from programs import python

from chainer_deconv.backends import registry
from chainer_deconv.compat import repairs, requirements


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


@pytest.mark.parametrize(("mode", "row"), [("bilinear", [0, 1, 2, 3]), ("nearest", [0, 0, 3, 3])])
def test_resize_images(mode, row):
    x = chainer.Variable(np.array([[[[0, 3]]]], "f"))
    y = chainer.functions.resize_images(x, (1, 4), mode=mode)
    chainer.functions.sum(y).backward()
    np.testing.assert_allclose(y.array.ravel(), row, rtol=1e-6)
    np.testing.assert_allclose(x.grad.ravel(), [2, 2], rtol=1e-6)


def test_stock_deconvolution_as_first_layer():
    link = chainer.links.Deconvolution2D(1, 1, 2)
    link.cleargrads()
    chainer.functions.sum(link(np.ones((1, 1, 3, 3), "f"))).backward()
    assert (link.W.grad == 9).all()


def test_caffe_there_and_back(tmp_path):
    from chainer.exporters import caffe
    from chainer.links.caffe import CaffeFunction

    model = chainer.Sequential(
        chainer.links.Convolution2D(3, 4, 3, initial_bias=1),
        chainer.links.BatchNormalization(4, initial_gamma=2, initial_avg_mean=1),
        chainer.functions.relu,
        chainer.links.Deconvolution2D(4, 2, 4, 2, 1),
    )
    x = chainer.Variable(np.random.default_rng(0).standard_normal((1, 3, 6, 6), "f"))
    caffe.export(model, [x], str(tmp_path))
    loaded = CaffeFunction(str(tmp_path / "chainer_model.caffemodel"))
    with chainer.using_config("train", False):
        (y,) = loaded({"data": x}, loaded.layers[-1][2])
        np.testing.assert_allclose(y.array, model(x).array, atol=1e-5)


@pytest.mark.parametrize("works", [True, False])
def test_cudnn_warning_only_if_ours_fails_too(monkeypatch, works):
    cuda, stock = types.ModuleType("cuda"), chainer.backends.cuda.check_cuda_available
    code = getattr(stock, "__wrapped__", stock).__code__
    vars(cuda).update(available=True, cudnn_enabled=False, _cudnn_disabled_by_user=False)
    vars(cuda)["__builtins__"] = __builtins__
    vars(cuda).update(warnings=warnings, check_cuda_available=types.FunctionType(code, vars(cuda)))
    monkeypatch.setattr(registry, "_import", lambda name: object() if works else "it is missing")
    repairs.drop_cudnn_warning(cuda)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            cuda.check_cuda_available()
    assert len(caught) == (not works)


@pytest.mark.gpu
def test_no_cudnn_warning_on_a_gpu():
    code = """
        import chainer_deconv, chainer, warnings
        warnings.filterwarnings("error", "cuDNN")
        print(chainer.links.Linear(2, 2).to_device(0).device)
    """
    assert python(code) == "@cupy:0"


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
