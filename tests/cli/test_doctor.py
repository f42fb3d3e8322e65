import importlib.util
import re
import subprocess

import pytest
from programs import COMMAND, attempt

from chainer_deconv import ops
from chainer_deconv.cli import installer, main
from chainer_deconv.engine import backends


def test_doctor(backend, capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert re.search(r"Chainer +7\.8\.1", report)
    assert re.search(rf"{backend.name} +working: ", report)
    for name in backends.BACKENDS:
        assert re.search(rf"{name} +(working|not installed): ", report)


def test_doctor_really_runs(monkeypatch, capsys):
    monkeypatch.setattr(ops, "filter_gradient", lambda x, *_, **__: x[..., :1])
    assert main(["doctor"]) == 1
    assert re.search(r"numpy +broken: a trial gave", capsys.readouterr().out)


def test_an_installed_library_that_fails_is_broken(tmp_path):
    (tmp_path / "cupy.py").write_text("import a_part_of_it")
    done = attempt(*COMMAND, "doctor", PYTHONPATH=str(tmp_path), CHAINER_DECONV_BACKEND="")
    assert done.returncode == 1 and re.search("cupy +broken: .*a_part_of_it", done.stdout)


def test_an_unknown_back_end_is_a_fault(monkeypatch, capsys):
    monkeypatch.setenv("CHAINER_DECONV_BACKEND", "best")
    assert main(["doctor"]) == 1
    assert re.search("forced +broken: .*'best'", capsys.readouterr().out)


def test_a_command_is_required():
    with pytest.raises(SystemExit, match="2"):
        main([])


def test_failed_install_is_reported(monkeypatch, capsys):
    def fail(command, **variables):
        raise subprocess.CalledProcessError(1, command)

    monkeypatch.setattr(installer, "_installed_version", lambda name: None)
    monkeypatch.setattr(installer, "_run", fail)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: True)
    assert main(["install-chainer"]) == 1
    assert "pip wheel" in capsys.readouterr().err


def test_install_needs_an_installer(monkeypatch, capsys):
    monkeypatch.setattr(installer, "_installed_version", lambda name: None)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setenv("PATH", "")
    assert main(["install-chainer"]) == 1
    assert "neither pip nor uv" in capsys.readouterr().err
