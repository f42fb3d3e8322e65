"""The errors that the layers of this package tell apart."""


class ArgumentError(ValueError, TypeError):
    """An argument breaks a rule. Chainer uses both base classes for such faults."""


class Refusal(RuntimeError):
    """A back end or a candidate cannot serve a problem. The message says why."""


class NotInstalled(Refusal):
    """A back end lacks a library or a driver altogether, as opposed to having a broken one."""
