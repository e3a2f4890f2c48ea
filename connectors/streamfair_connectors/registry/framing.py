"""How a record names its schema: by an id or a GUID, in a prefix or in a header."""

import uuid

SchemaId = int | uuid.UUID

_ID_MAGIC = b"\0"
_GUID_MAGIC = b"\1"
_FRAME_SIZES = {_ID_MAGIC: 1 + 4, _GUID_MAGIC: 1 + 16}
_MAX_DEPTH = 32  # of nested Protobuf messages
_MAX_VARINT = 5  # bytes
_MORE = 0x80  # the bit that says that a varint goes on. The seven below it are its digits.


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


def split_indexes(body: bytes) -> tuple[tuple[int, ...], bytes]:
    r"""The indexes that pick a message type from a Protobuf schema, and the message. Raises ValueError.

    They are a count and that many places. A count of zero stands for the first message.

    Examples
    --------
    >>> split_indexes(b"\0message"), split_indexes(b"\4\2\0message")
    (((0,), b'message'), ((1, 0), b'message'))
    """
    count, end = _zigzag_varint(body, 0)
    if count > _MAX_DEPTH:
        raise ValueError("Too many message indexes.")
    indexes = []
    for _ in range(count):
        index, end = _zigzag_varint(body, end)
        indexes.append(index)
    return tuple(indexes) or (0,), body[end:]


def _zigzag_varint(data: bytes, start: int) -> tuple[int, int]:
    """A number and where it ends. Zigzag doubles a number, and makes it odd if it is negative."""
    doubled = 0
    for place, byte in enumerate(data[start : start + _MAX_VARINT]):
        doubled += byte % _MORE * _MORE**place
        if byte < _MORE:
            if doubled % 2:
                break
            return doubled // 2, start + place + 1
    raise ValueError("A message index is negative, or cut short.")
