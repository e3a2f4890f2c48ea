"""The errors that users are meant to read. Each message names the cause and the remedy."""


class StreamfairError(Exception):
    """The base of every error that streamfair raises on purpose."""


class InputError(StreamfairError, ValueError):
    """A mistake in the usage, the config or the data. The command line exits with 2."""


class RunError(StreamfairError, RuntimeError):
    """A failure at run time, such as a full disk or lost offsets. The command line exits with 1."""
