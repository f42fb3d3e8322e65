"""Chainer imports on today's stack. These run in fresh processes of this environment."""

import importlib.util
import os
import re
import sys
import textwrap

import chainer
import numpy as np
import pytest
from programs import COMMAND, attempt, output, python

from chainer_deconv.compat import pkg_resources


@pytest.mark.parametrize(
    ("imports", "hook"),
    [
        ("chainer", "1"),
        ("chainer, chainer_deconv.links", "1"),
        ("chainer_deconv.links, chainer", "1"),
        ("chainerx", "1"),
        ("chainermn", "1"),
        ("onnx_chainer", "1"),
        ("chainer_deconv, chainer", "0"),
    ],
)
def test_any_import_order(imports, hook):
    code = f"import {imports}; import chainer.testing; print(chainer.__version__)"
    assert python(code, CHAINER_DECONV_HOOK=hook) == "7.8.1"


def test_the_exporter_is_repaired_if_it_is_imported_first():
    assert (
        python("import onnx_chainer; print('UnpoolingND' in onnx_chainer.mapping.converters)")
        == "True"
    )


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


# Notes every call of CUDA's runtime or driver.
STAND_IN_CUPY = """
import importlib.abc, importlib.machinery, sys, unittest.mock

calls = []

class Library(importlib.abc.Loader):
    names = {"cupy", "cupyx", *sys.argv[1:]}

    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in self.names and not name.endswith(".cudnn"):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module):
        mock = unittest.mock.MagicMock()
        mock.runtime.getDeviceCount = lambda: calls.append("getDeviceCount")
        vars(module).update(
            __getattr__=lambda name: getattr(mock, name), __version__="14.2.0",
            runtime=mock.runtime, memoize=lambda *_: lambda function: function,
            **{name: type(name, (), {}) for name in ("ndarray", "Device", "Event", "Stream")},
        )
        if module.__name__ == "cudnn":
            calls.append("import cudnn")

sys.meta_path.insert(0, Library())
"""
IMPORT_ALL = """
import chainer, chainer_deconv, chainer_deconv.links, chainer_deconv.cli, chainermn
chainer_deconv.patch(), chainer_deconv.tiled
"""


@pytest.mark.parametrize("libraries", [["cudnn"], []])
def test_no_import_calls_cuda(libraries):
    code = f"""{STAND_IN_CUPY}
import warnings
with warnings.catch_warnings(record=True) as caught:
    import chainer
    chainer.cuda.check_cuda_available()
{IMPORT_ALL}
print(chainer.cuda.available, calls, sum("cuDNN" in str(each.message) for each in caught))
"""
    found = output(sys.executable, "-c", code, *libraries)
    assert found == f"True [] {0 if libraries or importlib.util.find_spec('cudnn') else 1}"


@pytest.mark.gpu
def test_the_driver_is_still_unstarted_after_importing():
    code = f"""{IMPORT_ALL}
import cupy, multiprocessing, os
child = multiprocessing.get_context("fork").Process(target=lambda: cupy.ones(3).get())
child.start(), child.join()
os.environ["CUDA_VISIBLE_DEVICES"] = ""
print(child.exitcode, cupy.cuda.is_available())
"""
    assert python(code) == "0 False"


@pytest.fixture
def other_chainer(tmp_path):
    """A Chainer of some version, whose insides are not those of 7.8.1."""

    def install(version):
        files = {
            "__init__.py": "from chainer._version import __version__\nimport chainer.reporter",
            "_version.py": f"__version__ = {version!r}",
            "reporter.py": "",
        }
        (tmp_path / "chainer").mkdir()
        for name, text in files.items():
            (tmp_path / "chainer" / name).write_text(text)
        return {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}

    return install


@pytest.mark.parametrize(
    ("version", "reason"), [("6.7.0", "for Chainer 7, not 6.7.0"), ("7.9.0", "does not fit")]
)
def test_a_repair_that_does_not_fit_is_skipped(other_chainer, version, reason):
    variables = other_chainer(version)
    assert python("import chainer; print(chainer.__version__)", **variables) == version
    assert re.search(
        f"sum_reports_in_float64.*{reason}", attempt(*COMMAND, "doctor", **variables).stdout
    )


def test_patch_refuses_another_major_version(other_chainer):
    variables, reason = other_chainer("6.7.0"), "Chainer 6.7.0 is installed, but"
    code = "import chainer_deconv; chainer_deconv.patch()"
    assert f"ImportError: {reason}" in attempt(sys.executable, "-c", code, **variables).stderr
    done = attempt(*COMMAND, "run", "-c", "import chainer", **variables)
    assert done.returncode == 0 and f"Chainer is not patched: {reason}" in done.stderr


def test_chainer_imports_even_if_this_package_does_not(other_chainer):
    code = "import sys; sys.modules['chainer_deconv.compat'] = None; import chainer"
    done = attempt(sys.executable, "-c", code, **other_chainer("7.8.1"))
    assert done.returncode == 0 and "cannot repair Chainer" in done.stderr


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
        with pytest.raises(pkg_resources.ResolutionError):
            pkg_resources.WorkingSet().require(requirement)
