import importlib.util
import re
import subprocess

import pytest

from chainer_deconv import ops
from chainer_deconv.backends import registry
from chainer_deconv.cli import installer, main


def test_doctor(backend, capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert re.search(r"Chainer +7\.8\.1", report)
    assert re.search(rf"{backend.name} +working: ", report)
    for name, entry in registry.BACKENDS.items():
        assert re.search(rf"{name} +(working|not working: .*{re.escape(entry.fix)})", report)


def test_doctor_really_runs(monkeypatch, capsys):
    monkeypatch.setattr(ops, "filter_gradient", lambda x, *_, **__: x[..., :1])
    main(["doctor"])
    assert re.search(r"numpy +not working: a trial gave", capsys.readouterr().out)


def test_a_command_is_required():
    with pytest.raises(SystemExit, match="2"):
        main([])


def test_failed_install_is_reported(monkeypatch, capsys):
    def fail(command, **variables):
        raise subprocess.CalledProcessError(1, command)

    monkeypatch.setattr(installer, "_installed_version", lambda: None)
    monkeypatch.setattr(installer, "_run", fail)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: True)
    assert main(["install-chainer"]) == 1
    assert "pip wheel" in capsys.readouterr().err


def test_install_needs_an_installer(monkeypatch, capsys):
    monkeypatch.setattr(installer, "_installed_version", lambda: None)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setenv("PATH", "")
    assert main(["install-chainer"]) == 1
    assert "neither pip nor uv" in capsys.readouterr().err
