"""The errors that users are meant to read. Each message names the cause and the remedy."""


class InputError(ValueError):
    """A mistake in the usage, the config or the data. The command line exits with 2."""


class RunError(RuntimeError):
    """A failure at run time, such as a full disk or lost offsets. The command line exits with 1."""
