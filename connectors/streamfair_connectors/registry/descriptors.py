"""Protobuf's message types, from a registry's schemas or from a file."""

import base64
import importlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from streamfair.errors import InputError
from streamfair_connectors.registry.client import Schema, UnusableSchemaError

Files = dict[str, FileDescriptorProto]  # by the path that imports them, each after those that it imports

_COMPILE_SECONDS = 60
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
# Registries take Google's and Confluent's files as known, and list no reference for them.
_GOOGLE_FILE = re.compile(r"(google/(?:protobuf|type)/\w+)\.proto")
_CONFLUENT_FILES = {
    "confluent/meta.proto": """
        syntax = "proto3";
        package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }
    """,
    "confluent/type/decimal.proto": """
        syntax = "proto3";
        package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }
    """,
}


def files_of_schema(schema: Schema) -> Files:
    """The schema's own file comes last. A registry gives a file as a descriptor in base64, or as its text."""
    files: Files = {}
    for name, text in [*schema.referenced, ("streamfair/schema.proto", schema.text)]:
        try:
            file = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
        except (ValueError, DecodeError):
            file = _compile(text, files)
        _add(name, file, files)
    return files


def files_at(path: Path) -> Files:
    """The files of a descriptor set, as `protoc --descriptor_set_out` writes it, or one .proto file."""
    files: Files = {}
    try:
        if path.suffix == ".proto":
            _add(path.name, _compile(path.read_text("utf-8-sig"), files), files)
        else:
            for file in FileDescriptorSet.FromString(path.read_bytes()).file:
                _add(file.name, file, files)
    except OSError as error:
        raise InputError(f"Cannot read the protobuf_file {path}: {error.strerror}.") from None
    except (UnusableSchemaError, DecodeError, UnicodeError) as error:
        raise InputError(
            f"Cannot use the protobuf_file {path} ({error}). Make one with `protoc --include_imports "
            "--descriptor_set_out=FILE`."
        ) from None
    return files


def _add(name: str, file: FileDescriptorProto, files: Files) -> None:
    _add_built_in(file.dependency, files)
    file.name = name
    files.setdefault(name, file)


def _add_built_in(names: Iterable[str], files: Files) -> None:
    for name in names:
        if name in files:
            continue
        if name in _CONFLUENT_FILES:
            _add(name, _compile(_CONFLUENT_FILES[name], files), files)
        elif google := _GOOGLE_FILE.fullmatch(name):
            try:
                module = importlib.import_module(f"{google[1].replace('/', '.')}_pb2")
            except ModuleNotFoundError:
                raise UnusableSchemaError(f"it imports {name}, which is unknown") from None
            _add(name, FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb), files)


def _compile(text: str, files: Files) -> FileDescriptorProto:
    """The compiler sees only this text and `files`, so an import cannot reach anything else on the disk."""
    _add_built_in(_IMPORT.findall(text), files)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "this.proto").write_text(text, "utf-8")
        (folder / "known").write_bytes(FileDescriptorSet(file=files.values()).SerializeToString())
        _protoc(["-I.", "--descriptor_set_in=known", "--descriptor_set_out=out", "this.proto"], folder)
        return FileDescriptorSet.FromString((folder / "out").read_bytes()).file[0]


def _protoc(arguments: Sequence[str], folder: Path) -> None:
    """It runs apart, since it writes its errors straight to the terminal."""
    command = [sys.executable, "-m", "grpc_tools.protoc", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_COMPILE_SECONDS, check=False)
    complaint = done.stderr.decode(errors="replace").strip()
    if "ModuleNotFoundError" in complaint:
        raise InputError("Reading a schema's text needs a compiler. Install the `protobuf` extra.")
    if done.returncode:
        raise UnusableSchemaError(f"it is not valid Protobuf: {' '.join(complaint.splitlines()[:2])}")
