"""A codec for records whose schemas are in a registry that speaks Confluent's protocol."""

from streamfair_connectors.registry.client import RegistryAccess, RegistryUnavailableError
from streamfair_connectors.registry.codec import RegistryCodec

__all__ = ["RegistryAccess", "RegistryCodec", "RegistryUnavailableError"]
