"""Codecs for records whose schemas are in a file, or in a registry that speaks Confluent's protocol."""

from streamfair_connectors.registry.client import RegistryAccess, RegistryUnavailableError
from streamfair_connectors.registry.codec import Codec, ProtobufFileCodec, RegistryCodec

__all__ = ["Codec", "ProtobufFileCodec", "RegistryAccess", "RegistryCodec", "RegistryUnavailableError"]
