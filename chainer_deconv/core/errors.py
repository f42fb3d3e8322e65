"""The errors that the layers of this package tell apart, and where fallbacks are logged."""

import logging

log = logging.getLogger("chainer_deconv")


class ArgumentError(ValueError, TypeError):
    """An argument breaks a rule. Chainer uses both base classes for such faults."""


class Declined(Exception):
    """A patched layer leaves a call to Chainer. It has not yet changed the node."""


class Refusal(RuntimeError):
    """A back end or a candidate cannot serve a problem. The message says why."""


class NotInstalled(Refusal):
    """A back end lacks a library or a driver altogether, as opposed to having a broken one."""


# The last two come from a call that a kernel does not take, or a forced back end that lacks one.
DECLINES = Declined, ArgumentError, Refusal
