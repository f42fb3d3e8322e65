"""The ``chainer-deconv`` command."""

import argparse
import sys
from collections.abc import Callable, Sequence

from chainer_deconv.cli import applier, installer
from chainer_deconv.cli.doctor import doctor
from chainer_deconv.cli.runner import profile, run

__all__ = ["main"]

_COMMANDS: dict[str, Callable[..., int]] = {
    "doctor": doctor,
    "install-chainer": installer.install_chainer,
    "run": run,
    "profile": profile,
    "apply": applier.apply,
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] in (["run"], ["profile"]) and words[1:2] not in ([], ["-h"], ["--help"]):
        return _COMMANDS[words[0]](words[1:])  # argparse would take some of them for its own.
    parser = argparse.ArgumentParser(
        prog="chainer-deconv", description="Fast N-dimensional transposed convolution for Chainer."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    parsers = {}
    for name, command in _COMMANDS.items():
        parsers[name] = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        parsers[name].set_defaults(command=command)
    for name in "run", "profile":
        parsers[name].add_argument(
            "arguments",
            nargs="+",
            help="what you would give to python: SCRIPT ARGS or -m MODULE ARGS",
        )
    applier.add_arguments(parsers["apply"])
    installer.add_arguments(parsers["install-chainer"])
    options = vars(parser.parse_args(words))
    return int(options.pop("command")(**options))
