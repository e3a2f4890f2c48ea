"""How a record names its schema: by an id or a GUID, in a prefix or in a header."""

import uuid

SchemaId = int | uuid.UUID

_ID_MAGIC = b"\0"
_GUID_MAGIC = b"\1"
_FRAME_SIZES = {_ID_MAGIC: 1 + 4, _GUID_MAGIC: 1 + 16}


def split_frame(data: bytes, header: bytes | None) -> tuple[bytes, bytes] | None:
    r"""The frame that names the schema, and the body. None if there is no frame.

    What a header holds after the frame goes before the body, which is where a prefix has it.

    Examples
    --------
    >>> frame, body = split_frame(b"\0\0\0\0\7{}", header=None)
    >>> schema_id(frame), body
    (7, b'{}')
    >>> split_frame(b"{}", header=None) is None
    True
    """
    framed = header + data if header else data
    size = _FRAME_SIZES.get(framed[:1])
    if size is None or len(header or data) < size:
        return None
    return framed[:size], framed[size:]


def schema_id(frame: bytes) -> SchemaId:
    if frame.startswith(_GUID_MAGIC):
        return uuid.UUID(bytes=frame[1:])
    return int.from_bytes(frame[1:], signed=True)
