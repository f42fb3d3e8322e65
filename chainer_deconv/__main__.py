import sys

from chainer_deconv.cli import main

sys.exit(main())
