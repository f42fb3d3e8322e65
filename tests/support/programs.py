"""Run fresh processes of this environment."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMAND = [sys.executable, "-m", "chainer_deconv"]


def attempt(*command, cwd=None, **variables):
    environment = {**os.environ, **variables}
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300
    )


def output(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def python(code, **variables):
    command = [sys.executable, "-W", "error::ImportWarning", "-c", textwrap.dedent(code)]
    return output(*command, **variables)
