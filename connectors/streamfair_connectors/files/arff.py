"""Read ARFF, Weka's format: a line that names each column, and then comma-separated rows."""

import re

from streamfair.errors import InputError
from streamfair_connectors.files.delimited import Parser, read_rows
from streamfair_connectors.files.dialect import Dialect
from streamfair_connectors.files.header import Header
from streamfair_connectors.files.reading import Batches, Request, UnfinishedError
from streamfair_connectors.files.text import Text

_RELATION = re.compile(rb"(\s*%[^\r\n]*[\r\n])*\s*@relation\s", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""^\s*@attribute\s+(?:'((?:\\.|[^'])*)'|"([^"]*)"|([^\s{]+))""", re.I | re.M)
_DATA = re.compile(rb"^[ \t]*@data[ \t]*\n", re.IGNORECASE | re.MULTILINE)
_COMMENT = re.compile(rb"^[ \t]*%[^\r\n]*", re.MULTILINE)
_MISSING = re.compile(rb"(?<![^,\n]) *\? *(?=[,\r\n])")


def is_arff(start: bytes) -> bool:
    return bool(_RELATION.match(start))


def read_arff(text: Text, request: Request) -> Batches:
    """Rows are numbered by their line. A `?` is a missing value."""
    head = _with_line_feeds(text.take_lines())
    data = _DATA.search(head)
    if data is None:
        raise UnfinishedError(
            "It begins as ARFF, but has no @data line in its first MiB. Check that it is whole."
        )
    declarations, rows = head[: data.end()], head[data.end() :]
    found = _ATTRIBUTE.findall(declarations.decode(errors="replace"))
    names = ["".join(spellings).replace("\\'", "'") for spellings in found]
    text.rest = rows + text.rest
    sample = _tidy(text.rest)
    if not names or sample.lstrip().startswith(b"{"):
        raise InputError(
            "It is ARFF with sparse rows or without attributes. Save it as dense ARFF or as CSV."
        )
    quote = '"' if re.search(rb'(?m)(^|,) *"', sample) else "'"
    dialect = Dialect(",", quote=quote, escape="\\", padded=True)
    header = Header(names, rows=declarations.count(b"\n"))
    yield from read_rows(text, Parser(dialect, header, request), request, _tidy)


def _tidy(lines: bytes) -> bytes:
    return _MISSING.sub(b"", _COMMENT.sub(b"", _with_line_feeds(lines)))


def _with_line_feeds(lines: bytes) -> bytes:
    return lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
