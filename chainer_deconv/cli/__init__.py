"""The ``chainer-deconv`` command."""

import argparse
from collections.abc import Sequence

from chainer_deconv.cli.doctor import doctor
from chainer_deconv.cli.installer import install_chainer

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="chainer-deconv", description="Fast N-dimensional transposed convolution for Chainer."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in ("doctor", doctor), ("install-chainer", install_chainer):
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(run=command)
    return int(parser.parse_args(argv).run())
