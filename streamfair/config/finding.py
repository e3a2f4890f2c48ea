"""Find the configs that a command names, and what can be known of them before they are accepted."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from streamfair.config.loading import expand, load_config
from streamfair.config.tables import HttpConfig
from streamfair.errors import InputError


def config_files(paths: Sequence[Path]) -> list[Path]:
    """Each file once. A folder stands for its `.toml` files, but for hidden ones, such as an editor's."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        try:
            inside = sorted(path.iterdir())
        except OSError as error:
            raise InputError(f"Cannot read the folder {path}: {error.strerror}.") from None
        files += [own for own in inside if own.suffix == ".toml" and not own.name.startswith(".")]
    return list({file.absolute(): file for file in files}.values())


def likely_name(path: Path) -> str:
    """The name of the monitor in a config that may be broken."""
    with suppress(OSError, ValueError, RecursionError, InputError):
        name = expand(tomllib.loads(path.read_text("utf-8-sig")).get("name"))
        if isinstance(name, str) and name.strip() and name.isprintable():
            return name
    return path.stem


def shared_address(files: Sequence[Path]) -> str:
    """The address that the configs name, which must be the same in all that name one."""
    default = HttpConfig().listen
    named = {}
    for file in files:
        with suppress(InputError):  # A broken config is its own monitor's failure.
            named[load_config(file).http.listen] = file
    named.pop(default, None)
    if len(named) > 1:
        listed = ", ".join(f"{address} in {file}" for address, file in named.items())
        raise InputError(f"One process has one address, but the configs name {listed}. Choose with --listen.")
    return next(iter(named), default)
