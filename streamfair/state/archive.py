"""Files that are written once and whole: saved monitors and learners, and backups."""

import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from streamfair.errors import InputError
from streamfair.state.codec import FORMAT, State, decode_state, encode_state

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    msgspec.DecodeError,
    EOFError,
    LookupError,
    NotImplementedError,
    RuntimeError,
    TypeError,
    ValueError,
)


@contextmanager
def private_draft(path: Path) -> Iterator[Path]:
    """An empty file that only its owner can read. Once filled without an error, it replaces `path`."""
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    os.close(handle)
    draft = Path(name)
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_archive(path: Path, state: State) -> None:
    """Write a state, which names its "format", as a zip of its outline and its arrays."""
    outline, buffers = encode_state(state)
    with (
        private_draft(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for number, part in enumerate([outline, *buffers]):
            archive.writestr(str(number), part)


def read_archive(path: Path) -> State:
    """Read what `write_archive` wrote, in this format or an earlier one."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                outline, *buffers = map(archive.read, archive.namelist())
            state = decode_state(outline, buffers)
            is_newer = state["format"] > FORMAT
        except (*_DAMAGE, OSError) as error:
            raise InputError(f"{path} is damaged, or streamfair did not save it: {error}") from error
    if is_newer:
        raise InputError(f"A newer streamfair wrote {path}, in format {state['format']}. Upgrade to open it.")
    return state
